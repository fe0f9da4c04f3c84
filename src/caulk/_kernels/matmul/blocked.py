"""The product for CPUs, blocked for their caches. Each group is one item, with a whole tile of the result.

It copies a stretch of B's depth to panels, which then meet all of the tile's rows, a few at a time. Those are
copied too. So the operands may lie any way and have any dtype, and the inner loop's addresses are constants.
Copies and the epilogue are plain loops over neighbouring elements, which the driver vectorises.
"""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from numpy import int32

from caulk._integers import ceil_div, round_up
from caulk._kernels.arithmetic import count_blocks
from caulk._kernels.matmul.problem import LAUNCH_CLOCKS, Problem, count_tiles
from caulk._kernels.matmul.sink import Sink, open_matrices
from caulk._lang.builtins.memory import as_vectors, private, shared_vectors, vector
from caulk._lang.builtins.position import group_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.tiles.multipliers import add_outer_product
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._target import Feature, Target

_VECTORS = 2  # across a panel, and so across the block that is kept in registers
_SIZES = (192, 256, 128), (96, 128, 128), (48, 64, 64)  # a tile's most rows and columns, and a stretch
_COPYING = 24  # an element takes as long to copy as this many of its multiplications


class Tile(NamedTuple):
    rows: Number
    columns: Number


class _Matrix(NamedTuple):
    """A left operand. Any other kind has the same method."""

    elements: Buffer
    by_rows: bool

    @func
    def copy(self, lines: Buffer, row: Number, start: Number, count: Number) -> None:
        """Fills each line with `count` elements of a row. Past the edge it repeats the last row."""
        last = self.elements.shape[0] - 1
        if self.by_rows:
            for at in range(lines.shape[0]):
                line = self.elements[min(row + at, last)]
                for k in range(count):
                    lines[at, k] = line[start + k]
        else:
            for k in range(count):
                for at in unrolled(lines.shape[0]):
                    lines[at, k] = self.elements[min(row + at, last), start + k]


