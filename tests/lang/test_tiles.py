import math
import os
import subprocess
import sys

import numpy as np
import pytest
import support

import caulk as ck

# The operands' dtype, the result's, the precision, and the relative error allowed.
KINDS = {
    "float64": (ck.float64, ck.float64, None, 1e-14),
    "float32": (ck.float32, ck.float32, None, 1e-6),
    "tf32": (ck.float32, ck.float32, "tf32", 1e-3),
    "bfloat16": (ck.bfloat16, ck.float32, None, 1e-6),
    "float16": (ck.float16, ck.float32, None, 1e-6),
    "int8": (ck.int8, ck.int32, None, 0),
}


@ck.kernel
def product(a, b, out, shape: ck.Const = (16, 16, 16), precision: ck.Const = None):
    m, n, depth = shape
    i, j = ck.group_id(0) * m, ck.group_id(1) * n
    acc = ck.zero_tile((m, n), out.dtype)
    for k in range(0, a.shape[1], depth):
        acc = ck.mma(ck.load_tile(a, (i, k), (m, depth)), ck.load_tile(b, (k, j), (depth, n)), acc, precision)
    ck.store_tile(out, (i, j), acc)


def check_product(device, kind, shape=(16, 16, 16), items=32):
    """The sizes are ragged, A has gaps between its rows, and B lies by columns."""
    dtype, result, precision, tolerance = KINDS[kind]
    random = np.random.default_rng(0)
    a, b = ((random.standard_normal(size) * 30).astype(dtype) for size in ((37, 50), (41, 45)))
    out = device.array(np.full((38, 42), 7, result))
    size = -(-37 // shape[0]), -(-41 // shape[1]) * items
    product.over(size, (1, items))(
        device.array(a)[:, :45], device.array(b).T, out[:37, :41], shape, precision
    )
    expected, got = a[:, :45].astype(np.float64) @ b.T.astype(np.float64), out.numpy()
    assert np.linalg.norm(got[:37, :41] - expected) <= tolerance * np.linalg.norm(expected)
    assert (got[37] == 7).all() and (got[:, 41] == 7).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_product_in_every_type(device, kind):
    check_product(device, kind)


@pytest.mark.parametrize("profile", ["pi5", "pi4", "intel-tgl", "rx6600", "rx7900"])
def test_the_product_under_every_profile(spec, profile):
    """One type for each pair, or all of them with CAULK_TEST_EVERYTHING=1."""
    kinds = list(KINDS)
    for kind in (
        kinds if os.environ.get("CAULK_TEST_EVERYTHING") else [kinds[len(spec + profile) % len(kinds)]]
    ):
        check_product(ck.device(spec, profile), kind)


@pytest.mark.parametrize("size", [4, 8, 16])
def test_the_product_at_every_subgroup_size(size):
    spec = support.require_device(support.SOFTWARE["lavapipe"])
    script = (
        f"import test_tiles as t; device = t.ck.device({spec!r})\n"
        f"assert device.limits.subgroup_size == {size}\n"
        "for kind in t.KINDS: t.check_product(device, kind)"
    )
    paths = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    environment = os.environ | {"LP_NATIVE_VECTOR_WIDTH": str(32 * size), "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize(
    ("kind", "shape", "items"),
    [
        ("float64", (8, 8, 4), 32),
        ("float16", (5, 19, 7), 96),
        ("float32", (3, 2, 5), 1),
        ("float16", (40, 48, 72), 128),
    ],
)
def test_any_shape_and_group(device, kind, shape, items):
    check_product(device, kind, shape, items)


def test_a_narrow_accumulator_is_rounded_once_for_each_product(native):
    a = np.random.default_rng(1).integers(-20, 20, (16, 16)).astype(ck.float16)
    out = np.zeros_like(a)
    product.over((1, 32), (1, 32), native)(a, a, out)
    np.testing.assert_array_equal(out, (a.astype(np.float64) @ a).astype(ck.float16))


@ck.func
def masked(value, row, column):
    return value if column <= row + 2 else -math.inf


@ck.kernel
def softmax(x, out, sums, flipped):
    rows, columns = ck.tile_indices((21, 13))
    tile = ck.map_tile(masked, ck.load_tile(x, (0, 0), (21, 13)).astype(ck.float32) * 0.5, rows, columns)
    weights = math.exp(tile - tile.max(axis=1))
    weights /= weights.sum(1)
    ck.store_tile(out, (0, 0), weights)
    ck.store_tile(sums, (0, 0), (weights > 0.1).sum(axis=0))
    ck.store_tile(flipped, (0, 0), -max(weights.T, weights.max(0).T / 2))


@pytest.mark.parametrize(("size", "group"), [(64, 64), (7, None)])
def test_arithmetic_casts_and_reductions(device, size, group):
    x = np.random.default_rng(2).standard_normal((21, 13)).astype(ck.float16)
    out, sums, flipped = (
        np.zeros((21, 13), ck.float32),
        np.zeros((1, 13), ck.int32),
        np.zeros((13, 21), ck.float32),
    )
    softmax.over(size, group, device)(x, out, sums, flipped)
    expected = np.exp(x.astype(np.float64) * 0.5) * np.tri(21, 13, 2)
    expected /= expected.sum(1, keepdims=True)
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    np.testing.assert_array_equal(sums[0], (expected > 0.1).sum(0))
    np.testing.assert_allclose(flipped, -np.maximum(expected, expected.max(0) / 2).T, rtol=1e-5)


@ck.kernel
def transpose(x, out, row, column):
    ck.store_tile(out, (0, 0), ck.load_tile(x, (row, column), (40, 48)).T)


def test_places_outside_the_array_read_zero(any_device):
    x, out = np.arange(1, 2001, dtype=ck.int32).reshape(40, 50), np.ones((48, 40), ck.int32)
    launch = transpose.over(128, 128, ck.device(any_device, "minimal"))
    launch(x, out, -3, 7)
    np.testing.assert_array_equal(out.T, np.pad(x, ((3, 0), (0, 5)))[:40, 7:])
    launch(x, out, 2**32, 0)
    assert not out.any()


@pytest.mark.parametrize(
    ("target", "kind", "instruction"),
    [
        ("sm_75", "float16", "m16n8k8.row.col.f32.f16"),
        ("sm_75", "int8", "m8n8k16.row.col.s32.s8"),
        ("sm_80", "float64", "m8n8k4.row.col.f64"),
        ("sm_80", "int8", "m16n8k32.row.col.s32.s8"),
        ("sm_89", "tf32", "m16n8k8.row.col.f32.tf32"),
        ("sm_90a", "bfloat16", "m16n8k16.row.col.f32.bf16"),
        ("sm_90a", "float64", "m16n8k8.row.col.f64"),
    ],
)
def test_nvidias_instructions_are_chosen_by_architecture(target, kind, instruction):
    dtype, result, precision, _ = KINDS[kind]
    a, out = np.zeros((16, 16), dtype), np.zeros((16, 16), result)
    compiled = product.compile(target, a, a, out, precision=precision, group=(1, 32))
    assert instruction in compiled.code
    support.compile_for_nvidia(compiled)


def test_cooperative_matrices_compile_for_a_radeon(tmp_path):
    a, path = np.zeros((16, 16), ck.float16), tmp_path / "tiles.spv"
    compiled = product.compile("rx7900", a, a, a.astype(ck.float32), group=(1, 64))
    assert "CooperativeMatrixMulAddKHR" in compiled.ir
    path.write_bytes(compiled.code)
    support.validate_spirv(path)
    support.vendor_compile("rx7900", path)


@pytest.mark.parametrize(
    ("size", "group"), [((2, 2), (1, 32)), ((2, 40), (1, 32)), ((2, 2), None), ((16, 4), None)]
)
def test_a_size_that_counts_groups_is_refused(size, group):
    a, out = np.ones((32, 32), ck.float32), np.zeros((32, 32), ck.float32)
    with pytest.raises(ValueError, match="counts items, not groups"):
        product.over(size, group, "check")(a, a, out)
    assert not out.any()


def test_one_group_may_be_given_as_one_item():
    a, out = np.ones((4, 4), ck.float32), np.zeros((4, 4), ck.float32)
    product.over((1, 1), device="check")(a, a, out, (4, 4, 4))
    np.testing.assert_array_equal(out, a @ a)


@ck.kernel
def misuse(a, case: ck.Const):
    tile, half = ck.load_tile(a, (0, 0), (4, 8)), ck.zero_tile((8, 8), ck.float16)
    if case == "do not fit together":
        ck.mma(tile, tile, tile)
    elif case == "cannot multiply one of float16":
        ck.mma(tile, half, tile)
    elif case == "cannot be added to a tile of int32":
        ck.mma(half, half, ck.int32(half))
    elif case == "cannot be broadcast":
        tile += half
    elif case == "two integers":
        ck.zero_tile((a.shape[0], 4), a.dtype)
    elif case == "2-D array":
        ck.load_tile(a[0], (0, 0), (4, 4))
    elif case == "must be an integer":
        ck.store_tile(a, (0.5, 0), tile)
    elif case == "too large for a group":
        ck.zero_tile((4096, 4096), a.dtype)
    elif case == "on different paths":
        ck.store_tile(a, (0, 0), tile if a[0, 0] else half)
    elif case == "not a 4×8 tile":
        a[0, 0] = tile
    elif case == "cannot be reshaped":
        tile.reshape((5, -1))
    elif case == "each side of @":
        tile @ 2
    elif case == "must be 0 or 1":
        tile.cumsum(2)
    elif case == "unexpected keyword":
        tile.argmax(dim=1)


@pytest.mark.parametrize(
    "case",
    [
        "do not fit together",
        "cannot multiply one of float16",
        "cannot be added to a tile of int32",
        "cannot be broadcast",
        "two integers",
        "2-D array",
        "must be an integer",
        "too large for a group",
        "on different paths",
        "not a 4×8 tile",
        "cannot be reshaped",
        "each side of @",
        "must be 0 or 1",
        "unexpected keyword",
    ],
)
def test_misuse_is_a_compile_error_at_the_users_line(case):
    with pytest.raises(ck.CompileError) as raised:
        misuse.compile("pi5", np.zeros((8, 8), ck.float32), case, group=32)
    assert case in raised.value.message
    assert raised.value.location.filename == __file__
