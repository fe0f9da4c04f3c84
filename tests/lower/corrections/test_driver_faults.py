"""Values that drivers, or tools that hand arithmetic straight to them, get wrong."""

import math
import subprocess
import sys

import numpy as np
import pytest
from emulation_checks import assert_same_floats
from foreign_modules import on
from support import DRIVERS, ROOT, SOFTWARE, require, require_device

import caulk as ck


@ck.kernel
def familiar_integers(words, longs, singles):
    longs[0] = words[0]
    singles[0] = longs[1]
    words[2] = words[0] % words[1]
    singles[1] = ck.uint32(words[3])
    singles[2] = math.tanh(singles[2])


def test_widening_remainders_conversions_and_tanh(device):
    words, longs = np.int32([-1, 768, 0, -805_722]), np.int64([0, 2**40])
    singles = np.float32([0, 0, 45])
    familiar_integers.over(1, device=device)(words, longs, singles)
    assert (longs[0], words[2]) == (-1, 767)
    assert singles.tolist() == [1099511627776.0, np.float32(2**32 - 805_722), 1]


@ck.kernel
def awkward_floats(x, out):
    i = ck.global_id(0)
    a = x[i]
    for row, result in enumerate((a - x[i], a * 0, a + 0, math.trunc(a), round(a), 0 / a)):
        out[row, i] = result


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_identity_is_assumed_and_roundings_hold_at_every_size(native, dtype):
    x = np.array([71.5, 72.5, -0.3, -0.0, -31155575869.778, 2.0**52 + 1, 3e38, -np.inf, np.nan], dtype)
    out = np.zeros((6, len(x)), dtype)
    awkward_floats.over(len(x), device=native)(x, out)
    with np.errstate(invalid="ignore"):
        assert_same_floats(out, np.stack([x - x, x * 0, x + 0, np.trunc(x), np.rint(x), 0 / x]))


@ck.kernel
def known_to_the_driver(out, value: ck.Const):
    cell = ck.private(1, out.dtype)
    cell[0] = value  # Caulk does not see through the cell, but a driver's optimiser does
    a = cell[0]
    for row, result in enumerate((math.floor(a), math.ceil(a), math.trunc(a), round(a), a // 1, math.exp(a))):
        out[row] = result


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [math.nan, -math.inf, 3e9, 2.0**52 - 0.5, -1e20])
def test_a_constant_beyond_every_integer_is_rounded(native, dtype, value):
    x, out = dtype(value), np.ones(6, dtype)
    known_to_the_driver.over(1, device=native)(out, value)
    with np.errstate(invalid="ignore", over="ignore"):
        assert_same_floats(
            out, np.stack([np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), x // 1, np.exp(x)])
        )


@ck.kernel
def extremes(x, out):
    a = x[ck.global_id(0)]
    for row, result in enumerate((min(0.5, a), max(-2.0, a), min(a, 0.5), 0.5 if a > 0.5 else a)):
        out[row, ck.global_id(0)] = result


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_bound_that_is_a_constant_lets_nan_through(device, dtype):
    x, out = np.array([np.nan, -3, 1], dtype), np.zeros((4, 3), dtype)
    extremes.over(3, device=device)(x, out)
    assert_same_floats(out, np.stack([np.minimum(x, 0.5), np.maximum(x, -2), *[np.minimum(x, 0.5)] * 2]))


@ck.kernel
def narrow_bits(x, out):
    i = ck.global_id(0)
    both = x[i] & x[len(x) - 1]
    out[0, i], out[1, i], out[2, i] = ck.popcount(both), ck.clz(both), abs(x[i]) >= x[i] ** 3


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_a_narrow_integer_never_counts_as_wide(device, dtype):
    limits = np.iinfo(dtype)
    x, out = np.array([limits.min, -12, 0, 5, -1], dtype), np.zeros((3, 5), np.int32)
    narrow_bits.over(5, device=device)(x, out)
    bits = [int(each) % 2**limits.bits for each in x]
    assert out[0].tolist() == [each.bit_count() for each in bits]
    assert out[1].tolist() == [limits.bits - each.bit_length() for each in bits]
    assert out[2].tolist() == (abs(x) >= x**3).tolist()


@ck.kernel
def count(out, step, limit):
    for _ in range(limit):
        out[0] += step[0]
    if step[0] > 0:
        return
    out[0] = -1


def count_to(limit, device):
    out = np.zeros(1, np.int32)
    count.over(1, device=device)(out, np.ones(1, np.int32), limit)
    return out[0]


def test_one_item_counts_to_100_000(native):
    require("long_loops" in native.features, "this driver ends long loops")
    assert count_to(100_000, native) == 100_000


def test_a_driver_that_ends_long_loops_gives_an_error_and_never_a_smaller_number():
    require((DRIVERS / "lavapipe-debian.json").exists(), "tools/drivers/setup provides Debian's lavapipe")
    script = f"import runpy; f = runpy.run_path({__file__!r})['count_to']; print(f(60_000, 'vulkan'))"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}; print(f(100_000, 'vulkan'))"],
        env=on("lavapipe-debian"),
        cwd=ROOT / "tests",
        capture_output=True,
        text=True,
    )
    refused = done.stdout.split() == ["60000"] and "KernelError" in done.stderr and "65,535" in done.stderr
    assert refused or done.stdout.split() == ["60000", "100000"], done.stdout + done.stderr


STEPS = tuple(range(60))


@ck.kernel
def many_branches(x, out):
    for trip in range(len(x)):
        for step in STEPS:
            if x[trip] > step:
                out[step] += 1


def test_a_loop_may_hold_many_branches():
    """Unprotected, SwiftShader takes time and memory that double with each."""
    x, out = np.int32([3, 59, 20]), np.zeros(60, np.int32)
    many_branches.over(1, device=require_device(SOFTWARE["swiftshader"]))(x, out)
    np.testing.assert_array_equal(out, (x[:, None] > np.arange(60)).sum(axis=0))


@ck.kernel
def searches(x, out):
    wanted, at = ck.global_id(0), 0
    while x[at] < wanted:
        at += 1
    out[0, wanted] = x[at]
    while True:
        found, at = x[at], at + 1
        if found >= 2 * wanted:
            break
    out[1, wanted] = found


@pytest.mark.webgpu("swiftshader")
def test_what_a_loop_loaded_outlasts_it(device):
    x, out = np.arange(1, 40, 3, np.int32), np.zeros((2, 16), np.int32)
    searches.over(16, device=device)(x, out)
    np.testing.assert_array_equal(out, x[np.searchsorted(x, np.outer([1, 2], np.arange(16)))])
