"""The IR as text, for people."""

from collections.abc import Iterator
from typing import Any

from caulk._ir.contents import contents_of
from caulk._ir.nodes import Block, Constant, Function, Global, If, Instruction, Loop, Module, Value
from caulk._ir.types import VOID, Decoration


def print_module(module: Module) -> str:
    return "\n".join(_Printer().module(module)) + "\n"


def _annotations(decorations: tuple[Decoration, ...]) -> str:
    return "".join(
        f" @{name}" + (f"({', '.join(map(str, rest))})" if rest else "") for name, *rest in decorations
    )


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def name(self, operand: Any) -> str:
        if not isinstance(operand, Value) or isinstance(operand, Constant):
            return repr(operand)
        if operand not in self._names:
            self._names[operand] = f"%{getattr(operand, 'name', '')}.{len(self._names)}".replace("%.", "%")
        return self._names[operand]

    def module(self, module: Module) -> Iterator[str]:
        contents = contents_of(module)
        for entry in module.entry_points:
            yield f"entry {entry.name!r} = {self.name(entry.function)}{_annotations(entry.modes)}"
        for variable in contents.variables:
            yield f"var {self.name(variable)}: {variable.type}{_annotations(variable.decorations)}"
        yield from (self.instruction(each) for each in contents.instructions if isinstance(each, Global))
        for function in contents.functions:
            yield from self.function(function)

    def function(self, function: Function) -> Iterator[str]:
        parameters = ", ".join(f"{self.name(each)}: {each.type}" for each in function.parameters)
        yield f"\nfunction {self.name(function)}({parameters}) -> {function.type}:"
        yield from self.block(function.body, "  ")

    def instruction(self, instruction: Instruction) -> str:
        result = "" if instruction.type is VOID else f"{self.name(instruction)}: {instruction.type} = "
        operands = ", ".join(map(self.name, instruction.operands))
        return f"{result}{instruction.op} {operands}".rstrip() + _annotations(instruction.decorations)

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for node in block:
            if isinstance(node, Instruction):
                yield indent + self.instruction(node)
                continue
            if isinstance(node, If):
                parts = [(f"if {self.name(node.condition)}", node.then), ("else", node.otherwise)]
            elif isinstance(node, Loop):
                parts = [("loop", node.body), ("continuing", node.continuing)]
            else:
                parts = [(f"switch {self.name(node.selector)}", [])]
                parts += [
                    (f"case {case.values}{' or default' * case.is_default}", case.body) for case in node.cases
                ]
            for position, (heading, inner) in enumerate(parts):
                if inner or position == 0 or heading.startswith("case"):
                    yield f"{indent}{heading}:"
                    yield from self.block(inner, indent + "  ")
            if isinstance(node, Loop) and node.repeat_if:
                yield f"{indent}repeat if {self.name(node.repeat_if)}"
