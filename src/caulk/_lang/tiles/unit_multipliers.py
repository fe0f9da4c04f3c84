"""Layout multipliers on matrix units, and the choice of one for a product."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from numpy import int32, uint32

from caulk._integers import ceil_div
from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.memory import shared_barrier
from caulk._lang.dtypes import FLOAT64, is_half
from caulk._lang.source import func
from caulk._lang.tiles.cooperative import CooperativeMultiplier
from caulk._lang.tiles.feed import TileFeed
from caulk._lang.tiles.layout_multipliers import LayoutMultiplier, RolledMultiplier
from caulk._lang.tiles.layouts import WARP_BLOCK, Block, TileLayout
from caulk._lang.tiles.scratch import scratch
from caulk._lang.tiles.survey import Product
from caulk._lang.tiles.warp_blocks import best_shape
from caulk._lang.tiles.warps import WarpgroupMultiplier, WarpMultiplier
from caulk._lang.tiles.windows import CHUNK_BYTES
from caulk._lang.values import Number
from caulk._target import Feature, FragmentLayout, MatrixShape, Target

_WIDEST_FOR_WARPGROUPS = 256
_WARP_ORDER = (0, 1, 4, 5, 2, 3, 6, 7)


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
        if Feature.WARP_MATRIX not in self.target.features:
            return self.shape.k
        return 8 if self.dtype.itemsize == 8 else 2 * CHUNK_BYTES // self.dtype.itemsize

    def feed(self, side: int, by_depth: bool) -> TileFeed:
        unit, by_depth = self.unit, by_depth or not is_half(self.dtype)
        outer = self._padded(side)
        is_whole_panels = (self.padded_depth if by_depth else outer) * self.dtype.itemsize % 128 == 0
        swizzled = self.reads_asynchronously or (unit.needs_swizzle and is_whole_panels)
        return self._feed(side, outer, by_depth, unit.chunk, swizzled)

    def _padded(self, side: int) -> int:
        return int((self.unit.rows, self.unit.columns)[side])


@dataclass(frozen=True)
class _InRegisters(_OnUnits):
    """The layout is the accumulators' own, so they never leave their registers."""

    fragments: FragmentLayout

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
        return bool(self.fragments.operand_order) and self.layout.columns.teams == 1 and self.depth > 1

    def _places(self, count: int, order: tuple[int, ...]) -> Any:
        """Lines of blocks, each as indexes into the `count` values of a tile with this layout's rows."""
        rows, width = self.layout.rows, count // len(self.layout.rows.steps)
        high = rows.block // rows.lanes
        wide = len(order) // high
        return tuple(
            tuple(
                tuple((top + at // wide) * width + left + at % wide for at in order)
                for left in range(0, width, wide)
            )
            for top in range(0, len(rows.steps), high)
        )

    def _as_blocks(self, values: tuple[Any, ...], order: Any) -> Any:
        lines = self._places(len(values), order)
        return tuple(tuple(tuple(values[at] for at in block) for block in line) for line in lines)

    def _as_values(self, blocks: Any) -> tuple[Any, ...]:
        places = self._places(self.layout.held, self.fragments.order)
        found = dict(zip(*(chain(*chain(*each)) for each in (places, blocks)), strict=True))
        return tuple(found[at] for at in range(len(found)))

    @func
    def accumulate(self, feeds: Any, tiles: Any, values: Any) -> Any:
        a = tiles[0] if feeds[0] is not None else self._as_blocks(tiles[0], self.fragments.operand_order)
        blocks = self._as_blocks(values, self.fragments.order)
        return self._as_values(self.unit.add_to_blocks(feeds, (a, tiles[1]), blocks))


@dataclass(frozen=True)
class _OnWarpgroups(_InRegisters):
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
    """For fragments of unknown layout, which pass through shared memory, a line of them at a time."""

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


def _fragment_layout(product: Product, target: Target) -> FragmentLayout | None:
    shape = unit_shape(product, target)
    if shape is not None and Feature.WARP_MATRIX in target.features:
        return FragmentLayout(
            shape, *WARP_BLOCK[1:], _WARP_ORDER, _WARP_ORDER if is_half(product.operand) else None
        )
    return next((each for each in target._fragments if each.shape == shape), None)


def block_for(product: Product, target: Target) -> Block | None:
    """How its matrix unit holds accumulators, if that is known."""
    found = _fragment_layout(product, target)
    is_warps = Feature.WARP_MATRIX in target.features
    return found and (WARP_BLOCK if is_warps else Block(found.shape[:2], found.lanes, found.runs))


def choose_multiplier(
    product: Product, layout: TileLayout, target: Target, has_subgroups: bool
) -> LayoutMultiplier:
    """`has_subgroups` says whether the group is whole subgroups."""
    shape, sizes = unit_shape(product, target), (layout, product.depth)
    fragments = _fragment_layout(product, target)
    if fragments and layout.arrangement.block == block_for(product, target):
        is_warpgroups = (
            Feature.WARPGROUP_MATRIX in target.features
            and product.operand.itemsize < 4
            and (layout.rows.teams % 4, layout.columns.teams) == (0, 1)
            and layout.columns.size <= _WIDEST_FOR_WARPGROUPS
        )
        return (_OnWarpgroups if is_warpgroups else _InRegisters)(
            *sizes, product.operand, target, fragments.shape, fragments
        )
    if shape is not None and has_subgroups and Feature.COOPERATIVE_MATRIX in target.features:
        opaque = _OnOpaqueFragments(*sizes, product.operand, target, shape)
        if opaque.height * (opaque.unit.columns + 4) * 4 <= target.limits.shared_bytes // 2:
            return opaque
    is_emulated = product.accumulator == FLOAT64 and Feature.FLOAT64 not in target.features
    return (RolledMultiplier if is_emulated else LayoutMultiplier)(*sizes, product.accumulator, target)
