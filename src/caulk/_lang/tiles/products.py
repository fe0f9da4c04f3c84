"""The product of two tiles. An operand that was not staged as it was loaded passes through scratch."""

from dataclasses import replace
from typing import Any

from numpy import int32, uint32

from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import shared_barrier
from caulk._lang.builtins.position import item_in_group
from caulk._lang.context import Builtin, Context
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.tiles.feed import TileFeed
from caulk._lang.tiles.in_place import InPlace
from caulk._lang.tiles.layouts import TileLayout
from caulk._lang.tiles.placement import ProductPlan, make_tile
from caulk._lang.tiles.scratch import scratch
from caulk._lang.tiles.survey import Product, Survey, site_of
from caulk._lang.values import ArrayRef, Buffer, Number, Tile


def add_product(context: Context, a: Tile, b: Tile, totals: Tile, precision: str | None) -> Tile:
    """The types fit together, and `totals` has at least 32 bits."""
    tiles, site = context.kernel.tiles, site_of(context)
    if isinstance(tiles, Survey):
        continues = tiles.stand_ins.get(totals.values[0].value) in tiles.products
        types, loops = (a.dtype, totals.dtype, precision), tuple(each.site for each in context.loops)
        tiles.products[site] = Product(
            (a.shape[0], b.shape[1]), a.shape[1], *types, (a.origin, b.origin), loops, continues
        )

    def build(layout: TileLayout) -> Any:
        plan, context.kernel.unsettled = tiles.products[site], None
        feeds, operands = zip(*(_operand(context, plan, *each) for each in enumerate((a, b))), strict=True)
        return context.call(_multiply, replace(plan, feeds=feeds), a.shape[1], operands, totals.values)

    inputs = [totals, *(each for each in (a, b) if each.origin is None)]
    return make_tile(context, totals.shape, totals.dtype, inputs, build)


def _operand(context: Context, plan: ProductPlan, side: int, tile: Tile) -> tuple[Any, Any]:
    """Its feed, and what that reads."""
    feed, staging = plan.feeds[side], plan.stagings[side]
    if isinstance(feed, InPlace):
        window = tile.origin.window.T if tile.origin.is_flipped(side, feed.by_depth) else tile.origin.window
        return feed.fitted(context, window, tile.shape[feed.by_depth != bool(side)]), window
    return feed, (tile.layout, tile.values) if staging is None else tile.origin.staged[staging]


@Builtin
def _in_chunks(context: Context, cells: ArrayRef, start: int, feed: TileFeed) -> ArrayRef:
    return replace(cells, shape=(feed.tile_chunks, feed.lanes), strides=(feed.lanes, 1), offset=start)


@func
def _multiply(plan: ProductPlan, depth: int, operands: Any, totals: Any) -> Any:
    """The multiplier's depth is less than the whole where scratch has room only for a window of it."""
    multiplier = plan.multiplier
    feeds: Any = plan.feeds
    if feeds[0] is None:
        operands = _without_overhang(*operands[0]), operands[1]
    sizes = plan.scratch_sizes
    if not any(sizes):
        return multiplier.accumulate(feeds, operands, totals)
    cells = scratch(sum(sizes), multiplier.dtype)
    tiles = tuple(
        _in_chunks(cells, sum(sizes[:side], 0), feeds[side]) if sizes[side] else operands[side]
        for side in range(2)
    )
    is_whole = multiplier.depth == depth
    for start in (0,) if is_whole else range(0, depth, multiplier.depth):
        if depth % multiplier.depth or any(feeds[side].is_padded for side in range(2) if sizes[side] > 0):
            for place in range(item_in_group(), len(cells), multiplier.layout.arrangement.items):
                cells[place] = 0
            shared_barrier()
        for side in tuple(side for side in range(2) if sizes[side] > 0):
            _deposit(feeds[side], tiles[side], side, *operands[side], None if is_whole else int32(start))
        if multiplier.reads_asynchronously:
            instruct("TensorPublish")
        shared_barrier()
        totals = multiplier.accumulate(feeds, tiles, totals)
        shared_barrier()
    return totals


@func
def _without_overhang(layout: TileLayout, values: Any) -> Any:
    places = layout.columns.places(layout.starts()[1]) * len(layout.rows.steps)
    return tuple(value if at[1] else value.dtype(0) for value, at in zip(values, places, strict=True))


@func
def _deposit(feed: TileFeed, tile: Buffer, side: int, layout: TileLayout, values: Any, start: Number) -> None:
    """The part of an operand whose depth begins at `start`, or the whole."""
    for (row, column, exists), value in zip(layout.cells(), values, strict=True):
        outer, k = (column, row) if side else (row, column)
        if start is not None:
            k -= start
            exists &= uint32(k) < feed.depth
        line, along = (outer, k) if feed.by_depth else (k, outer)
        if exists & layout.is_owner():
            chunk, lane = split(along, feed.lanes)
            tile[feed.position(line, chunk), lane] = value
