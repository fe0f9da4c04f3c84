"""Circular functions and their inverses."""

import math
from typing import Any

from caulk._lang.builtins.maths import fma
from caulk._lang.source import func, routine
from caulk._lang.values import Number
from caulk._lower.routines.elementary.floats import (
    entry,
    is_negative,
    is_tiny,
    odd_excess,
    polynomial,
    with_sign_of,
)
from caulk._lower.routines.elementary.quadrants import quarter_turns
from caulk._lower.routines.elementary.tables import ASIN, ATAN, COS, HALF_PI, SIN
from caulk._lower.routines.elementary.wide import Wide, exactly, ordered_sum, quotient, root


@func
def _small_sine(r: Wide) -> Any:
    return ordered_sum(r.head, odd_excess(SIN, r.head) + r.tail)


@func
def _small_cosine(r: Wide) -> Any:
    square = r.head * r.head
    return ordered_sum(1.0, fma(square, polynomial(COS, square), -r.head * r.tail))


@routine
def _sine(size: Number, lead: Number) -> Number:
    """sin(size + lead·π/2)."""
    count, rest = quarter_turns(size)
    count += lead
    result = _small_cosine(rest).head if count & 1 else _small_sine(rest).head
    result = -result if count & 2 else result
    return result if size < math.inf else math.nan


@routine
def sin(x: Number) -> Number:
    result = _sine(abs(x), 0)
    return x if is_tiny(x) else -result if x < 0 else result


@routine
def cos(x: Number) -> Number:
    return _sine(abs(x), 1)


@routine
def tan(x: Number) -> Number:
    count, rest = quarter_turns(abs(x))
    sine, cosine, is_odd = _small_sine(rest), _small_cosine(rest), count & 1 == 1
    result = quotient(cosine if is_odd else sine, sine if is_odd else cosine).head
    result = -result if is_odd != (x < 0) else result
    return x if is_tiny(x) else result if abs(x) < math.inf else math.nan


@func
def _after_quarter_turns(count: Number, head: Number, tail: Number) -> Number:
    """count·π/2 + head + tail, for a count of 0, 1 or 2."""
    half_pi = entry(HALF_PI, head)
    return fma(count, half_pi[0], head) + fma(count, half_pi[1], tail)


@func
def _arcsine(x: Number) -> Any:
    """A head and a tail: of asin(|x|) up to 1/2, and beyond that of acos(|x|) = 2·asin(√((1 − |x|)/2))."""
    size = abs(x)
    sine = root(0.5 - 0.5 * size) if size > 0.5 else Wide(size, x.dtype(0))
    factor = x.dtype(2) if size > 0.5 else x.dtype(1)
    head = math.nan if size > 1 else factor * sine.head
    return head, factor * (odd_excess(ASIN, sine.head) + sine.tail)


@routine
def asin(x: Number) -> Number:
    head, tail = _arcsine(x)
    return with_sign_of(_after_quarter_turns(1.0, -head, -tail) if abs(x) > 0.5 else head + tail, x)


@routine
def acos(x: Number) -> Number:
    head, tail = _arcsine(x)
    count = x.dtype(0) if x > 0.5 else x.dtype(2) if x < -0.5 else x.dtype(1)
    adds = (abs(x) > 0.5) != (x < 0)
    return _after_quarter_turns(count, head if adds else -head, tail if adds else -tail)


@routine
def atan2(y: Number, x: Number) -> Number:
    is_steep = abs(y) > abs(x)
    rise, run = (abs(x), abs(y)) if is_steep else (abs(y), abs(x))
    rise, run = (x.dtype(1), x.dtype(1)) if rise == math.inf else (rise, run)
    factor = x.dtype(2.0**-32) if run > 2.0**64 else x.dtype(2.0**64) if run < 2.0**-30 else x.dtype(1)
    rise, run = rise * factor, run * factor
    slope = Wide(rise / (1.0 if run == 0 else run), x.dtype(0))
    if slope.head > 2.0**-30:  # below this the tail could underflow, and the slope is the angle
        slope = quotient(exactly(rise), exactly(run))
    head, tail = slope.head, odd_excess(ATAN, slope.head) + slope.tail / fma(slope.head, slope.head, 1.0)
    count = x.dtype(1) if is_steep else x.dtype(2) if is_negative(x) else x.dtype(0)
    adds = is_steep == is_negative(x)
    angle = _after_quarter_turns(count, head if adds else -head, tail if adds else -tail)
    return math.nan if math.isnan(x) | math.isnan(y) else with_sign_of(angle, y)


@routine
def atan(x: Number) -> Number:
    return atan2(x, x.dtype(1))
