"""Multipliers as tiles use them: they add to an accumulator that has a tile's layout."""

import math
from dataclasses import dataclass
from typing import Any

from numpy import int32, uint32

from caulk._integers import ceil_div, round_up
from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import private, shared_barrier, vector
from caulk._lang.builtins.python import unrolled
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import split_lanes
from caulk._lang.dtypes import FLOAT64, DType, is_half
from caulk._lang.library.arithmetic import split
from caulk._lang.library.groups import doublings
from caulk._lang.source import func
from caulk._lang.tiles.cooperative import CooperativeMultiplier
from caulk._lang.tiles.feed import TileFeed
from caulk._lang.tiles.layouts import BLOCK, TileLayout
from caulk._lang.tiles.multipliers import add_outer_product
from caulk._lang.tiles.scratch import scratch
from caulk._lang.tiles.survey import Product
from caulk._lang.tiles.warp_blocks import best_shape
from caulk._lang.tiles.warps import WarpgroupMultiplier, WarpMultiplier
from caulk._lang.tiles.windows import CHUNK_BYTES
from caulk._lang.values import Number
from caulk._target import Feature, MatrixShape, Target

_WIDEST_FOR_WARPGROUPS = 256


@dataclass(frozen=True)
class LayoutMultiplier:
    """With plain arithmetic. Subclasses use matrix units."""

    layout: TileLayout  # of the result
    depth: int  # of the operands in shared memory, before it is padded
    dtype: DType  # that they have there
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
        return TileFeed(*sizes, by_depth, False, *chunk, swizzled, False, extent, skewed)

    @property
    def _unrolled_steps(self) -> int:
        """As many as suit the instruction cache, and divide the depth."""
        most = max(self.target._policy.unrolled_products // (self.layout.held * self.step), 1)
        return max(each for each in range(1, most + 1) if self.padded_depth // self.step % each == 0)

    @func
    def _lines_of_b(self, feed: TileFeed, tile: Any, chunk: Number) -> Any:
        """For each depth of a chunk of A, this item's elements of B."""
        columns = self.layout.columns.clamped(self.layout.starts()[1])
        if feed.by_depth:
            return zip(*(feed.elements(tile, column, chunk) for column in columns), strict=True)
        chunks = tuple(split(column, feed.lanes)[0] for column in columns[:: feed.lanes])
        return tuple(
            tuple(value for at in chunks for value in feed.elements(tile, chunk * self.step + k, at))
            for k in range(self.step)
        )

    @func
    def _chunks_of_a(self, feed: Any, tile: Any, chunk: Number) -> Any:
        """For each of this item's rows."""
        if feed is not None:
            return tuple(
                feed.elements(tile, row, chunk) for row in self.layout.rows.clamped(self.layout.starts()[0])
            )
        rows = range(len(self.layout.rows.steps))
        return tuple(
            tuple(tile[row * self.depth + chunk * self.step + k] for k in range(self.step)) for row in rows
        )

    @func
    def _add_outer_products(self, feed: Any, tile: Any, chunk: Number, lefts: Any, totals: Any) -> Any:
        for a, b in zip(zip(*lefts, strict=True), self._lines_of_b(feed, tile, chunk), strict=True):
            totals = add_outer_product(a, _in_runs(b, self.layout.columns.run), totals)
        return totals

    @func
    def _add_inner_products(self, feed: Any, tile: Any, chunk: Number, lefts: Any, totals: Any) -> Any:
        columns = self.layout.columns.clamped(self.layout.starts()[1])
        rights = tuple(vector(*feed.elements(tile, column, chunk)) for column in columns)
        return add_outer_product(tuple(vector(*each) for each in lefts), rights, totals)

    @func
    def accumulate(self, feeds: Any, tiles: Any, values: Any) -> Any:
        """A CPU's vectors run whichever way B lies. Along the depth, each holds parts of one result."""
        steps, lines, a = self.padded_depth // self.step, self.layout.by_rows(values), tiles[0]
        is_inner, is_rolled = self.target._has_simd and feeds[1].by_depth, steps > self._unrolled_steps
        if is_inner:
            totals = tuple((vector(*(self.dtype(0),) * self.step),) * len(line) for line in lines)
        else:
            totals = tuple(_in_runs(line, self.layout.columns.run) for line in lines)
        if feeds[0] is None:
            a = tuple(self.dtype(each) for each in a)
            a = _in_memory(a) if is_rolled else a
        add = self._add_inner_products if is_inner else self._add_outer_products
        for first in range(0, steps, self._unrolled_steps) if is_rolled else (0,):
            for at in unrolled(self._unrolled_steps):
                totals = add(
                    feeds[1], tiles[1], first + at, self._chunks_of_a(feeds[0], a, first + at), totals
                )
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
class _Rolled(LayoutMultiplier):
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


@dataclass(frozen=True)
class _OnUnits(LayoutMultiplier):
    shape: MatrixShape

    @property
    def unit(self) -> Any:
        raise NotImplementedError

    @property
    def takes_registers(self) -> bool:
        return False

    reads_in_place = takes_registers

    @property
    def step(self) -> int:
        return max(self.shape.k, 8 if self.dtype.itemsize == 8 else 2 * CHUNK_BYTES // self.dtype.itemsize)

    def feed(self, side: int, by_depth: bool) -> TileFeed:
        unit, by_depth = self.unit, by_depth or not is_half(self.dtype)
        outer = self._padded(side)
        is_whole_panels = (self.padded_depth if by_depth else outer) * self.dtype.itemsize % 128 == 0
        swizzled = self.reads_asynchronously or (unit.needs_swizzle and is_whole_panels)
        return self._feed(side, outer, by_depth, unit.chunk, swizzled)

    def _padded(self, side: int) -> int:
        return int((self.unit.rows, self.unit.columns)[side])


@dataclass(frozen=True)
class _OnWarps(_OnUnits):
    """The layout is the accumulators' own, so they never leave their registers."""

    @property
    def unit(self) -> Any:
        (rows, columns), target = self.layout.axes, self.target
        sizes = rows.padded, columns.padded, self.padded_depth, self.dtype
        each = rows.padded // rows.teams, columns.padded // columns.teams
        if Feature.WARP_MATRIX in target.features:
            return WarpMultiplier(*sizes, self.shape, *each)
        return CooperativeMultiplier(*sizes, *each, self.shape, target.limits.subgroup_size)

    @property
    def takes_registers(self) -> bool:
        return is_half(self.dtype) and self.layout.columns.teams == 1 and self.depth > 1

    @func
    def accumulate(self, feeds: Any, tiles: Any, values: Any) -> Any:
        if feeds[0] is None:
            tiles = _as_blocks(tiles[0], self.layout), tiles[1]
        blocks = self.unit.add_to_blocks(feeds, tiles, _as_blocks(values, self.layout))
        return tuple(
            each[at + half] for line in blocks for half in (0, 2) for each in line for at in (0, 1, 4, 5)
        )


def _as_blocks(values: tuple[Any, ...], layout: TileLayout) -> Any:
    """For a tile with that layout's rows."""
    width = len(values) // len(layout.rows.steps)
    lines = [values[at : at + width] for at in range(0, len(values), width)]
    return tuple(
        tuple(
            (*upper[at : at + 2], *lower[at : at + 2], *upper[at + 2 : at + 4], *lower[at + 2 : at + 4])
            for at in range(0, width, 4)
        )
        for upper, lower in zip(lines[::2], lines[1::2], strict=True)
    )


@dataclass(frozen=True)
class _OnWarpgroups(_OnWarps):
    @property
    def unit(self) -> Any:
        rows, columns = self.layout.axes
        return WarpgroupMultiplier(rows.period, columns.padded, self.padded_depth, self.dtype, self.shape)

    @property
    def reads_asynchronously(self) -> bool:
        return True

    def _padded(self, side: int) -> int:
        return self.layout.axes[side].padded


@dataclass(frozen=True)
class _OnOpaqueFragments(_OnUnits):
    """Fragments hide their coordinates, so the product passes through shared memory, a line of them at a time."""

    @property
    def unit(self) -> Any:
        size, (rows, columns), (m, n) = self.target.limits.subgroup_size, self.layout.shape, self.shape[:2]
        count = self.layout.arrangement.items // size

        def shares(down: int) -> tuple[int, int]:
            return ceil_div(rows, down * m) * m, ceil_div(columns, count // down * n) * n

        downs = (each for each in range(1, count + 1) if count % each == 0)
        down = min(downs, key=lambda each: shares(each)[0] * shares(each)[1])
        each = shares(down)
        sizes = each[0] * down, each[1] * (count // down), self.padded_depth, self.dtype
        return CooperativeMultiplier(*sizes, *each, self.shape, size)

    @property
    def height(self) -> int:
        """Of a line of every subgroup's fragments."""
        return int(self.unit.rows // self.unit.subgroup_rows * self.shape.m)

    @func
    def accumulate(self, feeds: Any, tiles: Any, values: Any) -> Any:
        unit, (rows, columns), (row, column) = self.unit, self.layout.axes, self.layout.starts()
        totals, pitch = unit.issue(feeds, tiles, unit.init()), unit.columns + 4
        results, lines = scratch(self.height * pitch, unit.accumulator), self.layout.by_rows(values)
        for number, fragments in enumerate(totals):
            for left, fragment in zip(unit.starts(1), fragments, strict=True):
                units.store_fragment(results, unit.starts(0)[0] * pitch + left, pitch, fragment)
            shared_barrier()
            top = number * self.height
            lines = tuple(
                _with_results(line, results, int32(down - top), (self.height, pitch), columns.clamped(column))
                if step < top + self.height and step + rows.period > top
                else line
                for line, step, down in zip(lines, rows.steps, rows.clamped(row), strict=True)
            )
            shared_barrier()
        return tuple(value for line in lines for value in line)


@func
def _with_results(line: Any, results: Any, row: Number, shape: Any, columns: Any) -> Any:
    if uint32(row) < shape[0]:
        line = tuple(value + results[row * shape[1] + at] for value, at in zip(line, columns, strict=True))
    return line


def unit_shape(product: Product, target: Target) -> MatrixShape | None:
    """The matrix instruction that can do a product."""
    operand = product.operand
    shape = best_shape(target, operand, product.accumulator, product.precision)
    if shape is None or not target._policy.has_matrix_units or min(product.shape) == 1:
        return None
    if Feature.WARP_MATRIX in target.features:
        return shape
    is_aligned = not any(size * operand.itemsize % CHUNK_BYTES for size in shape[:3])
    is_usable = Feature.COOPERATIVE_MATRIX in target.features and operand.name in target.features
    return shape if is_usable and is_aligned and operand.itemsize < 4 else None


def suits_warps(product: Product, target: Target) -> bool:
    """Whether its accumulators have the layout of an arrangement by warps."""
    shape = unit_shape(product, target)
    if shape is None or Feature.WARP_MATRIX in target.features:
        return shape is not None
    return target._fragments_are_blocks and shape[:2] == (BLOCK, BLOCK)


def choose_multiplier(
    product: Product, layout: TileLayout, target: Target, has_subgroups: bool
) -> LayoutMultiplier:
    """`has_subgroups` says whether the group is whole subgroups."""
    shape, sizes = unit_shape(product, target), (layout, product.depth)
    if shape is not None and layout.arrangement.by_warps and suits_warps(product, target):
        is_warpgroups = (
            Feature.WARPGROUP_MATRIX in target.features
            and product.operand.itemsize < 4
            and (layout.rows.teams % 4, layout.columns.teams) == (0, 1)
            and layout.columns.size <= _WIDEST_FOR_WARPGROUPS
        )
        return (_OnWarpgroups if is_warpgroups else _OnWarps)(*sizes, product.operand, target, shape)
    if shape is not None and has_subgroups and Feature.COOPERATIVE_MATRIX in target.features:
        opaque = _OnOpaqueFragments(*sizes, product.operand, target, shape)
        if opaque.height * (opaque.unit.columns + 4) * 4 <= target.limits.shared_bytes // 2:
            return opaque
    is_emulated = product.accumulator == FLOAT64 and Feature.FLOAT64 not in target.features
    return (_Rolled if is_emulated else LayoutMultiplier)(*sizes, product.accumulator, target)
