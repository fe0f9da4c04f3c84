"""The kernels that evaluate an expression: cell by cell, reducing its rows, or reducing its columns."""

from typing import Any, NamedTuple

from numpy import int32

from caulk._kernels.arithmetic import count_blocks, replaced
from caulk._kernels.fused import Cells, Expression, Operands, Reduce, spread
from caulk._lang.builtins.memory import private, shared, shared_barrier
from caulk._lang.builtins.position import global_id, group_id, local_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.arithmetic import combined, split
from caulk._lang.library.groups import doublings, reduce_group, reduce_lanes
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel


@kernel
def map_cells(operands: Any, first: int, expression: Const, lanes: Const, is_one_row: Const) -> None:
    cell = first + global_id(0) * lanes
    row, column = (int32(0), cell) if is_one_row else split(cell, operands.columns)
    expression.store(expression.nothing_known, operands, Cells(row, (column,), lanes))


class Team(NamedTuple):
    """The items that share a row: one, part of a subgroup, or a whole group."""

    size: int
    group: int
    lanes: int
    held: int = 0  # the runs that each keeps in registers. With none, the row is read again for each pass.
    spans: int = 0  # the totals that a lone item keeps in memory, in a loop that a CPU's driver vectorises
    unroll: int = 1  # the runs that each loads at once, in a row that is not held

    @func
    def cells(self, operands: Operands, row: Number, first: Number, runs: int, is_live: Number) -> Cells:
        """An item's next runs."""
        starts = tuple(first + run * self.size * self.lanes for run in range(runs))
        live = tuple(is_live & (start < operands.columns) for start in starts)
        return Cells(
            row, tuple(min(start, operands.columns - self.lanes) for start in starts), self.lanes, live
        )

    @func
    def stretch(self, operands: Operands, row: Number, column: Number, is_live: Number) -> Any:
        """From a column that exists."""
        if self.unroll == 1:
            return Cells(row, (int32(column),), self.lanes, (is_live,))
        return self.cells(operands, row, int32(column), self.unroll, is_live)

    @func
    def reduce(self, value: Number, combine: Const) -> Number:
        if self.size == self.group:
            return reduce_group(value, combine)
        return reduce_lanes(value, combine, self.size)


@kernel
def map_rows(operands: Any, rows: int, expression: Const, team: Const) -> None:
    row, member = split(global_id(0), team.size)
    is_live = True if team.size == 1 or team.size == team.group else row < rows
    map_row(expression, operands, team, min(row, rows - 1), member, is_live)


@func
def map_row(
    expression: Expression, operands: Operands, team: Team, row: Number, member: Number, is_live: Number
) -> None:
    first = member * team.lanes
    if team.held:
        _map_held_row(expression, operands, team, row, first, is_live)
    else:
        _map_long_row(expression, operands, team, Cells(row, (first,), team.lanes, (is_live,)))


@func
def _map_held_row(
    expression: Expression, operands: Operands, team: Team, row: Number, first: Number, is_live: Number
) -> None:
    cells = team.cells(operands, row, first, team.held, is_live)
    known: Any = expression.nothing_known
    for index, step in enumerate(expression.steps):
        if isinstance(step, Reduce):
            known = expression.evaluate(step.inputs, known, operands, cells)
            values, total = spread(known[step.inputs[0]], team.held * team.lanes), known[step.inputs[1]][0]
            for run in unrolled(team.held):
                part = combined(values[run * team.lanes : (run + 1) * team.lanes], step.combine)
                total = step.combine(total, part) if cells.live[run] else total
            known = replaced(known, index, (team.reduce(total, step.combine),))
    expression.store(known, operands, cells)


