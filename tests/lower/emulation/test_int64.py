"""Every operation on int64 and uint64, against NumPy, on edge values and seeded random ones."""

import functools

import numpy as np
import pytest
from emulation_checks import assert_same_floats

import caulk as ck

DTYPES = [np.int64, np.uint64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def emulated(spec):
    """SwiftShader as it is, with its own instruction for a product's high word; the rest under a profile."""
    device = ck.device(spec)
    return ck.device(spec, "minimal") if "int64" in device.features else device


@functools.cache
def operands(dtype):
    """Every pair of edges; numbers of every length; and dividends next to a multiple of their divisor."""
    random, count = np.random.default_rng(64), 20_000
    bits = (0, 1, 5, 6, 16, 24, 25, 31, 32, 33, 40, 53, 62, 63)
    edges = {sign * 2**bit + step for bit in bits for sign in (1, -1) for step in (-1, 0, 1)}
    edges |= {2**40 + 2**16 + 1, 2**62 + 2**38, 2**62 + 2**38 + 1, 2**63 + 2**39 + 1, 0xFFFFFFFF00000001}
    edges = np.array(sorted(each % 2**64 for each in edges), np.uint64).view(np.int64)
    a, b, factor = random.integers(-(2**63), 2**63, (3, count)) >> random.integers(0, 64, (3, count))
    a[::4] = (b * factor + random.integers(-1, 2, count))[::4]
    return np.concatenate([np.reshape(np.meshgrid(edges, edges), (2, -1)), [a, b]], axis=1).view(dtype)


@ck.func
def arithmetic(a, b):
    """Also runs on NumPy's arrays."""
    basic = a + b, a - b, a * b, a // b, a % b, -a, abs(a), a**3, a & b, a | b, a ^ b, ~a
    shifts = a << b, a >> b, a << (b & 63), a >> (b & 63), a << 32, a >> 32, a << 7, a >> 45
    by_constants = a + 2**40, a * 0x1234567890, a // 1000, a % 1000, a // 2**33, a % (2**40 + 1)
    return basic + shifts + by_constants + (a == b, a != b, a < b, a <= b, a > b, a >= b, a > 2**32)


@ck.kernel
def operations(x, out):
    i = ck.global_id(0)
    a, b = x[0, i], x[1, i]
    for row, result in enumerate((*arithmetic(a, b), min(a, b), max(a, b), ck.popcount(a), ck.clz(a))):
        out[row, i] = result


@pytest.mark.parametrize("dtype", DTYPES)
def test_operations_equal_numpy(emulated, dtype):
    a, b = x = operands(dtype)
    bits = a.view(np.uint64).tolist()
    counts = [each.bit_count() for each in bits], [64 - each.bit_length() for each in bits]
    expected = [
        np.array(row, dtype) for row in (*arithmetic(a, b), np.minimum(a, b), np.maximum(a, b), *counts)
    ]
    out = np.zeros((len(expected), len(a)), dtype)
    operations.over(len(a), device=emulated)(x, out)
    np.testing.assert_array_equal(out, expected)
    assert "int64" in operations.compile(emulated, x, out).emulated


NARROWER = (np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32)


@ck.kernel
def conversions(x, singles, integers):
    i = ck.global_id(0)
    for row, dtype in enumerate(NARROWER):
        integers[row, i] = dtype(x[i])
    integers[7, i] = singles[0, i]
    integers[8, i] = ck.bitcast(ck.float64(x[i]), x.dtype)
    singles[1, i] = x[i]


@pytest.mark.parametrize("dtype", DTYPES)
def test_conversions_round_once_and_saturate(emulated, dtype):
    x, limits = operands(dtype)[0], np.iinfo(dtype)
    singles = np.stack([operands(np.int64)[1] * 1.5] * 2).astype(np.float32)
    singles[0, :8] = np.nan, np.inf, -np.inf, 2.0**63, -(2.0**63), 2.0**64, -0.9, 2.0**32
    whole = [
        0 if each != each else int(min(max(each, limits.min), limits.max)) for each in singles[0].tolist()
    ]
    integers = np.zeros((9, len(x)), dtype)
    conversions.over(len(x), device=emulated)(x, singles, integers)
    expected = [x.astype(each).astype(dtype) for each in NARROWER]
    np.testing.assert_array_equal(
        integers, [*expected, np.array(whole, dtype), x.astype(np.float64).view(dtype)]
    )
    assert_same_floats(singles[1], x.astype(np.float32))


@ck.kernel
def gather_through_memory(x, indexes, out, offset):
    i, cells, mine = ck.local_id(0), ck.shared(64, x.dtype), ck.private(2, x.dtype)
    cells[i] = x[indexes[i]]
    ck.barrier()
    mine[0], mine[1] = cells[63 - i], offset
    for step in range(mine[1], mine[1] + 2):
        out[i] += mine[step & 1]


def test_memory_scalars_indexes_and_counters_keep_all_64_bits(emulated):
    x, out = operands(np.int64)[0], np.zeros(64, np.int64)
    indexes = np.random.default_rng(1).integers(0, len(x), 64)
    gather_through_memory.over(64, 64, device=emulated)(x, indexes, out, 2**40 - 1)
    np.testing.assert_array_equal(out, x[indexes][::-1] + (2**40 - 1))
