"""The product of two tiles. Both go to shared memory, depth last, a window of the depth at a time."""

from dataclasses import dataclass
from typing import Any

from numpy import int32, uint32

from caulk._integers import round_up
from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import private, shared_barrier, vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.subgroups import subgroup_index
from caulk._lang.dtypes import FLOAT64, DType, is_integer
from caulk._lang.source import func
from caulk._lang.tiles.layouts import TileLayout
from caulk._lang.tiles.scratch import room_for, scratch
from caulk._lang.tiles.warp_blocks import best_shape, elements_in_word, multiply_block, pack_word
from caulk._lang.values import Buffer, Number
from caulk._target import Feature, MatrixShape, Target


@dataclass(frozen=True)
class Product:
    """With plain arithmetic. Subclasses use matrix units."""

    layout: TileLayout  # of the result
    depth: int
    staged: DType  # the operands' dtype in shared memory
    accumulator: DType
    target: Target
    shape: MatrixShape

    @property
    def lines(self) -> tuple[int, int]:
        """The rows of A and the columns of B that shared memory has room for."""
        return self.layout.shape

    @property
    def gap(self) -> int:
        """Spare elements after each line, which spread a column over the banks."""
        return 1

    @property
    def window(self) -> int:
        room = room_for(self.target, self.staged) // sum(self.lines) - self.gap
        return min(round_up(self.depth, self.shape.k), max(room // self.shape.k, 1) * self.shape.k)

    @property
    def pitch(self) -> int:
        return self.window + self.gap

    @func
    def run(self, a: TileLayout, lefts: Any, b: TileLayout, rights: Any, totals: Any) -> Any:
        cells = scratch(sum(self.lines) * self.pitch, self.staged)
        for start in (0,) if self.window >= self.depth else range(0, self.depth, self.window):
            if self.depth % self.window:
                for place in range(item_in_group(), len(cells), self.layout.items):
                    cells[place] = 0
                shared_barrier()
            for (row, k, inside), value in zip(a.cells(), lefts, strict=True):
                self._stage(cells, row, k - start, inside, value)
            for (k, column, inside), value in zip(b.cells(), rights, strict=True):
                self._stage(cells, self.lines[0] + column, k - start, inside, value)
            shared_barrier()
            totals = self.accumulate(cells, totals)
            shared_barrier()
        return totals

    @func
    def _stage(self, cells: Buffer, line: Number, k: Number, inside: Number, value: Number) -> None:
        if inside & (self.window >= self.depth or uint32(k) < self.window):
            cells[line * self.pitch + k] = value

    @func
    def accumulate(self, cells: Buffer, totals: Any) -> Any:
        row, column = self.layout.starts()
        for k in range(self.window):
            lefts = tuple(cells[line * self.pitch + k] for line in self.layout.rows.clamped(row))
            columns = self.layout.columns.clamped(column)
            rights = tuple(cells[(self.lines[0] + line) * self.pitch + k] for line in columns)
            pairs = tuple((x, y) for x in lefts for y in rights)
            totals = tuple(fma(*pair, total) for pair, total in zip(pairs, totals, strict=True))
        return totals


@dataclass(frozen=True)
class _RolledProduct(Product):
    """For emulated float64, where each `fma` in the code is hundreds of instructions for the driver."""

    @func
    def accumulate(self, cells: Buffer, totals: Any) -> Any:
        (row, column), rows, columns = self.layout.starts(), self.layout.rows, self.layout.columns
        held = private(len(totals), self.accumulator)
        for at, total in enumerate(totals):
            held[at] = total
        for at in range(len(totals)):
            down, across = divmod(at, len(columns.steps))
            left = min(row + down * rows.teams, rows.size - 1) * self.pitch
            right = (rows.size + min(column + across * columns.teams, columns.size - 1)) * self.pitch
            for k in range(self.window):
                held[at] = fma(cells[left + k], cells[right + k], held[at])
        return tuple(held[at] for at in range(len(totals)))


@dataclass(frozen=True)
class _OnUnits(Product):
    @property
    def gap(self) -> int:
        return 4 if self.staged.itemsize == 8 else int(16 // self.staged.itemsize)


@dataclass(frozen=True)
class _WarpProduct(_OnUnits):
    """The layout is the accumulators' own, so they never leave their registers."""

    @func
    def _words(self, cells: Buffer, line: Number, k: Number) -> Any:
        count = elements_in_word(self.shape)
        starts = tuple(
            line * self.pitch + k + at + item_in_group() % 4 * count
            for at in range(0, self.shape.k, 4 * count)
        )
        if count == 1:
            return tuple(cells[start] for start in starts)
        return tuple(pack_word(tuple(cells[start + at] for at in range(count))) for start in starts)

    @func
    def accumulate(self, cells: Buffer, totals: Any) -> Any:
        (row, column), columns = self.layout.starts(), self.layout.columns
        width, line = len(columns.steps), column // 8 * 8 + item_in_group() % 32 // 4
        for k in range(0, self.window, self.shape.k):
            lefts = tuple(self._words(cells, each, k) for each in self.layout.rows.clamped(row))
            rights = tuple(
                self._words(cells, self.lines[0] + min(line + at, columns.size - 1), k)
                for at in columns.steps[::2]
            )
            results: Any = ()
            for down in unrolled(0, len(lefts), 2):
                a = tuple(word for pair in zip(lefts[down], lefts[down + 1], strict=True) for word in pair)
                upper, lower = totals[down * width :][:width], totals[(down + 1) * width :][:width]
                blocks = tuple(
                    multiply_block(self.shape, a, b, vector(*upper[2 * at :][:2], *lower[2 * at :][:2]))
                    for at, b in enumerate(rights)
                )
                results += tuple(block[half + at] for half in (0, 2) for block in blocks for at in (0, 1))
            totals = results
        return totals


@dataclass(frozen=True)
class _CooperativeProduct(_OnUnits):
    """Fragments hide their coordinates, so each window's product passes through shared memory."""

    @property
    def lines(self) -> tuple[int, int]:
        return round_up(self.layout.shape[0], self.shape.m), round_up(self.layout.shape[1], self.shape.n)

    @func
    def accumulate(self, cells: Buffer, totals: Any) -> Any:
        (m, n, depth), (rows, columns) = self.shape[:3], self.lines
        results, subgroups = (
            scratch(rows * columns, self.accumulator),
            self.layout.items // self.target.limits.subgroup_size,
        )
        for block in range(subgroup_index(), rows // m * (columns // n), subgroups):
            down, across = divmod(int32(block), columns // n)
            total = units.zero_fragment(self.accumulator, (m, n))
            for k in unrolled(0, self.window, depth):
                starts = down * m * self.pitch + k, (rows + across * n) * self.pitch + k
                a = units.load_fragment(cells, starts[0], self.pitch, self.staged, (m, depth), "a", False)
                b = units.load_fragment(cells, starts[1], self.pitch, self.staged, (depth, n), "b", True)
                total = units.multiply_fragments(a, b, total, is_integer(self.staged))
            units.store_fragment(results, down * m * columns + across * n, columns, total)
        shared_barrier()
        row, column = self.layout.starts()
        places = tuple(
            i * columns + j
            for i in self.layout.rows.clamped(row)
            for j in self.layout.columns.clamped(column)
        )
        return tuple(total + results[place] for total, place in zip(totals, places, strict=True))


def choose_product(
    layout: TileLayout,
    depth: int,
    operand: DType,
    accumulator: DType,
    precision: str | None,
    target: Target,
    is_edge: bool,
) -> Product:
    shape = best_shape(target, operand, accumulator, precision)
    if shape is not None and layout.by_warps:
        return _WarpProduct(layout, depth, operand, accumulator, target, shape)
    has_subgroups = not is_edge and layout.items % target.limits.subgroup_size == 0
    if shape is not None and has_subgroups and Feature.COOPERATIVE_MATRIX in target.features:
        product = _CooperativeProduct(layout, depth, operand, accumulator, target, shape)
        is_native = operand.itemsize == 4 or operand.name in target.features
        is_aligned = shape.k * operand.itemsize % 16 == 0 and shape.n % 4 == 0
        fits = product.lines[0] * product.lines[1] * accumulator.itemsize <= target.limits.shared_bytes // 2
        if is_native and is_aligned and fits:
            return product
    one = MatrixShape(1, 1, 1, accumulator.name, accumulator.name)
    is_emulated = accumulator == FLOAT64 and Feature.FLOAT64 not in target.features and not layout.by_warps
    return (_RolledProduct if is_emulated else Product)(layout, depth, accumulator, accumulator, target, one)
