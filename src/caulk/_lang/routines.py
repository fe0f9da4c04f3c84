"""Operators that take more than a few instructions."""

import math

from caulk._lang.source import routine
from caulk._lang.values import Number


@routine
def integer_power(base: Number, exponent: Number) -> Number:
    result = base.dtype(1)
    if exponent < 0:  # the reciprocal truncates to 0 unless the base is 1 or -1
        result = base.dtype(abs(base) == 1)
        exponent &= 1
    while exponent != 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


@routine
def remainder(a: Number, b: Number) -> Number:
    rest = math.fmod(a, b)
    if rest == 0:
        return math.copysign(rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


@routine
def floor_divide(a: Number, b: Number) -> Number:
    """As Python does it: divides what is exactly divisible, then corrects for the rounding of that."""
    if b == 0:
        return a / b
    rest = math.fmod(a, b)
    quotient = (a - rest) / b
    if rest != 0 and (rest < 0) != (b < 0):
        quotient -= 1
    if quotient == 0:
        return math.copysign(quotient, a / b)
    whole = math.floor(quotient)
    return whole + 1 if quotient - whole > 0.5 else whole
