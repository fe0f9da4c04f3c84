"""Changes the type of the numbers in chosen variables, since a logical pointer cannot be cast."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir.nodes import Constant, Instruction, Value, Variable, pointer_type
from caulk._ir.opcodes import opcode
from caulk._ir.types import Array, Pointer, Struct, Type, Vector
from caulk._lower.emulation.builtin_inputs import BuiltinReader
from caulk._lower.emulation.memory import chain_type, copy_accesses, load_as, store_as

Replacements = Mapping[Type, Type]  # of scalars, each by a type of its size
_TAKE_ANY_POINTER = {"ArrayLength", "CooperativeMatrixLoadKHR", "CooperativeMatrixStoreKHR", "ExtInst"}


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


class Retyping(BuiltinReader):
    """Every byte stays where it was, and values keep their types: loads and stores convert."""

    def __init__(self) -> None:
        super().__init__()
        self.retyped: dict[Value, dict[Type, Type]] = {}

    def variable(self, variable: Variable) -> Any:
        new = super().variable(variable)
        if variable not in self.retyped:
            return new
        pointee = _replaced(new.type.pointee, self.retyped[variable])
        zero = new.initializer and Constant(pointee, None)  # shared memory can only start as zero
        return replace(new, type=Pointer(new.type.storage, pointee), initializer=zero)

    def _is_retyped(self, operand: Any) -> bool:
        type = operand.type if isinstance(operand, Value) else None
        return isinstance(type, Pointer) and self.value(operand).type is not self.type(type)

    def instruction(self, old: Instruction) -> Any:
        if old.op in _TAKE_ANY_POINTER or not any(map(self._is_retyped, old.operands)):
            return self.copy(old)
        builder, operands = self.builder, self.operands(old.operands)
        if opcode(old.op).aliases:
            return self.copy(old, operands, chain_type(old, *operands))
        if old.op == "Load":
            return load_as(builder, operands[0], self.type(old.type), operands[1:])
        if old.op == "Store" and not self._is_retyped(old.operands[1]):
            return store_as(builder, operands[0], operands[1], operands[2:])
        if old.op == "CopyMemory":
            storing, loading = map(self.operands, copy_accesses(old))
            value = load_as(builder, operands[1], self.type(pointer_type(old.operands[1]).pointee), loading)
            return store_as(builder, operands[0], value, storing)
        raise UnsupportedError(
            f"Op{old.op} takes a pointer to memory whose atomic operations must be emulated",
            hint="Inline the functions that take such pointers.",
            location=old.location,
        )
