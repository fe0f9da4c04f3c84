"""Loads and stores between an array and the registers that hold a tile."""

from dataclasses import dataclass
from typing import Any

from numpy import int32, uint16, uint32

from caulk._lang.builtins.atomics import atomic_add
from caulk._lang.builtins.bits import bitcast
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.subgroups import subgroup_swap
from caulk._lang.context import Context
from caulk._lang.dtypes import is_half
from caulk._lang.source import func
from caulk._lang.tiles import windows
from caulk._lang.tiles.layouts import BLOCK, WARP_BLOCK, TileLayout
from caulk._lang.tiles.warp_blocks import pack_word
from caulk._lang.tiles.windows import CHUNK_BYTES, Window
from caulk._lang.values import Number

_FEW = 8  # elements, whose tests cost less than more code would


@dataclass(frozen=True)
class Access:
    layout: TileLayout
    lanes: int = 1  # neighbouring elements that move at once
    in_words: bool = False  # whether they move as pairs of 16-bit floats
    skips_tests: bool = False  # whether a tile that lies wholly inside the array has code of its own

    @func
    def _cells(self) -> Any:
        if self.lanes <= self.layout.columns.run:
            return self.layout.cells(self.lanes)
        shift = item_in_group() % 2 * 6  # see `_traded`
        return tuple((row, column + shift, exists) for row, column, exists in self.layout.cells(4))

    @func
    def _places(self, window: Window, is_inside: bool) -> Any:
        """For each run that this item moves, its index among the matrix's runs, and whether it exists."""
        found = tuple((window.locate(row, column), exists) for row, column, exists in self._cells())
        return tuple(
            ((row, int32(uint32(column) // self.lanes)), exists & (is_inside or has))
            for (row, column, has), exists in found
        )

    @func
    def _runs_of(self, window: Window) -> Any:
        matrix = window.matrix
        return as_vectors(
            matrix, *((uint32, self.lanes // 2) if self.in_words else (matrix.dtype, self.lanes))
        )

    @func
    def _is_inside(self, window: Window) -> Number:
        last = window.locate(self.layout.shape[0] - 1, self.layout.shape[1] - 1)
        return self.skips_tests and window.locate(0, 0)[2] & last[2]

    @func
    def _packed(self, elements: Any) -> Number:
        if not self.in_words:
            return vector(*elements)
        return vector(*(pack_word(elements[at : at + 2]) for at in range(0, len(elements), 2)))

    @func
    def _unpacked(self, run: Number, dtype: Any) -> Any:
        parts = (run,) if self.lanes == 1 + self.in_words else (*run,)
        if not self.in_words:
            return parts
        return tuple(bitcast(uint16(word >> shift), dtype) for word in parts for shift in (0, 16))

    @func
    def _read(self, window: Window, fill: Number, is_inside: bool) -> Any:
        runs, filled = self._runs_of(window), self._packed((fill,) * self.lanes)
        return tuple(runs[index] if exists else filled for index, exists in self._places(window, is_inside))

    @func
    def load(self, window: Window, fill: Number) -> Any:
        runs = self._read(window, fill, True) if self._is_inside(window) else self._read(window, fill, False)
        return tuple(value for run in runs for value in self._unpacked(run, fill.dtype))

    @func
    def _write(self, window: Window, runs: Any, is_inside: bool) -> None:
        target, is_owner = self._runs_of(window), self.layout.is_owner()
        for (index, exists), run in zip(self._places(window, is_inside), runs, strict=True):
            if exists & is_owner:
                target[index] = run

    @func
    def store(self, window: Window, values: Any) -> None:
        """The values have the array's type."""
        runs = tuple(self._packed(values[at : at + self.lanes]) for at in range(0, len(values), self.lanes))
        if self.lanes > self.layout.columns.run:
            runs = tuple(_traded(*run) for run in runs)
        if self._is_inside(window):
            self._write(window, runs, True)
        else:
            self._write(window, runs, False)

    @func
    def add_atomically(self, window: Window, values: Any) -> None:
        for (index, exists), value in zip(self._places(window, False), values, strict=True):
            if exists & self.layout.is_owner():
                atomic_add(window.matrix, index, value)


@func
def _traded(left: Number, right: Number) -> Number:
    """A lane's two words of a block's row are 8 columns apart. It trades one, to fill a sector at once."""
    is_odd = item_in_group() % 2 == 1
    taken = subgroup_swap(left if is_odd else right, 1)
    return vector(taken if is_odd else left, right if is_odd else taken)


def choose_access(context: Context, layout: TileLayout, window: Window, *, stores: bool) -> Access:
    dtype, columns, target = window.matrix.dtype, layout.columns, context.kernel.target
    in_words, widths = (
        is_half(dtype) and target._policy.in_lockstep,
        [min(columns.run, CHUNK_BYTES // dtype.itemsize, 4)],
    )
    if stores and in_words and layout.arrangement.block == WARP_BLOCK and columns.size % BLOCK == 0:
        widths.insert(0, 4)
    skips_tests = target._policy.has_many_registers and layout.held > _FEW
    for lanes in widths if in_words or windows.has_vectors_of(context, dtype) else ():
        if lanes > 1 and windows.is_aligned(context, window, columns.size, lanes):
            return Access(layout, lanes, in_words, skips_tests)
    return Access(layout, skips_tests=skips_tests)
