"""Arithmetic on indexes and tuples that both tiles and the library's kernels need."""

from typing import Any

from numpy import int32, uint32

from caulk._lang.source import func
from caulk._lang.values import Const, Number


@func
def split(index: Number, size: Number) -> Any:
    """`divmod` for numbers that are not negative, which is much cheaper."""
    quotient, remainder = divmod(uint32(index), uint32(size))
    return int32(quotient), int32(remainder)


@func
def combined(values: Any, combine: Const) -> Number:
    """Combines a tuple pairwise."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(combined(values[:half], combine), combined(values[half:], combine))
