"""Numbers of about one and a half times a float's precision.

Every product that cancels is one of two half-length factors, so it is exact, and fusing it changes nothing.
A division or square root only starts an estimate, so it need not be correctly rounded. Operands must be far
enough from underflow for their tails to be normal.
"""

import math
from typing import Any, NamedTuple

from numpy import float32

from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._lower.routines.elementary.floats import high_word, low_word, with_high_word
from caulk._lower.routines.words import from_words


class Wide(NamedTuple):
    """head + tail, where the head is that sum rounded."""

    head: Number
    tail: Number


@func
def upper_half(x: Number) -> Number:
    """The first 12 bits of a float32, or 26 of a float64."""
    if x.dtype is float32:
        return with_high_word(x, high_word(x) & 0xFFFFF000)
    return from_words(low_word(x) & 0xF8000000, high_word(x), x.dtype)


@func
def ordered_sum(a: Number, b: Number) -> Wide:
    """Exact if `a` is a multiple of the last place of `b`, as it is when it is the larger."""
    head = a + b
    return Wide(head, b - (head - a))


@func
def exact_sum(a: Number, b: Number) -> Wide:
    head = a + b
    from_b = head - a
    return Wide(head, (a - (head - from_b)) + (b - from_b))


@func
def _plus(a: Number, tail: Number) -> Number:
    return a if tail is None else a + tail


@func
def exactly(x: Number) -> Wide:
    """A float, marked as having no tail to add."""
    return Wide(x, None)


@func
def product(a: Wide, b: Wide) -> Any:
    a_upper, b_upper = upper_half(a.head), upper_half(b.head)
    a_lower, b_lower = _plus(a.head - a_upper, a.tail), _plus(b.head - b_upper, b.tail)
    return ordered_sum(a_upper * b_upper, a_upper * b_lower + a_lower * b.head)


@func
def quotient(a: Wide, b: Wide) -> Any:
    reciprocal = 1 / b.head
    estimate, b_upper = upper_half(a.head * reciprocal), upper_half(b.head)
    rest = _plus(a.head - estimate * b_upper, a.tail) - estimate * _plus(b.head - b_upper, b.tail)
    return ordered_sum(estimate, rest * reciprocal)


@func
def root(x: Number) -> Any:
    """The square root of a finite number: x − e² = (√x − e)(√x + e)."""
    rough = math.sqrt(x)
    estimate = upper_half(rough)
    return ordered_sum(estimate, (x - estimate * estimate) / (1.0 if x == 0 else rough + estimate))
