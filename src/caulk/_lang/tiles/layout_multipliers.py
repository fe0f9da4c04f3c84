"""A multiplier as tiles use it: one that adds to an accumulator with a tile's layout."""

import math
from dataclasses import dataclass
from typing import Any

from caulk._integers import round_up
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import private, vector
from caulk._lang.builtins.python import unrolled
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import split_lanes
from caulk._lang.library.arithmetic import split
from caulk._lang.library.groups import doublings
from caulk._lang.source import func
from caulk._lang.tiles.feed import TileFeed
from caulk._lang.tiles.layouts import TileLayout
from caulk._lang.tiles.multipliers import add_outer_product
from caulk._lang.tiles.windows import CHUNK_BYTES
from caulk._lang.values import Number
from caulk._target import Target


@dataclass(frozen=True)
class LayoutMultiplier:
    """With plain arithmetic. Subclasses use matrix units."""

    layout: TileLayout  # of the result
    depth: int  # of the operands in shared memory, before it is padded
    dtype: Any  # that they have there
    target: Target

    @property
    def step(self) -> int:
        """What the depth is padded to."""
        lanes = min(CHUNK_BYTES // self.dtype.itemsize, 4) * (2 if self.target._has_simd else 1)
        return lanes if self.target._policy.has_fast_shared_memory else math.gcd(lanes, self.depth)

    @property
    def padded_depth(self) -> int:
        return round_up(self.depth, self.step)

    @property
    def takes_registers(self) -> bool:
        """Whether A may stay where its layout has it."""
        return self.layout.columns.lanes == 1 and not self.target._policy.has_fast_shared_memory

    @property
    def reads_in_place(self) -> bool:
        return not self.target._policy.has_fast_shared_memory

    @property
    def reads_asynchronously(self) -> bool:
        return False

    def feed(self, side: int, by_depth: bool) -> TileFeed:
        """For an operand that would rather lie so."""
        by_depth = side == 0 or by_depth
        lanes = self.step if by_depth else min(self.step, self.layout.columns.run)
        outer = self.layout.shape[side] if by_depth else round_up(self.layout.shape[side], lanes)
        return self._feed(side, outer, by_depth, (self.dtype, lanes), skewed=self.target._policy.in_lockstep)

    def _feed(
        self, side: int, outer: int, by_depth: bool, chunk: Any, swizzled: bool = False, skewed: bool = False
    ) -> TileFeed:
        real = self.layout.shape[side]
        extent = (real, self.depth) if by_depth else (self.depth, real)
        sizes = outer, self.padded_depth, self.layout.arrangement.items
        return TileFeed(*sizes, by_depth, False, chunk[0], chunk[1], swizzled, False, extent, skewed)

    def _unrolled_steps(self, feeds: Any) -> int:
        """As many as suit the instruction cache. A CPU gains only where that keeps A in registers."""
        if self.reads_in_place and (feeds[0] is not None or isinstance(feeds[1], TileFeed)):
            return 1
        most = max(self.target._policy.unrolled_products // (self.layout.held * self.step), 1)
        return max(each for each in range(1, most + 1) if self.padded_depth // self.step % each == 0)

    @func
    def _lines_of_b(self, feed: TileFeed, tile: Any, chunk: Number, columns: Any) -> Any:
        """For each depth of a chunk of A, this item's elements of B."""
        if feed.by_depth:
            return zip(*(feed.elements(tile, column, chunk) for column in columns), strict=True)
        chunks = tuple(split(column, feed.lanes)[0] for column in columns[:: feed.lanes])
        return tuple(
            tuple(value for at in chunks for value in feed.elements(tile, chunk * self.step + k, at))
            for k in range(self.step)
        )

    @func
    def _chunks_of_a(self, feed: Any, tile: Any, chunk: Number, rows: Any) -> Any:
        """For each of this item's rows."""
        if feed is not None:
            return tuple(feed.elements(tile, row, chunk) for row in rows)
        return tuple(
            tuple(tile[row * self.depth + chunk * self.step + k] for k in range(self.step))
            for row in range(len(rows))
        )

    @func
    def _add_outer_products(
        self, feed: Any, tile: Any, chunk: Number, columns: Any, lefts: Any, totals: Any
    ) -> Any:
        for a, b in zip(zip(*lefts, strict=True), self._lines_of_b(feed, tile, chunk, columns), strict=True):
            totals = add_outer_product(a, _in_runs(b, self.layout.columns.run), totals)
        return totals

    @func
    def _add_inner_products(
        self, feed: Any, tile: Any, chunk: Number, columns: Any, lefts: Any, totals: Any
    ) -> Any:
        rights = tuple(vector(*feed.elements(tile, column, chunk)) for column in columns)
        return add_outer_product(tuple(vector(*each) for each in lefts), rights, totals)

    @func
    def accumulate(self, feeds: Any, tiles: Any, values: Any) -> Any:
        """A CPU's vectors run whichever way B lies. Along the depth, each holds parts of one result."""
        steps, lines, a = self.padded_depth // self.step, self.layout.by_rows(values), tiles[0]
        is_inner, unroll = self.target._has_simd and feeds[1].by_depth, self._unrolled_steps(feeds)
        if is_inner:
            totals = tuple((vector(*(self.dtype(0),) * self.step),) * len(line) for line in lines)
        else:
            totals = tuple(_in_runs(line, self.layout.columns.run) for line in lines)
        if feeds[0] is None:
            a = tuple(self.dtype(each) for each in a)
            a = _in_memory(a) if unroll < steps else a
        add = self._add_inner_products if is_inner else self._add_outer_products
        for first in range(0, steps, unroll) if unroll < steps else (0,):
            down, across = self.layout.starts()
            rows, columns = self.layout.rows.clamped(down), self.layout.columns.clamped(across)
            for at in unrolled(unroll):
                lefts = self._chunks_of_a(feeds[0], a, first + at, rows)
                totals = add(feeds[1], tiles[1], first + at, columns, lefts, totals)
        found = _out_of_runs(tuple(run for line in totals for run in line))
        if not is_inner:
            return found
        for _ in doublings(self.step):
            halves = tuple(
                _in_runs(found[half::2], math.gcd(len(found) // 2, self.step)) for half in range(2)
            )
            found = _out_of_runs(tuple(even + odd for even, odd in zip(*halves, strict=True)))
        return tuple(value + more for value, more in zip(values, found, strict=True))


@func
def _in_runs(values: Any, run: int) -> Any:
    return tuple(vector(*values[at : at + run]) for at in range(0, len(values), run))


@Builtin
def _out_of_runs(context: Context, runs: Any) -> Any:
    return tuple(value for run in runs for value in split_lanes(context, run))


@func
def _in_memory(values: Any) -> Any:
    """Where an index may vary."""
    held = private(len(values), values[0].dtype)
    for at, value in enumerate(values):
        held[at] = value
    return held


@dataclass(frozen=True)
class RolledMultiplier(LayoutMultiplier):
    """For emulated float64, where each `fma` in the code is hundreds of instructions for the driver."""

    @property
    def step(self) -> int:
        return 1

    @property
    def takes_registers(self) -> bool:
        return False

    def feed(self, side: int, by_depth: bool) -> TileFeed:
        return super().feed(side, True)

    @func
    def accumulate(self, feeds: Any, tiles: Any, values: Any) -> Any:
        held, axes = _in_memory(values), self.layout.axes
        for at in range(len(values)):
            numbers = zip(axes, self.layout.starts(), split(at, len(axes[1].steps)), strict=True)
            lines = tuple(min(start + axis.step(number), axis.size - 1) for axis, start, number in numbers)
            for k in range(self.depth):
                a, b = (feeds[side].elements(tiles[side], lines[side], k)[0] for side in range(2))
                held[at] = fma(a, b, held[at])
        return tuple(held[at] for at in range(len(values)))
