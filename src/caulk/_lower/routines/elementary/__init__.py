"""The math library, for float32 and float64: within 4 ulp, with C99's special cases.

The routines hold whether or not a multiply and an add fuse, with float32 division and square root good to
only 3 ulp, and with float32 subnormals flushed. Only float64 `fmod` uses 64-bit integers.
"""

from caulk._lang.source import Routine
from caulk._lower.routines.elementary.error_function import erf, erfc
from caulk._lower.routines.elementary.exact import copysign, fmod
from caulk._lower.routines.elementary.exponential import exp, exp2, expm1
from caulk._lower.routines.elementary.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from caulk._lower.routines.elementary.logarithm import log, log1p, log2, log10
from caulk._lower.routines.elementary.powers import cbrt, hypot, power
from caulk._lower.routines.elementary.trigonometric import acos, asin, atan, atan2, cos, sin, tan

BY_NAME: dict[str, Routine] = {"pow": power} | {
    each._source.name: each
    for family in (
        (exp, exp2, expm1, log, log2, log10, log1p, cbrt, hypot),
        (sin, cos, tan, asin, acos, atan, atan2),
        (sinh, cosh, tanh, asinh, acosh, atanh),
        (erf, erfc, fmod, copysign),
    )
    for each in family
}
