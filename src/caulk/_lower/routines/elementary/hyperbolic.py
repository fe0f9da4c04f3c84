"""Hyperbolic functions and their inverses."""

import math

from numpy import int32

from caulk._lang.builtins.maths import fma
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.elementary.exponential import LOG2_E, beyond_range, moderate_exp2, wide_exp
from caulk._lower.routines.elementary.floats import (
    at_most,
    is_tiny,
    odd_series,
    polynomial,
    power_of_two,
    scale,
    with_sign_of,
)
from caulk._lower.routines.elementary.logarithm import scaled_log1p
from caulk._lower.routines.elementary.tables import COSH, SINH, TANH
from caulk._lower.routines.elementary.wide import exactly, ordered_sum, quotient, root

_LARGE = 2.0**28  # from here on, 1 is lost beside x²


@func
def _half_sum(size: Number, sign: float) -> Number:
    """(exp(size) + sign·exp(−size))/2 from 1 upwards, where the second term is under 1/7 of the first."""
    k, m = wide_exp(at_most(size, beyond_range(size)), 0.0)
    return scale(m.head + (m.tail + power_of_two(-2 * min(k, 40), size.dtype) / (sign * m.head)), k - 1)


@routine
def sinh(x: Number) -> Number:
    return odd_series(SINH, x) if abs(x) < 1 else with_sign_of(_half_sum(abs(x), -1.0), x)


@routine
def cosh(x: Number) -> Number:
    return fma(x * x, polynomial(COSH, x * x), 1.0) if abs(x) < 1 else _half_sum(abs(x), 1.0)


@routine
def tanh(x: Number) -> Number:
    """From 1 upwards the quotient is under a quarter, which shrinks its error. By 20 it has vanished."""
    if abs(x) < 1:
        result = odd_series(TANH, x)
    else:
        result = with_sign_of(1 - 2 / (moderate_exp2(at_most(abs(x), 20.0) * (2 * LOG2_E)) + 1), x)
    return result


@routine
def asinh(x: Number) -> Number:
    """log(x + √(1 + x²)), where √(1 + x²) − 1 = x²/(1 + √(1 + x²)) has no cancellation."""
    size = abs(x)
    excess = quotient(exactly(x * x), exactly(1 + root(fma(x, x, 1.0)).head)).head
    result = scaled_log1p(size - 1 if size > _LARGE else size + excess, int32(size > _LARGE))
    return x if is_tiny(x) else with_sign_of(result, x)


@routine
def acosh(x: Number) -> Number:
    t = x - 1
    rest = root(fma(t, t, 2 * t))
    result = scaled_log1p(t if x > _LARGE else rest.head + (t + rest.tail), int32(x > _LARGE))
    return math.nan if x < 1 else result


@routine
def atanh(x: Number) -> Number:
    size = abs(x)
    result = 0.5 * scaled_log1p(quotient(exactly(2 * size), ordered_sum(1.0, -size)).head, 0)
    result = math.inf if size == 1 else math.nan if size > 1 else result
    return x if is_tiny(x) else with_sign_of(result, x)
