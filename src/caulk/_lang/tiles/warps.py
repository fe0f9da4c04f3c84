"""Multipliers for matrix units whose fragments have a documented layout in registers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.subgroups import subgroup_shuffle
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.tiles.multipliers import Multiplier, add_outer_product
from caulk._lang.tiles.warp_blocks import WARP, multiply_block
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
    """Each warp loads blocks of 16 rows by 32 bytes. Only 16-bit operands may lie across the depth."""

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
        return (*units.warp_load(tile, feed.position(*place), not feed.by_depth),)

    @func
    def init(self) -> Any:
        return ((vector(*(self.accumulator(0),) * 4),) * (self.warp_columns // 8),) * (self.warp_rows // 16)

    @func
    def _multiply_block(self, a: Any, b: Any, total: Number) -> Number:
        return multiply_block(self.shape, a, b, total)

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        row, column = self._corner()
        for k in unrolled(0, self.depth // feeds[0].lanes, 2):
            a = tuple(self._load(feeds[0], tiles[0], row + at, k) for at in range(0, self.warp_rows, 16))
            b = tuple(
                self._load(feeds[1], tiles[1], column + at, k) for at in range(0, self.warp_columns, 16)
            )
            halves = tuple(words[half::2] for words in b for half in range(2))
            totals = add_outer_product(a, halves, totals, self._multiply_block)
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        corner = self._corner()
        for down, line in enumerate(totals):
            for across, total in enumerate(line):
                _write_fragment(sink, row + corner[0] + down * 16, column + corner[1] + across * 8, (*total,))


@dataclass(frozen=True)
class WideWarpMultiplier(WarpMultiplier):
    """For float64 and tf32, which have no instruction that loads a block.

    Each lane reads whole chunks instead. That permutes the depth, equally for both operands; and it permutes
    the outer axes, which `output` undoes.
    """

    # Whether B plays the instruction's first operand. That one wants neighbouring lines in neighbouring
    # registers and the second wants neighbouring depths, so row-major operands then need no moves.
    swapped: bool

    @property
    def chunk(self) -> tuple[Any, int]:
        return self.dtype, 16 // self.dtype.itemsize

    @func
    def _lines(self, feed: Feed, tile: Buffer, outer: Number, count: int, chunk: int) -> Any:
        """For each eight of `count` rows or columns, this lane's words of four chunks of the depth."""
        line, word = divmod(item_in_group() % WARP, 4)
        lanes = feed.lanes
        if feed.by_depth:
            return tuple(
                (*tile[feed.position(outer + at + _spread(line), chunk + word)],) for at in range(0, count, 8)
            )
        found: Any = ()
        for at in unrolled(0, count // lanes, 8):
            depths = tuple((chunk + word) * lanes + each for each in range(lanes))
            read = tuple(tile[feed.position(k, outer // lanes + at + line)] for k in depths)
            found += tuple(tuple(each[lane] for each in read) for lane in range(lanes))
        return found

    @func
    def _in_order(self, *pair: Any) -> Any:
        return pair[::-1] if self.swapped else pair

    @func
    def init(self) -> Any:
        first, second = self._in_order(self.warp_rows, self.warp_columns)
        return ((vector(*(self.accumulator(0),) * 4),) * (second // 8),) * (first // 16)

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        sides = zip(feeds, tiles, self._corner(), (self.warp_rows, self.warp_columns), strict=True)
        first, second = self._in_order(*sides)
        for k in unrolled(0, self.depth // feeds[0].lanes, 4):
            lines = self._lines(*first, k)
            a = tuple(
                tuple(word for pair in zip(upper, lower, strict=True) for word in pair)
                for upper, lower in zip(lines[::2], lines[1::2], strict=True)
            )
            totals = add_outer_product(a, self._lines(*second, k), totals, self._multiply_block)
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        corner, (down, across) = self._corner(), divmod(item_in_group() % WARP, 4)
        run = 1 if feeds[1].by_depth else feeds[1].lanes
        for half in unrolled(2):
            lines = self._in_order(down, across * 2 + half)
            for i in unrolled(self.warp_rows // 8):
                line = row + corner[0] + _unpermuted(feeds[0], i, lines[0])
                for first in unrolled(0, self.warp_columns // 8, run):
                    eights = tuple(self._in_order(i, j) for j in range(first, first + run))
                    values = tuple(totals[x // 2][y][x % 2 * 2 + half] for x, y in eights)
                    sink.write(line, column + corner[1] + _unpermuted(feeds[1], first, lines[1]), values)


@func
def _spread(line: Number) -> Number:
    """Neighbouring lines are read together, and swizzled rows are in different banks if four apart."""
    return line // 2 + line % 2 * 4


@func
def _unpermuted(feed: Feed, eight: int, line: Number) -> Number:
    if feed.by_depth:
        return eight * 8 + _spread(line)
    return (eight // feed.lanes * 8 + line) * feed.lanes + eight % feed.lanes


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
        """The warpgroup's number comes along, in a form that the compiler knows to be the same for a warp."""
        total = units.warpgroup_settle(vector(*(self.accumulator(0),) * (self.columns // 2)))
        return subgroup_shuffle(item_in_group() // WARPGROUP, 0), total

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        warpgroup, total = totals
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
        return warpgroup, total

    @func
    def wait(self, totals: Any) -> Any:
        """Gives this item's results: four for each eight columns."""
        instruct("WarpgroupWait", literals=(0,))
        return (*units.warpgroup_settle(totals[1]),)

    @func
    def output(self, feeds: Any, values: Any, sink: Any, row: Number, column: Number) -> None:
        for at in unrolled(0, len(values), 4):
            _write_fragment(sink, row + item_in_group() // WARP * 16, column + at * 2, values[at : at + 4])
