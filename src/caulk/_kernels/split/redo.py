"""Computes again, in the ordinary way, what the guard doubts."""

from math import prod
from typing import Any

from numpy import int32, uint32, uint64

from caulk._kernels.matmul.candidates import staged_plans
from caulk._kernels.matmul.mainloop import multiply_tile, tile_corner
from caulk._kernels.matmul.problem import Operand, Problem, count_tiles
from caulk._kernels.matmul.sink import open_matrices
from caulk._kernels.split.guard import PATCH, Doubts
from caulk._kernels.split.lines import is_finite, size_key
from caulk._lang.builtins.bits import bitcast, popcount
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.position import global_id, group_id
from caulk._lang.dtypes import FLOAT64, DType
from caulk._lang.library.arithmetic import split
from caulk._lang.library.groups import doublings
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._target import Feature, Target

_ITEMS = 64


def is_emulated(dtype: DType, target: Target) -> bool:
    return dtype == FLOAT64 and Feature.FLOAT64 not in target.features


@func
def _is_doubted(counts: Buffer, corner: Any, size: Any) -> Number:
    found = int32(0)
    for down in tuple(range(0, size[0], PATCH)):
        for across in tuple(range(0, size[1], PATCH)):
            row, column = (corner[0] + down) // PATCH, (corner[1] + across) // PATCH
            found |= counts[min(row, counts.shape[0] - 1), min(column, counts.shape[1] - 1)]
    return found != 0


@kernel
def redo_tiles(
    a: Buffer, b: Buffer, out: Buffer, counts: Buffer, operands: Any, plan: Const, epilogue: Const
) -> None:
    a, b, sink = open_matrices(a, b, out, epilogue, operands, plan.store_lanes)
    size = plan.multiplier.rows, plan.multiplier.columns
    corner = tile_corner(group_id(1), *size, sink.out.shape)
    if _is_doubted(counts[group_id(0)], corner, size):
        multiply_tile(plan, a, b, corner, sink)


@func
def _marked(marks: Buffer, rank: Number) -> Any:
    """The row and column of the bit that has `rank` others before it."""
    row, column = int32(0), int32(0)
    while rank >= int32(popcount(marks[row])):
        rank, row = rank - int32(popcount(marks[row])), row + 1
    for width in reversed(doublings(PATCH)):
        if int32(popcount(marks[row] << uint32(PATCH - column - width))) <= rank:
            column += width
    return row, column


@func
def _changes_nothing(x: Number, y: Number, total: Number) -> Number:
    """Whether x × y is a zero, and the total not the -0 that a zero can change."""
    word, sign = (uint32, 1 << 31) if total.dtype.itemsize == 4 else (uint64, 1 << 63)
    is_zero = (min(size_key(x), size_key(y)) == 0) & is_finite(x) & is_finite(y)
    return is_zero & (bitcast(total, word) != word(sign))


@kernel
def redo_elements(
    a: Buffer, b: Buffer, out: Buffer, doubts: Any, operands: Any, dtype: Const, epilogue: Const
) -> None:
    """A patch's doubted elements go to its first items, so that whole subgroups have nothing to do."""
    a, b, sink = open_matrices(a, b, out, epilogue, operands, 1)
    across, rank = split(global_id(2), PATCH * PATCH)
    patch = group_id(0), group_id(1), across
    if rank < doubts.counts[patch]:
        row, column = _marked(doubts.marks[patch], rank)
        row, column, total = patch[1] * PATCH + row, across * PATCH + column, dtype(0)
        if (row < a.shape[0]) & (column < b.shape[1]):
            for k in range(a.shape[1]):
                x, y = dtype(a[row, k]), dtype(b[k, column])
                if _changes_nothing(x, y, total):
                    continue  # since a plain assignment would become a select
                total = fma(x, y, total)
            sink.write(row, column, (total,))


def redo(a: Array, b: Array, out: Array, dtype: DType, doubts: Doubts, epilogue: Any, operands: Any) -> None:
    """By tiles where reading the operands is what takes the time, and otherwise by elements."""
    problem, target = Problem(Operand.of(a), Operand.of(b), Operand.of(out), dtype), out.device.target
    by_tiles = target._policy.has_fast_shared_memory and not is_emulated(dtype, target)
    if by_tiles and (plans := staged_plans(problem, target)):
        plan = min(plans, key=lambda each: each.clocks(problem, target))
        multiplier = plan.multiplier
        items = count_tiles(out.shape[-2:], multiplier.rows, multiplier.columns) * multiplier.items
        launch = redo_tiles.over((prod(out.shape[:-2]), items), (1, multiplier.items))
        launch(a, b, out, doubts.counts, operands, plan, epilogue)
    else:
        matrices, down, across = doubts.counts.shape
        size = matrices, down, across * PATCH * PATCH
        redo_elements.over(size, (1, 1, _ITEMS))(a, b, out, doubts, operands, dtype, epilogue)
