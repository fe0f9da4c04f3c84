"""Kernels whose items work alone: passes for a CPU, where a tile is one item's, and a sort of short rows."""

from typing import Any

from numpy import int32

from caulk._kernels.arithmetic import count_blocks
from caulk._kernels.sorting.keys import DIGITS, Ordering
from caulk._lang.builtins.memory import private
from caulk._lang.builtins.position import global_id
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel

STRETCH = 4096
COMPARED = 4


@kernel
def sort_by_comparing(keys: Buffer, out_keys: Buffer, out_order: Any, ordering: Const) -> None:
    """Each element counts those that go before it. An item takes several, which share its reads."""
    length = keys.shape[1]
    row, first = split(global_id(0), count_blocks(length, COMPARED))
    own = tuple(first * COMPARED + step for step in range(COMPARED))
    elements = tuple(keys[row, min(at, length - 1)] for at in own)
    own_keys, places = tuple(ordering.key(ordering.word(bits)) for bits in elements), (int32(0),) * COMPARED
    for other in range(length):
        rival = ordering.key(ordering.word(keys[row, other]))
        places = tuple(
            place + int32((rival < key) | ((rival == key) & (other < at)))
            for at, key, place in zip(own, own_keys, places, strict=True)
        )
    for at, bits, place in zip(own, elements, places, strict=True):
        if at < length:
            out_keys[row, place] = bits
            if out_order is not None:
                out_order[row, place] = at


@func
def _stretch(keys: Buffer) -> Any:
    """This item's row and tile, and where that starts and ends."""
    row, tile = split(global_id(0), count_blocks(keys.shape[1], STRETCH))
    first = tile * STRETCH
    return row, tile, first, first + min(STRETCH, keys.shape[1] - first)


@func
def _count(keys: Buffer, shift: Number, ordering: Ordering) -> Any:
    counts, (row, _, first, end) = private(DIGITS, int32), _stretch(keys)
    for digit in range(DIGITS):
        counts[digit] = 0
    for at in range(first, end):
        counts[ordering.digit(ordering.word(keys[row, at]), shift)] += 1
    return counts


@kernel
def count_stretches(keys: Buffer, table: Buffer, shift: int32, ordering: Const) -> None:
    counts, (row, tile, _, _) = _count(keys, shift, ordering), _stretch(keys)
    for digit in range(DIGITS):
        table[row, tile, digit] = counts[digit]


@kernel
def move_stretches(
    keys: Buffer, order: Any, out_keys: Buffer, out_order: Any, table: Any, shift: int32, ordering: Const
) -> None:
    """Fills each digit's places from their end. A row of one tile needs no table."""
    row, tile, first, end = _stretch(keys)
    if table is None:
        ends = _count(keys, shift, ordering)
        for digit in range(1, DIGITS):
            ends[digit] += ends[digit - 1]
    else:
        ends, start = private(DIGITS, int32), int32(0)
        for digit in range(DIGITS):
            ends[digit], start = start + table[row, tile, digit], start + table[row, -1, digit]
    for at in range(end - 1, first - 1, -1):
        bits = keys[row, at]
        digit = ordering.digit(ordering.word(bits), shift)
        ends[digit] = place = ends[digit] - 1
        out_keys[row, place] = bits
        if order is not None:
            out_order[row, place] = order[row, at] if shift > 0 else int32(at)