@dataclass(frozen=True)
class BlockedPlan:
    rows: int  # of the block in registers
    lanes: int
    tallest: int
    widest: int
    stretch: int
    dtype: Any  # of the accumulators
    by_rows: tuple[bool, bool]  # whether A and B lie so
    aligned: bool  # whether B's rows can be read as vectors

    @property
    def columns(self) -> int:
        return _VECTORS * self.lanes

    def clocks(self, problem: Problem, target: Target) -> float:
        steps = problem.count_tiles(self.rows, self.columns) * problem.depth
        return LAUNCH_CLOCKS + steps * self.rows / target._processors

    def divide(self, out: Array) -> tuple[Tile, int]:
        """The tile with which the last processor finishes soonest, and how many make a matrix."""

        def time(tile: tuple[int, int]) -> int:
            turns = ceil_div(count_tiles(out.shape, *tile), out.device.target._processors)
            return turns * (prod(tile) + _COPYING * sum(tile))

        heights, widths = (
            range(step, min(most, round_up(size, step)) + 1, step)
            for size, step, most in zip(
                out.shape[-2:], (self.rows, self.columns), (self.tallest, self.widest), strict=True
            )
        )
        best = min(((height, width) for height in heights for width in widths), key=time)
        return Tile(*map(int32, best)), count_tiles(out.shape[-2:], *best)

    def launch(self, a: Array, b: Array, out: Array, epilogue: Any, operands: Any) -> None:
        tile, count = self.divide(out)
        blocked_product.over((prod(out.shape[:-2]), count), (1, 1))(a, b, out, operands, tile, self, epilogue)

    @func
    def multiply(self, a: Any, b: Buffer, sink: Sink, tile: Tile, first: Number, end: Number) -> None:
        """This group's tile, summed over a part of the depth."""
        panels = shared_vectors((self.widest // self.columns, self.stretch, _VECTORS), self.dtype, self.lanes)
        totals = shared_vectors((self.tallest, self.widest // self.lanes), self.dtype, self.lanes)
        lines = private((self.rows, self.stretch), self.dtype)
        down, across = split(group_id(1), count_blocks(b.shape[1], tile.columns))
        top, left = down * tile.rows, across * tile.columns
        height, width = min(tile.rows, sink.out.shape[0] - top), min(tile.columns, b.shape[1] - left)
        for start in range(first, max(end, first + 1), self.stretch):
            count = min(self.stretch, end - start)
            self._copy(b, panels, start, count, left, width)
            for row in range(0, height, self.rows):
                a.copy(lines, top + row, start, count)
                home = row if end - first > self.stretch else 0  # which then stays in the nearest cache
                for panel in range(count_blocks(width, self.columns)):
                    self._add_block(lines, panels[panel], count, totals, (home, panel), start == first)
                if start + count == end:
                    for at in range(min(self.rows, height - row)):
                        self._finish(sink, totals[home + at], top + row + at, left, width)

    @func
    def _copy(
        self, b: Buffer, panels: Buffer, start: Number, count: Number, left: Number, width: Number
    ) -> None:
        """Past the edge it repeats some columns or puts zeros, whose results are then dropped."""
        vectors_across = count_blocks(width, self.columns) * _VECTORS
        if self.aligned:
            vectors = as_vectors(b, b.dtype, self.lanes)
            for k in range(count):
                for panel in range(count_blocks(width, self.columns)):
                    for at in unrolled(_VECTORS):
                        column = min(left // self.lanes + panel * _VECTORS + at, vectors.shape[1] - 1)
                        panels[panel, k, at] = self.dtype(vectors[start + k, column])
        elif self.by_rows[1]:
            line = private(self.widest, self.dtype)
            for at in range(width, vectors_across * self.lanes):
                line[at] = 0
            for k in range(count):
                for at in range(width):
                    line[at] = b[start + k, left + at]
                for number in range(vectors_across):
                    values = vector(*(line[number * self.lanes + lane] for lane in range(self.lanes)))
                    panels[number // _VECTORS, k, number % _VECTORS] = values
        else:
            for number in range(vectors_across):
                first = left + number * self.lanes
                columns = tuple(b.T[min(first + lane, b.shape[1] - 1)] for lane in range(self.lanes))
                for k in range(count):
                    values = vector(*(each[start + k] for each in columns))
                    panels[number // _VECTORS, k, number % _VECTORS] = self.dtype(values)

    @func
    def _add_block(
        self, lines: Buffer, panel: Buffer, count: Number, totals: Buffer, place: Any, is_first: Number
    ) -> None:
        row, column = place[0], place[1] * _VECTORS
        sums: Any = ((vector(*(self.dtype(0),) * self.lanes),) * _VECTORS,) * self.rows
        if not is_first:
            sums = tuple(
                tuple(totals[row + down, column + at] for at in range(_VECTORS)) for down in range(self.rows)
            )
        for k in range(count):
            right = tuple(panel[k, at] for at in range(_VECTORS))
            sums = add_outer_product(tuple(lines[down, k] for down in range(self.rows)), right, sums)
        for down, line in enumerate(sums):
            for at, total in enumerate(line):
                totals[row + down, column + at] = total

    @func
    def _finish(self, sink: Sink, totals: Buffer, row: Number, left: Number, width: Number) -> None:
        results = private(self.widest, self.dtype)
        for at in range(count_blocks(width, self.lanes)):
            for lane, total in enumerate((*totals[at],)):
                results[at * self.lanes + lane] = total
        for column in range(left, left + width):
            sink.out[row, column] = sink.finish((results[column - left],), row, int32(column))[0]


@kernel
def blocked_product(
    a: Buffer, b: Buffer, out: Buffer, operands: Any, tile: Any, plan: Const, epilogue: Const
) -> None:
    a, b, sink = open_matrices(a, b, out, epilogue, operands, 1)
    plan.multiply(_Matrix(a, plan.by_rows[0]), b, sink, tile, 0, b.shape[0])


def blocked_plan(problem: Problem, target: Target) -> BlockedPlan | None:
    dtype, (height, width) = problem.accumulator, problem.out.layout.shape[-2:]
    fitting = [each for each in _SIZES if (each[0] + each[2]) * each[1] * 4 <= target.limits.shared_bytes]
    if not (target._has_simd and Feature.LONG_LOOPS in target.features and dtype.itemsize == 4 and fitting):
        return None
    lanes = target._vector_lanes if width > 16 else 8
    # Processors with vectors of 16 have 32 registers, and most others 16.
    rows = 1 if height == 1 else 6 if height <= 6 or lanes < 16 else 12
    layouts = (problem.a.lies_by_rows, problem.b.lies_by_rows), problem.b.has_vectors(lanes, target)
    return BlockedPlan(rows, lanes, *fitting[0], dtype, *layouts)
