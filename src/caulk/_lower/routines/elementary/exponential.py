"""Exponentials. Each takes a whole power of two out of the result, which leaves a short polynomial."""

import math
from typing import Any

from caulk._lang.builtins.maths import fma
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.elementary.floats import (
    as_int,
    at_most,
    clamp,
    entry,
    format_of,
    polynomial,
    power_of_two,
    scale,
)
from caulk._lower.routines.elementary.tables import EXP, EXP2, LN_2
from caulk._lower.routines.elementary.wide import ordered_sum

LOG2_E = math.log2(math.e)


@func
def beyond_range(like: Number) -> Any:
    """A size of argument at which exp has overflowed or reached zero, and `scale` still works."""
    return format_of(like.dtype).bias


@func
def _reduced(x: Number) -> Any:
    """k and m, where exp(x) = 2**k·(1 + m)."""
    k, ln_2 = round(x * LOG2_E), entry(LN_2, x)
    r = fma(k, -ln_2[1], fma(k, -ln_2[0], x))
    return as_int(k), fma(r * r, polynomial(EXP, r), r)


@routine
def exp(x: Number) -> Number:
    k, excess = _reduced(clamp(x, beyond_range(x)))
    return scale(1 + excess, k)


@routine
def expm1(x: Number) -> Number:
    format = format_of(x.dtype)
    k, excess = _reduced(-40.0 if x < -40.5 else at_most(x, (format.bias + 1.25) / LOG2_E))
    half = power_of_two(k - 1, x.dtype)  # 2**k itself can overflow where the result does not
    result = excess if k == 0 else 2 * fma(half, excess, half - 0.5)
    return x if x == 0 else result


@func
def _reduced_binary(x: Number) -> Any:
    """k and m, where exp2(x) = 2**k·m."""
    k = round(x)
    return as_int(k), fma(x - k, polynomial(EXP2, x - k), 1.0)


@routine
def exp2(x: Number) -> Number:
    k, significand = _reduced_binary(clamp(x, 1.5 * beyond_range(x)))
    return scale(significand, k)


@func
def moderate_exp2(x: Number) -> Number:
    """exp2 where the result is known to be a normal number."""
    k, significand = _reduced_binary(x)
    return significand * power_of_two(k, x.dtype)


@func
def wide_exp(head: Number, tail: Number) -> Any:
    """k and a wide m, where exp(head + tail) = 2**k·m. The head is no larger than `beyond_range`."""
    k, ln_2 = round(head * LOG2_E), entry(LN_2, head)
    r = ordered_sum(fma(k, -ln_2[0], head), fma(k, -ln_2[1], tail))
    linear = ordered_sum(1.0, r.head)
    rest = fma(r.head * r.head, polynomial(EXP, r.head), linear.tail + r.tail)
    return as_int(k), ordered_sum(linear.head, rest)
