"""Computes an operand inside the kernel that splits it, which then finds its lines in the cache.

The operand is still stored, since the guard may need it. The expression's grid is the operand's matrices as
they lie in memory, one below another.
"""

from dataclasses import dataclass
from typing import Any

from numpy import int32

from caulk._kernels.fused import Cells, Expression, Operands
from caulk._kernels.fused_loops import Team, map_row
from caulk._kernels.split.lines import Teams
from caulk._lang.builtins.position import item_in_group
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Number


@dataclass(frozen=True)
class ByRows:
    """Each line is a row of the grid, so the expression may reduce it."""

    expression: Expression
    team: Team

    @property
    def teams(self) -> Teams:
        return Teams(self.team.group // self.team.size, self.team.size, True)

    @func
    def fill(self, operands: Operands, matrix: Number, first: Number, shape: Any) -> None:
        """This group's lines, from the `first` of a matrix of (lines, depth)."""
        team, member = split(item_in_group(), self.team.size)
        row = matrix * shape[0] + min(first + team, shape[0] - 1)
        map_row(self.expression, operands, self.team, row, member, first + team < shape[0])


@dataclass(frozen=True)
class ByColumns:
    """Each line is a column of the grid, and the expression is elementwise."""

    expression: Expression
    teams: Teams
    lanes: int

    @func
    def fill(self, operands: Operands, matrix: Number, first: Number, shape: Any) -> None:
        down, across = split(item_in_group(), self.teams.lines // self.lanes)
        column = first + across * self.lanes
        if column < shape[0]:
            for at in range(down, shape[1], self.teams.size * self.lanes):
                cells = Cells(matrix * shape[1] + int32(at), (column,), self.lanes)
                self.expression.store(self.expression.nothing_known, operands, cells)
