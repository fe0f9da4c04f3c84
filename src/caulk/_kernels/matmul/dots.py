"""The product as dot products, for operands that both lie along the depth: a decoder's row and its weights.

A team of items shares a few rows and columns, and each takes every so-manyth run of the depth. With few rows
the time goes on reading the right operand once, so many reads are started before any is used.
"""

from dataclasses import dataclass
from math import prod
from operator import add
from typing import Any

from numpy import float16, float32, int32, uint16, uint32

from caulk._integers import ceil_div
from caulk._kernels.arithmetic import count_blocks
from caulk._kernels.matmul.packed import Packing
from caulk._kernels.matmul.problem import BYTES_PER_CLOCK, LAUNCH_CLOCKS, Problem, count_tiles
from caulk._kernels.matmul.sink import open_matrices
from caulk._lang.builtins.bits import bitcast
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import global_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.arithmetic import combined, split
from caulk._lang.library.groups import reduce_group, reduce_lanes
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._target import Target


@dataclass(frozen=True)
class DotPlan:
    rows: int
    columns: int
    run: int  # elements of the depth that an item takes at a time; it divides the depth
    lanes: int  # of the arithmetic: above 1 where an item has a processor's vectors to itself
    team: int  # one item, part of a subgroup, or the whole group
    unroll: int
    items: int
    aligned: bool  # whether A can be read in 16 bytes at a time, as B can
    packing: Packing | None = None

    def clocks(self, problem: Problem, target: Target) -> float:
        width = self.packing.bits / 8 if self.packing else problem.b.dtype.itemsize
        each = self.columns * (width / BYTES_PER_CLOCK + self.rows / 48)
        return (
            LAUNCH_CLOCKS
            + problem.count_tiles(self.rows, self.columns) * problem.depth * each / target._processors
        )

    def launch(self, a: Array, b: Any, out: Array, epilogue: Any, operands: Any) -> None:
        groups = ceil_div(count_tiles(out.shape[-2:], self.rows, self.columns) * self.team, self.items)
        dot_products.over((prod(out.shape[:-2]), groups * self.items), (1, self.items))(
            a, b, out, operands, self, epilogue
        )

    @func
    def read(self, matrix: Buffer, line: Number, at: Number, aligned: bool) -> Any:
        """A run as it lies in memory. Whatever is done to it can wait until other reads have started."""
        if not aligned:
            return tuple(matrix[line, at * self.run + each] for each in range(self.run))
        if self.lanes > 1:
            vectors, count = as_vectors(matrix, matrix.dtype, self.lanes), self.run // self.lanes
        else:
            vectors = as_vectors(matrix, float32 if matrix.dtype == float32 else uint32, 4)
            count = self.run * matrix.dtype.itemsize // 16
        return tuple(vectors[line, at * count + each] for each in range(count))

    @func
    def widened(self, run: Any, dtype: Any, aligned: bool) -> Any:
        """What `read` gave, as float32 vectors."""
        if not aligned:
            return tuple(float32(vector(*run[at : at + self.lanes])) for at in range(0, self.run, self.lanes))
        if self.lanes > 1:
            return tuple(float32(each) for each in run)
        if dtype == float32:
            return tuple(value for each in run for value in each)
        return tuple(_half(word, side, dtype) for each in run for word in each for side in range(2))

    @func
    def read_column(self, b: Any, column: Number, at: Number) -> Any:
        if self.packing is None:
            return self.read(b.T, column, at, True)
        return self.packing.read(b, column, at, self.run)

    @func
    def add_run(self, totals: Any, lefts: Any, run: Any, b: Any) -> Any:
        """For one column: each row's total, with the products of a run added."""
        if self.packing is None:
            rights = self.widened(run, b.dtype, True)
        else:
            rights = tuple(self.packing.centred(run, at, self.lanes) for at in range(0, self.run, self.lanes))
            if self.rows == 1:  # then the sum is fewer to scale than the weights
                return (
                    fma(
                        _dot(lefts[0][1:], rights[1:], lefts[0][0] * rights[0]), float32(run.scale), totals[0]
                    ),
                )
            rights = tuple(each * float32(run.scale) for each in rights)
        return tuple(_dot(left, rights, total) for left, total in zip(lefts, totals, strict=True))

    @func
    def team_total(self, total: Number) -> Number:
        total = total if self.lanes == 1 else combined((*total,), add)
        return reduce_group(total, add) if self.team == self.items else reduce_lanes(total, add, self.team)


@func
def _half(word: Number, side: int, dtype: Any) -> Number:
    if dtype == float16:
        return float32(bitcast(uint16(word >> 16 * side), float16))
    return bitcast(word & 0xFFFF0000 if side else word << 16, float32)


@func
def _dot(left: Any, right: Any, total: Number) -> Number:
    for x, y in zip(left, right, strict=True):
        total = fma(x, y, total)
    return total


@kernel
def dot_products(a: Buffer, b: Any, out: Buffer, operands: Any, plan: Const, epilogue: Const) -> None:
    a, b, sink = open_matrices(a, b, out, epilogue, operands, 1)
    (height, width), runs = sink.out.shape, a.shape[1] // plan.run
    tile, member = split(global_id(1), plan.team)
    across, down = split(tile, count_blocks(height, plan.rows))
    row, column = down * plan.rows, across * plan.columns
    rows = tuple(min(row + at, height - 1) for at in range(plan.rows))
    columns = tuple(min(column + at, width - 1) for at in range(plan.columns))
    totals: Any = ((vector(*(float32(0),) * plan.lanes),) * plan.rows,) * plan.columns
    for first in range(member, runs, plan.team * plan.unroll):
        wanted = tuple(int32(first) + turn * plan.team for turn in range(plan.unroll))
        places = (wanted[0], *(min(at, runs - 1) for at in wanted[1:]))
        rights = tuple(tuple(plan.read_column(b, each, at) for each in columns) for at in places)
        lefts = tuple(tuple(plan.read(a, each, at, plan.aligned) for each in rows) for at in places)
        for turn, at in enumerate(wanted):
            wide = tuple(plan.widened(each, a.dtype, plan.aligned) for each in lefts[turn])
            added = tuple(
                plan.add_run(totals[each], wide, rights[turn][each], b) for each in range(plan.columns)
            )
            totals = added if turn == 0 or at < runs else totals
    totals = tuple(tuple(plan.team_total(each) for each in line) for line in totals)
    if member == 0:
        for at in unrolled(plan.rows):
            sink.write(row + at, column, tuple(line[at] for line in totals))
