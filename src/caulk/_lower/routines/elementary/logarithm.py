"""Logarithms. With x = 2**e·(1 + f) and s = f/(2 + f), log(x) = e·log(2) + 2·atanh(s)."""

import math
from typing import Any

from caulk._lang.builtins.maths import fma
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.elementary.exponential import LOG2_E
from caulk._lower.routines.elementary.floats import entry, near_one, normalised, polynomial
from caulk._lower.routines.elementary.tables import LN_2, LOG, LOG10_2, TWO_THIRDS, WIDE_LOG
from caulk._lower.routines.elementary.wide import exactly, ordered_sum, product, quotient

_LOG10_E = math.log10(math.e)


@func
def _reduced(x: Number) -> Any:
    """e and f, and a multiple of x that is zero if the device takes x for zero."""
    x, shift = normalised(x)
    significand, exponent = near_one(x)
    return x.dtype(exponent + shift), significand - 1, x


@func
def _log_near_one(f: Number, addend: Number) -> Number:
    """log(1 + f) + addend. As 2s = f − f²/2 + s·f²/2, the quotient's error reaches only a small term."""
    s, half_square = f / (2 + f), 0.5 * f * f
    small = s * fma(s * s, polynomial(LOG, s * s), half_square)
    return f - (half_square - (small if addend is None else small + addend))


@func
def _with_special_cases(x: Number, result: Number) -> Number:
    result = result if x < math.inf else x
    result = math.nan if x < 0 else result
    return -math.inf if x == 0 else result


@routine
def log(x: Number) -> Number:
    e, f, x = _reduced(x)
    ln_2 = entry(LN_2, x)
    return _with_special_cases(x, fma(e, ln_2[0], _log_near_one(f, e * ln_2[1])))


@routine
def log2(x: Number) -> Number:
    e, f, x = _reduced(x)
    return _with_special_cases(x, fma(_log_near_one(f, None), LOG2_E, e))


@routine
def log10(x: Number) -> Number:
    e, f, x = _reduced(x)
    log10_2 = entry(LOG10_2, x)
    return _with_special_cases(x, fma(e, log10_2[0], fma(_log_near_one(f, None), _LOG10_E, e * log10_2[1])))


@func
def scaled_log1p(x: Number, doublings: Number) -> Number:
    """log(2**doublings·(1 + x)). What rounding takes from u = 1 + x adds itself over u to the logarithm."""
    u, ln_2 = 1 + x, entry(LN_2, x)
    significand, exponent = near_one(u)
    f = x if exponent == 0 else significand - 1
    lost = (x - (u - 1)) / u
    lost = 0.0 if (exponent == 0) | (exponent > 60) else lost
    e = x.dtype(exponent + doublings)
    result = _with_special_cases(u, fma(e, ln_2[0], _log_near_one(f, fma(e, ln_2[1], lost))))
    return x if u == 1 else result


@routine
def log1p(x: Number) -> Number:
    return scaled_log1p(x, 0)


@func
def wide_log(x: Number) -> Any:
    """Of a positive finite number. All terms but s⁵·P(s²), under 2⁻¹² of the whole, are kept wide."""
    e, f, _ = _reduced(x)
    ln_2, two_thirds = entry(LN_2, x), entry(TWO_THIRDS, x)
    s = quotient(exactly(f), ordered_sum(2.0, f))
    square = product(s, s)
    series = ordered_sum(two_thirds[0], fma(square.head, polynomial(WIDE_LOG, square.head), two_thirds[1]))
    cubic = product(product(square, s), series)
    first = ordered_sum(e * ln_2[0], 2 * s.head)
    second = ordered_sum(first.head, cubic.head)
    return ordered_sum(second.head, fma(e, ln_2[1], first.tail + second.tail + fma(s.tail, 2.0, cubic.tail)))
