"""Copies tiles of one operand to shared memory, with zeros past its edges.

Both operands are seen as (outer, depth) matrices, so B is transposed. A tile is copied in *chunks* of
neighbouring elements, whichever way the operand lies in memory; a feed's rows and columns follow that.
"""

from dataclasses import dataclass, replace
from typing import Any

from numpy import int32, uint32

from caulk._integers import ceil_div, round_up
from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import as_vectors, shortened, vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.tiles.warp_blocks import pack_word
from caulk._lang.tiles.windows import has_element
from caulk._lang.values import Buffer, Number


@dataclass(frozen=True)
class Feed:
    outer: int
    depth: int
    items: int
    by_depth: bool  # whether neighbours in memory differ in depth
    aligned: bool  # whether a chunk can be read as one vector
    dtype: Any  # what the multiplier wants; None for the operand's bits, in four words
    lanes: int  # elements in a chunk
    swizzled: bool  # see `position`
    whole: bool  # whether it is aligned and the depth is whole tiles, so that no read needs a test

    @property
    def chunk(self) -> tuple[Any, int]:
        """A chunk's type, as a dtype and a number of lanes."""
        return (uint32, 4) if self.dtype is None else (self.dtype, self.lanes)

    @property
    def chunk_bytes(self) -> int:
        return 16 if self.dtype is None else int(self.dtype.itemsize * self.lanes)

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

    @property
    def tile_chunks(self) -> int:
        return self.rows * (round_up(self.chunks_across, 8) if self.swizzled else self.chunks_across + 1)

    @property
    def can_bypass_registers(self) -> bool:
        return self.aligned and self.chunk_bytes == 16

    @func
    def position(self, row: Number, chunk: Number) -> Number:
        """Where a chunk lies in a tile, such that a column of chunks covers every bank.

        Either each row has a spare chunk, or the tile lies as a copy engine writes it: in panels eight chunks
        wide, permuted within each eight rows.
        """
        if self.swizzled:
            return chunk // 8 * (self.rows * 8) + row * 8 + (chunk % 8 ^ row % 8)
        return row * (self.chunks_across + 1) + chunk

    @func
    def address(self, tile: Buffer, row: Number, chunk: Number) -> Any:
        """A chunk's index in a tile, which is either an array of chunks or has a row of elements for each."""
        return (self.position(row, chunk), 0)[: tile.ndim]

    @func
    def elements(self, tile: Buffer, row: Number, chunk: Number) -> Any:
        found = tile[self.position(row, chunk)]
        if tile.ndim == 2:
            return tuple(found[lane] for lane in range(self.lanes))
        return (found,) if self.lanes == 1 else (*found,)

    @func
    def places(self) -> Any:
        """The (row, chunk) of each chunk that this item copies. Unless it is even, the last may not exist."""
        if not self.is_even:
            firsts = range(0, self.rows * self.chunks_across, self.items)
            return tuple(split(first + item_in_group(), self.chunks_across) for first in firsts)
        row, chunk = divmod(item_in_group(), self.chunks_across)
        return tuple((row + down, chunk) for down in range(0, self.rows, self.items // self.chunks_across))

    @func
    def _locate(self, operand: Buffer, origin: Number, step: Number, place: Any) -> Any:
        """The operand as it lies in memory, and a chunk's row and first column in it."""
        start = int32(step) * self.depth
        outer = origin + (place[0] if self.by_depth else place[1] * self.lanes)
        if self.whole:  # past the edge it repeats the last line, whose results are then dropped
            outer = min(outer, operand.shape[0] - (1 if self.by_depth else self.lanes))
        if self.by_depth:
            return operand, outer, start + place[1] * self.lanes
        return operand.T, start + place[0], outer

    @func
    def _is_inside(self, matrix: Buffer, row: Number, column: Number) -> Number:
        return self.whole or has_element(matrix, row, column)

    @func
    def _vectors(self, matrix: Buffer) -> Buffer:
        return as_vectors(matrix, uint32 if self.dtype is None else matrix.dtype, self.chunk[1])

    @func
    def fetch(self, operand: Buffer, origin: Number, step: Number) -> Any:
        return tuple(self._read(*self._locate(operand, origin, step, place)) for place in self.places())

    @func
    def _read(self, matrix: Buffer, row: Number, column: Number) -> Number:
        dtype = self.chunk[0]
        if self.aligned:
            inside = self._is_inside(matrix, row, column)
            return dtype(self._vectors(matrix)[row, uint32(column) // self.lanes]) if inside else dtype(0)
        return self.as_chunk(tuple(self._element(matrix, row, column + lane) for lane in range(self.lanes)))

    @func
    def as_chunk(self, elements: Any) -> Number:
        if self.dtype is None:
            count = self.lanes // 4
            return vector(*(pack_word(elements[at : at + count]) for at in range(0, self.lanes, count)))
        return vector(*elements)

    @func
    def _element(self, matrix: Buffer, row: Number, column: Number) -> Number:
        value = matrix[row, column] if has_element(matrix, row, column) else matrix.dtype(0)
        return value if self.dtype is None else self.dtype(value)

    @func
    def deposit(self, tile: Buffer, chunks: Any) -> None:
        for place, chunk in zip(self.places(), chunks, strict=True):
            if self.is_even or place[0] < self.rows:
                tile[self.position(*place)] = chunk

    @func
    def start_copy(self, tile: Buffer, operand: Buffer, origin: Number, step: Number) -> None:
        if not self.can_bypass_registers or (self.dtype is not None and self.dtype != operand.dtype):
            self.deposit(tile, self.fetch(operand, origin, step))
            return
        for place in self.places():
            matrix, row, column = self._locate(operand, origin, step, place)
            inside = self._is_inside(matrix, row, column)
            source = self._vectors(matrix), (row, uint32(column) // self.lanes)
            if self.is_even or place[0] < self.rows:
                instruct("AsyncCopy", (tile, self.position(*place)), source, 16 if inside else 0)


@dataclass(frozen=True)
class TileFeed(Feed):
    """For a tile with any corner, in a matrix that is given as it lies. An `origin` is that corner."""

    extent: tuple[int, int]  # the tile's rows and columns, after which the feed's are zeros
    skewed: bool = False  # whether every fourth row must lie in another bank too

    @property
    def is_padded(self) -> bool:
        return self.extent != (self.rows, self.chunks_across * self.lanes)

    @property
    def chunks_for_item(self) -> int:
        return ceil_div(self.rows * self.chunks_across, self.items)

    @property
    def tile_chunks(self) -> int:
        return super().tile_chunks + self.skewed * (self.rows // 4)

    def as_stored(self, aligned: bool) -> "TileFeed":
        """The same, whichever operand it is."""
        width = self.chunks_across * self.lanes
        return replace(self, outer=self.rows, depth=width, by_depth=True, aligned=aligned)

    @func
    def position(self, row: Number, chunk: Number) -> Number:
        return Feed.position(self, row, chunk) + (row // 4 if self.skewed else 0)

    @func
    def _locate(self, operand: Buffer, origin: Any, step: Number, place: Any) -> Any:
        for axis in unrolled(2 * self.is_padded):
            end = max(min(origin[axis] + self.extent[axis], operand.shape[0]), 0)
            operand = shortened(operand, uint32(end)).T
        return operand, origin[0] + place[0], origin[1] + place[1] * self.lanes
