"""Rounding to whole numbers, and splitting a number into parts."""

from numpy import int32, int64, uint32, uint64

from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.float64.arithmetic import subtract
from caulk._lower.routines.float64.encoding import (
    BIAS,
    INFINITY,
    ONE,
    Bits,
    exponent_of,
    is_special,
    is_zero,
    magnitude,
    pack,
    right,
    sign_of,
    signed,
    unpack,
)

_HALF = uint64(BIAS - 1 << 52)
_FRACTION = uint64(2**52 - 1)
_LONGEST_SCALING = 2200  # takes any number out of range, but leaves zero's exponent negative


@func
def _below_point(a: Bits) -> Bits:
    """A mask of the bits after the point, for a number of at least 1."""
    return right(_FRACTION, min(uint32(exponent_of(a) - BIAS), 52))


@func
def _whole(a: Bits, increment: Bits, small_goes_up: Number) -> Bits:
    """A carry out of the significand steps the exponent, which is the right result."""
    small = signed(ONE if small_goes_up else uint64(0), sign_of(a))
    return small if exponent_of(a) < BIAS else a + increment & ~_below_point(a)


@func
def _directed(a: Bits, away_from_zero: Number) -> Bits:
    return _whole(a, _below_point(a) if away_from_zero else uint64(0), away_from_zero & ~is_zero(a))


@routine
def truncate(a: Bits) -> Bits:
    return _whole(a, 0, False)


@routine
def floor(a: Bits) -> Bits:
    return _directed(a, sign_of(a) != 0)


@routine
def ceiling(a: Bits) -> Bits:
    return _directed(a, sign_of(a) == 0)


@routine
def nearest(a: Bits) -> Bits:
    """Halves go to even. From 1 to 2 the bit before the point is the exponent's lowest, rightly 1."""
    mask = _below_point(a)
    is_odd = a & mask + 1 != 0
    return _whole(a, (mask >> 1) + (uint64(is_odd) & mask), magnitude(a) > _HALF)


@routine
def above_floor(a: Bits) -> Bits:
    return subtract(a, floor(a))


@routine
def fraction(a: Bits) -> Bits:
    """What `truncate` drops, with the sign of `a`."""
    return signed(uint64(0) if magnitude(a) == INFINITY else subtract(a, truncate(a)), sign_of(a))


@routine
def scale(a: Bits, count: Bits) -> Bits:
    """a·2**count, for a signed count."""
    significand, exponent = unpack(a)
    steps: Number = int64(count)
    exponent += int32(max(min(steps, _LONGEST_SCALING), -_LONGEST_SCALING))
    return a if is_special(a) else pack(sign_of(a), exponent, significand << 10)


@routine
def frexp_significand(a: Bits) -> Bits:
    return a if is_special(a) | is_zero(a) else signed(unpack(a)[0] & _FRACTION | _HALF, sign_of(a))


@routine
def frexp_exponent(a: Bits) -> Number:
    return int32(0) if is_special(a) | is_zero(a) else unpack(a)[1] - (BIAS - 1)
