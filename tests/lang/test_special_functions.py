import math

import numpy as np
import pytest
import support
from scipy import special, stats

import caulk as ck


@ck.kernel
def apply_each(x, out, functions: ck.Const):
    i = ck.global_id(0)
    for at, function in enumerate(functions):
        out[at, i] = function(x[i])


def applied(device, x, *functions):
    out = device.empty((len(functions), len(x)), x.dtype)
    apply_each.over(len(x))(x, out, functions)
    return out.numpy()


@ck.func
def clipped(x):
    return ck.clip(x, 1, 3) + ck.clip(x, high=2) + np.clip(x, 2, None)


@pytest.mark.parametrize("dtype", [ck.float32, ck.int8, ck.uint32, ck.float16])
def test_sign_and_clip_are_numpys(check, dtype):
    x = np.array([0, 1, 2, 5, -3, *[math.nan, -math.inf] * (np.dtype(dtype).kind == "f")]).astype(dtype)
    expected = np.sign(x), np.clip(x, 1, 3) + np.minimum(x, 2) + np.maximum(x, 2)
    np.testing.assert_array_equal(applied(check, x, ck.sign, clipped), expected)


@ck.func
def half_powers(x):
    return x**-0.5 + x**1.5 + x**-1.5


def test_reciprocal_roots(native):
    x = np.float32([0, math.inf, -1, *np.geomspace(1e-20, 1e20, 200)])
    with np.errstate(all="ignore"):
        expected = x.astype(float) ** -0.5, half_powers(x.astype(float))
    np.testing.assert_allclose(applied(native, x, ck.rsqrt, half_powers), expected, rtol=4e-7)


@pytest.mark.parametrize("dtype", [ck.float32, ck.float64])
def test_lgamma(any_device, dtype):
    near_zeros = np.add.outer([1, 2], [-1e-3, -1e-6, 0, 1e-6, 1e-3]).ravel()
    x = np.concatenate([np.geomspace(1e-30, 1e30, 300), np.linspace(0.01, 15, 700), near_zeros]).astype(dtype)
    negative = np.array([0, -1, -7, math.inf, math.nan, -1e-20, *np.linspace(-30.01, -0.01, 203)], dtype)
    mpmath = pytest.importorskip("mpmath")
    with mpmath.workprec(100):
        expected = [float(mpmath.loggamma(float(each))) for each in x]
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(applied(any_device, x, ck.lgamma)[0], expected, rtol=6 * eps)
    found, expected = applied(any_device, negative, ck.lgamma)[0], special.gammaln(negative.astype(float))
    np.testing.assert_allclose(found, expected, rtol=8 * eps, atol=8 * eps)


@ck.kernel
def draw(seed, singles, doubles, integers, wide):
    i = ck.global_id(0)
    singles[i] = ck.random(seed, i), ck.random_normal(seed, i)
    doubles[i] = ck.random(seed, i, ck.float64), ck.random_normal(seed, i, dtype=ck.float64)
    integers[i] = ck.random_integer(seed, i, 6), ck.random_integer(seed, i, -(2**31), 2**31 - 1)
    wide[i] = ck.random_integer(seed, i, -3 * 2**61, 3 * 2**61), ck.random_integer(seed, i, ck.int8(5), 2)


def drawn(device, count):
    arrays = [np.zeros((count, 2), each) for each in ("f4", "f8", "i4", "i8")]
    draw.over(count, device=device)(7, *arrays)
    return arrays


def test_random_numbers_have_their_distributions(any_device):
    singles, doubles, integers, wide = drawn(any_device, 400_000)
    uniforms = singles[:, 0], doubles[:, 0], doubles[:, 0] * 2**40 % 1, integers[:, 1] / 2**32 + 0.5
    for uniform in (*uniforms, wide[:, 0] / (3 * 2.0**62) + 0.5):
        assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    for normal in singles[:, 1], doubles[:, 1]:
        assert stats.kstest(normal, "norm").pvalue > 1e-3
        assert (
            stats.binomtest(int((abs(normal) > 3.5).sum()), len(normal), 2 * stats.norm.sf(3.5)).pvalue > 1e-3
        )
    for small in integers[:, 0], wide[:, 0] % 6:
        assert len(counts := np.bincount(small)) == 6 and stats.chisquare(counts).pvalue > 1e-3
    assert (wide[:, 1] == 5).all()


def test_a_normal_is_box_and_mullers(check):
    from caulk._lang.library.random import threefry

    singles, doubles, *_ = drawn(check, 200)
    with np.errstate(over="ignore"):
        counter = np.arange(200, dtype="u4"), np.zeros(200, "u4")
        first = threefry((np.uint32(7), np.uint32(0)), counter)
        second = threefry(first, counter)
    long = [high.astype("u8") << np.uint64(32) | low for high, low in (first, second)]
    for found, (u, angle), error in (singles, first, 2e-6), (doubles, long, 5e-15):
        u, quarter = ((each | 1) / 2.0 ** (8 * each.itemsize) for each in (u, angle))
        expected = np.sqrt(-2 * np.log(u)) * np.sin(quarter * np.pi / 2) * np.where(angle & 1, -1, 1)
        np.testing.assert_allclose(found[:, 1], expected, atol=error, rtol=0)


@pytest.mark.parametrize(("name", "profile"), [("pocl", None), ("swiftshader", None), ("lavapipe", "pi5")])
def test_random_numbers_are_the_same_on_every_device(check, name, profile):
    device = ck.device(support.require_device(support.SOFTWARE[name]), profile)
    for found, expected in zip(drawn(device, 500), drawn(check, 500), strict=True):
        assert found.tobytes() == expected.tobytes()


def test_random_numbers_compile_for_cuda():
    arrays = [np.zeros((1, 2), each) for each in ("f4", "f8", "i4", "i8")]
    support.compile_for_nvidia(draw.compile("sm_90a", 7, *arrays))
