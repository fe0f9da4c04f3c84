"""Sums, products and the fused multiply-add."""

from typing import Any

from numpy import int32, int64, uint32, uint64

from caulk._lang.builtins.bits import clz
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.float64.encoding import (
    BIAS,
    INFINITY,
    NAN,
    SIGN,
    SPECIAL,
    Bits,
    exponent_of,
    high,
    is_nan,
    is_special,
    is_zero,
    left,
    low,
    magnitude,
    pack,
    right,
    round_into,
    sign_of,
    signed,
    sticky,
    sticky_right,
    unpack,
)
from caulk._lower.routines.words import from_words


@routine
def negate(a: Bits) -> Bits:
    return from_words(low(a), high(a) ^ SIGN, uint64)


@routine
def absolute(a: Bits) -> Bits:
    return magnitude(a)


@func
def _addend(a: Bits) -> Any:
    """The significand from bit 61 down, and the exponent. A subnormal has the least, and no leading one."""
    exponent = max(exponent_of(a), 1)
    return from_words(low(a), high(magnitude(a)) - (uint32(exponent - 1) << 20), uint64) << 9, exponent


@routine
def add(a: Bits, b: Bits) -> Bits:
    """Bits are dropped only when the exponents differ by ten or more, and then at most one bit cancels."""
    a, b = (b, a) if magnitude(a) < magnitude(b) else (a, b)
    (larger, exponent), (smaller, lower_exponent) = _addend(a), _addend(b)
    smaller = sticky_right(smaller, exponent - lower_exponent)
    subtracts = int32(high(a) ^ high(b)) < 0
    total = larger + (-smaller if subtracts else smaller)
    shift = min(clz(total) - 1, exponent)  # stopping short leaves a subnormal
    result = round_into(sign_of(a), exponent - shift, left(total, shift))
    result = signed(uint64(0), sign_of(a & b)) if total == 0 else result
    if (exponent == SPECIAL) | (exponent - shift == SPECIAL - 1):
        result = NAN if is_nan(a) | is_special(b) & subtracts else signed(INFINITY, sign_of(a))
    return result


@routine
def subtract(a: Bits, b: Bits) -> Bits:
    return add(a, negate(b))


@func
def _product(a: Bits, b: Bits) -> Any:
    """Of two significands: the top 42 bits, and the two words below. High words are too short to carry."""
    lows = uint64(low(a)) * uint64(low(b))
    middle = uint64(high(a)) * uint64(low(b)) + uint64(low(a)) * uint64(high(b)) + uint64(high(lows))
    return uint64(high(a)) * uint64(high(b)) + uint64(high(middle)), low(middle), low(lows)


@func
def _has_no_product(a: Bits, b: Bits) -> Number:
    """Given that one of the two is infinite or NaN."""
    return is_nan(a) | is_nan(b) | is_zero(a) | is_zero(b)


@routine
def multiply(a: Bits, b: Bits) -> Bits:
    (x, x_exponent), (y, y_exponent), sign = unpack(a), unpack(b), sign_of(a ^ b)
    top, middle, bottom = _product(x, y)
    carry = int32(high(top) >> 9)
    shift = 22 - carry
    below = right(middle, 32 - shift) | uint32(left(middle, shift) | bottom != 0)
    result = pack(sign, x_exponent + y_exponent - BIAS + carry, left(top, shift) | uint64(below))
    if max(x_exponent, y_exponent) == SPECIAL:
        result = NAN if _has_no_product(a, b) else signed(INFINITY, sign)
    return result


@func
def _long_sticky_right(upper: Bits, lower: Bits, count: Number) -> Any:
    """`sticky_right` on 128 bits."""
    count = min(count, 127)
    upper, lower = (uint64(0), sticky(upper, lower != 0)) if count >= 64 else (upper, lower)
    near, far = count & 63, ~count & 63  # bits cross by 64 − near, in two steps so that 0 moves none
    return right(upper, near), sticky(left(upper << 1, far) | right(lower, near), left(lower << 1, far) != 0)


