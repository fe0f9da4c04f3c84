"""Multipliers for matrix units whose fragments have a documented layout in registers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from caulk._kernels.matmul.feed import Feed
from caulk._kernels.matmul.multipliers import Multiplier
from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.tiles.warp_blocks import WARP, multiply_block
from caulk._lang.values import Buffer, Number
from caulk._target import MatrixShape

WARPGROUP = 4 * WARP


@dataclass(frozen=True)
class _OnWarps(Multiplier):
    shape: MatrixShape

    @property
    def accumulator(self) -> Any:
        return np.dtype(self.shape.accumulator)

    @property
    def peak(self) -> float:
        return 128 if self.dtype.itemsize == 8 else float(4096 / self.dtype.itemsize)

    def tile_chunks(self, feed: Feed) -> int:
        return feed.rows * feed.chunks_across

    @func
    def position(self, feed: Feed, row: Number, chunk: Number) -> Number:
        """Tiles lie in panels eight chunks wide. Within each eight rows the chunks are permuted, so that a
        column of chunks covers every bank."""
        return chunk // 8 * (feed.rows * 8) + row * 8 + (chunk % 8 ^ row % 8)


@func
def write_fragment(sink: Any, row: Number, column: Number, values: Any) -> None:
    """Stores a warp's 16×8 results."""
    down, across = divmod(item_in_group() % WARP, 4)
    sink.write(row + down, column + across * 2, values[:2])
    sink.write(row + down + 8, column + across * 2, values[2:])


