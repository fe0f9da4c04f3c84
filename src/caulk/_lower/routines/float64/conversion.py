"""Conversions between float64 and other numbers, all held as bits."""

from numpy import uint32, uint64

from caulk._lang.builtins.bits import clz
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.float64.encoding import (
    BIAS,
    SIGN,
    SPECIAL,
    Bits,
    exponent_of,
    high,
    is_nan,
    is_zero,
    left,
    low,
    right,
    round_into,
    sign_of,
    signed,
    sticky,
)
from caulk._lower.routines.int64 import Word

_SINGLE_BIAS, _SINGLE_SPECIAL = 127, 255
_SINGLE_INFINITY, _SINGLE_NAN = _SINGLE_SPECIAL << 23, 0x1FF << 22


@routine
def from_unsigned(a: Bits) -> Bits:
    shift = clz(a) & 63
    top = left(a, shift)
    return a if a == 0 else round_into(0, BIAS + 62 - shift, sticky(top >> 1, low(top) & 1 != 0))


@routine
def from_signed(a: Bits) -> Bits:
    return signed(from_unsigned(-a if sign_of(a) != 0 else a), sign_of(a))


@func
def _aligned(a: Bits) -> Bits:
    """The significand of a normal number, with its leading one as the top bit."""
    return signed(a << 11, SIGN)


@routine
def to_integer(a: Bits) -> Bits:
    """Truncates. What does not fit gives an arbitrary value."""
    size = uint64(0) if exponent_of(a) < BIAS else right(_aligned(a), BIAS + 63 - exponent_of(a) & 63)
    return -size if sign_of(a) != 0 else size


@routine
def from_single(a: Word) -> Bits:
    size = a & 0x7FFFFFFF
    shift = uint32(max(clz(size) - 8, 0))  # brings a subnormal's leading one into the exponent
    rebias = SPECIAL - _SINGLE_SPECIAL if size >= _SINGLE_INFINITY else BIAS - _SINGLE_BIAS - shift
    result = (uint64(left(size, shift)) << 29) + (uint64(rebias) << 52)
    return signed(uint64(0) if size == 0 else result, a & SIGN)


@func
def _to_single(a: Bits, to_odd: bool) -> Word:
    field = exponent_of(a) - (BIAS - _SINGLE_BIAS + 1)
    top, shift = _aligned(a), min(max(-field, 0), 30) + 1
    significand = right(high(top), shift)  # 24 bits and 7 more, or fewer for a subnormal
    significand |= uint32((left(significand, shift) != high(top)) | (low(top) != 0))
    if to_odd:
        significand = significand >> 7 | uint32(significand & 0x7F != 0)
    else:
        significand = significand + 0x3F + (significand >> 7 & 1) >> 7
    size = min((uint32(min(max(field, 0), _SINGLE_SPECIAL)) << 23) + significand, _SINGLE_INFINITY)
    return (uint32(_SINGLE_NAN) if is_nan(a) else uint32(0) if is_zero(a) else size) | sign_of(a)


@routine
def to_single(a: Bits) -> Number:
    return _to_single(a, False)


@routine
def to_odd_single(a: Bits) -> Number:
    """Truncated, and made odd if inexact, so that it rounds to a narrower float as `a` itself does."""
    return _to_single(a, True)
