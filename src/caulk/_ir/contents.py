"""One walk that lists everything a module mentions."""

from dataclasses import dataclass, field
from typing import Any

from caulk._ir.nodes import (
    Constant,
    Function,
    Global,
    Instruction,
    Loop,
    Module,
    Parameter,
    Value,
    Variable,
    operands_of,
    walk,
)
from caulk._ir.types import Type, values_in


@dataclass
class Contents:
    """Each list is in order of first mention, except that a function follows those it calls."""

    functions: list[Function] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    constants: list[Constant] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)  # global ones too
    types: list[Type] = field(default_factory=list)
    has_loops: bool = False

    def loops(self) -> list[Loop]:
        nodes = (node for function in self.functions if self.has_loops for node in walk(function.body))
        return [node for node in nodes if isinstance(node, Loop)]

    def variables_in(self, storage: str) -> list[Variable]:
        return [each for each in self.variables if each.type.storage == storage]


def contents_of(*roots: Module | Value) -> Contents:
    found = Contents()
    seen: set[Any] = set()
    pending: list[Any] = []
    for root in reversed(roots):
        if isinstance(root, Module):
            pending += reversed(root.retained)
            for entry in reversed(root.entry_points):
                pending += [entry.function, *(operand for mode in entry.modes for operand in mode[1:])]
        else:
            pending.append(root)
    while pending:
        item = pending.pop()
        if isinstance(item, list):  # the marker that a function left below its callees
            found.functions += item
        elif item not in seen and isinstance(item, Value | Type):
            seen.add(item)
            pending += reversed(_visit(item, found))
    return found


def _visit(item: Value | Type, found: Contents) -> list[Any]:
    """Records `item`, and returns what it mentions."""
    if isinstance(item, Type):
        found.types.append(item)
        return [*item.parts(), *values_in(item)]
    if isinstance(item, Variable):
        found.variables.append(item)
        return [item.type, item.initializer]
    if isinstance(item, Constant):
        found.constants.append(item)
        return [item.type, *(item.bits if isinstance(item.bits, tuple) else ())]
    if isinstance(item, Global):
        found.instructions.append(item)
        return [item.type, *item.operands]
    if not isinstance(item, Function):
        return []
    mentioned: dict[Any, None] = dict.fromkeys([item.type, *(each.type for each in item.parameters)])
    for node in walk(item.body):
        if isinstance(node, Instruction):
            found.instructions.append(node)
            mentioned[node.type] = None
        elif isinstance(node, Loop):
            found.has_loops = True
        for operand in operands_of(node):
            if type(operand) not in (Instruction, Parameter, int):
                mentioned[operand] = None
    return [*mentioned, [item]]
