"""Puts a loaded tile wherever its users want it: in registers, in shared memory, or both."""

from dataclasses import replace
from functools import partial
from typing import Any

from caulk._ir.nodes import is_all_zeros
from caulk._lang.builtins.memory import barrier
from caulk._lang.context import Context
from caulk._lang.tiles import windows
from caulk._lang.tiles.access import Access, choose_access
from caulk._lang.tiles.layouts import TileLayout
from caulk._lang.tiles.placement import make_tile
from caulk._lang.tiles.staging import stage_now
from caulk._lang.tiles.survey import Load, Origin, Survey, keep_live, site_of
from caulk._lang.tiles.windows import CHUNK_BYTES, Window
from caulk._lang.values import Tile, Typed


def load(context: Context, window: Window, shape: Any, fill: Typed) -> Tile:
    matrix, is_fenced = window.matrix, _needs_barriers(context, window, shape)
    if matrix.argument is None:
        keep_live(context, *matrix.storage.views.values())
    if is_fenced:
        barrier.expand(context)

    def build(layout: TileLayout) -> Any:
        return context.call(Access.load, choose_access(context, layout, window, stores=False), window, fill)

    tile = make_tile(context, shape, matrix.dtype, (), build)
    if len(shape) == 2 and matrix.argument is not None and is_all_zeros(fill.value):
        tile.origin = _origin(context, window, shape)
    if is_fenced:
        context.kernel.unsettled = None  # so that the wait for its copy stays here
        barrier.expand(context)
    return tile


def _needs_barriers(context: Context, window: Window, shape: Any) -> bool:
    """A kernel may store a tile where it loaded it, and load it again, whichever items do each."""
    tiles, matrix = context.kernel.tiles, window.matrix
    if isinstance(tiles, Survey) or not (
        matrix.argument in tiles.written or matrix.storage.space == "Workgroup"
    ):
        return False
    layout = tiles.layout(shape)
    return site_of(context) in tiles.areas or bool(layout.arrangement.block) or layout.has_copies


def _describe_load(context: Context, window: Window, shape: tuple[int, int]) -> Load:
    matrix, by_rows = window.matrix, windows.lies_by_rows(context, window.matrix)
    lying, lanes = window if by_rows else window.T, CHUNK_BYTES // matrix.dtype.itemsize
    is_aligned = windows.is_aligned(context, lying, shape[by_rows], lanes)
    suits_engine = is_aligned and windows.suits_copy_engine(context, lying)
    assert matrix.argument is not None
    is_empty = not all(
        windows.is_within(context, each, 1, 2**31) for each in context.kernel.arrays[matrix.argument].shape
    )
    loops = tuple(each.site for each in context.loops)
    return Load(shape, matrix.dtype, matrix.argument, by_rows, is_aligned, suits_engine, is_empty, loops)


def _origin(context: Context, window: Window, shape: tuple[int, int]) -> Origin:
    """Notes a load that a product could take from shared memory, or puts it there for those that do."""
    tiles, site = context.kernel.tiles, site_of(context)
    if isinstance(tiles, Survey):
        tiles.loads[site] = _describe_load(context, window, shape)
        if context.loops:
            context.loops[-1].note(tiles.loads[site], window)
        return Origin((site,))
    if site in tiles.operands:
        found = _describe_load(context, window, shape)  # which also adds its guards
        assert found == replace(tiles.operands[site], is_predictable=False), "the survey saw another load"
    staged = {}
    for staging, area in tiles.areas.get(site, {}).items():
        stage = context.loops[-1].take if site in tiles.pipelined else partial(stage_now, context)
        staged[staging] = stage(staging.feed, area, window.T if staging.is_transposed else window)
    return Origin((site,), window=window, staged=staged)
