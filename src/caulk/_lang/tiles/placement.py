"""Where a kernel's tiles go: the decisions that its second translation follows."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

from caulk._errors import CompileError, LimitError
from caulk._lang.context import Context
from caulk._lang.convert import cast
from caulk._lang.dtypes import DType
from caulk._lang.tiles.feed import TileFeed
from caulk._lang.tiles.in_place import InPlace
from caulk._lang.tiles.layout_multipliers import LayoutMultiplier
from caulk._lang.tiles.layouts import STAND_IN, Arrangement, TileLayout
from caulk._lang.tiles.survey import Load, Site, Survey, site_of
from caulk._lang.values import Tile

MOST_HELD = 1024  # elements in one item's registers


class Staging(NamedTuple):
    """A load's copy in shared memory, whose rows are the tile's columns if it `is_transposed`."""

    feed: TileFeed
    is_transposed: bool

    @property
    def size(self) -> int:
        return self.feed.tile_chunks * self.feed.chunk_bytes


class Area(NamedTuple):
    """An array in shared memory."""

    stages: int
    chunks: int  # in each
    chunk: tuple[Any, int]
    name: Hashable


class Pipeline(NamedTuple):
    """How a loop fetches its stagings ahead: by the copy engine, asynchronously, or through registers."""

    copies: Literal["engine", "async", "registers"]
    stages: int


@dataclass(frozen=True)
class ProductPlan:
    multiplier: LayoutMultiplier
    feeds: tuple[TileFeed | InPlace | None, ...]  # A has none if the multiplier takes it from registers
    stagings: tuple[
        Staging | None, ...
    ]  # an operand that has a feed but none of these passes through scratch

    @property
    def scratch_sizes(self) -> tuple[int, ...]:
        """In elements, for each operand."""
        pairs = zip(self.feeds, self.stagings, strict=True)
        return tuple(
            feed.tile_chunks * feed.lanes if isinstance(feed, TileFeed) and not staging else 0
            for feed, staging in pairs
        )


@dataclass
class Placement:
    arrangement: Arrangement
    most_held: int  # a shape that would take more in that arrangement gets one of its own
    live: set[Site]
    written: set[int]
    products: dict[Site, ProductPlan] = field(default_factory=dict)
    operands: dict[Site, Load] = field(default_factory=dict)  # the loads that products take
    areas: dict[Site, dict[Staging, Area]] = field(default_factory=dict)  # each load's shared memory
    pipelined: set[Site] = field(default_factory=set)  # loads
    pipelines: dict[Site, Pipeline] = field(default_factory=dict)  # by loop
    resident_groups: int = 0  # on one processor, for a compiler that can be told

    def layout(self, shape: tuple[int, ...]) -> TileLayout:
        common = self.arrangement.layout(shape)
        if common.held <= self.most_held:
            return common
        return min(common, _own_layout(common.shape, self.arrangement.items), key=lambda each: each.held)


def plain_arrangements(items: int, longest_run: int = 4) -> list[Arrangement]:
    """The widest first."""
    downs = (down for down in range(1, items + 1) if items % down == 0)
    return [Arrangement((down, items // down), longest_run=longest_run) for down in downs]


@cache
def _own_layout(shape: tuple[int, int], items: int) -> TileLayout:
    return min((each.layout(shape) for each in plain_arrangements(items)), key=lambda each: each.held)


def layout_for(context: Context, shape: Any) -> TileLayout:
    if (
        not isinstance(shape, tuple)
        or len(shape) not in (1, 2)
        or not all(type(size) is int for size in shape)
    ):
        raise CompileError("a tile's shape must be one or two integers that are known while compiling")
    if min(shape) < 1:
        raise CompileError(f"{shape} is not a possible shape for a tile")
    tiles, (rows, columns) = context.kernel.tiles, (1, *shape)[-2:]
    context.kernel.cooperative = True
    if isinstance(tiles, Survey):
        tiles.shapes.add((rows, columns))
        return STAND_IN
    items = tiles.arrangement.items
    if rows * columns > MOST_HELD * items:
        raise LimitError(
            f"a tile of {rows * columns:,} elements is too large for a group of {items}, "
            f"which holds {MOST_HELD * items:,}",
            hint="Use smaller tiles, or a larger group.",
        )
    layout: TileLayout = tiles.layout(shape)
    return layout


def make_tile(
    context: Context, shape: Any, dtype: DType, inputs: Iterable[Tile], build: Callable[[TileLayout], Any]
) -> Tile:
    """A tile whose elements `build` works out from the inputs', unless nothing wants them in registers."""
    tiles, layout = context.kernel.tiles, layout_for(context, shape)
    if isinstance(tiles, Survey):
        return Tile(shape, layout, (tiles.stand_in(context, dtype, inputs),))
    is_live = site_of(context) in tiles.live
    return Tile(shape, layout, build(layout) if is_live else (cast(context, 0, dtype),) * layout.held)
