"""Chooses a panel's pivot rows by a tournament, as communication-avoiding LU does.

Each group eliminates with partial pivoting among its own rows, and the winners meet in the next launch. So no
column waits for the whole device. Where one group holds all the rows, this is partial pivoting itself.
"""

from typing import Any

from numpy import float32, int32, uint32, uint64

from caulk._integers import ceil_div, power_of_two_above, power_of_two_below
from caulk._kernels.arithmetic import count_blocks
from caulk._kernels.linalg.panels import eliminated, quotient
from caulk._lang.builtins.bits import bitcast
from caulk._lang.builtins.memory import shared, shared_barrier
from caulk._lang.builtins.position import global_id, group_id, item_in_group
from caulk._lang.dtypes import is_complex
from caulk._lang.library.arithmetic import split
from caulk._lang.library.groups import reduce_group
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel

_ITEM_BITS = 10


@func
def magnitude(x: Number) -> Number:
    return abs(x.real) + abs(x.imag) if is_complex(x.dtype) else abs(x)


@func
def _leading_bits(x: Number) -> Number:
    """Of its magnitude, with room for an item's number. Sizes within a thousandth may tie."""
    size = magnitude(x)
    word = bitcast(size, uint32) if size.dtype == float32 else uint32(bitcast(size, uint64) >> 32)
    return (word & 0x7FFFFFFF) >> _ITEM_BITS


@kernel
def _compete(x: Buffer, entrants: Any, winners: Buffer, final: Any, size: Const, items: Const) -> None:
    """A row of -1 fills a group. The `final` round also says how its winners change places."""
    steps, count = x.shape[2], x.shape[1] if entrants is None else entrants.shape[1]
    (matrix, piece), item = split(group_id(0), count_blocks(count, items)), item_in_group()
    at = piece * items + item
    row = (at if entrants is None else entrants[matrix, at]) if at < count else int32(-1)
    values = tuple(x[matrix, max(row, 0), min(column, steps - 1)] for column in range(size))
    pivots, chosen, is_free = shared(size, x.dtype), shared(size, int32), item >= 0
    for step in range(steps):
        rank = _leading_bits(values[0]) + 2 if row >= 0 else uint32(1)
        key = rank << _ITEM_BITS | uint32(items - 1 - item) if is_free else uint32(0)
        if reduce_group(key, max) == key:
            chosen[step], is_free = row, False
            for column, value in enumerate(values):
                pivots[column] = value
        shared_barrier()
        values = eliminated(values, quotient(values[0], pivots[0]), pivots)
        shared_barrier()
    if item < steps:
        winners[matrix, piece * steps + item] = chosen[item]
    if final is not None:
        _note_moves(chosen, steps, final[0][matrix], final[1][matrix])


@func
def _note_moves(chosen: Buffer, steps: Number, displaced: Buffer, flips: Buffer) -> None:
    """Were each winner exchanged in turn with the row in its way: how far it moves, and what replaces it."""
    swaps, item = shared(len(chosen), int32), item_in_group()
    if item == 0:
        for step in range(steps):
            place = chosen[step]
            while place < step:
                place = swaps[place]
            swaps[step] = place
    shared_barrier()
    if item < steps:
        place = chosen[item]
        for step in range(steps - 1, -1, -1):
            place = int32(step) if place == swaps[step] else swaps[step] if place == step else place
        displaced[item], flips[item] = place, swaps[item] - item


@kernel
def _move(x: Buffer, winners: Buffer, displaced: Buffer, head: Buffer) -> None:
    matrix, step, column = global_id(0), global_id(1), global_id(2)
    row = winners[matrix, step]
    head[matrix, step, column] = x[matrix, row, column]
    if row >= head.shape[1]:
        x[matrix, row, column] = x[matrix, displaced[matrix, step], column]


def pivot(x: Array, head: Array, flips: Array, size: int, first: int) -> None:
    """Moves the pivot rows for the columns from `first` to `head`, and the others to below as many rows.

    That amounts to exchanging each row in turn with one below it, and `flips` gets how far below.
    """
    device, (count, height, _), steps = x.device, x.shape, head.shape[1]
    is_large = device.target._policy.has_many_registers
    most = power_of_two_below(min(device.target.limits.group_items, 512 if is_large else 128))
    entrants, displaced = None, device.empty((count, steps), int32)
    while True:
        items = max(power_of_two_above(height), size, 32) if height <= most else min(most, 256)
        pieces = ceil_div(height, items)
        winners, final = device.empty((count, pieces * steps), int32), (displaced, flips)
        launch = _compete.over(count * pieces * items, items)
        launch(x[:, :, first : first + steps], entrants, winners, final if pieces == 1 else None, size, items)
        if pieces == 1:
            return _move.over(head.shape)(x, winners, displaced, head)
        entrants, height = winners, pieces * steps
