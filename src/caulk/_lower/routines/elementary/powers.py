"""Powers and roots."""

import math

from numpy import float32, uint32

from caulk._lang.builtins.maths import fma
from caulk._lang.source import routine
from caulk._lang.values import Number
from caulk._lower.routines.elementary.exponential import beyond_range, wide_exp
from caulk._lower.routines.elementary.floats import (
    clamp,
    format_of,
    is_negative,
    near_one,
    normalised,
    power_of_two,
    scale,
    with_sign_of,
)
from caulk._lower.routines.elementary.logarithm import wide_log
from caulk._lower.routines.elementary.wide import exactly, product, root

_CUBE_ROOTS = (1.0, 2 ** (1 / 3), 4 ** (1 / 3))


@routine
def power(x: Number, y: Number) -> Number:
    size, _ = normalised(abs(x))
    # The logarithm is 0 or at least 2**−precision, so any larger y has the same effect as this one.
    exponent = product(wide_log(abs(x)), exactly(clamp(y, 2.0 ** (format_of(x.dtype).precision + 12))))
    head = clamp(exponent.head, beyond_range(x))
    k, significand = wide_exp(head, exponent.tail if head == exponent.head else 0.0)
    result = scale(significand.head, k)
    is_extreme = (size == 0) | (size == math.inf)
    extreme = x.dtype(math.inf) if (size == 0) == (y < 0) else x.dtype(0)
    result = extreme if is_extreme else result

    is_whole = math.floor(y) == y
    is_odd = is_whole & (2 * math.floor(0.5 * y) != y)
    result = -result if is_negative(x) & is_odd else result
    is_undefined = math.isnan(x) | math.isnan(y) | is_negative(x) & ~is_whole & ~is_extreme
    result = math.nan if is_undefined else result
    return 1.0 if (y == 0) | (x == 1) else result


@routine
def cbrt(x: Number) -> Number:
    size, shift = normalised(abs(x))
    significand, exponent = near_one(size)
    thirds, rest = divmod(uint32(exponent + shift + 3 * 400), 3)
    cube, f = significand * power_of_two(rest, x.dtype), significand - 1
    # Taylor's series gives 8 bits, and each of Newton's steps doubles them.
    y = fma(f, fma(f, -1 / 9, 1 / 3), 1.0) * tuple(x.dtype(each) for each in _CUBE_ROOTS)[rest]
    for _ in range(2 if x.dtype is float32 else 3):
        y -= fma(y * y, y, -cube) / (3 * (y * y))
    result = with_sign_of(y * power_of_two(thirds - 400, x.dtype), x)
    return result if (size > 0) & (size < math.inf) else x


@routine
def hypot(x: Number, y: Number) -> Number:
    """Scaled so that the larger square is far from both overflow and underflow."""
    range_ = format_of(x.dtype).bias + 1
    larger, step = max(abs(x), abs(y)), range_ * 5 // 8
    shift = -step if larger > 2.0 ** (range_ // 4) else step if larger < 2.0 ** -(range_ // 4) else 0
    a, b = x * power_of_two(shift, x.dtype), y * power_of_two(shift, x.dtype)
    result = root(fma(a, a, b * b)).head * power_of_two(-shift, x.dtype)
    return math.inf if math.isinf(x) | math.isinf(y) else result
