"""Moves tiles between arrays, registers and other layouts. `values` are the elements that an item holds."""

from typing import Any

from numpy import int32, uint32

from caulk._lang.builtins.memory import shared_barrier
from caulk._lang.builtins.position import current_target
from caulk._lang.builtins.python import unrolled
from caulk._lang.dtypes import at_least_32_bits
from caulk._lang.source import func
from caulk._lang.tiles.layouts import TileLayout
from caulk._lang.tiles.scratch import room_for, scratch
from caulk._lang.values import Buffer


@func
def _in_array(array: Buffer, corner: Any, cell: Any) -> Any:
    row, column = corner[0] + cell[0], corner[1] + cell[1]
    return row, column, cell[2] & (uint32(row) < array.shape[0]) & (uint32(column) < array.shape[1])


@func
def load(layout: TileLayout, array: Buffer, corner: Any) -> Any:
    places = tuple(_in_array(array, corner, cell) for cell in layout.cells())
    return tuple(array[row, column] if inside else array.dtype(0) for row, column, inside in places)


@func
def store(layout: TileLayout, values: Any, array: Buffer, corner: Any) -> None:
    for cell, value in zip(layout.cells(), values, strict=True):
        row, column, inside = _in_array(array, corner, cell)
        if inside:
            array[row, column] = value


@func
def indices(layout: TileLayout) -> Any:
    return tuple(tuple(int32(cell[axis]) for cell in layout.cells()) for axis in range(2))


@func
def rearrange(source: TileLayout, values: Any, layout: TileLayout, strides: Any) -> Any:
    """A tile whose element (i, j) is the source's number i × strides[0] + j × strides[1], by rows."""
    dtype, size = values[0].dtype, source.shape[0] * source.shape[1]
    window = min(size, room_for(current_target(), at_least_32_bits(dtype)))
    cells, results = scratch(window, at_least_32_bits(dtype)), (dtype(0),) * layout.held
    for start in (0,) if window == size else range(0, size, window):
        for (row, column, inside), value in zip(source.cells(), values, strict=True):
            place = row * source.shape[1] + column - start
            if inside & (uint32(place) < window):
                cells[place] = value
        shared_barrier()
        wanted = tuple((i * strides[0] + j * strides[1] - start, inside) for i, j, inside in layout.cells())
        results = tuple(
            dtype(cells[place]) if inside & (uint32(place) < window) else known
            for (place, inside), known in zip(wanted, results, strict=True)
        )
        shared_barrier()
    return results


@func
def reduce(source: TileLayout, values: Any, layout: TileLayout, axis: int, combine: Any) -> Any:
    """Each item combines what it has of a line, and the line's new owner combines those parts."""
    axes, starts, width = (source.rows, source.columns), source.starts(), len(source.columns.steps)
    along, kept = axes[axis], axes[1 - axis]
    spacing = 2 if source.by_warps and axis == 1 else 1  # between the starts of a line's holders
    holders = -(-min(along.size, along.teams * along.block) // spacing)
    if source.by_warps and axis == 0:  # a lane's two rows are eight apart, so the holders are not in a run
        holders, holder = along.teams * 8, starts[0] // 16 * 8 + starts[0] % 8
        holders = min(holders, along.size // 16 * 8 + min(along.size % 16, 8))
    else:
        holder = starts[axis] // spacing
    parts = scratch(kept.size * holders, values[0].dtype)
    for number, (line, is_kept) in enumerate(kept.places(starts[1 - axis])):
        mine = values[number * width :][:width] if axis == 1 else values[number::width]
        total, places = mine[0], along.places(starts[axis])
        for at in unrolled(1, len(mine)):
            total = combine(total, mine[at]) if places[at][1] else total
        if is_kept & places[0][1]:
            parts[holder * kept.size + line] = total
    shared_barrier()
    results: Any = ()
    for line in (layout.rows, layout.columns)[1 - axis].clamped(layout.starts()[1 - axis]):
        total = parts[line]
        for other in range(1, holders):
            total = combine(total, parts[int32(other) * kept.size + line])
        results += (total,)
    shared_barrier()
    repeats = layout.held // len(results)
    return tuple(each for each in results for _ in range(repeats)) if axis == 1 else results * repeats
