"""Function-local variables that carry a value where the IR has no phi, or no path that dominates."""

from caulk._ir.nodes import Block, Instruction, Value, Variable
from caulk._ir.types import VOID, Array, Member, Pointer, Struct, Type, nested_types, without_arrays


class Slot:
    def __init__(self, type: Type, version: tuple[int, int]) -> None:
        self._type = type
        # From SPIR-V 1.5 on, Vulkan forbids offsets and strides in a local variable's type.
        held = _without_layout(type) if version >= (1, 5) else type
        element = without_arrays(held)
        is_address = isinstance(element, Pointer) and element.storage == "PhysicalStorageBuffer"
        self._variable = Variable(Pointer("Function", held), "", (("AliasedPointer",),) if is_address else ())

    def store(self, block: Block, value: Value) -> None:
        held = _converted(block, value, self._variable.type.pointee)
        block.append(Instruction("Store", VOID, (self._variable, held)))

    def load(self, block: Block) -> Instruction:
        held = Instruction("Load", self._variable.type.pointee, (self._variable,))
        block.append(held)
        loaded = _converted(block, held, self._type)
        assert isinstance(loaded, Instruction)
        return loaded


def _converted(block: Block, value: Value, type: Type) -> Value:
    if value.type is type:
        return value
    copy = Instruction("CopyLogical", type, (value,))
    block.append(copy)
    return copy


def _without_layout(type: Type) -> Type:
    if not any(map(_has_layout, nested_types(type, through_pointers=False))):
        return type
    if isinstance(type, Array):
        return Array(_without_layout(type.element), type.length)
    return Struct([Member(_without_layout(part)) for part in type.parts()])


def _has_layout(type: Type) -> bool:
    if isinstance(type, Struct):
        return any(member.offset is not None for member in type.members)
    return isinstance(type, Array) and type.stride is not None
