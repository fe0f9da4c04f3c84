"""Chooses a sort's kernels, and launches its passes."""

from operator import add
from typing import Any

from numpy import int32

from caulk._integers import ceil_div, power_of_two_above, power_of_two_below
from caulk._kernels.scan.planner import scan_lines
from caulk._kernels.sorting.alone import COMPARED, STRETCH, count_stretches, move_stretches, sort_by_comparing
from caulk._kernels.sorting.keys import DIGIT_BITS, DIGITS, Ordering
from caulk._kernels.sorting.tiles import Tiling, count_tiles, move_tiles, sort_tiles
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._runtime.array.array import Array
from caulk._target import Target

_MOST_COMPARED = 96  # a row so short is not worth a count for every digit
_FEWEST_VOTERS = 16  # each strand has counts of its own, so narrower ones would fill shared memory
# Each pair is for a small device and for a large one.
_STRANDS = 4, 8
_DEPTHS = 8, 16
_DEPTHS_OF_KEYS_ALONE = 8, 12  # NVIDIA's Vulkan runs fewer groups at once if they are deeper


def sort_rows(descending: bool, x: Array, out: Array, order: Array | None = None) -> None:
    """Sorts the rows of a packed matrix into `out`, and gives each element's old position in `order`."""
    ordering, target, (rows, length) = Ordering.of(x.dtype, descending), x.device.target, x.shape
    x, out = (Array(each.device, each._allocation, ordering.stored, each._layout) for each in (x, out))
    if length <= _MOST_COMPARED:
        sort_by_comparing.over(rows * ceil_div(length, COMPARED))(x, out, order, ordering)
    elif not target._policy.in_lockstep:
        tiles = ceil_div(length, STRETCH)
        count, move = (each.over(rows * tiles, 8) for each in (count_stretches, move_stretches))
        _run_passes(count, move, ordering, tiles, x, (out, order))
    else:
        tiling = _tiling(ordering, length, target, _DEPTHS_OF_KEYS_ALONE if order is None else _DEPTHS)
        tiles = ceil_div(length, tiling.length)
        size = rows * tiles * tiling.items, tiling.items
        if tiles == 1:
            sort_tiles.over(*size)(x, out, order, tiling)
        else:
            _run_passes(count_tiles.over(*size), move_tiles.over(*size), tiling, tiles, x, (out, order))


def _run_passes(count: Any, move: Any, plan: Any, tiles: int, x: Array, results: Any) -> None:
    device, shifts = x.device, range(0, 8 * x.dtype.itemsize, DIGIT_BITS)
    spare: Any = tuple(None if each is None else device.empty(each.shape, each.dtype) for each in results)
    written, other = (results, spare) if len(shifts) % 2 else (spare, results)
    counts, table = (device.empty((len(x), tiles, DIGITS), int32) if tiles > 1 else None for _ in range(2))
    for shift in shifts:
        if counts is not None and table is not None:
            count(x, counts, shift, plan)
            scan_lines(add, int32(0), counts, table)
        move(x, other[1], *written, table, shift, plan)
        x, written, other = written[0], other, written


def _tiling(ordering: Ordering, length: int, target: Target, depths: tuple[int, int]) -> Tiling:
    """A row that is shorter than the largest tile gets a smaller one, first by depth and then by strands."""
    subgroup, is_large = usable_subgroup_size(target), target._policy.has_many_registers
    votes = subgroup >= _FEWEST_VOTERS
    width, strand_bytes = (min(subgroup, 32), 4 * DIGITS) if votes else (32, 8 * DIGITS)
    free = target.limits.shared_bytes - 16 * DIGITS  # the offsets, and the scans of the counts
    strands = min(min(target.limits.group_items, DIGITS) // width, free // 2 // strand_bytes)
    strands = power_of_two_below(min(strands, _STRANDS[is_large]))
    depth = (free - strands * strand_bytes) // (strands * width * (ordering.word.itemsize + 4))
    runs = power_of_two_above(ceil_div(length, width))
    strands = min(max(runs // 8, subgroup // width, 1), strands)
    return Tiling(
        ordering, strands, width, min(ceil_div(runs, strands), depth, depths[is_large]), subgroup, votes
    )
