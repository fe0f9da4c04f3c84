"""Split products stay within the ordinary product's bound. tools/check_split.py is the long version."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
import scipy.linalg
import split_cases
import support

import caulk as ck
from caulk._kernels.matmul.persistent import persistent_product
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.sink import Plain
from caulk._kernels.split import panels, planner
from caulk._kernels.split.halves import Halves, paired_plans
from caulk._kernels.split.residues import BITS, Residues
from caulk._runtime.layout import Layout
from caulk._target import Feature

SIZES = 70, 66, 131
NEEDING_NO_HELP = "normal", "positive", "opposed", "cancelling"


@pytest.fixture
def doubts(monkeypatch):
    """Lists how many elements of each patch the guard doubts."""
    found, doubts_of = [], panels.doubts_of

    def noted(*given):
        doubts = doubts_of(*given)
        found.append(doubts.counts)
        return doubts

    monkeypatch.setattr(panels, "doubts_of", noted)
    return found


def split(device, a, b):
    return split_cases.split_product(device.array(a), device.array(b)).numpy()


def check_cases(device, doubts, dtype, cases=split_cases.CASES):
    for case in cases:
        a, b = split_cases.operands(case, *SIZES, dtype)
        errors = split_cases.Exact(a, b).errors(split(device, a, b))
        assert errors.max() <= (8 if case in NEEDING_NO_HELP else SIZES[2]), case
        assert case not in NEEDING_NO_HELP or not doubts[-1].numpy().any(), case


def check_specials(device, dtype):
    a, b = split_cases.with_specials(dtype)
    assert split_cases.agree_on_specials(split(device, a, b), (device.array(a) @ device.array(b)).numpy())


def lavapipe(profile=None, **changes):
    device = ck.device(support.require_device(support.SOFTWARE["lavapipe"]), profile)
    return support.with_target(device, replace(device.target, **changes))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_reference_is_exact(dtype):
    a, b = split_cases.operands("widely_mixed", 1, 1, 500, dtype)
    terms = [Fraction(float(x)) * Fraction(float(y)) for x, y in zip(a.flat, b.flat, strict=True)]
    exact = split_cases.Exact(a, b)
    assert (*exact.values, *exact.sizes) == (sum(terms), sum(map(abs, terms)))


def test_float64_from_words_without_float64(doubts):
    device = lavapipe("pi5")
    check_cases(device, doubts, np.float64)
    check_specials(device, np.float64)


def test_only_the_doubted_elements_are_computed_again(doubts):
    """Each result is one term, of any size. Large ones need no help, and small ones would come out as 0."""
    random, (rows, columns, depth) = np.random.default_rng(0), SIZES
    a = np.where(random.random((rows, depth)) < np.linspace(0, 0.9, rows)[:, None], 2.0**-80, 1)
    a[:, 0] = 1
    b = np.eye(depth)[:, 1 : columns + 1]
    assert np.array_equal(split(lavapipe("pi5"), a, b), a @ b)
    assert doubts[0].numpy()[0, :2, :2].sum() == ((a @ b)[:64, :64] < 1).sum()


def test_a_graded_matrix_is_factorised_without_help(doubts):
    """The first update of a Gaussian elimination, with rows and columns scaled across 40 bits."""
    random = np.random.default_rng(0)
    scales = random.permutation(np.logspace(0, -12, 512))
    _, lower, upper = scipy.linalg.lu(scales[:, None] * random.standard_normal((512, 512)) * scales)
    a, b = lower[64:, :64], upper[:64, 64:]
    assert split_cases.Exact(a, b, 10_000).errors(split(lavapipe("pi5"), a, b)).max() <= 64
    assert not doubts[0].numpy().any()


def test_float64_from_bytes(doubts):
    features = lavapipe().features | {Feature.BYTE_DOT_PRODUCT}
    check_cases(lavapipe(features=features, matrices=()), doubts, np.float64, ["positive", "opposed"])


def test_float32_from_halves(doubts):
    device = lavapipe(schedule="small")
    check_cases(device, doubts, np.float32)
    check_specials(device, np.float32)


@pytest.mark.units("sm_80")
def test_float32_on_warps(doubts, unit):
    if not unit.target.matrices:
        pytest.skip("only matrix units take this path")
    check_cases(unit, doubts, np.float32, ["normal"])


def test_hoppers_kernel_compiles():
    """Without ptxas having to wait for each `wgmma` in turn."""
    target, lying = ck.target("sm_90a"), Operand(np.dtype("float16"), Layout.packed((4096, 4096)))
    out = lying._replace(dtype=np.dtype("float32"))
    plan = paired_plans(Problem(lying, lying.transposed, out, out.dtype), target)[0]
    a, result, one = np.zeros((16, 16), np.float16), np.zeros((16, 16), np.float32), np.int32(1)
    compiled = persistent_product.compile(target, a, a.T, result, (), one, one, plan, Plain(), group=384)
    assert compiled.code.count("wgmma.mma_async") >= 2
    support.compile_for_nvidia(compiled)


def test_rounding_has_no_bias():
    a, b = split_cases.operands("positive", 6, 6, 4096, np.float64)
    assert split_cases.Exact(a, b).errors(split(lavapipe("pi5"), a, b)).max() < 1.1


def test_integers_come_out_exactly():
    """Whether they are small, or cancel, or need rounding to even."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-(2**26), 2**26, shape) for shape in ((70, 131), (131, 66)))
    a[:8], b[:, :8] = a[:8] % 3 - 1, b[:, :8] % 3 - 1
    exact = (a.astype(object) @ b.astype(object)).astype(np.float64)
    assert np.array_equal(split(lavapipe("pi5"), a.astype(np.float64), b.astype(np.float64)), exact)


@pytest.mark.parametrize("name", ["pi5", "intel-tgl"])
def test_the_moduli_suit_every_depth(name):
    for depth in (2**bits for bits in range(5, 17)):
        moduli = Residues.suiting(depth, ck.target(name)).moduli
        assert all(math.gcd(*pair) == 1 for pair in combinations(moduli, 2))
        assert 2 * 4**BITS < math.prod(moduli) < 2**128
        assert depth * (moduli[0] // 2) ** 2 + moduli[0] <= 2**31
        assert sum(moduli) << 16 < 2**31


@pytest.mark.parametrize(
    ("name", "dtype", "precision", "size", "expected"),
    [
        ("sm_90a", "float32", "split", 4096, Halves),
        ("sm_90a", "float32", "split", 128, None),
        ("sm_90a", "float32", None, 4096, None),
        ("sm_90a", "float32", "split", (8192, 384, 384), Halves),
        ("sm_90a", "float32", "split", (512, 512, 8192), None),
        ("sm_90a", "float64", "split", 4096, Residues),
        ("sm_90a", "float64", "split", 8192, Residues),
        ("sm_90a", "float64", "split", 512, None),
        ("sm_90a", "float16", "split", 4096, None),
        ("rx7900", "float32", "split", 4096, Halves),
        ("rx6600", "float32", "split", 4096, None),
        ("pi5", "float64", None, 256, Residues),
        ("pi5", "float64", None, 64, None),
        ("intel-tgl", "float64", None, 256, Residues),
    ],
)
def test_only_what_gains_is_split(name, dtype, precision, size, expected):
    m, n, k = size if isinstance(size, tuple) else (size,) * 3
    operands = (Operand(np.dtype(dtype), Layout.packed(shape)) for shape in ((m, k), (k, n), (m, n)))
    problem = Problem(*operands, np.promote_types(dtype, "float32"), precision)
    assert type(planner.method_for(problem, ck.target(name))) is (expected or type(None))
