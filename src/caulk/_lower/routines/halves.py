"""Conversions between float32 and the bits of 16-bit floats. No step depends on a rounding mode."""

from numpy import float32, uint32

from caulk._lang.builtins.bits import bitcast
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.int64 import Single, Word

_INFINITY = 0x7F800000
_HALF_INFINITY = 0x7C00
_BIAS_DIFFERENCE = 127 - 15 << 23
_SMALLEST_NORMAL_HALF = 127 - 14 << 23


@func
def _shift_to_nearest_even(bits: Word, count: Number) -> Word:
    """Adding just under a half carries for anything above a tie; the lowest kept bit decides a tie."""
    return bits + (uint32(1) << (count - 1 & 31)) - 1 + (bits >> (count & 31) & 1) >> (count & 31)


@routine
def from_float16(bits: Word) -> Single:
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + _BIAS_DIFFERENCE
    special = normal | _INFINITY
    subnormal = bitcast(float32(magnitude) * 2.0**-24, uint32)
    finite = subnormal if magnitude < 0x400 else normal
    return bitcast((special if magnitude >= _HALF_INFINITY else finite) | (bits & 0x8000) << 16, float32)


@routine
def to_float16(x: Single) -> Word:
    bits = bitcast(x, uint32)
    magnitude = bits & 0x7FFFFFFF
    # A carry out of the fraction raises the exponent, as it should, even as far as infinity.
    normal = min(_shift_to_nearest_even(magnitude - _BIAS_DIFFERENCE, 13), _HALF_INFINITY)
    subnormal = _shift_to_nearest_even(magnitude & 0x7FFFFF | 0x800000, min(126 - (magnitude >> 23), 25))
    number = subnormal if magnitude < _SMALLEST_NORMAL_HALF else normal
    quiet_nan = 0x7E00 | magnitude >> 13 & 0x1FF
    return (quiet_nan if magnitude > _INFINITY else number) | bits >> 16 & 0x8000


@routine
def from_bfloat16(bits: Word) -> Single:
    return bitcast(bits << 16, float32)


@routine
def to_bfloat16(x: Single) -> Word:
    bits = bitcast(x, uint32)
    number, quiet_nan = _shift_to_nearest_even(bits, 16), bits >> 16 | 0x40
    return quiet_nan if bits & 0x7FFFFFFF > _INFINITY else number
