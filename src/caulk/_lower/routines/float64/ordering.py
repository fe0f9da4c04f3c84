"""Comparisons, and the functions that only choose among values."""

from numpy import int64, uint64

from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.float64.encoding import (
    INFINITY,
    ONE,
    Bits,
    is_nan,
    is_zero,
    magnitude,
    sign_of,
    signed,
)


@routine
def rank(a: Bits) -> Number:
    """A signed integer that compares as the number does. Both zeros are 0."""
    return int64(-magnitude(a) if sign_of(a) != 0 else a)


@routine
def is_not_a_number(a: Bits) -> Number:
    return is_nan(a)


@routine
def is_infinite(a: Bits) -> Number:
    return magnitude(a) == INFINITY


@routine
def are_unordered(a: Bits, b: Bits) -> Number:
    return is_nan(a) | is_nan(b)


@func
def _less(a: Bits, b: Bits) -> Number:
    return (rank(a) < rank(b)) & ~are_unordered(a, b)


@routine
def minimum(a: Bits, b: Bits) -> Bits:
    """NaN gives way to a number, as it does in `maximum`."""
    return b if _less(b, a) | is_nan(a) else a


@routine
def maximum(a: Bits, b: Bits) -> Bits:
    return b if _less(a, b) | is_nan(a) else a


@routine
def clamp(a: Bits, least: Bits, most: Bits) -> Bits:
    return minimum(maximum(a, least), most)


@routine
def step(edge: Bits, a: Bits) -> Bits:
    return uint64(0) if _less(a, edge) else ONE


@routine
def sign(a: Bits) -> Bits:
    return a if is_zero(a) | is_nan(a) else signed(ONE, sign_of(a))
