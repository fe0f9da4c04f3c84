"""Multipliers for matrix units whose fragments have a documented layout in registers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.tiles.layouts import BLOCK
from caulk._lang.tiles.multipliers import Multiplier, add_outer_product
from caulk._lang.tiles.warp_blocks import WARP, as_words, multiply_block
from caulk._lang.values import Buffer, Number
from caulk._target import MatrixShape

WARPGROUP = 4 * WARP


@dataclass(frozen=True)
class _OnWarps(Multiplier):
    shape: MatrixShape

    needs_swizzle = True

    @property
    def accumulator(self) -> Any:
        return np.dtype(self.shape.accumulator)

    @property
    def peak(self) -> float:
        return 128 if self.dtype.itemsize == 8 else float(4096 / self.dtype.itemsize)


@func
def _write_fragment(sink: Any, row: Number, column: Number, values: Any) -> None:
    """Stores a warp's 16×8 results."""
    down, across = divmod(item_in_group() % WARP, 4)
    sink.write(row + down, column + across * 2, values[:2])
    sink.write(row + down + 8, column + across * 2, values[2:])


@dataclass(frozen=True)
class WarpMultiplier(_OnWarps):
    """Warps take blocks of 16 rows or columns in turn. Only 16-bit operands may lie across the depth."""

    warp_rows: int
    warp_columns: int

    @property
    def items(self) -> int:
        return self.rows // self.warp_rows * (self.columns // self.warp_columns) * WARP

    @property
    def products_per_clock(self) -> float:
        return float(
            min(
                self.peak * (1 if self.dtype.itemsize == 8 else 0.55),
                128 / self.dtype.itemsize / (2 / self.warp_rows + 2 / self.warp_columns),
            )
        )

    @property
    def chunk(self) -> tuple[Any, int]:
        return (self.dtype, 2) if self.dtype.itemsize == 8 else super().chunk

    @func
    def _starts(self, side: int) -> Any:
        """Of the warp's blocks of rows, or of columns."""
        warps = self.rows // self.warp_rows, self.columns // self.warp_columns
        first = split(item_in_group() // WARP, warps[1])[side] * BLOCK
        return tuple(first + at for at in range(0, (self.rows, self.columns)[side], warps[side] * BLOCK))

    @func
    def _load(self, feed: Feed, tile: Buffer, outer: Number, chunk: int) -> Any:
        """Four words: outer 0 and 8 at a first depth, then both at a second."""
        if self.dtype.itemsize == 8:  # reading whole chunks permutes the depth, but equally for both operands
            line, word = divmod(item_in_group() % WARP, 4)
            pair = tuple(feed.elements(tile, outer + at + line, chunk + word) for at in (0, 8))
            return tuple(each for both in zip(*pair, strict=True) for each in both)
        quarter, line = divmod(item_in_group() % WARP, 8)
        outer, depth = outer + quarter % 2 * 8, quarter // 2 + chunk
        place = (outer + line, depth) if feed.by_depth else (depth * 8 + line, outer // 8)
        return (*units.warp_load(tile, feed.address(tile, *place), not feed.by_depth),)

    @func
    def init(self) -> Any:
        return ((vector(*(self.accumulator(0),) * 4),) * (self.warp_columns // 8),) * (self.warp_rows // 16)

    @func
    def _multiply_block(self, a: Any, b: Any, total: Number) -> Number:
        return multiply_block(self.shape, a, b, total)

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        chunks = 4 if self.dtype.itemsize == 8 else 2
        for step, k in enumerate(range(0, self.depth // feeds[1].lanes, chunks)):
            if feeds[0] is None:
                a = tuple(as_words(line[step]) for line in tiles[0])
            else:
                a = tuple(self._load(feeds[0], tiles[0], at, k) for at in self._starts(0))
            b = tuple(self._load(feeds[1], tiles[1], at, k) for at in self._starts(1))
            halves = tuple(words[half::2] for words in b for half in range(2))
            totals = add_outer_product(a, halves, totals, self._multiply_block)
        return totals

    @func
    def add_to_blocks(self, feeds: Any, tiles: Any, blocks: Any) -> Any:
        totals = tuple(tuple(vector(*each[at : at + 4]) for each in line for at in (0, 4)) for line in blocks)
        totals = self.issue(feeds, tiles, totals)
        return tuple(tuple((*line[at], *line[at + 1]) for at in range(0, len(line), 2)) for line in totals)

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        for top, line in zip(self._starts(0), totals, strict=True):
            lefts = tuple(start + half for start in self._starts(1) for half in (0, 8))
            for left, total in zip(lefts, line, strict=True):
                _write_fragment(sink, row + top, column + left, (*total,))


@dataclass(frozen=True)
class WarpgroupMultiplier(_OnWarps):
    """Each warpgroup has 64 whole rows, and the unit reads shared memory itself."""

    lags = True

    @property
    def items(self) -> int:
        return self.rows // 64 * WARPGROUP

    @property
    def products_per_clock(self) -> float:
        return self.peak

    @func
    def init(self) -> Any:
        total = units.warpgroup_settle(vector(*(self.accumulator(0),) * (self.columns // 2)))
        return units.warpgroup_index(), total

    @func
    def _operands(self, feed: Feed, tile: Buffer, outer: Number) -> Any:
        """For each step of the depth."""
        start = feed.address(tile, *((outer, 0) if feed.by_depth else (0, outer // 8)))
        first = units.warpgroup_operand(tile, start, feed.rows * 128)
        return tuple(
            (first + (feed.position(0, k) if feed.by_depth else feed.position(8 * k, 0)), feed.by_depth)
            for k in range(0, self.depth // feed.lanes, 2)
        )

    @func
    def _start(self, lefts: Any, rights: Any, totals: Any) -> Any:
        instruct("WarpgroupFence")
        for step, b in enumerate(rights):
            totals = tuple(
                units.warpgroup_multiply(self.shape, a[step], b, total)
                for a, total in zip(lefts, totals, strict=True)
            )
        instruct("WarpgroupCommit")
        return totals

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        warpgroup, total = totals
        lefts, rights = (
            self._operands(feeds[0], tiles[0], warpgroup * 64),
            self._operands(feeds[1], tiles[1], 0),
        )
        (total,) = self._start((lefts,), rights, (total,))
        instruct("WarpgroupWait", literals=(1,))
        return warpgroup, total

    @func
    def add_to_blocks(self, feeds: Any, tiles: Any, blocks: Any) -> Any:
        """With several lines of blocks, the warpgroups take 64 rows each in turn."""
        if feeds[0] is None:
            lefts = tuple(
                tuple(units.warpgroup_settle(vector(*as_words(each))) for each in line) for line in tiles[0]
            )
        else:
            tops = tuple(units.warpgroup_index() * 64 + line * self.rows for line in range(len(blocks)))
            lefts = tuple(self._operands(feeds[0], tiles[0], top) for top in tops)
        totals = tuple(units.warpgroup_ready(vector(*(x for each in line for x in each))) for line in blocks)
        totals = self._start(lefts, self._operands(feeds[1], tiles[1], 0), totals)
        instruct("WarpgroupWait", literals=(0,))
        lines = tuple((*units.warpgroup_settle(each),) for each in totals)
        return tuple(tuple(line[at : at + 8] for at in range(0, len(line), 8)) for line in lines)

    @func
    def wait(self, totals: Any) -> Any:
        """Gives this item's results: four for each eight columns."""
        instruct("WarpgroupWait", literals=(0,))
        return (*units.warpgroup_settle(totals[1]),)

    @func
    def output(self, feeds: Any, values: Any, sink: Any, row: Number, column: Number) -> None:
        for at in unrolled(0, len(values), 4):
            _write_fragment(sink, row + item_in_group() // WARP * 16, column + at * 2, values[at : at + 4])
