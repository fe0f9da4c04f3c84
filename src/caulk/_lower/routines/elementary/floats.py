"""The parts of a float32 or float64, reached through 32-bit words alone."""

from typing import Any, NamedTuple

from numpy import float32, int32, uint32

from caulk._lang.builtins.bits import bitcast, instruction
from caulk._lang.builtins.maths import fma
from caulk._lang.dtypes import FLOAT32, DType
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._lower.routines.elementary.tables import Table
from caulk._lower.routines.words import from_words, words_of

SIGN = 0x80000000
_HAIR = 1 + 2.0**-22


class Format(NamedTuple):
    width: int
    precision: int  # the significand's bits, with its leading one
    bias: int  # also the greatest exponent
    place: int  # of the exponent's lowest bit in the high word


def format_of(dtype: DType) -> Format:
    return Format(32, 24, 127, 23) if dtype == FLOAT32 else Format(64, 53, 1023, 20)


@func
def low_word(x: Number) -> Number:
    return bitcast(x, uint32) if x.dtype is float32 else words_of(x)[0]


@func
def high_word(x: Number) -> Number:
    return bitcast(x, uint32) if x.dtype is float32 else words_of(x)[1]


@func
def with_high_word(x: Number, high: Number) -> Number:
    return bitcast(high, float32) if x.dtype is float32 else from_words(low_word(x), high, x.dtype)


@func
def with_sign_of(magnitude: Number, x: Number) -> Number:
    return with_high_word(magnitude, high_word(magnitude) & 0x7FFFFFFF | high_word(x) & SIGN)


@func
def is_negative(x: Number) -> Number:
    """True of −0 as well."""
    return high_word(x) >= SIGN


@func
def is_tiny(x: Number) -> Number:
    """Whether x³ is lost beside x."""
    return abs(x) < 2.0 ** -(format_of(x.dtype).precision // 2 + 1)


@func
def at_most(x: Number, limit: Number) -> Number:
    """To within a hair, so that no driver takes this for a `min` and loses NaN."""
    return limit if x > limit * _HAIR else x


@func
def clamp(x: Number, limit: Number) -> Number:
    """To between −limit and limit. NaN stays NaN."""
    return -limit if x < -limit * _HAIR else at_most(x, limit)


@func
def as_int(whole: Number) -> Number:
    """A small whole number, read from a sum whose last place is 1. Unlike a conversion, NaN is safe."""
    total = low_word(whole + 1.5 * 2.0 ** (format_of(whole.dtype).precision - 1))
    return int32(total - 0x4B400000 if whole.dtype is float32 else total)


@func
def power_of_two(exponent: Number, dtype: Any) -> Number:
    """The result must be a normal number."""
    format = format_of(dtype)
    return with_high_word(dtype(0), uint32(exponent + format.bias) << format.place)


@func
def scale(x: Number, exponent: Number) -> Number:
    """x·2**exponent for x near 1, in two steps so that only the second can overflow or round."""
    half = exponent >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)


@func
def normalised(x: Number) -> Any:
    """A multiple of x that is not subnormal, and the exponent that takes it back."""
    format = format_of(x.dtype)
    if x < 2.0 ** (1 - format.bias):
        x, exponent = x * 2.0**format.precision, int32(-format.precision)
    else:
        exponent = int32(0)
    return x, exponent


@func
def near_one(x: Number) -> Any:
    """A positive normal x as m·2**exponent, where m is from √½ to √2."""
    format = format_of(x.dtype)
    root_half = (format.bias - 1 << format.place) + int((2**0.5 - 1) * 2**format.place)
    exponent = int32(high_word(x) - root_half) >> format.place
    return with_high_word(x, high_word(x) - (uint32(exponent) << format.place)), exponent


@func
def entry(table: Table, like: Number) -> Any:
    return table[format_of(like.dtype).width]


@func
def polynomial(table: Table, x: Number) -> Number:
    return instruction("Polynomial", x.dtype, x, *(x.dtype(each) for each in entry(table, x)))


@func
def odd_excess(table: Table, x: Number) -> Number:
    """x³·P(x²), which is what an odd function adds to x."""
    return x * (x * x) * polynomial(table, x * x)


@func
def odd_series(table: Table, x: Number) -> Number:
    """x + x³·P(x²), as a product so that zero keeps its sign."""
    return x * fma(x * x, polynomial(table, x * x), 1.0)