@func
def _long_negate_if(condition: Number, upper: Bits, lower: Bits) -> Any:
    return (~upper + uint64(lower == 0), -lower) if condition else (upper, lower)


@routine
def fused_multiply_add(a: Bits, b: Bits, c: Bits) -> Bits:
    """In 128 bits, where 1 is bit 124. Bits are dropped only from a term too small to cancel the other."""
    (x, x_exponent), (y, y_exponent), (z, z_exponent) = unpack(a), unpack(b), unpack(c)
    top, middle, bottom = _product(x, y)
    product_sign, exponent = sign_of(a ^ b), x_exponent + y_exponent - BIAS
    product = top << 20 | uint64(middle >> 12), from_words(bottom, middle, uint64) << 20
    addend, gap = (z << 8, uint64(0)), exponent - z_exponent
    first, second, sign = (addend, product, sign_of(c)) if gap < 0 else (product, addend, product_sign)

    second = _long_negate_if(product_sign != sign_of(c), *_long_sticky_right(*second, abs(gap)))
    lower = first[1] + second[1]
    upper = first[0] + second[0] + uint64(lower < first[1])
    sign ^= sign_of(upper)
    upper, lower = _long_negate_if(int64(upper) < 0, upper, lower)

    exponent = max(exponent, z_exponent) + 2
    if upper == 0:
        upper, lower, exponent = lower >> 1, lower << 63, exponent - 63
    shift = clz(upper) - 1
    significand = sticky(left(upper, shift) | right(lower >> 1, 63 - shift), left(lower, shift) != 0)
    result = pack(sign, exponent - shift, significand)
    result = signed(uint64(0), product_sign & high(c)) if high(significand) == 0 else result

    if max(x_exponent, y_exponent) == SPECIAL:
        is_undefined = _has_no_product(a, b) | is_nan(c) | is_special(c) & (product_sign != sign_of(c))
        result = NAN if is_undefined else signed(INFINITY, product_sign)
    elif z_exponent == SPECIAL:
        result = c
    return result


@func
def _normal_significand(a: Bits) -> Bits:
    return from_words(low(a), high(a) & 0xFFFFF | 0x100000, uint64)


@routine
def quick_multiply_add(a: Bits, b: Bits, c: Bits) -> Bits:
    """The usual case in 64 bits, where 1 is bit 60, and any other through `fused_multiply_add`.

    The product is rounded to odd. While the addend stays exact and even, so is the sum, and with its leading
    one at bit 54 or above it rounds as the true sum would.
    """
    x, y = _normal_significand(a) << 10, _normal_significand(b) << 10
    lows = uint64(low(x)) * uint64(low(y))
    middle = uint64(high(x)) * uint64(low(y)) + (uint64(low(x)) * uint64(high(y)) + uint64(high(lows)))
    product = uint64(high(x)) * uint64(high(y)) + uint64(high(middle))
    x_field, y_field, z_field = exponent_of(a) - 1, exponent_of(b) - 1, exponent_of(c) - 1
    gap = x_field + y_field - z_field - (BIAS - 2)
    addend_shift = max(gap, 0)
    product_shift = min(addend_shift - gap, 63)
    dropped = product & ~left(~uint64(0), product_shift)
    product = sticky(
        right(product, product_shift), low(dropped) | high(dropped) | low(middle) | low(lows) != 0
    )
    addend = right(_normal_significand(c) << 9, addend_shift & 15)

    total = addend - product if int32(high(a) ^ high(b) ^ high(c)) < 0 else addend + product
    sign = sign_of(c ^ total)
    total = uint64(abs(int64(total)))
    shift = clz(high(total)) - 1
    field = z_field + addend_shift + 1 - shift
    result = round_into(sign, field, left(total, shift & 15))
    is_normal = max(uint32(x_field), uint32(y_field), uint32(z_field), uint32(field)) < SPECIAL - 1
    if ~is_normal | (max(addend_shift, shift) > 8):
        result = fused_multiply_add(a, b, c)
    return result
