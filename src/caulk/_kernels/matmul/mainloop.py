"""The product that stages tiles in shared memory."""

from dataclasses import dataclass
from math import prod
from typing import Any

from numpy import int32, uint32

from caulk._kernels.matmul.feed import Feed
from caulk._kernels.matmul.multipliers import Multiplier
from caulk._kernels.matmul.problem import BYTES_PER_CLOCK, LAUNCH_CLOCKS, Problem, count_tiles
from caulk._kernels.matmul.sink import open_matrices
from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import shared_barrier, shared_vectors
from caulk._lang.builtins.position import group_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array import Array
from caulk._runtime.kernel import kernel
from caulk._target import Target

_BAND = 8  # rows of tiles that neighbouring groups walk down together, so that they share the cache


@dataclass(frozen=True)
class StagedPlan:
    multiplier: Multiplier
    feeds: tuple[Feed, Feed]
    stages: int  # with more than two, copies are asynchronous
    store_lanes: int

    @property
    def shared_bytes(self) -> int:
        stage = sum(feed.tile_chunks * feed.chunk_bytes for feed in self.feeds)
        return self.stages * stage + self.multiplier.scratch_bytes

    def clocks(self, problem: Problem, target: Target) -> float:
        multiplier = self.multiplier
        rows, columns, depth = multiplier.rows, multiplier.columns, multiplier.depth
        rounds = -(-problem.count_tiles(rows, columns) // target._processors)
        fetched = sum(
            feed.outer * depth * (problem.a.dtype.itemsize if feed.aligned else 12) for feed in self.feeds
        )
        step = rows * columns * depth / multiplier.products_per_clock + fetched / BYTES_PER_CLOCK / 3
        # Groups that share a processor hide each other's waits.
        waits = (200 if self.stages > 2 else 600) * -(-rounds // 4)
        return (
            LAUNCH_CLOCKS + -(-problem.depth // depth) * (rounds * step + waits) + rounds * rows * columns / 8
        )

    def launch(self, a: Array, b: Array, out: Array, epilogue: Any, operands: Any) -> None:
        multiplier = self.multiplier
        tiles = count_tiles(out.shape[-2:], multiplier.rows, multiplier.columns)
        launch = staged_product.over((prod(out.shape[:-2]), tiles * multiplier.items), (1, multiplier.items))
        launch(a, b, out, operands, self, epilogue)


@func
def tile_corner(tile: Number, rows: int, columns: int, shape: Any) -> Any:
    down, across = (shape[0] + rows - 1) // rows, (shape[1] + columns - 1) // columns
    band, inside = divmod(uint32(tile), _BAND * across)
    column, row = divmod(inside, min(down - band * _BAND, _BAND))
    return int32(band * _BAND + row) * rows, int32(column) * columns


@func
def _through_registers(plan: Any, sides: Any, steps: Number) -> Any:
    """Each tile is read into registers while the one before is multiplied."""
    multiplier, totals = plan.multiplier, plan.multiplier.init()
    for feed, tiles, operand, origin in sides:
        feed.deposit(tiles[0], feed.fetch(operand, origin, 0))
    for step in range(steps):
        shared_barrier()
        held = tuple(
            feed.fetch(operand, origin, min(step + 1, steps - 1) if feed.whole else step + 1)
            for feed, _, operand, origin in sides
        )
        totals = multiplier.issue(plan.feeds, tuple(side[1][step % plan.stages] for side in sides), totals)
        if plan.stages == 1:
            shared_barrier()
        for side, chunks in zip(sides, held, strict=True):
            side[0].deposit(side[1][(step + 1) % plan.stages], chunks)
    return totals


@func
def _start_copies(plan: Any, sides: Any, step: Number, steps: Number) -> None:
    if step < steps:
        for feed, tiles, operand, origin in sides:
            feed.start_copy(tiles[step % plan.stages], operand, origin, step)
    instruct("AsyncCommit")


@func
def _asynchronously(plan: Any, sides: Any, steps: Number) -> Any:
    """Copies run ahead into every stage that no item can still be reading."""
    multiplier, totals = plan.multiplier, plan.multiplier.init()
    ahead = plan.stages - 1
    instruct("WarpResidency", literals=(multiplier.resident_groups,))
    for step in unrolled(ahead):
        _start_copies(plan, sides, step, steps)
    for step in range(steps):
        instruct("AsyncWait", literals=(ahead - 1,))
        shared_barrier()
        _start_copies(plan, sides, step + ahead, steps)
        totals = multiplier.issue(plan.feeds, tuple(side[1][step % plan.stages] for side in sides), totals)
    instruct("AsyncWait", literals=(0,))
    return totals


@kernel
def staged_product(a: Buffer, b: Buffer, out: Buffer, operands: Any, plan: Const, epilogue: Const) -> None:
    multiplier = plan.multiplier
    a, b, sink = open_matrices(a, b, out, epilogue, operands, plan.store_lanes)
    corner = tile_corner(group_id(1), multiplier.rows, multiplier.columns, sink.out.shape)
    sides = tuple(
        (feed, shared_vectors((plan.stages, feed.tile_chunks), *feed.chunk), operand, origin)
        for feed, operand, origin in zip(plan.feeds, (a, b.T), corner, strict=True)
    )
    steps = (a.shape[1] + multiplier.depth - 1) // multiplier.depth
    totals = (_asynchronously if plan.stages > 2 else _through_registers)(plan, sides, steps)
    multiplier.output(plan.feeds, totals, sink, *corner)
