"""Copies a loaded tile to shared memory for the products that take it, where no loop has fetched it ahead."""

from typing import Any

from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import shared_barrier, shared_vectors
from caulk._lang.builtins.position import current_target
from caulk._lang.context import Context
from caulk._lang.source import func
from caulk._lang.tiles.feed import TileFeed
from caulk._lang.tiles.placement import Area
from caulk._lang.tiles.windows import Window
from caulk._lang.values import ArrayRef, Buffer
from caulk._target import Feature


def memory_of(context: Context, area: Area) -> ArrayRef:
    areas = context.kernel.tile_areas
    if area not in areas:
        areas[area] = shared_vectors.expand(context, (area.stages, area.chunks), *area.chunk)
    return areas[area]


def has_feature(target: Any, name: str) -> bool:
    return Feature(name) in target.features


@func
def publish() -> None:
    """Lets every item, and every matrix unit, read what has been copied."""
    if has_feature(current_target(), "warpgroup_matrix"):
        instruct("TensorPublish")
    shared_barrier()


@func
def _copy(feed: TileFeed, memory: Buffer, window: Window, is_repeated: bool) -> Any:
    if is_repeated:
        shared_barrier()
    if has_feature(current_target(), "async_copy"):
        feed.start_copy(memory[0], *window, 0)
    else:
        feed.deposit(memory[0], feed.fetch(*window, 0))
    return memory[0]


@func
def _settle() -> None:
    if has_feature(current_target(), "async_copy"):
        instruct("AsyncCommit")
        instruct("AsyncWait", literals=(0,))
    publish()


def withdraw_wait(context: Context) -> bool:
    """Takes back the wait for the last copy if nothing has needed it yet, so that more can start first."""
    block, (where, nodes) = context.builder.block, context.kernel.unsettled or (None, ())
    context.kernel.unsettled = None
    if where is block:
        block[:] = [node for node in block if node not in nodes]
    return where is block


def wait_for_copies(context: Context) -> None:
    block, start = context.builder.block, len(context.builder.block)
    context.call(_settle)
    context.kernel.unsettled = block, set(block[start:])


def stage_now(context: Context, feed: TileFeed, area: Area, window: Window) -> Any:
    withdraw_wait(context)
    tile = context.call(_copy, feed, memory_of(context, area), window, bool(context.loops))
    wait_for_copies(context)
    return tile
