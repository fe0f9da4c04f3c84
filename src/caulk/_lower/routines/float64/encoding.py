"""Takes a float64's bits apart, and rounds a result back into them."""

from typing import Annotated, Any

from numpy import int32, uint32, uint64

from caulk._lang.builtins.bits import clz, instruction
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._lower.routines.words import from_words, words_of

Bits = Annotated[Any, uint64]

SIGN = 0x80000000  # in the high word
BIAS, SPECIAL = 1023, 2047  # exponents: of 1, and of infinity and NaN
ONE, INFINITY, NAN = uint64(BIAS << 52), uint64(SPECIAL << 52), uint64(0xFFF << 51)
_ZERO_EXPONENT = -4000  # so low that zero times anything is lost beside the least subnormal


@func
def low(a: Bits) -> Number:
    return words_of(a)[0]


@func
def high(a: Bits) -> Number:
    return words_of(a)[1]


@func
def left(a: Number, count: Number) -> Number:
    """A shift by less than the width, which needs no guard."""
    return instruction("ShiftLeftLogical", a.dtype, a, count)


@func
def right(a: Number, count: Number) -> Number:
    return instruction("ShiftRightLogical", a.dtype, a, count)


@func
def sticky(a: Bits, is_inexact: Number) -> Bits:
    """Sets the lowest bit to stand for any that were dropped, which is all that rounding needs of them."""
    return from_words(low(a) | uint32(is_inexact), high(a), uint64)


@func
def sticky_right(a: Bits, count: Number) -> Bits:
    """For a value below 2⁶³, and any count from 0 upwards."""
    count = min(count, 63)
    kept = right(a, count)
    return sticky(kept, left(kept, count) != a)


@func
def sign_of(a: Bits) -> Number:
    return high(a) & SIGN


@func
def signed(size: Bits, sign: Number) -> Bits:
    return from_words(low(size), high(size) | sign, uint64)


@func
def magnitude(a: Bits) -> Bits:
    return from_words(low(a), high(a) & 0x7FFFFFFF, uint64)


@func
def exponent_of(a: Bits) -> Number:
    return int32(high(a) >> 20 & SPECIAL)


@func
def is_zero(a: Bits) -> Number:
    return high(a) << 1 | low(a) == 0


@func
def is_nan(a: Bits) -> Number:
    return high(a) << 1 | uint32(low(a) != 0) > SPECIAL << 21


@func
def is_special(a: Bits) -> Number:
    return exponent_of(a) == SPECIAL


@func
def unpack(a: Bits) -> Any:
    """The significand, whose leading one is bit 52 unless it is zero, and the biased exponent."""
    exponent = exponent_of(a)
    significand = from_words(low(a), high(a) & 0xFFFFF | 0x100000, uint64)
    if exponent == 0:
        shift = clz(magnitude(a)) - 11
        significand = left(magnitude(a), shift)
        exponent = _ZERO_EXPONENT if shift == 53 else 1 - shift
    return significand, exponent


@func
def round_into(sign: Number, field: Number, significand: Bits) -> Bits:
    """Drops ten bits. The leading one, and any carry out of it, add themselves to the exponent's `field`."""
    rounded = significand + uint64(0x1FF + (low(significand) >> 10 & 1)) >> 10
    return from_words(low(rounded), high(rounded) + (uint32(field) << 20) | sign, uint64)


@func
def pack(sign: Number, exponent: Number, significand: Bits) -> Bits:
    """Rounds a significand whose leading one is bit 62, with a biased exponent of any size."""
    field = exponent - 1
    if uint32(field) >= SPECIAL - 1:
        significand = sticky_right(significand, max(-field, 0))
        field, significand = (int32(0), significand) if field < 0 else (int32(SPECIAL), uint64(0))
    return round_into(sign, field, significand)