@dataclass(frozen=True)
class WarpMultiplier(_OnWarps):
    """Each warp loads blocks of 16 rows by 32 bytes. Only 16-bit operands may lie across the depth."""

    warp_rows: int
    warp_columns: int

    @property
    def items(self) -> int:
        return self.rows // self.warp_rows * (self.columns // self.warp_columns) * WARP

    @property
    def products_per_clock(self) -> float:
        return min(self.peak, 128 / self.dtype.itemsize / (2 / self.warp_rows + 2 / self.warp_columns))  # type: ignore[no-any-return]

    @func
    def _corner(self) -> Any:
        down, across = divmod(item_in_group() // WARP, self.columns // self.warp_columns)
        return down * self.warp_rows, across * self.warp_columns

    @func
    def _load(self, feed: Feed, tile: Buffer, outer: Number, chunk: int) -> Any:
        """Four words: outer 0 and 8 in the first chunk of the depth, then both in the second."""
        quarter, line = divmod(item_in_group() % WARP, 8)
        outer, depth = outer + quarter % 2 * 8, quarter // 2 + chunk
        place = (outer + line, depth) if feed.by_depth else (depth * 8 + line, outer // 8)
        return (*units.warp_load(tile, self.position(feed, *place), not feed.by_depth),)

    @func
    def init(self) -> Any:
        return ((vector(*(self.accumulator(0),) * 4),) * (self.warp_columns // 8),) * (self.warp_rows // 16)

    @func
    def _accumulate(self, a: Any, b: Any, totals: Any) -> Any:
        return tuple(
            tuple(multiply_block(self.shape, x, y, total) for y, total in zip(b, line, strict=True))
            for x, line in zip(a, totals, strict=True)
        )

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        row, column = self._corner()
        for k in unrolled(0, self.depth // feeds[0].lanes, 2):
            a = tuple(self._load(feeds[0], tiles[0], row + at, k) for at in range(0, self.warp_rows, 16))
            b = tuple(
                self._load(feeds[1], tiles[1], column + at, k) for at in range(0, self.warp_columns, 16)
            )
            totals = self._accumulate(a, tuple(words[half::2] for words in b for half in range(2)), totals)
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        corner = self._corner()
        for down, line in enumerate(totals):
            for across, total in enumerate(line):
                write_fragment(sink, row + corner[0] + down * 16, column + corner[1] + across * 8, (*total,))


@dataclass(frozen=True)
class WideWarpMultiplier(WarpMultiplier):
    """For float64 and tf32, which have no instruction that loads a block.

    Each lane reads whole chunks instead. That permutes the depth, equally for both operands; and it permutes
    the outer axis of an operand that lies across the depth, which `output` undoes.
    """

    @property
    def chunk(self) -> tuple[Any, int]:
        return self.dtype, 16 // self.dtype.itemsize

    @func
    def position(self, feed: Feed, row: Number, chunk: Number) -> Number:
        """Eight neighbouring lanes read two chunks from each of four rows, or four from each of two."""
        return row * feed.chunks_across + (
            chunk ^ (row % 2 * 4 if feed.by_depth else row // feed.lanes % 4 * 2)
        )

    @func
    def _lines(self, feed: Feed, tile: Buffer, outer: Number, count: int, chunk: int) -> Any:
        """For each eight of `count` rows or columns, this lane's words of four chunks of the depth."""
        line, word = divmod(item_in_group() % WARP, 4)
        lanes = feed.lanes
        if feed.by_depth:
            return tuple(
                (*tile[self.position(feed, outer + at + line, chunk + word)],) for at in range(0, count, 8)
            )
        found: Any = ()
        for at in unrolled(0, count // lanes, 8):
            depths = tuple((chunk + word) * lanes + each for each in range(lanes))
            read = tuple(tile[self.position(feed, k, outer // lanes + at + line)] for k in depths)
            found += tuple(tuple(each[lane] for each in read) for lane in range(lanes))
        return found

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        row, column = self._corner()
        for k in unrolled(0, self.depth // feeds[0].lanes, 4):
            lines = self._lines(feeds[0], tiles[0], row, self.warp_rows, k)
            a = tuple(
                tuple(word for pair in zip(upper, lower, strict=True) for word in pair)
                for upper, lower in zip(lines[::2], lines[1::2], strict=True)
            )
            totals = self._accumulate(
                a, self._lines(feeds[1], tiles[1], column, self.warp_columns, k), totals
            )
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        corner, (down, across) = self._corner(), divmod(item_in_group() % WARP, 4)
        run = 2 if feeds[1].by_depth else 2 * feeds[1].lanes
        for eight in unrolled(self.warp_rows // 8):
            pairs = tuple((*total,)[eight % 2 * 2 :][:2] for total in totals[eight // 2])
            line = row + corner[0] + _unpermuted(feeds[0], eight, down)
            for first in unrolled(0, len(pairs), run // 2):
                values = tuple(pair[half] for half in range(2) for pair in pairs[first : first + run // 2])
                sink.write(line, column + corner[1] + _unpermuted(feeds[1], first, across * 2), values)


@func
def _unpermuted(feed: Feed, eight: int, line: Number) -> Number:
    if feed.by_depth:
        return eight * 8 + line
    return (eight // feed.lanes * 8 + line) * feed.lanes + eight % feed.lanes


@dataclass(frozen=True)
class WarpgroupMultiplier(_OnWarps):
    """Each warpgroup has 64 whole rows. The unit reads shared memory itself, and `issue` returns while it is
    still busy with the tiles: only the ones before them are free again."""

    @property
    def items(self) -> int:
        return self.rows // 64 * WARPGROUP

    @property
    def products_per_clock(self) -> float:
        return self.peak * min(1, self.columns / (self.columns / 2 + 48))

    @func
    def init(self) -> Any:
        return units.warpgroup_settle(vector(*(self.accumulator(0),) * (self.columns // 2)))

    @func
    def issue(self, feeds: Any, tiles: Any, warpgroup: Number, total: Any) -> Any:
        starts = tuple(
            units.warpgroup_operand(tile, start, feed.rows * 128)
            for feed, tile, start in zip(feeds, tiles, (warpgroup * 64 * 8, 0), strict=True)
        )
        instruct("WarpgroupFence")
        for k in unrolled(0, 8, 2):
            a, b = (
                (start + (k if feed.by_depth else k * 64), feed.by_depth)
                for feed, start in zip(feeds, starts, strict=True)
            )
            total = units.warpgroup_multiply(self.shape, a, b, total)
        instruct("WarpgroupCommit")
        instruct("WarpgroupWait", literals=(1,))
        return total

    @func
    def wait(self, total: Any) -> Any:
        instruct("WarpgroupWait", literals=(0,))
        return units.warpgroup_settle(total)
