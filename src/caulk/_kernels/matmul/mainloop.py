"""The product that stages tiles in shared memory."""

from dataclasses import dataclass
from typing import Any

from numpy import int32, uint32

from caulk._kernels.matmul.feed import Feed
from caulk._kernels.matmul.multipliers import Multiplier
from caulk._kernels.matmul.sink import open_matrices
from caulk._lang.builtins.matrix_units import signal
from caulk._lang.builtins.memory import shared_barrier, shared_vectors
from caulk._lang.builtins.position import group_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.kernel import kernel

_BAND = 8  # rows of tiles that neighbouring groups walk down together, so that they share the cache


@dataclass(frozen=True)
class StagedPlan:
    multiplier: Multiplier
    feeds: tuple[Feed, Feed]
    stages: int
    asynchronous: bool
    store_lanes: int

    @property
    def shared_bytes(self) -> int:
        multiplier = self.multiplier
        chunk_bytes = 16 if multiplier.takes_bits else 4 * multiplier.dtype.itemsize
        return (
            self.stages * chunk_bytes * sum(map(multiplier.tile_chunks, self.feeds))
            + multiplier.scratch_bytes
        )

    def launch(self, a: Any, b: Any, out: Any, batch: int, epilogue: Any, operands: Any) -> None:
        multiplier = self.multiplier
        tiles = -(-out.shape[-2] // multiplier.rows) * -(-out.shape[-1] // multiplier.columns)
        launch = staged_product.over((batch, tiles * multiplier.items), (1, multiplier.items))
        launch(a, b, out, operands, self, epilogue)


@func
def _tile_corner(multiplier: Any, out: Buffer) -> Any:
    down = (out.shape[0] + multiplier.rows - 1) // multiplier.rows
    across = (out.shape[1] + multiplier.columns - 1) // multiplier.columns
    band, inside = divmod(uint32(group_id(1)), _BAND * across)
    column, row = divmod(inside, min(down - band * _BAND, _BAND))
    return int32(band * _BAND + row) * multiplier.rows, int32(column) * multiplier.columns


@func
def _through_registers(plan: Any, sides: Any, steps: Number) -> Any:
    """Each tile is read into registers while the one before is multiplied."""
    multiplier, totals = plan.multiplier, plan.multiplier.init()
    for feed, tiles, operand, origin in sides:
        feed.deposit(multiplier, tiles[0], feed.fetch(operand, origin, 0))
    for step in range(steps):
        shared_barrier()
        held = tuple(feed.fetch(operand, origin, step + 1) for feed, _, operand, origin in sides)
        totals = multiplier.issue(plan.feeds, tuple(side[1][step % plan.stages] for side in sides), totals)
        if plan.stages == 1:
            shared_barrier()
        for side, chunks in zip(sides, held, strict=True):
            side[0].deposit(multiplier, side[1][(step + 1) % plan.stages], chunks)
    return totals


@func
def _start_copies(plan: Any, sides: Any, step: Number) -> None:
    for feed, tiles, operand, origin in sides:
        feed.start_copy(plan.multiplier, tiles[step % plan.stages], operand, origin, step)
    signal("AsyncCommit")


@func
def _asynchronously(plan: Any, sides: Any, steps: Number) -> Any:
    """Copies run ahead into every stage that no item can still be reading."""
    multiplier, totals = plan.multiplier, plan.multiplier.init()
    ahead = plan.stages - 1 - multiplier.lag
    for step in unrolled(ahead):
        _start_copies(plan, sides, step)
    for step in range(steps):
        signal("AsyncWait", ahead - 1)
        multiplier.publish()
        shared_barrier()
        _start_copies(plan, sides, step + ahead)
        totals = multiplier.issue(plan.feeds, tuple(side[1][step % plan.stages] for side in sides), totals)
    signal("AsyncWait", 0)
    return multiplier.wait(totals)


@kernel
def staged_product(a: Buffer, b: Buffer, out: Buffer, operands: Any, plan: Const, epilogue: Const) -> None:
    multiplier = plan.multiplier
    a, b, sink = open_matrices(a, b, out, epilogue, operands, plan.store_lanes)
    corner = _tile_corner(multiplier, sink.out)
    element = uint32 if multiplier.takes_bits else multiplier.dtype
    sides = tuple(
        (feed, shared_vectors((plan.stages, multiplier.tile_chunks(feed)), element, 4), operand, origin)
        for feed, operand, origin in zip(plan.feeds, (a, b.T), corner, strict=True)
    )
    steps = (a.shape[1] + multiplier.depth - 1) // multiplier.depth
    totals = (_asynchronously if plan.asynchronous else _through_registers)(plan, sides, steps)
    multiplier.output(plan.feeds, totals, sink, *corner)
