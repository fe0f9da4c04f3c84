"""The product for a target with a tensor copy engine.

There is one group for each processor, and it works through many tiles. One item keeps the engine filling a
ring of stages, running ahead into the next tile while the others multiply and store. The groups of a cluster
take neighbouring rows of tiles, and each fetches a share of B for all.
"""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from numpy import float32, int32, uint32, uint64

from caulk._integers import ceil_div
from caulk._kernels.arithmetic import count_blocks
from caulk._kernels.matmul.mainloop import tile_corner
from caulk._kernels.matmul.problem import BYTES_PER_CLOCK, LAUNCH_CLOCKS, Problem, count_tiles
from caulk._kernels.matmul.sink import batch_index, open_sink
from caulk._lang.builtins.copy_engines import Box, instruct, tensor_copy
from caulk._lang.builtins.memory import shared, shared_barrier, shared_vectors, vector
from caulk._lang.builtins.position import group_id, item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.subgroups import subgroup_shuffle
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.tiles.multipliers import Multiplier
from caulk._lang.tiles.warp_blocks import WARP
from caulk._lang.tiles.warps import WARPGROUP
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._target import Target

_ROW_BYTES = 128  # of a box
_OUTBOXES = 2  # for each warp: one is filled while the engine empties the other
_OUTBOX = Box(16, False)


