"""The error function and its complement."""

from numpy import float32

from caulk._lang.source import routine
from caulk._lang.values import Number
from caulk._lower.routines.elementary.exponential import moderate_exp2, wide_exp
from caulk._lower.routines.elementary.floats import at_most, polynomial, scale, with_sign_of
from caulk._lower.routines.elementary.tables import ERF, ERF_TAIL, ERFC
from caulk._lower.routines.elementary.wide import exact_sum, ordered_sum, product, quotient, upper_half


@routine
def erf(x: Number) -> Number:
    if abs(x) < 1:
        result = x * polynomial(ERF, x * x)
    else:
        size = at_most(abs(x), 4.0 if x.dtype is float32 else 6.0)  # where the result has rounded to 1
        result = with_sign_of(1 - moderate_exp2(polynomial(ERF_TAIL, size - 1)), x)
    return result


@routine
def erfc(x: Number) -> Number:
    if x < 0.25:
        result = 1 - erf(x)
    else:
        x = at_most(x, 11.0 if x.dtype is float32 else 28.0)  # where the result has rounded to 0
        upper = upper_half(x)
        square = ordered_sum(upper * upper, (x - upper) * (x + upper))
        k, gaussian = wide_exp(-square.head, -square.tail)
        factor = ordered_sum(0.625, polynomial(ERFC, (x - 3) / (x + 3)))
        result = scale(quotient(product(gaussian, factor), exact_sum(x, 0.5)).head, k)
    return result
