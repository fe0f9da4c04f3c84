"""The scalars that a value or a local variable is made of, and which of them a step reads or writes."""

from functools import cache
from typing import Any, NamedTuple, TypeGuard

from caulk._ir.nodes import Constant, Instruction, Value, Variable, is_local, part_at, pointer_type, root_of
from caulk._ir.opcodes import opcode
from caulk._ir.types import BOOL, Array, Pointer, Sequence, Struct, Type, lanes_of, part_of, width_of
from caulk._lower.emulation.memory import part_count

Path = tuple[int, ...]
_MOST_SCALARS = 16


class Cell(NamedTuple):
    """The scalar that `path` selects in a value, or in what a variable holds."""

    owner: Value
    path: Path = ()

    @property
    def type(self) -> Type:
        whole = self.owner.type.pointee if isinstance(self.owner, Variable) else self.owner.type
        return part_at(whole, self.path)


@cache
def paths_in(type: Type) -> tuple[Path, ...]:
    """Those of its scalars, or none where a type is too large or is not made of numbers."""
    if not isinstance(type, Sequence | Struct):
        return ((),) if type is BOOL or width_of(type) else ()
    if isinstance(type, Array) and not (isinstance(type.length, int) and type.length <= _MOST_SCALARS):
        return ()
    inner = [paths_in(part_of(type, index)) for index in range(part_count(type))]
    paths = tuple((index, *path) for index, each in enumerate(inner) for path in each)
    return paths if all(inner) and len(paths) <= _MOST_SCALARS else ()


def fits_slot(type: Type) -> bool:
    return type is BOOL or (width_of(type) >= 32 and lanes_of(type) == 1)


def is_address(value: Any) -> TypeGuard[Instruction]:
    """Whether it is a pointer that any item may compute again, at any time."""
    if not isinstance(value, Instruction) or not isinstance(value.type, Pointer):
        return False
    if not opcode(value.op).chains:
        return value.op == "CopyObject"
    base, *indexes = value.operands
    # An index among bindings, or into push constants, must be the same for all items that use it together.
    if value.type.storage == "PushConstant":
        return all(isinstance(index, Constant) for index in indexes)
    is_bound = isinstance(base, Variable) and base.type.storage in (
        "StorageBuffer",
        "Uniform",
        "UniformConstant",
    )
    return not (is_bound and isinstance(pointer_type(base).pointee, Array)) or isinstance(
        indexes[0], Constant
    )


def is_view(value: Any) -> TypeGuard[Instruction]:
    """Whether it only regroups the scalars of other values, and so has no cells of its own."""
    if not isinstance(value, Instruction) or not paths_in(value.type):
        return False
    if value.op == "CompositeConstruct":
        return len(value.operands) == part_count(value.type)
    return value.op in ("CompositeExtract", "CopyObject") and bool(paths_in(value.operands[0].type))


def cell_of(value: Value, path: Path = ()) -> Cell:
    while is_view(value):
        if value.op == "CompositeConstruct":
            value, path = value.operands[path[0]], path[1:]
        else:
            value, path = value.operands[0], value.operands[1:] + path
    while isinstance(value, Constant) and isinstance(value.bits, tuple):
        value, path = value.bits[path[0]], path[1:]
    return Cell(value, path)


def cells_behind(pointer: Any) -> list[Cell]:
    """Those of a small local variable that an operand may point to."""
    variable = root_of(pointer)
    if not is_local(variable):
        return []
    indexes: tuple[Value, ...] = ()
    while pointer is not variable:
        pointer, indexes = pointer.operands[0], pointer.operands[1:] + indexes
    return [
        Cell(variable, path)
        for path in paths_in(variable.type.pointee)
        if all(
            not isinstance(each, Constant) or each.bits == at for each, at in zip(indexes, path, strict=False)
        )
    ]
