"""What a name can hold at run time."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from caulk._errors import CompileError
from caulk._ir.nodes import Value, Variable
from caulk._ir.types import Array, Member, Pointer, Struct, Type, lanes_of, natural_size
from caulk._lang.dtypes import FLOAT32, DType, complex_dtype, is_float
from caulk._lang.precision import TypeVariable
from caulk._lang.records import fields_of, record_class

COMPILE_TIME = "a compile-time value"
Const = Annotated[Any, COMPILE_TIME]
"""Annotates a kernel parameter whose value is compiled in: a number, tuple, dtype or `@ck.func`."""

# For annotating library code, where Python's type checkers cannot follow the language's rules.
Number = Any
Buffer = Any
Int32 = Annotated[int, np.int32]  # a parameter that takes a Python int


class RunTime:
    __slots__ = ()


@dataclass(eq=False, slots=True)
class Typed(RunTime):
    """A number with a dtype, or a short vector of them."""

    value: Value
    dtype: DType
    python_bool: bool = False  # the result of comparing weak numbers, which adds up as Python's bools do

    @property
    def lanes(self) -> int:
        return lanes_of(self.value.type)


@dataclass(eq=False, slots=True)
class Host(RunTime):
    """A weak number that the host works out for each launch, from scalar arguments and shapes.

    `source` is its Python expression, in terms of `inputs`' names. `value` is what it is for this launch.
    """

    name: str
    source: str
    value: int | float
    inputs: tuple["Host", ...] = ()
    always_within: tuple[int, int] | None = None


@dataclass(eq=False, slots=True)
class WeakInt(RunTime):
    """A Python int that varies on the device, such as a loop counter, known to lie in [least, most].

    `low` is its low word. `wide` is all 64 bits, present where the range exceeds int32. Whichever of the two
    goes unused is removed as dead code, so an index never costs 64-bit arithmetic.
    """

    low: Value
    wide: Value | None
    least: int
    most: int
    dtype: DType | None = None  # that of an integer that it was chosen beside, and that may not hold it
    truncates: "Typed | WeakFloat | None" = None  # for `int(x)`, x: converting that saturates in any width


@dataclass(eq=False, slots=True)
class WeakFloat(RunTime):
    """A Python float that varies on the device. `precision` infers the type that it is held in."""

    value: Value
    variable: TypeVariable

    @property
    def dtype(self) -> DType:
        return self.variable.dtype


@dataclass(eq=False, slots=True)
class Complex(RunTime):
    """Its parts are both weak floats, or both of one dtype."""

    real: Any
    imag: Any

    @property
    def dtype(self) -> DType:
        return complex_dtype(getattr(self.real, "dtype", FLOAT32))


@dataclass(eq=False, slots=True)
class Fragment(RunTime):
    """A subgroup's opaque share of a cooperative matrix."""

    value: Value


@dataclass(eq=False, slots=True)
class Tile(RunTime):
    """A matrix that belongs to the whole group. `values` are the elements that its layout gives this item."""

    shape: tuple[int, ...]
    layout: Any
    values: tuple[Typed | WeakFloat, ...]
    origin: Any = None  # the load, if a product could take it from shared memory

    @property
    def dtype(self) -> DType:
        return self.values[0].dtype


@dataclass(eq=False, slots=True)
class Text(RunTime):
    """An f-string, for `print` and `assert`. Each part is a string, or a value and its format."""

    parts: tuple[str | tuple[Any, str], ...]


@dataclass(eq=False)
class Storage:
    """A buffer, or a shared or private allocation, seen through one variable for each element type."""

    name: str
    space: str  # a SPIR-V storage class
    views: dict[Any, Variable] = field(default_factory=dict)
    label: str = ""  # the first name that the kernel gives a shared or private array

    def view(self, element: Type) -> Variable:
        """A shared or private array has its one view from the start. A buffer gets each when first needed."""
        if element not in self.views:
            block = Struct([Member(Array(element, None, natural_size(element)), 0)], (("Block",),))
            self.views[element] = Variable(Pointer(self.space, block), self.name)
        return self.views[element]


@dataclass(eq=False, slots=True)
class ArrayRef(RunTime):
    """An array in a kernel. Sizes, strides and the offset are weak or typed integers, in elements."""

    storage: Storage
    dtype: DType
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0
    lanes: int = 1  # above 1, each element is a vector
    argument: int | None = None  # its place among the launch's arguments
    indexes: tuple[Typed, ...] = ()  # of the axes that a view has lost


@dataclass(eq=False, slots=True)
class Unusable:
    """Stands for a name that has no single meaning here. Reading it is an error."""

    reason: str
    hint: str = ""

    def error(self, subject: str) -> CompileError:
        return CompileError(f"{subject} {self.reason}", hint=self.hint)


def is_static(value: Any) -> bool:
    return (
        all(map(is_static, fields_of(value))) if isinstance(value, tuple) else not isinstance(value, RunTime)
    )


_WEAK = frozenset((int, float, bool, Host, WeakInt, WeakFloat))
_REAL = _WEAK | {Typed}
_OTHER_NUMBERS = Complex, complex, np.number, np.bool_


def is_weak(value: Any) -> bool:
    return type(value) in _WEAK


def are_numbers(values: Iterable[Any]) -> bool:
    """Whether all are weak or typed real numbers, which most operands are."""
    return _REAL.issuperset(map(type, values))


def at_launch(value: Any) -> Any:
    """The Python number that a `Host` stands for. Any other value stands for itself."""
    return value.value if isinstance(value, Host) else value


def is_weak_float(value: Any) -> bool:
    return type(at_launch(value)) in (float, WeakFloat)


def is_complex(value: Any) -> bool:
    return isinstance(value, (Complex, complex, np.complexfloating))


def is_number(value: Any) -> bool:
    return type(value) in _REAL or isinstance(value, _OTHER_NUMBERS)


def is_integer(value: Any) -> bool:
    """Whether it is a weak or typed integer, or a bool."""
    if isinstance(value, Typed):
        return not is_float(value.dtype)
    return is_weak(value) and not is_weak_float(value)


def is_rebuildable(value: Any) -> bool:
    """Whether it is a list, a tuple or a named tuple, and so has no more to it than its class and items."""
    return type(value) in (list, tuple) or record_class(value) is not tuple


def rebuild_tuple(model: Any, items: Any) -> tuple[Any, ...]:
    """`items` as a tuple of the same class as `model`, which may be a named tuple. No constructor runs."""
    return tuple.__new__(record_class(model), items)


def describe(value: Any) -> str:
    """A value's kind, for error messages."""
    if isinstance(value, Typed | np.generic):
        return f"a value of type {value.dtype}"
    if is_complex(value):
        return "a complex number"
    if is_weak(value):
        return "a Python float" if is_weak_float(value) else "a Python int"
    if isinstance(value, ArrayRef):
        return "a record" if value.dtype.names and not value.shape else "an array"
    if isinstance(value, Tile):
        return (
            f"a {'×'.join(map(str, value.shape))} tile" if value.shape[1:] else f"a tile of {value.shape[0]}"
        )
    if isinstance(value, Text):
        return "an f-string"
    if isinstance(value, tuple) and hasattr(type(value), "_description"):  # a vector or a matrix
        return str(value._description)  # type: ignore[attr-defined]
    if isinstance(value, tuple):
        return f"a tuple of {len(fields_of(value))}" if type(value) is tuple else f"a {type(value).__name__}"
    return "None" if value is None else f"an object of type {type(value).__name__}"
