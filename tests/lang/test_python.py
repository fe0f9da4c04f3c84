"""A function means in a kernel what it means in Python, which runs the same source for comparison."""

import math
import operator
from typing import NamedTuple

import numpy as np
import pytest

import caulk as ck

ITEMS = range(-6, 15)
GROUPS = {}


def case(group):
    """A function of a number that varies between items, and of a scalar argument."""

    def register(function):
        GROUPS.setdefault(group, []).append(ck.func(function))

    return register


@ck.kernel
def tabulate(functions: ck.Const, scalar, out):
    item = ck.global_id(0)
    for row, function in enumerate(functions):
        for column, value in enumerate(function(int(item) + ITEMS.start, scalar)):
            out[row, item, column] = value


@case("branches")
def chains(i, n):
    if i < 0:
        kind = -1
    elif i == 0:
        kind = 0
    elif i % 2:
        kind = 1
    else:
        kind = n
    return (
        kind,
        1 if 2 < i <= n else 2 if i != 9 != n else 3,
        -3 <= i < 0 < n,
        i in (1, n, 9),
        i not in (2, 3),
    )


@case("branches")
def logic_gives_an_operand(i, n):
    return i and n, i or n, not i, (i > 2 and i % 3) or -7, (i > 0) + (n > 0), -(i > 3), ~i, bool(i) * 5


@case("branches")
def logic_stops_early(i, n):
    a = b = 0
    if i > 3 and (a := i * 2) > 12:
        a += 100
    if i < 0 or (b := i + n) % 2:
        b -= 50
    return a, b, any((i == 1, i == n)), all((i > 0, i < n))


@case("loops")
def ranges(i, n):
    up = down = stepped = empty = 0
    for k in range(i):
        up += k
    for k in range(n, i, -2):
        down = down * 3 + k
    for k in range(-5, 9, i or 1):
        stepped += k * k
    for _ in range(3, 3):
        empty = 1
    for k in reversed(range(i, n)):
        up = up * 2 + k
    return up, down, stepped, empty


@case("loops")
def the_counter_is_an_ordinary_name(i, n):
    k, stop, seen = -1, i, 0
    for k in range(stop):
        stop, seen = 100, seen + k
        k *= 2
    for last in reversed(range(4)):
        seen += last
    return k, seen, last


@case("loops")
def jumps(i, n):
    total = 0
    for a in range(6):
        if a == i:
            continue
        b = 0
        while True:
            b += 1
            if b > a:
                break
            if (a + b + i) % 3 == 0:
                continue
            total += a * b
        if total > 10 * n:
            break
    return total, a


@ck.func
def _first_factor(number):
    for factor in range(2, number):
        for other in range(factor, number):
            if factor * other == number:
                return factor, other
    if number < 2:
        return 0, 0
    return number, 1


@case("loops")
def returns_from_loops(i, n):
    total = 0
    for k in range(2):
        small, large = _first_factor(i + k)
        total = total * 20 + small + large
    return total, *_first_factor(n)


@case("loops")
def swaps_carried_round_a_loop(i, n):
    a, b, pair = 0, 1, (i, n)
    while a < 1000 * i:
        a, b = b, a + b
        pair = pair[1], pair[0] + 1
    return a, b, *pair


class Point(NamedTuple):
    x: int
    y: int

    @ck.func
    def dot(self, other):
        return self.x * other.x + self.y * other.y


@ck.func
def _affine(x, scale=2, *rest, offset=1):
    return x * scale + offset + sum(rest)


@ck.func
def _twice(function, x):
    return function(function(x))


@case("tuples")
def unpacking(i, n):
    (a, b), *middle, z = (i, n), i + 1, i + 2, 7
    c = d = a - b
    joined = (*middle, z) + (c,) * 2
    return (
        c + d,
        len(joined),
        joined[-1],
        sum(joined[1:3]),
        joined[i % 5],
        joined[i % 5 - 5],
        (a, b) == (n, n),
    )


@case("tuples")
def records_and_calls(i, n):
    p = Point(i, 2) if i % 2 else Point(y=i, x=n)
    total = 0
    for at, (u, v) in enumerate(zip(p, (3, 4), strict=True)):
        total += at + u * v
    return p.dot(Point(1, 10)), total, _affine(i), _affine(i, 3, n, 4, offset=0), _twice(_affine, i)


@case("tuples")
def built_in_functions(i, n):
    return (
        min(i, n, 3),
        max((i, -i)),
        abs(i),
        *divmod(i, n),
        pow(i, 2),
        round(i / 2),
        int(i / 4),
        math.floor(i / 4),
    )


@case("tuples")
def numpys_names(i, n):
    return np.abs(i), np.minimum(i, n), np.maximum(i, 2)


@case("integers")
def weak_integers_have_64_bits(i, n):
    big = i * 3_000_000_000 + n
    return (
        big,
        big // 7,
        big % -7,
        big >> 20,
        (i << 40) | 5,
        i**11,
        2 ** abs(4 * i),
        big > 2**32,
        n * 2**40 // 3,
    )


@case("integers")
def a_weak_accumulator_outgrows_32_bits(i, n):
    product = 1
    for k in range(1, i + 5):
        product *= k
    total = 0
    for k in range(2**31 - 2, 2**31 + i):
        total += k
    return product, total


@case("floats")
def weak_floats_take_the_precision_that_they_meet(i, n):
    third = 0
    for _ in range(3):
        third += i / 3
    return (
        third,
        i * 0.1,
        n / 7,
        i // 2.5,
        i % -2.5,
        float(i) ** 2,
        math.sqrt(n),
        math.pi * i,
        1e-5,
        min(i, 0.5),
    )


@pytest.mark.parametrize("group", GROUPS)
def test_a_kernel_computes_what_python_does(device, group):
    functions = tuple(GROUPS[group])
    out = np.zeros((len(functions), len(ITEMS), 10), np.float64 if group == "floats" else np.int64)
    for scalar in (5, 12):
        tabulate.over(len(ITEMS), device=device)(functions, scalar, out)
        for function, table in zip(functions, out, strict=True):
            expected = [list(function(i, scalar)) for i in ITEMS]
            assert table[:, : len(expected[0])].tolist() == expected, function


def test_a_kernel_returns_early(device):
    @ck.kernel
    def mark(out):
        i = ck.global_id(0)
        for k in range(4):
            if k == i:
                return
            out[i] += 1
        out[i] = 9

    mark.over(6)(out := device.zeros(6, np.int32))
    assert out.numpy().tolist() == [0, 1, 2, 3, 9, 9]


@pytest.mark.parametrize("function", [operator.sub, operator.floordiv, operator.xor, operator.le])
def test_an_operator_as_a_function(any_device, function):
    @ck.kernel
    def combine(x, out, combining: ck.Const):
        out[0] = combining(operator.neg(x[0]), operator.pos(x[1]))

    out = np.zeros(1, np.int32)
    combine.over(1, device=any_device)(np.int32([7, 2]), out, function)
    assert out[0] == function(-7, 2)
