"""Arithmetic on indexes and tuples that many kernels need."""

from typing import Any

from numpy import int32, uint32

from caulk._lang.source import func
from caulk._lang.values import Const, Number


@func
def count_blocks(size: Number, block: Number) -> Number:
    """`ceil_div` for a kernel, whose sizes are not negative."""
    return (size + block - 1) // block


@func
def unravel(flat: Number, shape: Any) -> Any:
    rest = uint32(flat)
    index: Any = ()
    for size in reversed(shape[1:]):
        rest, index = rest // size, (int32(rest % size), *index)
    return (int32(rest), *index)


@func
def split(index: Number, size: Number) -> Any:
    """`divmod` for numbers that are not negative, which is much cheaper."""
    quotient, remainder = divmod(uint32(index), size)
    return int32(quotient), int32(remainder)


@func
def combined(values: Any, combine: Const) -> Number:
    """Combines a tuple pairwise."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(combined(values[:half], combine), combined(values[half:], combine))


def replaced(values: tuple[Any, ...], index: int, value: Any) -> tuple[Any, ...]:
    return (*values[:index], value, *values[index + 1 :])
