"""64-bit integer arithmetic on pairs of 32-bit words. Division by zero gives an arbitrary value."""

import math
from typing import Annotated, Any, NamedTuple

from numpy import float32, float64, int32, uint32

from caulk._lang.builtins.bits import bitcast, clz, instruction
from caulk._lang.source import func, routine
from caulk._lang.values import Number

Word = Annotated[Any, uint32]
Single = Annotated[Any, float32]
Double = Annotated[Any, float64]


class Pair(NamedTuple):
    low: Word
    high: Word


@func
def _left(word: Word, count: Number) -> Word:
    return word << (count & 31)


@func
def _right(word: Word, count: Number) -> Word:
    return word >> (count & 31)


@func
def _is_negative(a: Pair) -> Number:
    return int32(a.high) < 0


@routine
def add(a: Pair, b: Pair) -> Pair:
    low = a.low + b.low
    carry = uint32(low < a.low)  # the low words wrapped exactly when their sum is below an addend
    return Pair(low, a.high + b.high + carry)


@routine
def subtract(a: Pair, b: Pair) -> Pair:
    return Pair(a.low - b.low, a.high - b.high - uint32(a.low < b.low))


@routine
def negate(a: Pair) -> Pair:
    return Pair(-a.low, -a.high - uint32(a.low != 0))


@func
def _negate_if(a: Pair, condition: Number) -> Any:
    negated = negate(a)
    return negated if condition else a


@routine
def absolute(a: Pair) -> Any:
    return _negate_if(a, _is_negative(a))


@routine
def sign(a: Pair) -> Pair:
    fill = uint32(int32(a.high) >> 31)
    return Pair(fill | uint32((a.low | a.high) != 0), fill)


@routine
def multiply_high(a: Word, b: Word) -> Word:
    """The plain form, from 16-bit halves. No sum overflows: (2¹⁶ − 1)² + 2·(2¹⁶ − 1) = 2³² − 1."""
    a0, a1, b0, b1 = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    middle = a1 * b0 + (a0 * b0 >> 16)
    return a1 * b1 + (middle >> 16) + (a0 * b1 + (middle & 0xFFFF) >> 16)


@func
def _product(a: Word, b: Word) -> Pair:
    return Pair(a * b, instruction("MultiplyHigh", uint32, a, b))


@routine
def multiply(a: Pair, b: Pair) -> Pair:
    lows = _product(a.low, b.low)
    return Pair(lows.low, lows.high + a.low * b.high + a.high * b.low)


@routine
def unsigned_product_high(a: Pair, b: Pair) -> Any:
    """The top 64 bits of the 128-bit product, by the argument in `multiply_high`."""
    zero = uint32(0)
    middle = add(_product(a.high, b.low), Pair(_product(a.low, b.low).high, zero))
    other = add(_product(a.low, b.high), Pair(middle.low, zero))
    return add(add(_product(a.high, b.high), Pair(middle.high, zero)), Pair(other.high, zero))


@routine
def signed_product_high(a: Pair, b: Pair) -> Any:
    """Read as unsigned, a negative factor is 2⁶⁴ too large, which adds the other factor to the top half."""
    high = unsigned_product_high(a, b)
    if _is_negative(a):
        high = subtract(high, b)
    return subtract(high, a) if _is_negative(b) else high


@routine
def equal(a: Pair, b: Pair) -> Number:
    return (a.low == b.low) & (a.high == b.high)


@routine
def unsigned_less(a: Pair, b: Pair) -> Number:
    return a.low < b.low if a.high == b.high else a.high < b.high


@routine
def signed_less(a: Pair, b: Pair) -> Number:
    return a.low < b.low if a.high == b.high else int32(a.high) < int32(b.high)


# The bits that cross between words move by 32 − count, in two steps so that a count of 0 moves none.


@routine
def shift_left(a: Pair, count: Word) -> Pair:
    low = _left(a.low, count)
    high = _left(a.high, count) | _right(a.low >> 1, ~count)
    return Pair(uint32(0), low) if count & 32 else Pair(low, high)


@func
def _shift_right(a: Pair, count: Word, high: Word, fill: Word) -> Pair:
    low = _right(a.low, count) | _left(a.high << 1, ~count)
    return Pair(high, fill) if count & 32 else Pair(low, high)


@routine
def shift_right_logical(a: Pair, count: Word) -> Any:
    return _shift_right(a, count, _right(a.high, count), 0)


@routine
def shift_right_arithmetic(a: Pair, count: Word) -> Any:
    return _shift_right(a, count, uint32(int32(a.high) >> int32(count & 31)), uint32(int32(a.high) >> 31))


