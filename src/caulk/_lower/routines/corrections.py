"""What `Corrections` puts in place of single instructions."""

import math

from numpy import float32, int32

from caulk._lang.source import routine
from caulk._lower.routines.elementary.floats import with_sign_of
from caulk._lower.routines.int64 import Double, Single, Word


@routine
def divide(a: Single, b: Single) -> Single:
    """Above 2¹²⁶ a reciprocal is subnormal, and Vulkan promises nothing.

    A dividend that the scaling makes subnormal gives a quotient of zero either way.
    """
    factor = float32(0.25) if abs(b) > 2.0**126 else float32(1)
    return a * factor / (b * factor)


@routine
def unsigned_to_single(a: Word) -> Single:
    """SwiftShader rounds twice above 2³¹. Here both terms are exact."""
    return float32(int32(a >> 16)) * 65536 + float32(int32(a & 0xFFFF))


@routine
def truncate(x: Double) -> Double:
    """lavapipe leaves a float64 above 2³¹ as it is."""
    return with_sign_of(math.floor(abs(x)), x)


@routine
def nearest(x: Double) -> Double:
    """lavapipe does that here too, and takes halves towards zero."""
    whole = math.floor(abs(x))
    rest, is_odd = abs(x) - whole, 2 * math.floor(0.5 * whole) != whole
    return with_sign_of(whole + 1 if (rest > 0.5) | (rest == 0.5) & is_odd else whole, x)
