"""IR types. All but structs are interned, so `is` compares them; types carry their memory layout."""

import threading
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, dataclass_transform
from weakref import WeakValueDictionary

# A decoration is its SPIR-V name followed by its operands: ("Binding", 2), ("BuiltIn", "WorkgroupId").
Decoration = tuple[Any, ...]

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_instances_lock = threading.RLock()


@dataclass_transform(eq_default=False)
class Interned(type):
    """Makes a dataclass return the same object for the same positional arguments."""

    def __call__(cls, *args: Any) -> Any:
        found = _instances.get((cls, *args))
        if found is None:
            made = super().__call__(*args)
            with _instances_lock:
                found = _instances.setdefault((cls, *vars(made).values()), made)
                _instances[(cls, *args)] = found
        return found


class Type:
    def parts(self) -> tuple["Type", ...]:
        """The types that this one directly mentions."""
        return ()


@dataclass(eq=False, repr=False)
class Void(Type, metaclass=Interned):
    def __repr__(self) -> str:
        return "void"


@dataclass(eq=False, repr=False)
class Bool(Type, metaclass=Interned):
    def __repr__(self) -> str:
        return "bool"


@dataclass(eq=False, repr=False)
class Int(Type, metaclass=Interned):
    """Opcodes decide signedness. Caulk's own code is all unsigned; `signed` preserves a foreign module's."""

    width: int
    signed: bool = False

    def __repr__(self) -> str:
        return f"{'s' if self.signed else 'i'}{self.width}"


@dataclass(eq=False, repr=False)
class Float(Type, metaclass=Interned):
    width: int
    encoding: int | None = None  # SPIR-V's FPEncoding; None is IEEE 754

    def __repr__(self) -> str:
        return f"{'' if self.encoding is None else 'b'}f{self.width}"


@dataclass(eq=False, repr=False)
class Sequence(Type, metaclass=Interned):
    element: Type
    length: Any  # an int; for an array also a specialisation constant, or None for the rest of the buffer

    def parts(self) -> tuple[Type, ...]:
        return (self.element,)


@dataclass(eq=False, repr=False)
class Vector(Sequence):
    def __repr__(self) -> str:
        return f"{self.element}x{self.length}"


@dataclass(eq=False, repr=False)
class Matrix(Sequence):
    """`length` columns, each a vector of type `element`."""

    def __repr__(self) -> str:
        return f"matrix<{self.element}, {self.length}>"


@dataclass(eq=False, repr=False)
class Array(Sequence):
    stride: int | None = None

    def __repr__(self) -> str:
        return f"{self.element}[{self.length if isinstance(self.length, int) else ''}]"


class Member(NamedTuple):
    type: Type
    offset: int | None = None
    decorations: tuple[Decoration, ...] = ()
    name: str = ""


@dataclass(eq=False, repr=False)
class Struct(Type):
    """Compared by identity, and filled in after creation so that it can point to itself."""

    members: list[Member] = field(default_factory=list)
    decorations: tuple[Decoration, ...] = ()
    name: str = ""

    def parts(self) -> tuple[Type, ...]:
        return tuple(member.type for member in self.members)

    def __repr__(self) -> str:
        return f"struct {self.name}".rstrip()


@dataclass(eq=False, repr=False)
class Pointer(Type, metaclass=Interned):
    storage: str  # a SPIR-V storage class
    pointee: Type
    stride: int | None = None

    def parts(self) -> tuple[Type, ...]:
        return (self.pointee,)

    def __repr__(self) -> str:
        return f"{self.storage}*{self.pointee}"


@dataclass(eq=False, repr=False)
class Opaque(Type, metaclass=Interned):
    """A type that only its own instructions look into, such as an image or a cooperative matrix."""

    op: str
    operands: tuple[Any, ...] = ()

    def parts(self) -> tuple[Type, ...]:
        return tuple(operand for operand in self.operands if isinstance(operand, Type))

    def __repr__(self) -> str:
        return f"{self.op.removeprefix('Type')}<{', '.join(map(str, self.operands))}>"


VOID, BOOL = Void(), Bool()
U16, U32, U64 = Int(16), Int(32), Int(64)
F16, BF16, F32, F64 = Float(16), Float(16, 0), Float(32), Float(64)
PAIR, TRIPLE = Vector(U32, 2), Vector(U32, 3)


def scalar_of(type: Type) -> Type:
    return type.element if isinstance(type, Vector) else type


def lanes_of(type: Type) -> int:
    return int(type.length) if isinstance(type, Vector) else 1


def vector_of(element: Type, lanes: int) -> Type:
    return element if lanes == 1 else Vector(element, lanes)


def width_of(type: Type) -> int:
    """The bits in a number, or in each lane of a vector; 0 for anything else."""
    scalar = scalar_of(type)
    return scalar.width if isinstance(scalar, Int | Float) else 0


def part_of(type: Type, index: int) -> Type:
    """The type that indexing a composite gives."""
    return type.members[index].type if isinstance(type, Struct) else type.parts()[0]


def length_of(type: Type) -> Any:
    """How many parts a composite has. It is no int where the host chooses it."""
    return len(type.members) if isinstance(type, Struct) else getattr(type, "length", None)


def without_arrays(type: Type) -> Type:
    return without_arrays(type.element) if isinstance(type, Array) else type


def type_name(scalar: Type) -> str:
    """What NumPy calls it."""
    if isinstance(scalar, Int):
        return f"{'' if scalar.signed else 'u'}int{scalar.width}"
    if isinstance(scalar, Float):
        return "bfloat16" if scalar is BF16 else f"float{scalar.width}"
    return "bool"


def nested_types(type: Type, *, through_pointers: bool = True) -> Iterator[Type]:
    """`type` and every type inside it, each once."""
    seen, pending = {type}, [type]
    while pending:
        current = pending.pop()
        yield current
        if through_pointers or not isinstance(current, Pointer):
            fresh = [part for part in dict.fromkeys(current.parts()) if part not in seen]
            seen.update(fresh)
            pending += fresh


def values_in(type: Type) -> tuple[Any, ...]:
    """The constants that a type directly mentions: an array's specialised length, a matrix's sizes."""
    operands = (
        (type.length,) if isinstance(type, Array) else type.operands if isinstance(type, Opaque) else ()
    )
    return tuple(each for each in operands if not isinstance(each, Type | int | str | None))


def natural_size(type: Type) -> int:
    """The bytes that a value takes with no padding, which is a lower bound on what a driver gives it."""
    if isinstance(type, Sequence):
        return natural_size(type.element) * (type.length if isinstance(type.length, int) else 1)
    if isinstance(type, Struct):
        return sum(map(natural_size, type.parts()))
    return 8 if isinstance(type, Pointer) else width_of(type) // 8 or 4


def decoration(decorations: tuple[Decoration, ...], name: str) -> Decoration | None:
    """The operands of the decoration called `name`, or None where it is absent."""
    return next((found[1:] for found in decorations if found[0] == name), None)


def without(decorations: tuple[Decoration, ...], names: Container[str]) -> tuple[Decoration, ...]:
    return tuple(each for each in decorations if each[0] not in names)
