"""Sorts, selections and scans of any dtype and shape agree with NumPy."""

import math

import numpy as np
from numpy.testing import assert_array_equal

import caulk as ck
from caulk import ops

INTEGERS = [f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", ck.bfloat16, "float32", "float64"]


def awkward(shape, dtype, seed=0):
    """Any bits, with many ties, and many of the dtype's extremes."""
    random, dtype, size = np.random.default_rng(seed), np.dtype(dtype), math.prod(shape)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    flat = random.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind in "iu":
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    else:
        special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]).astype(dtype)
    for few, share in ((flat[:9].copy(), 3), (special, random.choice([4, 500]))):
        flat[random.integers(0, size, size // share)] = random.choice(few, size // share)
    return flat.reshape(shape)


def comparable(a):
    with np.errstate(invalid="ignore"):
        return a.astype(np.float32) if a.dtype == ck.bfloat16 else a


def stable_order(a, axis, descending):
    if not descending:
        return np.argsort(comparable(a), axis, kind="stable")
    return a.shape[axis] - 1 - np.flip(stable_order(np.flip(a, axis), axis, False), axis)


def check_argsort(device, a, axis, descending):
    order = ops.argsort(device.array(a), axis, descending=descending)
    assert order.dtype == np.int32
    assert_array_equal(order.numpy(), stable_order(a, axis, descending))


def check_sort(device, a, axis, descending):
    """Each zero and NaN keeps its bits."""
    expected, bits = np.take_along_axis(a, stable_order(a, axis, descending), axis), f"u{a.itemsize}"
    values = ops.sort(device.array(a), axis, descending=descending)
    assert_array_equal(values.numpy().view(bits), expected.view(bits))


def check_top_k(device, a, axis, largest, k):
    values, order = ops.top_k(device.array(a), k, axis, largest=largest)
    expected = np.take(stable_order(a, axis, largest), np.arange(k), axis)
    assert_array_equal(order.numpy(), expected)
    assert_array_equal(comparable(values.numpy()), comparable(np.take_along_axis(a, expected, axis)))


def check_scan(device, shape, axis, dtype, seed=0):
    """Small whole numbers have the same sums in any order."""
    a = np.random.default_rng(seed).integers(-9, 10, shape)
    sums = ops.cumulative_sum(device.array(a.astype(dtype)), axis, dtype=dtype)
    assert_array_equal(comparable(sums.numpy()), comparable(a.cumsum(axis).astype(dtype)))


def check(seed, device):
    random = np.random.default_rng(seed)
    length = int(2 ** random.uniform(0, 16))
    if random.random() < 0.4:
        length = max((1 << length.bit_length() - 1) + int(random.integers(-1, 2)), 1)
    others = [int(2 ** random.uniform(0, math.log2(100_000 / length) / 2)) for _ in range(random.integers(3))]
    axis, descending = int(random.integers(len(others) + 1)), bool(random.integers(2))
    shape, kind = (*others[:axis], length, *others[axis:]), random.integers(5)
    dtype = [*INTEGERS, *FLOATS, *FLOATS, bool][random.integers(16 + (kind < 3))]
    try:
        if kind < 2:
            (check_sort, check_argsort)[kind](device, awkward(shape, dtype, seed), axis, descending)
        elif kind == 2:
            k = int(2 ** random.uniform(0, math.log2(length)))
            check_top_k(device, awkward(shape, dtype, seed), axis, descending, k)
        else:
            check_scan(device, shape, axis, dtype, seed)
    except AssertionError as error:
        return f"kind {kind}, {np.dtype(dtype)}{list(shape)}, axis {axis}: {error}"
    return None
