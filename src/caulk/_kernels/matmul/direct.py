"""The product for CPUs and small GPUs: each item keeps a block in registers, and relies on the cache."""

from dataclasses import dataclass
from math import prod
from typing import Any

from caulk._integers import ceil_div
from caulk._kernels.arithmetic import count_blocks
from caulk._kernels.matmul.problem import BYTES_PER_CLOCK, LAUNCH_CLOCKS, Problem, count_tiles
from caulk._kernels.matmul.reshaping import can_copy, unbroadcast
from caulk._kernels.matmul.sink import matrix_of, open_matrices
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import global_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.tiles.multipliers import add_outer_product
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._target import Target

_FEWEST_ROWS_FOR_PANELS = 512


@dataclass(frozen=True)
class DirectPlan:
    rows: int
    vectors: int
    lanes: int
    dtype: Any  # of the accumulators
    aligned: bool  # whether B's rows can be read as vectors
    rows_first: bool  # whether neighbouring items share columns, as suits items that run one after another
    items: int
    store_lanes: int
    in_panels: bool  # whether B is first copied so that each block's columns lie together, as a cache likes

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def clocks(self, problem: Problem, target: Target) -> float:
        fetched = problem.count_tiles(self.rows, self.columns) * self.columns * problem.b.dtype.itemsize
        return LAUNCH_CLOCKS + problem.depth * (100 + fetched / target._processors / BYTES_PER_CLOCK)

    def launch(self, a: Array, b: Array, out: Array, epilogue: Any, operands: Any) -> None:
        blocks = count_tiles(out.shape[-2:], self.rows, self.columns)
        if self.in_panels:
            b = self._as_panels(b)
        direct_product.over((prod(out.shape[:-2]), blocks), (1, self.items))(
            a, b, out, operands, self, epilogue
        )

    def _as_panels(self, b: Array) -> Array:
        """Each matrix as a tall one, `columns` wide."""
        source = b._view(unbroadcast(b._layout))
        *batch, depth, width = source.shape
        panels = ceil_div(width, self.columns)
        copy = b.device.empty((*batch, panels * depth, self.columns), self.dtype)
        copy_to_panels.over((prod(batch), panels, depth), (1, 1, 64))(source, copy, self)
        return copy._view(copy._layout.broadcast((*b.shape[:-2], *copy.shape[-2:])))

    @func
    def read_panel(self, b: Buffer, row: Number) -> Any:
        return tuple(as_vectors(b, b.dtype, self.lanes)[row, at] for at in range(self.vectors))

    @func
    def read_row(self, b: Buffer, k: Number, column: Number) -> Any:
        return tuple(self._read(b, k, column + at * self.lanes) for at in range(self.vectors))

    @func
    def _read(self, b: Buffer, k: Number, column: Number) -> Number:
        """Past the edge it repeats the last column, whose results are then dropped."""
        if self.aligned:
            vectors = as_vectors(b, b.dtype, self.lanes)
            return self.dtype(vectors[k, min(column // self.lanes, vectors.shape[1] - 1)])
        return vector(*(self.dtype(b[k, min(column + lane, b.shape[1] - 1)]) for lane in range(self.lanes)))


@kernel
def copy_to_panels(b: Buffer, panels: Buffer, plan: Const) -> None:
    b, panels = matrix_of(b, global_id(0)), matrix_of(panels, global_id(0))
    panel, k = global_id(1), global_id(2)
    for at, values in enumerate(plan.read_row(b, k, panel * plan.columns)):
        as_vectors(panels, panels.dtype, plan.lanes)[panel * b.shape[0] + k, at] = values


@kernel
def direct_product(a: Buffer, b: Buffer, out: Buffer, operands: Any, plan: Const, epilogue: Const) -> None:
    a, b, sink = open_matrices(a, b, out, epilogue, operands, plan.store_lanes)
    if plan.rows_first:
        across, down = divmod(global_id(1), count_blocks(a.shape[0], plan.rows))
    else:
        down, across = divmod(global_id(1), count_blocks(sink.out.shape[1], plan.columns))
    row, column = down * plan.rows, across * plan.columns
    lines = tuple(a[min(row + at, a.shape[0] - 1)] for at in range(plan.rows))
    totals: Any = ((vector(*(plan.dtype(0),) * plan.lanes),) * plan.vectors,) * plan.rows
    for k in range(a.shape[1]):
        right = plan.read_panel(b, across * a.shape[1] + k) if plan.in_panels else plan.read_row(b, k, column)
        totals = add_outer_product(tuple(plan.dtype(line[k]) for line in lines), right, totals)
    for at in unrolled(plan.rows):
        sink.write(row + at, column, tuple(value for total in totals[at] for value in total))


def direct_plan(problem: Problem, target: Target) -> DirectPlan:
    dtype, has_simd = problem.accumulator, target._has_simd and problem.accumulator.itemsize == 4
    rows, vectors, lanes = (6, 2, 8) if has_simd else (4, 1, 4) if dtype.itemsize == 4 else (2, 1, 2)
    if problem.out.layout.shape[-2] == 1:
        rows, vectors = 1, 4 if has_simd else 1
    aligned, store_lanes = problem.b.has_vectors(lanes, target), problem.out.store_lanes(target, lanes)
    items = min(16 if has_simd else 64, target.limits.group_items)
    is_reused = problem.out.layout.shape[-2] >= _FEWEST_ROWS_FOR_PANELS
    in_panels = has_simd and is_reused and can_copy(problem.b, target)
    return DirectPlan(rows, vectors, lanes, dtype, aligned, has_simd, items, store_lanes, in_panels)
