"""Quotients, remainders and square roots, by long division with digits that float32 estimates.

Every estimate is biased low by more than a 3 ulp float32 division or square root can err, so a remainder is
never negative. It is also small, so it is right even though the products that make it wrap.
"""

import math

from numpy import float32, uint32, uint64

from caulk._lang.builtins.bits import clz, instruction
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.float64.arithmetic import add
from caulk._lower.routines.float64.encoding import (
    BIAS,
    INFINITY,
    NAN,
    ONE,
    Bits,
    is_nan,
    is_special,
    is_zero,
    left,
    magnitude,
    pack,
    right,
    round_into,
    sign_of,
    signed,
    sticky,
    unpack,
)

_DIGIT = 18  # bits


@func
def _truncate(x: Number) -> Number:
    return instruction("ConvertFToU", uint32, x)


@func
def _reciprocal(divisor: Bits) -> Number:
    """2⁸³/divisor, too small by at most 2⁻²⁰ of itself."""
    return _truncate((2.0**54 - 2.0**33) / float32((uint32(divisor >> 29) | 1 << 23) + 1))


@func
def _digit(rest: Bits, reciprocal: Number, bits: Number) -> Bits:
    """rest·2**bits/divisor. While rest < 2·divisor this is under 2¹⁹, so it is short by less than 2."""
    return uint64(right(instruction("MultiplyHigh", uint32, uint32(rest >> 22), reciprocal), 29 - bits))


@routine
def divide(a: Bits, b: Bits) -> Bits:
    (rest, exponent), (divisor, divisor_exponent), sign = unpack(a), unpack(b), sign_of(a ^ b)
    rest, exponent = (rest << 1, exponent - 1) if rest < divisor else (rest, exponent)
    reciprocal, quotient = _reciprocal(divisor), uint64(0)
    for _ in unrolled(3):
        digit = _digit(rest, reciprocal, _DIGIT)
        rest, quotient = (rest << _DIGIT) - digit * divisor, (quotient << _DIGIT) + digit
    rest, quotient = (rest - divisor, quotient + 1) if rest >= divisor else (rest, quotient)
    result = pack(sign, exponent - divisor_exponent + BIAS, sticky(quotient << 8, rest != 0))
    if is_special(a) | is_special(b) | is_zero(b):
        is_undefined = is_nan(a) | is_nan(b) | (magnitude(a) == magnitude(b))
        result = NAN if is_undefined else signed(uint64(0) if is_special(b) else INFINITY, sign)
    return result


@routine
def remainder(a: Bits, b: Bits) -> Bits:
    """Exact, with the sign of `a`."""
    result = a
    if is_special(a) | is_nan(b) | is_zero(b):
        result = NAN
    elif magnitude(a) >= magnitude(b):
        (rest, exponent), (divisor, least) = unpack(a), unpack(b)
        reciprocal = _reciprocal(divisor)
        while exponent > least:
            bits = min(exponent - least, _DIGIT)
            rest, exponent = left(rest, bits) - _digit(rest, reciprocal, bits) * divisor, exponent - bits
        rest = rest - divisor if rest >= divisor else rest
        shift = clz(rest) - 1
        result = pack(sign_of(a), 0 if rest == 0 else least + 10 - shift, left(rest, shift))
    return result


@routine
def modulo(a: Bits, b: Bits) -> Bits:
    """Has the sign of `b`."""
    rest = remainder(a, b)
    if is_zero(rest):
        rest = signed(uint64(0), sign_of(b))
    elif sign_of(rest ^ b) != 0:
        rest = add(rest, b)
    return rest


@routine
def square_root(a: Bits) -> Bits:
    """The root grows from 27 bits to 41 and 55. It is short by at most 201, then 13, then less than 2."""
    square, exponent = unpack(a)
    square = left(square | 1 << 52, ~exponent & 1)  # the bias is odd, and the true exponent must be even
    estimate = math.sqrt(float32(uint32(square >> 23)) * 2.0**23) * (1 - 2.0**-20)
    reciprocal, root = 2.0**21 * (1 - 3 * 2.0**-20) / estimate, uint64(_truncate(estimate))
    rest = square - root * root
    for dropped in (8, 22):
        digit = uint64(_truncate(float32(uint32(rest >> dropped)) * reciprocal))
        rest, root = (rest << 28) - digit * ((root << 15) + digit), (root << 14) + digit
    rest, root = (rest - 2 * root - 1, root + 1) if rest > 2 * root else (rest, root)
    result = round_into(0, (exponent + BIAS >> 1) - 1, sticky(root << 8, rest != 0))
    return a if is_zero(a) | (a == INFINITY) else NAN if a > INFINITY else result


@routine
def inverse_square_root(a: Bits) -> Bits:
    return divide(ONE, square_root(a))
