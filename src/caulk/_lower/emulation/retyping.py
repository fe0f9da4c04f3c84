"""Changes the type of the numbers in chosen variables, since a logical pointer cannot be cast."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir.nodes import Constant, Instruction, Value, Variable
from caulk._ir.opcodes import opcode
from caulk._ir.rewrite import TargetRewriter
from caulk._ir.types import Array, Pointer, Struct, Type, Vector
from caulk._lower.emulation.memory import chain_type, load_and_store, load_as, store_as
from caulk._target import Target

Replacements = Mapping[Type, Type]  # of scalars, each by a type of its size


def _replaced(type: Type, replacements: Replacements) -> Type:
    if isinstance(type, Struct):
        members = [each._replace(type=_replaced(each.type, replacements)) for each in type.members]
        return type if members == type.members else Struct(members, type.decorations, type.name)
    if isinstance(type, Array):
        return Array(_replaced(type.element, replacements), type.length, type.stride)
    if isinstance(type, Vector):
        element = _replaced(type.element, replacements)
        return type if isinstance(element, Vector) else Vector(element, type.length)
    return replacements.get(type, type)


class Retyping(TargetRewriter):
    """Every byte stays where it was, and values keep their types: loads and stores convert."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.retyped: dict[Value, dict[Type, Type]] = {}

    def variable(self, variable: Variable) -> Any:
        new = super().variable(variable)
        if variable not in self.retyped:
            return new
        pointee = _replaced(new.type.pointee, self.retyped[variable])
        zero = new.initializer and Constant(pointee, None)  # shared memory can only start as zero
        return replace(new, type=Pointer(new.type.storage, pointee), initializer=zero)

    def instruction(self, old: Instruction) -> Any:
        if opcode(old.op).untyped or not any(map(self.is_retyped, old.operands)):
            return self.copy(old)
        builder, operands = self.builder, self.operands(old.operands)
        if opcode(old.op).aliases:
            return self.copy(old, operands, chain_type(old, *operands))
        if old.op == "Load":
            return load_as(builder, operands[0], self.type(old.type), operands[1:])
        if old.op == "Store" and not self.is_retyped(old.operands[1]):
            return store_as(builder, operands[0], operands[1], operands[2:])
        if old.op == "CopyMemory":
            return self.nodes(load_and_store(old))
        raise UnsupportedError(
            f"Op{old.op} takes a pointer to memory whose atomic operations must be emulated",
            hint="Inline the functions that take such pointers.",
            location=old.location,
        )
