"""Which elements of a tile each item holds: every pairing of some rows with some columns."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from caulk._errors import CompileError, LimitError
from caulk._lang.builtins.position import item_in_group
from caulk._lang.context import Context
from caulk._lang.source import func
from caulk._lang.tiles.warp_blocks import WARP
from caulk._lang.values import Number
from caulk._target import Feature

MOST_HELD = 1024  # elements in one item's registers


@dataclass(frozen=True)
class Axis:
    """An axis is cut into blocks, which `teams` teams take in turn. Each item of a team has the places
    `offsets` of the block, from a start of its own."""

    size: int
    teams: int
    block: int = 1
    offsets: tuple[int, ...] = (0,)

    @property
    def steps(self) -> tuple[int, ...]:
        return tuple(
            at + each for at in range(0, self.size, self.teams * self.block) for each in self.offsets
        )

    def may_overhang(self, step: int) -> bool:
        period = self.teams * self.block
        return step // period * period + period > self.size

    @func
    def places(self, start: Number) -> Any:
        """This item's indexes, each with whether it lies in the tile."""
        return tuple(
            (start + at, start + at < self.size if self.may_overhang(at) else True) for at in self.steps
        )

    @func
    def clamped(self, start: Number) -> Any:
        return tuple(
            min(start + at, self.size - 1) if self.may_overhang(at) else start + at for at in self.steps
        )


@dataclass(frozen=True)
class TileLayout:
    """A team is one item or, where warps have matrix units, a warp, holding blocks as those do."""

    rows: Axis
    columns: Axis

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def by_warps(self) -> bool:
        return self.rows.block > 1

    @property
    def items(self) -> int:
        return self.rows.teams * self.columns.teams * (WARP if self.by_warps else 1)

    @property
    def held(self) -> int:
        return len(self.rows.steps) * len(self.columns.steps)

    @func
    def starts(self) -> Any:
        """This item's first row and column."""
        if not self.by_warps:
            return divmod(item_in_group(), self.columns.teams)
        warp, lane = divmod(item_in_group(), WARP)
        down, across = divmod(warp, self.columns.teams)
        return down * 16 + lane // 4, across * 8 + lane % 4 * 2

    @func
    def cells(self) -> Any:
        """For each element that this item holds: its row, its column, and whether it lies in the tile."""
        row, column = self.starts()
        return tuple(
            (down[0], across[0], down[1] & across[1])
            for down in self.rows.places(row)
            for across in self.columns.places(column)
        )


def layout_for(context: Context, shape: Any) -> TileLayout:
    if not isinstance(shape, tuple) or len(shape) != 2 or not all(type(size) is int for size in shape):
        raise CompileError("a tile's shape must be two integers that are known while compiling")
    if min(shape) < 1:
        raise CompileError(f"{shape} is not a possible shape for a tile")
    context.kernel.cooperative = context.kernel.has_tiles = True
    items = _items_in_group(context)
    if shape[0] * shape[1] > MOST_HELD * items:
        raise LimitError(
            f"a tile of {shape[0] * shape[1]:,} elements is too large for a group of {items}, "
            f"which holds {MOST_HELD * items:,}",
            hint="Use smaller tiles, or a larger group.",
        )
    return _best_layout(
        shape, items, Feature.WARP_MATRIX in context.kernel.target.features and items % WARP == 0
    )


def _items_in_group(context: Context) -> int:
    """A launch's last, smaller groups get a kernel compiled for their size."""
    host, geometry, items = context.kernel.host, context.kernel.grid.geometry, 1
    for axis, size in enumerate(geometry.group):
        if geometry.edge:
            dispatched = host.compute(f"grid[2][{axis}]")
            size = int(dispatched.value)
            host.is_within(dispatched, size, size)
        items *= size
    return items


@cache
def _best_layout(shape: tuple[int, int], items: int, by_warps: bool) -> TileLayout:
    teams = items // WARP if by_warps else items
    down, across = ((16, (0, 8)), (8, (0, 1))) if by_warps else ((1, (0,)), (1, (0,)))
    layouts = [
        TileLayout(Axis(shape[0], count, *down), Axis(shape[1], teams // count, *across))
        for count in range(1, teams + 1)
        if teams % count == 0
    ]
    return min(layouts, key=lambda each: (each.held, len(each.rows.steps) + len(each.columns.steps)))
