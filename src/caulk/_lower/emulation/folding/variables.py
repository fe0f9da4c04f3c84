"""Finds the variables that outlast a stretch, and those of them in which the folds of a real item may differ.

A copy for each fold takes registers that a small GPU does not have, so only those get one.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from caulk._ir.needs import memory_kind
from caulk._ir.nodes import (
    Block,
    If,
    Instruction,
    Loop,
    Node,
    Value,
    Variable,
    blocks_of,
    is_local,
    mentioned_in,
    operands_of,
    root_of,
)
from caulk._ir.opcodes import opcode
from caulk._ir.types import Array, nested_types
from caulk._lower.emulation.folding.stretches import Stretch, jumps_caught_by

OF_A_FOLD = ("LocalInvocationId", "LocalInvocationIndex", "GlobalInvocationId", "SubgroupId")


def lasting_locals(stretches: Sequence[Stretch]) -> list[Variable]:
    """Those that a stretch may read before it writes them, and that have been used before."""
    uses: Counter[Variable] = Counter()
    exposed: set[Value] = set()
    for stretch in stretches:
        _note_exposed(stretch.nodes, set(), exposed)
        for variable in filter(is_local, mentioned_in(stretch.nodes)):
            uses[variable] += 1 + stretch.is_repeated
    return [variable for variable, count in uses.items() if count > 1 and variable in exposed]


def _note_exposed(block: Block, written: set[Value], exposed: set[Value]) -> set[Value]:
    """Gives the variables that are sure to have been written, whole, by the end of the block."""
    written = set(written)
    for node in block:
        if not isinstance(node, Instruction):
            after = [_note_exposed(inner, written, exposed) for inner in blocks_of(node)]
            written = after[0] & after[1] if isinstance(node, If) else written
        elif node.op == "Store" and is_local(node.operands[0]):
            written.add(node.operands[0])
        else:
            exposed.update(each for each in node.operands if is_local(each) and each not in written)
    return written


class Variation:
    """Folds are *in step* if they all leave each stretch for the same one. Otherwise, anything may vary."""

    def __init__(self, stretches: Sequence[Stretch]) -> None:
        values = (each for stretch in stretches for each in mentioned_in(stretch.nodes))
        self._varying: set[Any] = {x for x in values if isinstance(x, Variable) and not _may_be_common(x)}
        self.is_in_step, known = True, -1
        while self.is_in_step and known < len(self._varying):
            known = len(self._varying)
            parting = [each for each in stretches if "Goto" in self._follow(each.nodes, is_apart=False)]
            self.is_in_step = all(len(each.successors) == 1 for each in parting)

    def varies(self, variable: Variable) -> bool:
        return not self.is_in_step or variable in self._varying

    def _follow(self, block: Block, *, is_apart: bool) -> set[str]:
        """Gives the jumps out of the block that only some folds take. With `is_apart`, only some enter it."""
        jumps: set[str] = set()
        for node in block:
            if not self._varying.isdisjoint(operands_of(node)):
                self._varying.add(node)
            if not isinstance(node, Instruction):
                jumps |= self._region(node, is_apart=is_apart or bool(jumps))
            elif not opcode(node.op).jumps:
                self._instruction(node, is_apart=is_apart or bool(jumps))
            elif is_apart or jumps:
                jumps.add(node.op)
        return jumps

    def _region(self, node: Node, *, is_apart: bool) -> set[str]:
        assert not isinstance(node, Instruction)
        jumps: set[str] = set()
        for inner in blocks_of(node):
            jumps |= self._follow(inner, is_apart=is_apart or node in self._varying or bool(jumps))
        if jumps and isinstance(node, Loop):
            self._varying.add(node)
        return jumps - jumps_caught_by(node) - {"Unreachable"}

    def _instruction(self, node: Instruction, *, is_apart: bool) -> None:
        traits = opcode(node.op)
        if traits.pure or traits.signature or node.op in ("Load", "VectorShuffle"):
            if node.op == "Load" and not isinstance(root_of(node.operands[0]), Variable):
                self._varying.add(node)
        elif node.op != "Store" or is_apart or node in self._varying:
            roots = (root_of(each) for each in node.operands if isinstance(each, Value))
            self._varying.update([node, *filter(is_local, roots)])


def _may_be_common(variable: Variable) -> bool:
    """Memory that can be written may change between folds, and an array is too large to save and restore."""
    if is_local(variable):
        return not any(isinstance(each, Array) for each in nested_types(variable.type.pointee))
    if variable.builtin:
        return variable.builtin not in OF_A_FOLD
    return memory_kind(variable.type) in ("uniform", "push_constant")
