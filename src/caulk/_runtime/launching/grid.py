"""Divides a launch into groups, and the groups into dispatches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

from caulk._errors import InputError, LimitError
from caulk._integers import ceil_div, power_of_two_below
from caulk._lang.grid import Geometry
from caulk._runtime.drivers.interface import Executable
from caulk._runtime.layout import MOST_ELEMENTS, Sizes, as_shape
from caulk._target import Limits, Target

_LARGEST_GROUP = 1 << 14  # a real item keeps the variables of all that it stands for
_MOST_SPILLED_BYTES = 64 << 20
_MOST_SERIAL_ITEMS = 1 << 14  # a driver may give up on a dispatch that takes half a second


class GroupTooLargeError(LimitError, ValueError):
    """A group has more items than can be folded onto those that the device allows."""


class Piece(NamedTuple):
    """One dispatch. `grid` is what the kernel's host program reads."""

    grid: tuple[Sizes, Sizes, Sizes]
    groups: tuple[int, int, int]
    items: int
    is_edge: bool


@dataclass(frozen=True)
class WholeGroups:
    """Stands for the group of a launch whose size counts groups."""

    items: int | None


_OF_ANY_SIZE = WholeGroups(None)


def whole_groups(items: Any) -> WholeGroups:
    if items is None:
        return _OF_ANY_SIZE
    if isinstance(items, bool) or not isinstance(items, Integral):
        raise TypeError(f"the items of a group must be one whole number, not {items!r}")
    return WholeGroups(as_extent(items, "group", 1)[0])


def along_last_axis(rank: int, items: int) -> Sizes:
    return (*(1,) * (rank - 1), items)


def in_items(counts: Sizes, items: int) -> Sizes:
    if counts[-1] * items > MOST_ELEMENTS:
        raise ValueError(
            f"{counts[-1]:,} groups of {items} are more than the {MOST_ELEMENTS:,} items of an axis"
        )
    return (*counts[:-1], counts[-1] * items)


def open_geometry(rank: int, target: Target) -> Geometry:
    """For the translation that chooses the size of a group."""
    return Geometry(along_last_axis(rank, choose_group((1,), None, target)[0]), is_open=True)


def as_extent(given: Any, what: str, least: int) -> Sizes:
    try:
        sizes = as_shape(given)
    except (TypeError, ValueError) as error:
        raise type(error)(f"the {what} must be one to three whole numbers, not {given!r}") from None
    if not 1 <= len(sizes) <= 3 or min(sizes) < least or max(sizes) > MOST_ELEMENTS:
        raise ValueError(
            f"the {what} must be one to three numbers from {least} to {MOST_ELEMENTS:,}, not {given!r}"
        )
    return sizes


def choose_group(size: Sizes, requested: Sizes | None, target: Target) -> Sizes:
    limit = target.limits.group_items
    if requested is not None:
        if prod(requested) > _LARGEST_GROUP:
            raise GroupTooLargeError(
                f"this group has {prod(requested):,} items; Caulk allows {_LARGEST_GROUP:,}"
            )
        return requested
    items = min(target._policy.group_items, power_of_two_below(limit))
    if len(size) == 1:
        return (items,)
    # A few shapes only, since each is compiled separately.
    across = min(items, 4 if size[-1] <= 8 else target._policy.group_width)
    if len(size) == 3 and target._policy.has_many_processors and 8 * (-size[-1] % items) <= size[-1]:
        across = items  # a group's neighbours in a volume are mostly outside it, whatever its shape
    return (*(1,) * (len(size) - 2), items // across, across)


def require_whole_groups(name: str, size: Sizes, group: Sizes | None, axes: Sequence[int]) -> None:
    """Where each group takes its own tiles along `axes`, a size that counts tiles would skip some."""
    for axis in axes if all(size) else ():
        if size[axis] > 1 and (group is None or size[axis] % group[axis]):
            problem = (
                "needs an explicit group"
                if group is None
                else f"needs whole groups, and {size} is no multiple of {group}"
            )
            raise InputError(
                f"{name} picks its tiles by group_id({axis}), so it {problem}",
                hint=f"A launch's size counts items, not groups. For groups, write .over_groups({size}).",
            )


def within_budget(piece: Piece, executable: Executable, limits: Limits) -> tuple[int, int, int] | None:
    """The most groups along each axis, if a dispatch like this one is too large for the kernel."""
    most = prod(piece.groups)
    if executable.spilled_bytes:
        most = min(most, min(_MOST_SPILLED_BYTES, limits.buffer_bytes) // executable.spilled_bytes)
    if executable.is_serial:
        most = min(most, _MOST_SERIAL_ITEMS // piece.items)
    if most == prod(piece.groups):
        return None
    x = min(max(most, 1), piece.groups[0])
    y = min(max(most // x, 1), piece.groups[1])
    return x, y, min(max(most // (x * y), 1), piece.groups[2])


@lru_cache(maxsize=1024)
def pieces_of(size: Sizes, group: Sizes, most_groups: tuple[int, int, int], exact: bool) -> tuple[Piece, ...]:
    """With `exact`, a partial group is dispatched at its own size rather than filled up."""
    limits = most_groups[: len(size)][::-1]
    pieces = []
    for spans in product(*(_spans(*axis, exact) for axis in zip(size, group, limits, strict=True))):
        first, counts, items = zip(*spans, strict=True)
        x, y, z = (*counts[::-1], 1, 1)[:3]
        pieces.append(Piece((size, first, items), (x, y, z), prod(items), items != group))
    return tuple(pieces)


def _spans(size: int, group: int, most_groups: int, exact: bool) -> Iterator[tuple[int, int, int]]:
    """(first group, groups, items in each) along one axis."""
    count = size // group if exact else ceil_div(size, group)
    for first in range(0, count, most_groups):
        yield first, min(most_groups, count - first), group
    if exact and size % group:
        yield count, 1, size % group