@func
def _map_long_row(expression: Expression, operands: Operands, team: Team, first: Cells) -> None:
    known: Any = expression.nothing_known
    width = team.lanes * team.unroll
    for index, step in enumerate(expression.steps):
        if isinstance(step, Reduce):
            totals = expression.evaluate(step.inputs[1:], known, operands, first)[step.inputs[1]] * width
            if team.spans:
                totals = _reduce_spans(expression, step, known, operands, first.row, totals[0], team.spans)
            else:
                for column in range(first.starts[0], operands.columns, team.size * width):
                    cells = team.stretch(operands, first.row, column, True)
                    values = expression.evaluate(step.inputs[:1], known, operands, cells)[step.inputs[0]]
                    totals = tuple(
                        total if cells.live[at // team.lanes] else totals[at]
                        for at, total in enumerate(_accumulated(totals, values, step.combine))
                    )
            known = replaced(known, index, (team.reduce(combined(totals, step.combine), step.combine),))
        elif index in expression.per_row:
            known = expression.evaluate((index,), known, operands, first)
    expression.store(known, operands, first, True)
    if len(expression.stored_steps(per_row=False)):
        for column in range(first.starts[0], operands.columns, team.size * width):
            expression.store(known, operands, team.stretch(operands, first.row, column, first.live[0]), False)


@func
def _reduce_spans(
    expression: Expression,
    step: Reduce,
    known: Any,
    operands: Operands,
    row: Number,
    start: Number,
    span: int,
) -> Any:
    totals = private(span, start.dtype)
    for at in range(span):
        totals[at] = start
    for first in range(0, operands.columns, span):
        for at in range(min(span, operands.columns - first)):
            cells = Cells(row, (int32(first + at),), 1)
            value = expression.evaluate(step.inputs[:1], known, operands, cells)[step.inputs[0]][0]
            totals[at] = step.combine(totals[at], value)
    for half in reversed(doublings(span)):
        for at in range(half):
            totals[at] = step.combine(totals[at], totals[at + half])
    return (totals[0],)


@func
def _accumulated(totals: Any, values: Any, combine: Const) -> Any:
    pairs = zip(totals, spread(values, len(totals)), strict=True)
    return tuple(combine(total, value) for total, value in pairs)


class Block(NamedTuple):
    """A group that reduces columns: `down` items share each of `across` runs of columns."""

    down: int
    across: int
    lanes: int


@kernel
def reduce_columns(
    out: Buffer, operands: Any, length: int, pieces: int, expression: Const, block: Const
) -> None:
    """Each `length` rows of the grid are cut into `pieces`, and each piece gives one row of `out`."""
    width = block.across * block.lanes
    result_row, strip = split(group_id(0), count_blocks(operands.columns, width))
    outer, piece = split(result_row, pieces)
    down, across = split(local_id(0), block.across)
    wanted = strip * width + across * block.lanes
    column, is_live = min(wanted, operands.columns - block.lanes), wanted < operands.columns
    step, each_piece = expression.steps[-1], count_blocks(length, pieces)
    nothing = expression.nothing_known
    start = expression.evaluate(step.inputs[1:], nothing, operands, Cells(0, (column,), block.lanes))
    totals = start[step.inputs[1]] * block.lanes
    for row in range(piece * each_piece + down, min((piece + 1) * each_piece, length), block.down):
        cells = Cells(outer * length + int32(row), (column,), block.lanes, (is_live,))
        known = expression.evaluate(step.inputs[:1], nothing, operands, cells)
        expression.store(known, operands, cells)
        totals = _accumulated(totals, known[step.inputs[0]], step.combine)
    if block.down > 1:
        totals = _combine_down(totals, step.combine, down, block)
    if is_live & (down == 0):
        for lane, total in enumerate(totals):
            out[result_row, column + lane] = total


@func
def _combine_down(totals: Any, combine: Const, down: Number, block: Block) -> Any:
    parts, item = shared((block.lanes, block.down * block.across), totals[0].dtype), local_id(0)
    for span in reversed(doublings(block.down)):
        if (down >= span) & (down < 2 * span):
            for lane, total in enumerate(totals):
                parts[lane, item] = total
        shared_barrier()
        if down < span:
            others = tuple(parts[lane, item + span * block.across] for lane in range(block.lanes))
            totals = _accumulated(totals, others, combine)
    return totals
