"""Functions of fractions that are held in unsigned words of 32 or 64 bits, where the top bit is worth 1/2.

Integer arithmetic gives the same bits on every device, as its division, square root and fused multiply-add
of floats do not.
"""

import math
from typing import Any

from numpy import uint32, uint64

from caulk._lang.builtins.bits import clz, instruction
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Number

_SHIFTS = 4  # that bring a logarithm's argument within 1/17 of 1


def bits_of(x: Any) -> int:
    return int(8 * x.dtype.itemsize)


def fraction(value: float, like: Any) -> Any:
    return like.dtype.type(round(math.ldexp(value, bits_of(like))))


@func
def times(a: Number, b: Number) -> Number:
    """The high word of the product."""
    if a.dtype is uint32:
        return instruction("MultiplyHigh", uint32, a, b)
    (a_low, a_high), (b_low, b_high) = (uint32(a), uint32(a >> 32)), (uint32(b), uint32(b >> 32))
    first_low, first_high = _multiply_add(a_high, b_low, times(a_low, b_low))
    second_high = _multiply_add(a_low, b_high, first_low)[1]
    low, high = _multiply_add(a_high, b_high, first_high)
    return (uint64(high) << 32 | uint64(low)) + uint64(second_high)


@func
def _multiply_add(a: Number, b: Number, c: Number) -> Any:
    """The low and the high word. NVRTC never finishes a long chain of these in 64-bit arithmetic."""
    low = a * b + c
    return low, times(a, b) + uint32(low < c)


@func
def negative_log(x: Number) -> Number:
    """-log(x) / 128, for x above 0."""
    doublings = x.dtype(clz(x))
    x, total = x << doublings, doublings * fraction(math.log(2) / 128, x)
    for shift in unrolled(1, _SHIFTS + 1):
        if (larger := x + (x >> shift)) > x:
            x, total = larger, total + fraction(math.log1p(2.0**-shift) / 128, x)
    rest, series = ~x, x.dtype(0)
    for power in unrolled(bits_of(x) // _SHIFTS - 2, 0, -1):
        series = times(rest, series + fraction(1 / power / 128, x))
    return total + series


@func
def quarter_root(x: Number) -> Any:
    """r and n, such that sqrt(x) / 4 is r / 2ⁿ. Newton's method finds a quarter of 1 / sqrt(x)."""
    halvings = x.dtype(clz(x | 1) >> 1)
    x <<= 2 * halvings
    estimate = fraction(2.2 / 4, x) - times(x, fraction(1.3 / 4, x))
    for _ in unrolled(4 if x.dtype is uint32 else 5):
        estimate = times(estimate, fraction(3 / 4, x) - (times(times(x, estimate) << 1, estimate) << 1)) << 1
    return times(x, estimate), halvings


@func
def half_sine(x: Number) -> Number:
    """sin(πx / 2) / 2."""
    square, series = times(x, x), x.dtype(0)
    for power in unrolled(13 if x.dtype is uint32 else 21, 0, -2):
        series = fraction((math.pi / 2) ** power / math.factorial(power) / 2, x) - times(square, series)
    return times(x, series)
