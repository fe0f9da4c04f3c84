"""Copies tiles of one operand to shared memory, with zeros past its edges.

Both operands are seen as (outer, depth) matrices, so B is transposed. A tile is copied in *chunks* of
neighbouring elements, whichever way the operand lies in memory; a feed's rows and columns follow that.
"""

from dataclasses import dataclass
from typing import Any

from numpy import int32, uint16, uint32

from caulk._lang.builtins.bits import bitcast
from caulk._lang.builtins.matrix_units import async_copy
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number


@dataclass(frozen=True)
class Feed:
    outer: int
    depth: int
    items: int
    by_depth: bool  # whether neighbours in memory differ in depth
    aligned: bool  # whether a chunk can be read as one vector
    dtype: Any  # what the multiplier wants; None for the bits of 16-bit floats, eight to a chunk

    @property
    def lanes(self) -> int:
        return 8 if self.dtype is None else 4

    @property
    def rows(self) -> int:
        return self.outer if self.by_depth else self.depth

    @property
    def chunks_across(self) -> int:
        return (self.depth if self.by_depth else self.outer) // self.lanes

    @property
    def is_even(self) -> bool:
        """Whether every item copies the same number of chunks, all in one column."""
        return self.items % self.chunks_across == 0 and self.rows * self.chunks_across % self.items == 0

    @func
    def places(self) -> Any:
        """The (row, chunk) of each chunk that this item copies."""
        row, chunk = divmod(item_in_group(), self.chunks_across)
        return tuple((row + down, chunk) for down in range(0, self.rows, self.items // self.chunks_across))

    @func
    def _locate(self, operand: Buffer, origin: Number, step: Number, place: Any) -> Any:
        """The operand as it lies in memory, and a chunk's row and first column in it."""
        start = int32(step) * self.depth
        if self.by_depth:
            return operand, origin + place[0], start + place[1] * self.lanes
        return operand.T, start + place[0], origin + place[1] * self.lanes

    @func
    def _vectors(self, matrix: Buffer) -> Buffer:
        return as_vectors(matrix, uint32 if self.dtype is None else matrix.dtype, 4)

    @func
    def fetch(self, operand: Buffer, origin: Number, step: Number) -> Any:
        return tuple(self._read(*self._locate(operand, origin, step, place)) for place in self.places())

    @func
    def _read(self, matrix: Buffer, row: Number, column: Number) -> Number:
        dtype = uint32 if self.dtype is None else self.dtype
        if self.aligned:
            inside = (row < matrix.shape[0]) & (column < matrix.shape[1])
            return dtype(self._vectors(matrix)[row, uint32(column) // self.lanes]) if inside else dtype(0)
        each = tuple(self._element(matrix, row, column + lane) for lane in range(self.lanes))
        if self.dtype is None:
            return vector(*(each[lane] | each[lane + 1] << 16 for lane in range(0, 8, 2)))
        return vector(*each)

    @func
    def _element(self, matrix: Buffer, row: Number, column: Number) -> Number:
        value = (
            matrix[row, column] if (row < matrix.shape[0]) & (column < matrix.shape[1]) else matrix.dtype(0)
        )
        return uint32(bitcast(value, uint16)) if self.dtype is None else self.dtype(value)

    @func
    def deposit(self, multiplier: Any, tile: Buffer, chunks: Any) -> None:
        for place, chunk in zip(self.places(), chunks, strict=True):
            tile[multiplier.position(self, *place)] = chunk

    @func
    def start_copy(
        self, multiplier: Any, tile: Buffer, operand: Buffer, origin: Number, step: Number
    ) -> None:
        if not self.aligned or (self.dtype is not None and self.dtype != operand.dtype):
            self.deposit(multiplier, tile, self.fetch(operand, origin, step))
            return
        for place in self.places():
            matrix, row, column = self._locate(operand, origin, step, place)
            inside = (row < matrix.shape[0]) & (column < matrix.shape[1])
            source = row, uint32(column) // self.lanes
            async_copy(tile, multiplier.position(self, *place), self._vectors(matrix), source, inside)
