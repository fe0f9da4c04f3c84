"""Moves tiles from one layout to another. `values` are the elements that an item holds."""

from typing import Any

from numpy import int32, uint32

from caulk._lang.builtins.memory import shared_barrier
from caulk._lang.builtins.position import current_target
from caulk._lang.dtypes import at_least_32_bits
from caulk._lang.source import func
from caulk._lang.tiles.layouts import TileLayout
from caulk._lang.tiles.scratch import room_for, scratch
from caulk._lang.values import Number

_BANKS = 32


@func
def indices(layout: TileLayout, axis: int) -> Any:
    return tuple(int32(cell[axis]) for cell in layout.cells())


@func
def _skewed(place: Number) -> Number:
    """So that a column does not lie in one bank."""
    return place + int32(uint32(place) // _BANKS)


@func
def rearrange(source: TileLayout, values: Any, layout: TileLayout, strides: Any, offset: int = 0) -> Any:
    """A tile whose element (i, j) is the source's number i × strides[0] + j × strides[1] + offset, or 0."""
    dtype, size = values[0].dtype, source.shape[0] * source.shape[1]
    window = min(size, room_for(current_target(), at_least_32_bits(dtype)) * _BANKS // (_BANKS + 1))
    cells, results = scratch(window + window // _BANKS, at_least_32_bits(dtype)), (dtype(0),) * layout.held
    for start in (0,) if window == size else range(0, size, window):
        for (row, column, exists), value in zip(source.cells(), values, strict=True):
            place = int32(row * source.shape[1] + column - start)
            if exists & source.is_owner() & (window == size or uint32(place) < window):
                cells[_skewed(place)] = value
        shared_barrier()
        wanted = tuple(
            (int32(i * strides[0] + j * strides[1] + offset - start), exists)
            for i, j, exists in layout.cells()
        )
        is_partial = window < size or offset != 0
        results = tuple(
            dtype(cells[_skewed(place)]) if exists & (not is_partial or uint32(place) < window) else known
            for (place, exists), known in zip(wanted, results, strict=True)
        )
        shared_barrier()
    return results
