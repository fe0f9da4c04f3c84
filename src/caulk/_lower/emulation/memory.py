"""Loads and stores for passes after which memory holds a value in another type than it is computed in."""

from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir.builder import Builder
from caulk._ir.nodes import Constant, Instruction, Value, pointer_type
from caulk._ir.opcodes import opcode
from caulk._ir.types import Array, Int, Matrix, Pointer, Struct, Type, natural_size, part_of, scalar_of

LAID_OUT = ("StorageBuffer", "PhysicalStorageBuffer", "Uniform", "PushConstant")
ALIGNED = 0x2  # the memory operand that is followed by an alignment

Access = tuple[Any, ...]  # the memory operands of a load or a store


def is_aggregate(type: Type) -> bool:
    return isinstance(type, Struct | Array | Matrix)


def part_count(type: Any) -> int:
    count = len(type.members) if isinstance(type, Struct) else type.length
    if not isinstance(count, int):
        raise UnsupportedError(
            "an array whose length is a specialisation constant cannot be copied whole in an emulated type",
            hint="Give the constant a value.",
        )
    return count


def chain_type(old: Instruction, base: Value, *indexes: Value) -> Pointer:
    """The type of an access chain that now starts from `base`."""
    pointee = pointer_type(base).pointee
    for index in indexes[opcode(old.op).steps :]:
        pointee = part_of(pointee, index.bits if isinstance(index, Constant) else 0)
    return Pointer(pointer_type(old).storage, pointee, pointer_type(old).stride)


def copy_accesses(copy: Instruction) -> tuple[Access, Access]:
    """The memory operands of OpCopyMemory's store, and of its load."""
    given = copy.operands[2:]
    length = 1 + (given[0] & (ALIGNED | 0x18)).bit_count() if given else 0
    return given[:length], given[length:] or given


def load_as(builder: Builder, pointer: Value, type: Type, access: Access = ()) -> Value:
    stored = pointer_type(pointer).pointee
    if stored is type or not is_aggregate(type):
        return _convert(builder, builder.load(pointer, *access), type)
    parts = []
    for index in range(part_count(type)):
        part = builder.access(pointer, index)
        parts.append(load_as(builder, part, part_of(type, index), for_part(access, part)))
    return builder.construct(type, *parts)


def store_as(builder: Builder, pointer: Value, value: Value, access: Access = ()) -> None:
    stored = pointer_type(pointer).pointee
    if stored is value.type or not is_aggregate(stored):
        builder.store(pointer, _convert(builder, value, stored), *access)
        return
    for index in range(part_count(stored)):
        part = builder.access(pointer, index)
        store_as(builder, part, builder.extract(value, index), for_part(access, part))


def for_part(access: Access, part: Value) -> Access:
    """A part of an aligned whole is sure to be aligned only as its first scalar is."""
    if not access or not access[0] & ALIGNED:
        return access
    type = pointer_type(part).pointee
    while is_aggregate(type):
        type = part_of(type, 0)
    return (access[0], min(access[1], natural_size(scalar_of(type))), *access[2:])


def _convert(builder: Builder, value: Value, type: Type) -> Value:
    if natural_size(value.type) == natural_size(type):
        return builder.bitcast(value, type)
    # One unfolded conversion: a narrow constant, or a change of sign, would need narrow arithmetic.
    scalar = scalar_of(type)
    return builder.append(
        "SConvert" if isinstance(scalar, Int) and scalar.signed else "UConvert", type, (value,)
    )
