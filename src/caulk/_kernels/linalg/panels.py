"""Elimination in a panel of a few rows, with an item for each column.

An item keeps its column in registers, and shifts it up by one at each step. So the step is a loop's body, and
the code grows only with the panel's height, not with its square.
"""

import math
from typing import Any

from caulk._integers import ceil_div, power_of_two_above
from caulk._kernels.arithmetic import count_blocks
from caulk._lang.builtins.memory import shared, shared_barrier
from caulk._lang.builtins.position import group_id, item_in_group
from caulk._lang.dtypes import FLOAT64, real_dtype
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._target import Feature

_HELD_BYTES = 256  # in an item's registers

_STRETCH = 64


def panel_size(x: Array, *, holds_nothing_else: bool = False) -> int:
    """How many of its elements an item can hold."""
    target = x.device.target
    if _is_emulated(x):
        return 8
    if not target._policy.has_many_registers:
        return 8 if target._policy.in_lockstep else 16
    return min(32, _HELD_BYTES // x.dtype.itemsize) << holds_nothing_else


def stretch_size(x: Array) -> int:
    """How many columns' updates to apply as one product. To be split, it must be deeper than a panel."""
    return _STRETCH if _is_emulated(x) and min(x.shape[1:]) >= 4 * _STRETCH else panel_size(x)


def _is_emulated(x: Array) -> bool:
    return real_dtype(x.dtype) == FLOAT64 and Feature.FLOAT64 not in x.device.features


@func
def eliminated(values: Any, factor: Number, pivots: Buffer) -> Any:
    """All but the first, less their share of the pivot's line, and then a zero."""
    rest = tuple(value - factor * pivots[at + 1] for at, value in enumerate(values[1:]))
    return (*rest, pivots.dtype(0))


@func
def quotient(x: Number, pivot: Number) -> Number:
    """A pivot of zero has only zeros to eliminate. Equal rows cancel even where division is inexact."""
    return x.dtype(1) if (x == pivot) & (x - pivot == 0) else x / (pivot.dtype(1) if pivot == 0 else pivot)


@func
def _column(x: Buffer, column: Number, size: int) -> Any:
    """The last row stands in for any that it lacks, which then have no effect."""
    return tuple(x[min(at, len(x) - 1), column] for at in range(size))


@kernel
def _factor(x: Buffer, out: Buffer, size: Const, team: Const, teams: Const, is_cholesky: Const) -> None:
    """Each team repeats the work on the leading square, and takes some columns of its own after that."""
    slot, member = split(item_in_group(), team)
    own, (count, height, width) = max(team - size, 1), x.shape
    matrix, piece = split(group_id(0) * teams + slot, max(count_blocks(width - size, own), 1))
    column = member if member < size else member + piece * own
    writes = (matrix < count) & (column < width) & ((member >= size) | (piece == 0))
    matrix, lines = min(matrix, count - 1), shared((teams, 2, size), x.dtype)
    values = _column(x[matrix], min(column, width - 1), size)
    for step in range(height):
        pivots, first = lines[slot, step & 1], values[0]
        if is_cholesky:
            if member < size:
                pivots[member - step & size - 1] = first.conjugate() if member >= step else x.dtype(0)
        elif member == step:
            for at, value in enumerate(values):
                pivots[at] = value
        shared_barrier()
        if is_cholesky:
            root = math.sqrt(pivots[0].real) if pivots[0].real > 0 else math.nan
            first = x.dtype(root) if column == step else first * (1 / root)
            values = eliminated(values, first * (1 / root), pivots)
        else:
            values = eliminated(values, quotient(first, pivots[0]), pivots)
        if writes:
            out[matrix, step, column] = first if column >= step else x.dtype(0)


def factor_rows(x: Array, out: Array, size: int, *, is_cholesky: bool) -> None:
    """The upper factor's rows, without pivoting. Cholesky's uses no element below the diagonal."""
    (count, _, width), target = x.shape, x.device.target
    items = min(target._policy.group_items, target.limits.group_items, 128)
    if width <= size:
        team = size = max(power_of_two_above(width), 2)
    else:
        team = max(items, 2 * size)
    teams, pieces = max(items // team, 1), max(ceil_div(width - size, max(team - size, 1)), 1)
    launch = _factor.over(ceil_div(count * pieces, teams) * teams * team, teams * team)
    launch(x, out, size, team, teams, is_cholesky)


@kernel
def _substitute(triangle: Buffer, x: Buffer, out: Buffer, size: Const, items: Const) -> None:
    _, height, width = x.shape
    matrix, piece = split(group_id(0), count_blocks(width, items))
    lines, column = shared((size, size), x.dtype), piece * items + item_in_group()
    values = _column(x[matrix], min(column, width - 1), size)
    cells = tuple(split(start + item_in_group(), size) for start in range(0, size * size, items))
    found = tuple(
        triangle[matrix, min(step + below, height - 1), min(step, height - 1)] for step, below in cells
    )
    for (step, below), element in zip(cells, found, strict=True):
        if step < size:
            lines[step, below] = element
    shared_barrier()
    if column < width:
        for step in range(height):
            known = values[0] / (x.dtype(1) if lines[step, 0] == 0 else lines[step, 0])
            out[matrix, step, column], values = known, eliminated(values, known, lines[step])


def substitute(triangle: Array, x: Array, out: Array) -> None:
    """Solves with a lower triangle of a panel's size at most. A zero on its diagonal counts as 1."""
    target = x.device.target
    items = min(target._policy.group_items, target.limits.group_items, 128)
    launch = _substitute.over(len(x) * ceil_div(x.shape[2], items) * items, items)
    launch(triangle, x, out, panel_size(x), items)
