"""Weak numbers give Python's answers, to the accuracy of what they end in."""

import math

import numpy as np
import pytest
import random_weak_numbers
from support import require_device

import caulk as ck


def run(function, *arguments, items=1, device="check"):
    ck.kernel(function).over(items, device=device)(*arguments)


@pytest.mark.parametrize(
    ("where", "profile", "seeds"),
    [
        ("check", None, range(30)),
        ("vulkan:llvmpipe", None, range(30, 40)),
        ("vulkan:llvmpipe", "pi5", range(40, 44)),
        ("opencl:pocl", None, range(44, 47)),
    ],
)
def test_random_kernels_agree_with_python(where, profile, seeds):
    device = ck.device(require_device(where), profile)
    for seed in seeds:
        assert random_weak_numbers.check(seed, device) is None


def test_iterations_compare_in_the_type_that_they_store(native):
    def iterate(roots, counts, n):
        low, high = 1.0, 2.0
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < 3 else (low, middle)
        x, steps = 1.0, 0
        while abs(x * x - 5.0) > 1e-13 and steps < 50:
            x, steps = (x + 5 / x) / 2, steps + 1
        factorial = 1.0
        for k in range(1, n):
            factorial *= k
        roots[0], roots[1], roots[2] = low, x, factorial
        counts[0], counts[1] = steps, math.isfinite(factorial) and factorial < 1e60

    expected, got = ([np.zeros(3), np.zeros(2, np.int32)] for _ in range(2))
    iterate(*expected, 45)
    run(iterate, *got, 45, device=native)
    np.testing.assert_allclose(got[0], expected[0], rtol=1e-15)
    assert got[1].tolist() == expected[1].tolist() == [6, 1]


def test_each_weak_float_has_the_widest_type_that_it_meets(capsys):
    def types(double, single, half, h):
        i = ck.global_id(0)
        wide, linked, narrow, mixed, alone = i * h, i + h, i * h, i * h, i * h
        print((single[0] * wide).dtype, linked.dtype, (half[0] * narrow).dtype, (half[0] * mixed).dtype)
        print(alone.dtype, (half[0] * (i / 3)).dtype)
        if wide < linked:
            double[0], single[0] = wide, mixed

    run(types, np.ones(1), np.ones(1, np.float32), np.ones(1, np.float16), 0.1)
    assert capsys.readouterr().out.split() == [
        "float64",
        "float64",
        "float16",
        "float32",
        "float32",
        "float32",
    ]


def test_weak_floats_pass_through_groups_and_tiles(native):
    def spread(totals, table, h):
        i = ck.global_id(0)
        totals[i] = ck.group_sum(i * h) + ck.group_scan(h) + ck.subgroup_max(0.1 + 0 * i)
        rows, columns = ck.tile_indices((4, 4))
        waves = math.sin(rows * h)
        for _ in range(2):
            waves += columns / 3
        ck.store_tile(table, (0, 0), waves.T - waves.max(1))

    totals, table, h = np.zeros(8), np.zeros((4, 4)), 0.3
    run(spread, totals, table, h, items=8, device=native)
    waves = np.sin(np.arange(4)[:, None] * h) + 2 * np.arange(4) / 3
    np.testing.assert_allclose(totals, 28 * h + np.arange(1, 9) * h + 0.1, rtol=1e-14)
    np.testing.assert_allclose(table, waves.T - waves.max(1, keepdims=True), atol=1e-14)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_the_largest_integers_compare_exactly(any_device, dtype):
    def compare(x, single, bound, out):
        i = ck.global_id(0)
        for at, value in enumerate((bound, float(single[0]), 2.0**63)):
            out[i, at, 0], out[i, at, 1], out[i, at, 2] = x[i] < value, x[i] == value, value <= x[i]

    most = int(np.iinfo(dtype).max)
    x, bound = [most, most - 1, most // 2 + 1, 0], float(most + 1)
    run(
        compare,
        np.array(x, dtype),
        np.float32([bound]),
        bound,
        out := np.zeros((4, 3, 3), np.int32),
        items=4,
        device=any_device,
    )
    assert out.tolist() == [[[n < b, n == b, b <= n] for b in (bound, bound, 2.0**63)] for n in x]


def test_a_kernel_without_float64_needs_none():
    @ck.kernel
    def mix(x, whole, h, n):
        i, total = ck.global_id(0), 0.0
        for k in range(n):
            total += math.sin(i * h) + k / n if whole[k] > h and total < whole[i] else round(h)
        x[i] = total + ck.group_sum(i * 0.5)

    arguments = np.zeros(1, np.int32), 0.1, 3
    assert not mix.compile("pi5", np.zeros(1, np.float32), *arguments).emulated
    assert "float64" in mix.compile("pi5", np.zeros(1), *arguments).emulated


def test_a_counter_beside_a_narrow_integer_keeps_its_value(native):
    def choose(first, out):
        last = first[0]
        for k in range(len(out)):
            if k % 2:
                last = k
            out[k, 0], out[k, 1], out[k, 2] = (first[0] if k == 0 else k) + 1, last, min(first[0], k)

    expected, got = np.zeros((2, 300, 3), np.int32)
    choose([7], expected)
    run(choose, np.uint8([7]), got, device=native)
    np.testing.assert_array_equal(got, expected)


def test_a_name_that_starts_as_a_constant_takes_a_narrow_type(capsys):
    def add(x):
        total = 0
        for k in range(len(x)):
            if x[k] > 1:
                total += x[k]
        print(total + 200, total.dtype)

    run(add, np.uint8([200, 1, 200]))
    assert capsys.readouterr().out.split() == ["88", "uint8"]


def test_a_counter_that_does_not_fit_narrow_arithmetic_is_a_fault(any_device, monkeypatch):
    monkeypatch.setenv("CAULK_DEBUG", "0")

    def add(first, out):
        for k in range(len(out)):
            out[k] = first[0] + k

    run(add, np.uint8([0]), out := np.zeros(256, np.int32), device=any_device)
    assert out.tolist() == list(range(256))
    with pytest.raises(ck.KernelError, match="256 does not fit in uint8"):
        run(add, np.uint8([0]), np.zeros(257, np.int32), device=any_device)
