"""Stands for a feed where shared memory does not pay: the multiplier reads the array, through the cache."""

from dataclasses import dataclass, replace
from typing import Any

from numpy import int32, uint32

from caulk._ir.nodes import is_all_zeros
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import current_target
from caulk._lang.context import Context
from caulk._lang.source import func
from caulk._lang.tiles import windows
from caulk._lang.tiles.windows import Window, has_element
from caulk._lang.values import Number


@dataclass(frozen=True)
class InPlace:
    by_depth: bool
    lanes: int  # elements in a chunk
    dtype: Any  # what the multiplier wants
    aligned: bool = False  # whether a chunk can be read as one vector
    spans_width: bool = (
        False  # whether the tile's rows are exactly the matrix's, so that no column needs a test
    )

    def fitted(self, context: Context, window: Window, width: int) -> "InPlace":
        """To a tile, given as it lies."""
        matrix = window.matrix
        has_vectors = self.lanes > 1 and windows.has_vectors_of(context, matrix.dtype)
        starts_row = is_all_zeros(window.corner[1].value)
        return replace(
            self,
            aligned=has_vectors and windows.is_aligned(context, window, width, self.lanes),
            spans_width=starts_row and windows.is_within(context, matrix.shape[1], width, width),
        )

    @func
    def _read(self, window: Window, row: Number, column: Number, lanes: int) -> Number:
        """Outside the matrix it reads the first element rather than branch, but not on `check`."""
        matrix, row, column = window.matrix, window.corner[0] + row, window.corner[1] + column
        inside = (
            uint32(row) < uint32(matrix.shape[0]) if self.spans_width else has_element(matrix, row, column)
        )
        runs, at = as_vectors(matrix, matrix.dtype, lanes), int32(uint32(column) // lanes)
        if current_target().interpreted:
            return self.dtype(runs[row, at]) if inside else vector(*(self.dtype(0),) * lanes)
        found = self.dtype(runs[row if inside else 0, at if self.spans_width or inside else 0])
        return found if inside else self.dtype(0)

    @func
    def elements(self, window: Window, row: Number, chunk: Number) -> Any:
        if self.aligned:
            return (*self._read(window, row, chunk * self.lanes, self.lanes),)
        return tuple(self._read(window, row, chunk * self.lanes + lane, 1) for lane in range(self.lanes))