@dataclass(frozen=True)
class PersistentPlan:
    multiplier: Multiplier
    feeds: tuple[Feed, Feed]
    stages: int
    cluster: int
    store_lanes: int  # 0 where the engine stores, which it does for warpgroup units
    rows_fetched: int  # of A's tile: the engine is slow to fill in rows past the edge

    @property
    def stage_bytes(self) -> int:
        return (self.multiplier.rows + self.multiplier.columns) * _ROW_BYTES

    @property
    def shared_bytes(self) -> int:
        outboxes = 0 if self.store_lanes else self.multiplier.rows * _OUTBOXES * _ROW_BYTES
        return self.stages * (self.stage_bytes + 32) + outboxes

    @property
    def rounds_to_tf32(self) -> bool:
        """Warpgroup units would truncate."""
        return self.multiplier.lags and self.multiplier.dtype == float32

    def _jobs(self, shape: tuple[int, ...]) -> int:
        return count_tiles(shape, self.multiplier.rows * self.cluster, self.multiplier.columns)

    def clocks(self, problem: Problem, target: Target) -> float:
        rows, columns, depth = self.multiplier.rows, self.multiplier.columns, self.multiplier.depth
        fetched = (self.rows_fetched + columns) * _ROW_BYTES
        step = max(rows * columns * depth / self.multiplier.products_per_clock, fetched / BYTES_PER_CLOCK)
        step += (self.rows_fetched + columns / self.cluster) * _ROW_BYTES / 700
        rounds = ceil_div(self._jobs(problem.out.layout.shape), target._processors // self.cluster)
        storing = rows * columns * problem.out.dtype.itemsize / (16 if self.store_lanes else 40)
        return (
            LAUNCH_CLOCKS + 1200 * self.cluster + rounds * (ceil_div(problem.depth, depth) * step + storing)
        )

    def launch(self, a: Array, b: Array, out: Array, epilogue: Any, operands: Any) -> None:
        clusters = min(self._jobs(out.shape), out.device.target._processors // self.cluster)
        items = self.multiplier.items + WARPGROUP
        launch = persistent_product.over(clusters * self.cluster * items, items)
        launch(a, b, out, operands, int32(clusters), int32(prod(out.shape[:-2])), self, epilogue)


class _Ring(NamedTuple):
    tiles: Any  # for each operand, its stages
    filled: Buffer  # an mbarrier for each stage
    emptied: Buffer


class _Jobs(NamedTuple):
    """A cluster's share of the tiles."""

    plan: Any
    out: Buffer
    clusters: Number
    matrices: Number
    steps: Number  # in each

    @func
    def member(self) -> Number:
        return group_id(0) % self.plan.cluster

    @func
    def _in_matrix(self) -> Number:
        rows, columns = self.plan.multiplier.rows * self.plan.cluster, self.plan.multiplier.columns
        return count_blocks(self.out.shape[-2], rows) * count_blocks(self.out.shape[-1], columns)

    @func
    def numbers(self) -> Any:
        return range(group_id(0) // self.plan.cluster, self.matrices * self._in_matrix(), self.clusters)

    @func
    def locate(self, job: Number) -> Any:
        """This group's matrix, row and column."""
        rows, columns = self.plan.multiplier.rows, self.plan.multiplier.columns
        matrix, tile = (0, job) if self.out.ndim == 2 else divmod(uint32(job), self._in_matrix())
        row, column = tile_corner(tile, rows * self.plan.cluster, columns, self.out.shape[-2:])
        return matrix, row + self.member() * rows, column


@func
def _advance(stage: Number, phase: Number, stages: int) -> Any:
    wraps = stage == stages - 1
    return (0 if wraps else stage + 1), phase ^ wraps


@func
def _fetch(
    plan: Any, side: int, operand: Buffer, tile: Buffer, mbarrier: Any, start: Any, member: Number
) -> None:
    """Starts this group's share of one tile, which begins at (*batch, outer, depth)."""
    feed, sharers = plan.feeds[side], plan.cluster if side else 1
    *batch, outer, depth = start
    share = feed.outer // sharers if side else plan.rows_fetched
    width = share if feed.by_depth else feed.lanes * 8
    box = Box(share if feed.by_depth else feed.depth, feed.by_depth == bool(side), plan.rounds_to_tf32)
    for at in unrolled(0, share, width):
        first = member * share + at if side else at
        index = (*batch, depth, outer + first) if side else (*batch, outer + first, depth)
        tensor_copy("TensorLoad", operand, box, index, (tile, first * 8), mbarrier, groups=sharers)


@func
def _produce(jobs: Any, ring: Any, operands: Any) -> None:
    plan, stage, phase = jobs.plan, int32(0), int32(1)
    for job in jobs.numbers():
        matrix, *corner = jobs.locate(job)
        batch = batch_index(jobs.out, matrix)
        for step in range(jobs.steps):
            instruct("TensorBarrierWait", (ring.emptied, stage), phase)
            instruct(
                "TensorBarrierExpect",
                (ring.filled, stage),
                (plan.rows_fetched + plan.multiplier.columns) * _ROW_BYTES,
            )
            for side in unrolled(2):
                start = (*batch, corner[side], int32(step) * plan.multiplier.depth)
                tile = ring.tiles[side][stage]
                _fetch(plan, side, operands[side], tile, (ring.filled, stage), start, jobs.member())
            stage, phase = _advance(stage, phase, plan.stages)


@func
def _release(plan: Any, ring: Any, stage: Number) -> None:
    """Tells every group that writes to the stage that this warp has read it."""
    lane = item_in_group() % WARP
    if not plan.multiplier.lags:
        instruct("WarpSync")
    if lane < plan.cluster:
        if plan.cluster == 1:
            instruct("TensorBarrierArrive", (ring.emptied, stage))
        else:
            instruct("TensorBarrierArriveAt", (ring.emptied, stage), lane)


@func
def _store_by_engine(out: Buffer, sink: Any, corner: Any, values: Any, outboxes: Buffer) -> None:
    """Stores a warp's 16 rows. `corner` indexes `out`."""
    *batch, row, column = corner
    down, across = divmod(item_in_group() % WARP, 4)
    width, is_first = _ROW_BYTES // out.dtype.itemsize, item_in_group() % WARP == 0
    pairs_in_chunk, boxes = width // 16, len(values) * 2 // width
    for box in unrolled(boxes):
        outbox = outboxes[box % _OUTBOXES]
        if is_first:
            instruct("TensorStoreWait", literals=(0 if box == 0 and boxes % _OUTBOXES else _OUTBOXES - 1,))
        instruct("WarpSync")
        for block in unrolled(width // 8):
            chunk, inside = divmod(block * 4 + across, pairs_in_chunk)
            left = column + box * width + block * 8 + across * 2
            for half in unrolled(2):
                line, at = row + down + half * 8, box * width // 2 + block * 4 + half * 2
                pair = sink.finish(
                    values[at : at + 2], min(line, out.shape[-2] - 1), left, line < out.shape[-2]
                )
                outbox[down + half * 8, (chunk ^ down) * pairs_in_chunk + inside] = vector(*pair)
        instruct("TensorPublish")
        instruct("WarpSync")
        if is_first:
            tensor_copy("TensorStore", out, _OUTBOX, (*batch, row, column + box * width), (outbox, (0, 0)))


@func
def _consume(jobs: Any, ring: Any, warp: Number, epilogue: Any, operands: Any) -> None:
    plan, out, stage, phase = jobs.plan, jobs.out, int32(0), int32(0)
    multiplier = plan.multiplier
    pairs = _ROW_BYTES // out.dtype.itemsize // 2
    outboxes = shared_vectors((multiplier.items // WARP, _OUTBOXES, _OUTBOX.rows, pairs), out.dtype, 2)
    for job in jobs.numbers():
        totals, previous = multiplier.init(), stage
        for step in range(jobs.steps):
            instruct("TensorBarrierWait", (ring.filled, stage), phase)
            totals = multiplier.issue(plan.feeds, tuple(tiles[stage] for tiles in ring.tiles), totals)
            if not multiplier.lags:
                _release(plan, ring, stage)
            elif step > 0:
                _release(plan, ring, previous)
            previous, (stage, phase) = stage, _advance(stage, phase, plan.stages)
        if multiplier.lags:
            totals = multiplier.wait(totals)
            _release(plan, ring, previous)
        matrix, row, column = jobs.locate(job)
        sink = open_sink(out, matrix, epilogue, operands, plan.store_lanes)
        if plan.store_lanes:
            multiplier.output(plan.feeds, totals, sink, row, column)
        else:
            corner = (*batch_index(out, matrix), row + warp * 16, column)
            _store_by_engine(out, sink, corner, totals, outboxes[warp])
    if not plan.store_lanes:
        instruct("TensorStoreWait", literals=(0,))


@kernel
def persistent_product(
    a: Buffer,
    b: Buffer,
    out: Buffer,
    operands: Any,
    clusters: Number,
    matrices: Number,
    plan: Const,
    epilogue: Const,
) -> None:
    multiplier, item = plan.multiplier, item_in_group()
    tiles = tuple(shared_vectors((plan.stages, feed.tile_chunks), *feed.chunk) for feed in plan.feeds)
    ring = _Ring(tiles, shared(plan.stages, uint64), shared(plan.stages, uint64))
    jobs = _Jobs(plan, out, clusters, matrices, count_blocks(a.shape[-1], multiplier.depth))
    if item < plan.stages:
        instruct("TensorBarrierInit", (ring.filled, item), 1)
        instruct("TensorBarrierInit", (ring.emptied, item), multiplier.items // WARP * plan.cluster)
    shared_barrier()
    if plan.cluster > 1:
        instruct("TensorClusterBarrier", literals=(plan.cluster,))
    warp = subgroup_shuffle(item // WARP, 0)  # so that the compiler knows it to be the same for a warp
    trades_registers = multiplier.items == 2 * WARPGROUP  # three warpgroups would have only 168 each
    instruct("WarpResidency", literals=(1,))
    if warp < multiplier.items // WARP:
        if trades_registers:
            instruct("WarpgroupRegisters", literals=("inc", 232))
        _consume(jobs, ring, warp, epilogue, operands)
    else:
        if trades_registers:
            instruct("WarpgroupRegisters", literals=("dec", 40))
        if item == multiplier.items:
            _produce(jobs, ring, (a, b))
    if plan.cluster > 1:  # a group must outlive the others' arrivals at its mbarriers
        instruct("TensorClusterBarrier", literals=(plan.cluster,))
