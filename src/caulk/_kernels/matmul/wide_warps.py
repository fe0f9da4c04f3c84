"""The multiplier for float64 and tf32 operands that may lie across the depth."""

from dataclasses import dataclass
from typing import Any

from caulk._lang.builtins.memory import vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.tiles.multipliers import add_outer_product
from caulk._lang.tiles.warp_blocks import WARP
from caulk._lang.tiles.warps import WarpMultiplier
from caulk._lang.values import Buffer, Number


@dataclass(frozen=True)
class WideWarpMultiplier(WarpMultiplier):
    """No instruction loads a block of such elements transposed, so each lane reads whole chunks.

    That permutes the depth, equally for both operands; and it permutes
    the outer axes, which `output` undoes.
    """

    # Whether B plays the instruction's first operand. That one wants neighbouring lines in neighbouring
    # registers and the second wants neighbouring depths, so row-major operands then need no moves.
    swapped: bool

    @property
    def chunk(self) -> tuple[Any, int]:
        return self.dtype, 16 // self.dtype.itemsize

    @func
    def _corner(self) -> Any:
        down, across = divmod(item_in_group() // WARP, self.columns // self.warp_columns)
        return down * self.warp_rows, across * self.warp_columns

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
