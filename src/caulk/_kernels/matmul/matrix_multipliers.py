"""Multipliers that use matrix units, on 16-bit floats with float32 accumulators."""

from dataclasses import dataclass
from typing import Any

from numpy import float32

from caulk._kernels.matmul.feed import Feed
from caulk._kernels.matmul.multipliers import Multiplier
from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.memory import shared, vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.subgroups import subgroup_index, subgroup_lane
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number
from caulk._target import MatrixShape

WARP = 32
WARPGROUP = 4 * WARP


@dataclass(frozen=True)
class _Swizzled(Multiplier):
    """Tiles lie in panels eight chunks wide. Within each eight rows the chunks are permuted, so that a
    column of chunks covers every bank."""

    def tile_chunks(self, feed: Feed) -> int:
        return feed.rows * feed.chunks_across

    @func
    def position(self, feed: Feed, row: Number, chunk: Number) -> Number:
        return chunk // 8 * (feed.rows * 8) + row * 8 + (chunk % 8 ^ row % 8)


@func
def _write_fragment(sink: Any, row: Number, column: Number, values: Any) -> None:
    """A warp's 16×8 results: each lane has two neighbours in one row, and two more eight rows below."""
    down, across = divmod(item_in_group() % WARP, 4)
    sink.write(row + down, column + across * 2, values[:2])
    sink.write(row + down + 8, column + across * 2, values[2:])