@routine
def leading_zeros(a: Pair) -> Word:
    return uint32(clz(a.low) + 32 if a.high == 0 else clz(a.high))


@routine
def highest_bit(a: Pair) -> Word:
    """Its place, or −1 if there is none."""
    return 63 - leading_zeros(a)


@routine
def highest_bit_unlike_sign(a: Pair) -> Word:
    return highest_bit(Pair(~a.low, ~a.high) if _is_negative(a) else a)


@routine
def lowest_bit(a: Pair) -> Word:
    negated = negate(a)
    return highest_bit(Pair(a.low & negated.low, a.high & negated.high))


@routine
def _divide(a: Pair, b: Pair) -> Any:
    """The quotient's words, then the remainder's."""
    zero = uint32(0)
    quotient, rest = Pair(zero, zero), a
    if (a.high | b.high) == 0:
        quotient = Pair(a.low // b.low, zero)
        rest = Pair(a.low - quotient.low * b.low, zero)
    elif not unsigned_less(a, b):
        if b.high == 0:  # one hardware division settles the high word
            quotient = Pair(zero, a.high // b.low)
            rest = Pair(a.low, a.high - quotient.high * b.low)
        # Long division, from the first place at which the divisor can fit. At most 32 bits remain to find.
        steps: Number = int32(leading_zeros(b)) - int32(leading_zeros(rest))
        steps = min(steps, 31)
        divisor, bits = shift_left(b, uint32(max(steps, 0))), zero
        while steps >= 0:
            fits = not unsigned_less(rest, divisor)
            smaller = subtract(rest, divisor)
            rest = smaller if fits else rest
            bits = bits << 1 | uint32(fits)
            divisor = Pair(divisor.low >> 1 | divisor.high << 31, divisor.high >> 1)
            steps -= 1
        quotient = Pair(bits, quotient.high)
    return quotient.low, quotient.high, rest.low, rest.high


@routine
def unsigned_divide(a: Pair, b: Pair) -> Pair:
    return Pair(*_divide(a, b)[:2])


@routine
def unsigned_remainder(a: Pair, b: Pair) -> Pair:
    return Pair(*_divide(a, b)[2:])


@routine
def signed_divide(a: Pair, b: Pair) -> Any:
    return _negate_if(unsigned_divide(absolute(a), absolute(b)), _is_negative(a) != _is_negative(b))


@routine
def signed_remainder(a: Pair, b: Pair) -> Any:
    """Has the sign of `a`."""
    return _negate_if(unsigned_remainder(absolute(a), absolute(b)), _is_negative(a))


@routine
def signed_modulo(a: Pair, b: Pair) -> Any:
    """Has the sign of `b`."""
    rest = signed_remainder(a, b)
    return add(rest, b) if (rest.low | rest.high) != 0 and _is_negative(a) != _is_negative(b) else rest


@routine
def saturate_index(a: Pair) -> Word:
    """An index that does not fit in 31 bits is out of range, and must stay so."""
    fits = a.high == uint32(int32(a.low) >> 31)
    return a.low if fits else uint32(0x7FFFFFFF) + (a.high >> 31)


@routine
def unsigned_to_single(a: Pair) -> Single:
    """Rounded to nearest even in integers, since drivers need not round conversions that way."""
    shift = leading_zeros(a)
    low, high = shift_left(a, shift)
    top = high | uint32(low != 0)  # a sticky bit stands for everything dropped
    significand = top >> 8
    rounds_up = (top & 0xFF) + (significand & 1) > 0x80
    # The significand's leading one, and any carry out of it, add themselves to the exponent.
    bits = (189 - shift << 23) + significand + uint32(rounds_up)
    return bitcast(bits if top != 0 else 0, float32)


@routine
def signed_to_single(a: Pair) -> Single:
    return bitcast(bitcast(unsigned_to_single(absolute(a)), uint32) | a.high & 0x80000000, float32)


@routine
def unsigned_to_double(a: Pair) -> Double:
    return float64(a.high) * 2.0**32 + float64(a.low)  # both terms are exact, so there is one rounding


@routine
def signed_to_double(a: Pair) -> Double:
    return float64(int32(a.high)) * 2.0**32 + float64(a.low)


@func
def _truncate(x: Number) -> Any:
    """Every step is exact: the second word is what the first leaves of a whole number."""
    whole = math.floor(abs(x))
    high = math.floor(whole * 2.0**-32)
    low = whole - high * 2.0**32
    return _negate_if(
        Pair(instruction("ConvertFToU", uint32, low), instruction("ConvertFToU", uint32, high)), x < 0
    )


@routine
def from_single(x: Single) -> Any:
    return _truncate(x)


@routine
def from_double(x: Double) -> Any:
    return _truncate(x)
