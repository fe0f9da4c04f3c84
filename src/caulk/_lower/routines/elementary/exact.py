"""The functions whose results need no rounding."""

import math
from typing import Any

from numpy import float32, uint32, uint64

from caulk._lang.builtins.bits import bitcast, clz
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.elementary.floats import SIGN, with_sign_of
from caulk._lower.routines.float64.division import remainder

_INFINITY = 0xFF << 23


@routine
def copysign(x: Number, y: Number) -> Number:
    return with_sign_of(x, y)


@func
def _parts(magnitude: Number) -> Any:
    """The significand and the biased exponent. A subnormal has the least exponent, and no leading one."""
    exponent = max(magnitude >> 23, 1)
    return magnitude - (exponent - 1 << 23), exponent


@func
def _single_remainder(x: Number, y: Number) -> Number:
    """Long division of the significands, by the 8 bits at a time that a word has room for."""
    a, b = bitcast(x, uint32) & 0x7FFFFFFF, bitcast(y, uint32) & 0x7FFFFFFF
    if (a >= _INFINITY) | (b > _INFINITY) | (b == 0):
        return float32(math.nan)
    if a < b:
        return x
    (rest, exponent), (divisor, least) = _parts(a), _parts(b)
    while True:
        step = min(exponent - least, 8)
        rest, exponent = (rest << step) % divisor, exponent - step
        if exponent == least:
            break
    shift = min(uint32(clz(rest)) - 8, least - 1)
    magnitude = (least - 1 - shift << 23) + (rest << shift) if rest != 0 else rest
    return bitcast(magnitude | bitcast(x, uint32) & SIGN, float32)


@routine
def fmod(x: Number, y: Number) -> Number:
    if x.dtype is float32:
        return _single_remainder(x, y)
    return bitcast(remainder(bitcast(x, uint64), bitcast(y, uint64)), x.dtype)