@dataclass(frozen=True)
class WarpMultiplier(_Swizzled):
    """Each warp loads 16×16 blocks into registers, and multiplies them as `shape`."""

    warp_rows: int
    warp_columns: int
    shape: MatrixShape

    @property
    def items(self) -> int:
        return self.rows // self.warp_rows * (self.columns // self.warp_columns) * WARP

    @func
    def _corner(self) -> Any:
        down, across = divmod(item_in_group() // WARP, self.columns // self.warp_columns)
        return down * self.warp_rows, across * self.warp_columns

    @func
    def _load(self, feed: Feed, tile: Buffer, outer: Number, k: int) -> Any:
        """A 16×16 block as four words: outer 0 and 8 at depth 0, then both at depth 8."""
        quarter, line = divmod(item_in_group() % WARP, 8)
        outer, depth = outer + quarter % 2 * 8, quarter // 2 * 8 + k
        place = (outer + line, depth // 8) if feed.by_depth else (depth + line, outer // 8)
        return (*units.warp_load(tile, self.position(feed, *place), not feed.by_depth),)

    @func
    def _multiply(self, a: Any, b: Any, total: Number) -> Number:
        if self.shape.k == 16:
            return units.warp_multiply(self.dtype, a, b, total)
        return units.warp_multiply(
            self.dtype, a[2:], b[1:], units.warp_multiply(self.dtype, a[:2], b[:1], total)
        )

    @func
    def init(self) -> Any:
        return ((vector(*(float32(0),) * 4),) * (self.warp_columns // 8),) * (self.warp_rows // 16)

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        row, column = self._corner()
        for k in unrolled(0, self.depth, 16):
            a = tuple(self._load(feeds[0], tiles[0], row + at, k) for at in range(0, self.warp_rows, 16))
            b = tuple(
                self._load(feeds[1], tiles[1], column + at, k) for at in range(0, self.warp_columns, 16)
            )
            totals = tuple(
                tuple(self._multiply(x, b[at // 2][at % 2 :: 2], total) for at, total in enumerate(line))
                for x, line in zip(a, totals, strict=True)
            )
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        corner = self._corner()
        for down, line in enumerate(totals):
            for across, total in enumerate(line):
                _write_fragment(sink, row + corner[0] + down * 16, column + corner[1] + across * 8, (*total,))


@dataclass(frozen=True)
class WarpgroupMultiplier(_Swizzled):
    """Each warpgroup has 64 whole rows. The unit reads shared memory itself, while the next tile is set up."""

    lag = 1

    @property
    def items(self) -> int:
        return self.rows // 64 * WARPGROUP

    @func
    def _operand(self, feed: Feed, tile: Buffer, outer: Number, k: int) -> Any:
        start = outer * 8 + k // 8 if feed.by_depth else outer // 64 * (feed.rows * 8) + k * 8
        return units.warpgroup_operand(tile, start, feed.rows * 128, feed.by_depth)

    @func
    def publish(self) -> None:
        units.signal("WarpgroupPublish")

    @func
    def init(self) -> Any:
        return units.warpgroup_settle(vector(*(float32(0),) * (self.columns // 2)))

    @func
    def issue(self, feeds: Any, tiles: Any, total: Any) -> Any:
        row = item_in_group() // WARPGROUP * 64
        units.signal("WarpgroupFence")
        for k in unrolled(0, self.depth, 16):
            a, b = self._operand(feeds[0], tiles[0], row, k), self._operand(feeds[1], tiles[1], 0, k)
            total = units.warpgroup_multiply(self.dtype, a, b, total)
        units.signal("WarpgroupCommit")
        units.signal("WarpgroupWait", self.lag)
        return total

    @func
    def wait(self, total: Any) -> Any:
        units.signal("WarpgroupWait", 0)
        return units.warpgroup_settle(total)

    @func
    def output(self, feeds: Any, total: Any, sink: Any, row: Number, column: Number) -> None:
        values = (*total,)
        for at in unrolled(0, len(values), 4):
            _write_fragment(sink, row + item_in_group() // WARP * 16, column + at * 2, values[at : at + 4])


@dataclass(frozen=True)
class CooperativeMultiplier(Multiplier):
    """Fragments hide their coordinates, so results pass through shared memory."""

    subgroup_rows: int
    subgroup_columns: int
    shape: MatrixShape
    subgroup_size: int

    @property
    def subgroups(self) -> int:
        return self.rows // self.subgroup_rows * (self.columns // self.subgroup_columns)

    @property
    def items(self) -> int:
        return self.subgroups * self.subgroup_size

    @property
    def scratch_bytes(self) -> int:  # type: ignore[override]
        return self.subgroups * self.shape.m * self.shape.n * 4

    @func
    def _corner(self) -> Any:
        down, across = divmod(subgroup_index(), self.columns // self.subgroup_columns)
        return down * self.subgroup_rows, across * self.subgroup_columns

    @func
    def _load(self, feed: Feed, tile: Buffer, outer: Number, k: int, use: str) -> Any:
        start = self.position(feed, outer, k // 8) if feed.by_depth else self.position(feed, k, outer // 8)
        m, n, depth = self.shape[:3]
        shape = (m, depth) if use == "a" else (depth, n)
        by_column = feed.by_depth == (use == "b")
        return units.load_fragment(tile, start, feed.chunks_across + 1, self.dtype, shape, use, by_column)

    @func
    def init(self) -> Any:
        m, n = self.shape[:2]
        return ((units.zero_fragment(float32, (m, n)),) * (self.subgroup_columns // n),) * (
            self.subgroup_rows // m
        )

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        (row, column), (m, n, depth) = self._corner(), self.shape[:3]
        for k in unrolled(0, self.depth, depth):
            a = tuple(
                self._load(feeds[0], tiles[0], row + at, k, "a") for at in range(0, self.subgroup_rows, m)
            )
            b = tuple(
                self._load(feeds[1], tiles[1], column + at, k, "b")
                for at in range(0, self.subgroup_columns, n)
            )
            totals = tuple(
                tuple(units.multiply_fragments(x, y, total) for y, total in zip(b, line, strict=True))
                for x, line in zip(a, totals, strict=True)
            )
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        corner, (m, n) = self._corner(), self.shape[:2]
        scratch = shared((self.subgroups, m * n), float32)[subgroup_index()]
        for down, line in enumerate(totals):
            for across, total in enumerate(line):
                units.store_fragment(scratch, 0, n, total)
                units.subgroup_barrier()
                for start in range(subgroup_lane() * 4, m * n, self.subgroup_size * 4):
                    place = (
                        row + corner[0] + down * m + start // n,
                        column + corner[1] + across * n + start % n,
                    )
                    sink.write(*place, tuple(scratch[start + lane] for lane in range(4)))
                units.subgroup_barrier()
