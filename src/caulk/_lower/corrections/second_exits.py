"""Keeps SwiftShader from using, after a loop, a value that was loaded in it.

Its optimiser does so wherever a load comes before all of the loop's exits, as in `while x[i] < y` followed by
`x[i]`. But while other items go round again, the load gives zero to those that have left. So such a loop
starts with one more exit, on `x != x`, which SwiftShader keeps and other drivers fold away.
"""

from collections.abc import Iterator

from caulk._ir.contents import Contents
from caulk._ir.nodes import Block, Function, Instruction, Loop, Variable, blocks_of
from caulk._ir.opcodes import ends_in_jump, opcode
from caulk._ir.rewrite import Rewriter
from caulk._spirv.escapes import carry_escaping_values


def _steps(block: Block, is_nested: bool = False) -> Iterator[Instruction]:
    """A loop's instructions in order, but for the jumps of the loops inside it."""
    for node in block:
        if not isinstance(node, Instruction):
            for each in blocks_of(node):
                yield from _steps(each, is_nested or isinstance(node, Loop))
        elif not (is_nested and opcode(node.op).jumps):
            yield node


def _may_load(step: Instruction) -> bool:
    facts = opcode(step.op)
    if facts.reads:  # a whole local variable becomes a register
        return not (isinstance(source := step.operands[0], Variable) and source.type.storage == "Function")
    return facts.atomic or step.op == "FunctionCall"


def _loads_before_leaving(loop: Loop) -> bool:
    steps = list(_steps([*loop.body, *loop.continuing]))
    ops = [each.op for each in steps]
    if ends_in_jump(loop.body) and "Continue" not in ops:  # so it runs once
        return False
    if "Break" in ops:
        return any(map(_may_load, steps[: ops.index("Break")]))
    return loop.repeat_if is not None and any(map(_may_load, steps))


def loops_that_load_first(contents: Contents) -> list[Loop]:
    return list(filter(_loads_before_leaving, contents.loops()))


class SecondExits(Rewriter):
    def __init__(self, loops: list[Loop]) -> None:
        super().__init__()
        self._bodies = {id(loop.body) for loop in loops}

    def function(self, old: Function) -> Function:
        """A foreign module may use a loop's values after it, which the new exit would pass by."""
        new = super().function(old)
        carry_escaping_values(new.body, self.module.version)
        return new

    def nodes(self, nodes: Block) -> None:
        if id(nodes) in self._bodies:
            self.builder.location = None  # or the line before the loop would seem to be in it
            group = self.coordinate("WorkgroupId")
            self.builder.break_if(self.builder.test("INotEqual", group, group))
        super().nodes(nodes)
