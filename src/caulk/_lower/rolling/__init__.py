"""Rolls long float64 code into a loop over a table of steps, so that each operation is compiled once.

A driver copies an emulated operation's hundreds of instructions to every use, and the time that a Pi's
compiler takes grows with the square of their number. `survey` finds the stretches worth rolling, `program`
turns one into steps, and `loop` builds the code that runs them.
"""

from itertools import groupby

from caulk._ir.contents import Contents
from caulk._ir.nodes import Block, Function, Module, Value, operands_of, walk
from caulk._ir.rewrite import Rewriter
from caulk._lower.rolling.cells import is_address, is_view
from caulk._lower.rolling.loop import LoopBuilder
from caulk._lower.rolling.program import Program
from caulk._lower.rolling.survey import Survey
from caulk._target import Feature, Target

_AFFORDABLE = 2500  # instructions of emulated float64 in one kernel


def needs_rolling(module: Module, target: Target) -> bool:
    """Only without 64-bit integers is the code so long. A driver that cuts loops short would cut this."""
    if target.language != "spirv" or Feature.INT64 in target.features:
        return False
    costs = (Survey().of_function(entry.function).cost for entry in module.entry_points)
    return Feature.LONG_LOOPS in target.features and any(cost > _AFFORDABLE for cost in costs)


class Rolling(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._survey = Survey()
        self._body: Block = []

    def run(self, module: Module, contents: Contents) -> Module:
        return super().run(module, Contents())  # a function is reached only if a call to it is left

    def function(self, old: Function) -> Function:
        outer, self._body = self._body, old.body
        new = super().function(old)
        self._body = outer
        return new

    def nodes(self, nodes: Block) -> None:
        for can_roll, group in groupby(nodes, self._survey.can_roll):
            stretch = list(group)
            if not (can_roll and self._survey.of_block(stretch).shrinks):
                super().nodes(stretch)
                continue
            loop = LoopBuilder(Program(stretch, self._survey), self._mentioned_outside(stretch))
            self._copy_without_rolling(loop.block)
            self.values |= {old: self.value(new) for old, new in loop.results.items()}

    def _mentioned_outside(self, stretch: Block) -> set[Value]:
        """With what addresses and views are made from, since another loop may make them again."""
        inside, found = set(walk(stretch)), set()
        pending = [each for node in walk(self._body) if node not in inside for each in operands_of(node)]
        while pending:
            if isinstance(value := pending.pop(), Value) and value not in found:
                found.add(value)
                pending += value.operands if is_address(value) or is_view(value) else ()
        return found

    def _copy_without_rolling(self, block: Block) -> None:
        self._survey.exempt(block)
        super().nodes(block)
