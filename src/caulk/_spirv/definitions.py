"""Turns a binary's types, constants and variables into IR, and keeps the table of what each id means."""

from typing import Any

from caulk._errors import InputError, UnsupportedError
from caulk._ir.nodes import FALSE, TRUE, Constant, Global, Value, Variable
from caulk._ir.types import (
    BOOL,
    VOID,
    Array,
    Bool,
    Decoration,
    Float,
    Int,
    Matrix,
    Member,
    Opaque,
    Pointer,
    Struct,
    Type,
    Vector,
    decoration,
    nested_types,
    width_of,
    without,
)
from caulk._spirv import grammar
from caulk._spirv.annotations import Annotations, Subject
from caulk._spirv.binary import Binary, Id, Statement, ids_in, invalid, name_of

DEEPEST_DEFINITION = 64
TOO_DEEP = f"types or constants are nested more than the limit of {DEEPEST_DEFINITION} deep"
MOST_PARTS = 1 << 20  # sharing lets a few dozen instructions describe a struct with 2⁶⁴ members

_HINTS_WITH_IDS = ("UniformId", "AlignmentId", "MaxByteOffsetId")
_WIDTHS = (8, 16, 32, 64)
_VECTOR_LENGTHS = (2, 3, 4, 8, 16)


class Definitions:
    def __init__(self, binary: Binary) -> None:
        self.annotations = Annotations(binary)
        self.version = binary.version
        self.meanings: dict[int, Any] = {}
        self._sets = {each.result: each.operands[0] for each in binary.all("ExtInstImport")}
        self._pointers = {each.result: each for each in binary.all("TypePointer")}
        self._structs = {each.result: Struct() for each in binary.all("TypeStruct")}
        self._extents: dict[int, tuple[int, int]] = {}  # depth, and parts when written out in full

    def type(self, id: int) -> Type:
        found = self.meanings.get(id)
        if not isinstance(found, Type):
            raise invalid(f"%{id} is used as a type, and is not one")
        return found

    def value(self, id: int) -> Value:
        found = self.meanings.get(id)
        if not isinstance(found, Value):
            raise invalid(f"%{id} is used as a value where it is not defined as one")
        return found

    def operands(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        meanings = self.meanings
        try:
            return tuple([meanings[each] if type(each) is Id else each for each in operands])
        except KeyError as error:
            raise invalid(f"%{error.args[0]} is used where it is not defined") from None

    def decorations(self, subject: Subject) -> tuple[Decoration, ...]:
        found = self.annotations.of(subject)
        return found and tuple(map(self.operands, without(found, _HINTS_WITH_IDS)))

    def operation(self, statement: Statement) -> tuple[str, tuple[Any, ...]]:
        """An instruction's opcode and operands, as the IR writes them."""
        if statement.op != "ExtInst":
            return statement.op, self.operands(statement.operands)
        name, number = self._sets[statement.operands[0]], statement.operands[1]
        operands = self.operands(statement.operands[2:])
        if prefix := grammar.SET_PREFIXES.get(name):
            return f"{prefix}.{name_of(prefix, number)}", operands
        return "ExtInst", (name, number, *operands)

    def define(self, statement: Statement) -> Any:
        """Reads an instruction that stands outside functions, or a variable or an OpUndef inside one."""
        op, _, result, operands = statement
        if op == "TypeForwardPointer":
            return self._forward_pointer(operands[0])
        self._measure(statement)
        made: Type | Value
        if op.startswith("Type"):
            made = self._type(statement)
        elif op == "Variable":
            made = self._variable(statement)
        else:
            made = self._constant(statement) or self.global_instruction(statement)
        self.meanings[result] = made
        return made

    def global_instruction(self, statement: Statement) -> Global:
        op, operands = self.operation(statement)
        type = self.type(statement.type) if statement.type else VOID
        result = statement.result
        return Global(op, type, operands, self.decorations(result), name=self.annotations.name(result))

    def _measure(self, statement: Statement) -> None:
        inner = [self._extents.get(each, (0, 1)) for each in ids_in(statement.operands)]
        depth = 1 + max((each[0] for each in inner), default=0)
        is_shared = statement.op in ("SpecConstantOp", "ExtInst", "TypePointer", "TypeFunction")
        parts = 1 if is_shared else 1 + sum(each[1] for each in inner)
        if depth > DEEPEST_DEFINITION:
            raise InputError(TOO_DEEP)
        if parts > MOST_PARTS:
            raise InputError(f"a nested type or constant has more than the limit of {MOST_PARTS:,} parts")
        self._extents[statement.result] = depth, parts

    def _forward_pointer(self, id: int) -> None:
        pointer = self._pointers.get(id)
        if pointer is None or pointer.operands[1] not in self._structs:
            raise invalid("an OpTypeForwardPointer does not declare a pointer to a struct")
        storage = name_of("StorageClass", pointer.operands[0])
        self.meanings[id] = Pointer(storage, self._structs[pointer.operands[1]], self._stride(id))

    def _stride(self, id: int) -> int | None:
        found = decoration(self.annotations.of(id), "ArrayStride")
        return found[0] if found else None

    def _type(self, statement: Statement) -> Type:
        op, _, result, operands = statement
        if op in ("TypeVoid", "TypeBool"):
            return VOID if op == "TypeVoid" else BOOL
        if op in ("TypeInt", "TypeFloat"):
            if operands[0] not in _WIDTHS or (op == "TypeFloat" and operands[0] == 8):
                raise UnsupportedError(f"an Op{op} of {operands[0]:,} bits cannot be rewritten")
            return Int(operands[0], bool(operands[1])) if op == "TypeInt" else Float(*operands)
        if op in ("TypeVector", "TypeMatrix"):
            element = self.type(operands[0])
            fits = isinstance(element, Int | Float | Bool if op == "TypeVector" else Vector)
            if not fits or operands[1] not in _VECTOR_LENGTHS:
                raise invalid(f"an Op{op} has {operands[1]:,} elements of type {element}")
            return (Vector if op == "TypeVector" else Matrix)(element, operands[1])
        if op in ("TypeArray", "TypeRuntimeArray"):
            length = self._length(operands[1]) if op == "TypeArray" else None
            return Array(self.type(operands[0]), length, self._stride(result))
        if op == "TypePointer":
            return Pointer(name_of("StorageClass", operands[0]), self.type(operands[1]), self._stride(result))
        if op == "TypeStruct":
            struct = self._structs[result]
            struct.members = [self._member((result, at), each) for at, each in enumerate(operands)]
            struct.decorations, struct.name = self.decorations(result), self.annotations.name(result)
            return struct
        if op in ("TypeUntypedPointerKHR", "TypeVectorIdEXT"):  # the passes could not see what these hold
            raise UnsupportedError(f"a module that uses Op{op} cannot be rewritten")
        return Opaque(op, self.operands(operands))

    def _length(self, id: int) -> int | Global:
        length = self.value(id)
        if not isinstance(length, Constant | Global) or not isinstance(length.type, Int):
            raise invalid("an array's length is not an integer constant")
        if isinstance(length, Constant) and not 0 < length.bits < 1 << 32:
            raise UnsupportedError(f"an array of {length.bits:,} elements cannot be rewritten")
        return length.bits if isinstance(length, Constant) else length

    def _member(self, subject: Subject, type: int) -> Member:
        decorations = self.decorations(subject)
        offset = decoration(decorations, "Offset")
        others = without(decorations, {"Offset"})
        return Member(self.type(type), offset[0] if offset else None, others, self.annotations.name(subject))

    def _variable(self, statement: Statement) -> Variable:
        """Its decorations are left to the caller, since they may mention a later variable."""
        type, (storage, *initializer) = self.type(statement.type), statement.operands
        if not isinstance(type, Pointer) or type.storage != name_of("StorageClass", storage):
            raise invalid(f"variable %{statement.result} does not have a pointer type of its storage class")
        value = self.value(initializer[0]) if initializer else None
        if value is not None and not isinstance(value, Constant | Global | Variable):
            raise invalid(f"variable %{statement.result} has an initialiser that is not a constant")
        return Variable(type, self.annotations.name(statement.result), (), value)

    def _constant(self, statement: Statement) -> Constant | None:
        op, _, result, operands = statement
        if not op.startswith(("Constant", "Undef")):
            return None
        type = self.type(statement.type)
        if op in ("ConstantTrue", "ConstantFalse"):
            return TRUE if op == "ConstantTrue" else FALSE
        if op == "Constant":
            if not isinstance(type, Int | Float) or len(operands) != (type.width + 31) // 32:
                raise invalid(f"constant %{result} does not fit its type")
            return Constant(type, bits_of(operands, type))
        if op == "ConstantNull":
            return _zero(type)
        if op == "Undef":  # any value will do, and every pass knows what to do with a constant
            is_data = not any(isinstance(each, Pointer | Opaque) for each in nested_types(type))
            return _zero(type) if is_data else None
        parts = self.operands(operands)
        if op == "ConstantCompositeReplicateEXT" and isinstance(type, Vector):
            parts *= type.length
        elif op != "ConstantComposite":
            return None
        if width_of(type) and not (isinstance(type, Vector) and len(parts) == type.length):
            raise invalid(f"constant %{result} does not fit its type")
        return Constant(type, parts) if all(isinstance(part, Constant) for part in parts) else None


def bits_of(words: tuple[int, ...], type: Type) -> int:
    """The bit pattern of a literal number."""
    return (words[0] | (words[1] << 32 if len(words) > 1 else 0)) & (1 << width_of(type)) - 1


def _zero(type: Type) -> Constant:
    if isinstance(type, Vector):
        return Constant(type, (_zero(type.element),) * type.length)
    return Constant(type, 0 if isinstance(type, Int | Float | Bool) else None)
