"""Moves tiles between arrays, registers and other layouts. `values` are the elements that an item holds."""

from typing import Any

from numpy import int32, uint32

from caulk._lang.builtins.atomics import atomic_add
from caulk._lang.builtins.memory import as_vectors, shared_barrier, vector
from caulk._lang.builtins.position import current_target
from caulk._lang.dtypes import at_least_32_bits
from caulk._lang.source import func
from caulk._lang.tiles.layouts import TileLayout
from caulk._lang.tiles.scratch import room_for, scratch
from caulk._lang.tiles.windows import Window
from caulk._lang.values import Number

_BANKS = 32


@func
def _runs(layout: TileLayout, window: Window, lanes: int) -> Any:
    """The matrix in vectors of `lanes`; and for each that this item holds, its index and whether it exists."""
    matrix = window.matrix if lanes == 1 else as_vectors(window.matrix, window.matrix.dtype, lanes)
    places = tuple((window.locate(row, column), exists) for row, column, exists in layout.cells(lanes))
    return matrix, tuple(((at[0], int32(uint32(at[1]) // lanes)), at[2] & exists) for at, exists in places)


@func
def load(layout: TileLayout, window: Window, lanes: int, fill: Number) -> Any:
    matrix, runs = _runs(layout, window, lanes)
    read = tuple(matrix[index] if exists else vector(*(fill,) * lanes) for index, exists in runs)
    return read if lanes == 1 else tuple(value for each in read for value in each)


@func
def store(layout: TileLayout, values: Any, window: Window, lanes: int) -> None:
    (matrix, runs), is_owner = _runs(layout, window, lanes), layout.is_owner()
    for at, (index, exists) in enumerate(runs):
        if exists & is_owner:
            run = values[at * lanes :][:lanes]
            matrix[index] = run[0] if lanes == 1 else vector(*(matrix.dtype(each) for each in run))


@func
def add_atomically(layout: TileLayout, values: Any, window: Window) -> None:
    (matrix, runs), is_owner = _runs(layout, window, 1), layout.is_owner()
    for (index, exists), value in zip(runs, values, strict=True):
        if exists & is_owner:
            atomic_add(matrix, index, value)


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
