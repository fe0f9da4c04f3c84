"""Vectors and small matrices that belong to one item, with NumPy's broadcasting and indexing.

A vector is a tuple of numbers, and a matrix a tuple of vectors, so they pass through loops, branches and
launches as any tuple does, and the IR sees only their elements. They also compute in ordinary Python.
"""

import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeGuard

import numpy as np

from caulk._lang.records import fields_of
from caulk._lang.source import Func, func
from caulk._lang.symbols import BINARY, COMPARISONS, UNARY
from caulk._lang.values import Number

AXES = "xyzw"
LONGEST = 32  # of an axis


class ShapeError(ValueError):
    """In a kernel it becomes a `CompileError`."""


class _NoItemError(ShapeError, IndexError):
    pass


def _component(at: int) -> Any:
    def read(vector: "Vector") -> Number:
        if at >= len(vector):
            raise AttributeError(f"a vector of {len(vector)} has no .{AXES[at]}")
        return vector[at]

    return property(read, doc=f"Element {at}.")


class Small(tuple[Any, ...]):
    __slots__ = ()
    __array_priority__ = 1.0  # so that a NumPy scalar leaves its operators to these
    __hash__ = tuple.__hash__

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return shape_of(self)

    @property
    def _description(self) -> str:
        return name_of(self)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return len(elements_of(self))

    @property
    def real(self) -> Self:
        """The real parts."""
        return broadcast(operator.attrgetter("real"), self)  # type: ignore[no-any-return]

    @property
    def imag(self) -> Self:
        """The imaginary parts."""
        return broadcast(operator.attrgetter("imag"), self)  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        """That of the elements, unless they are Python's numbers."""
        return elements_of(self)[0].dtype

    @func
    def astype(self, dtype: Any) -> Self:
        """With each element converted."""
        convert = np.dtype(dtype).type
        return shaped(self.shape, tuple(convert(each) for each in elements_of(self)))  # type: ignore[no-any-return]

    @func
    def copy(self) -> Self:
        """The same value, since nothing can change it."""
        return self

    @func
    def conj(self) -> Self:
        """With each element's complex conjugate."""
        return shaped(self.shape, tuple(each.conjugate() for each in elements_of(self)))  # type: ignore[no-any-return]

    conjugate = conj

    @func
    def sum(self, axis: int | None = None) -> Number:
        """The sum of all the elements, or along an axis."""
        return _reduced(total, self, axis)

    @func
    def prod(self, axis: int | None = None) -> Number:
        """The product of all the elements, or along an axis."""
        return _reduced(_multiplied, self, axis)

    @func
    def mean(self, axis: int | None = None) -> Number:
        """The mean of all the elements, or along an axis."""
        return self.sum(axis) / (self.size if axis is None else self.shape[axis])

    @func
    def min(self, axis: int | None = None) -> Number:
        """The least of all the elements, or along an axis."""
        return _reduced(min, self, axis)

    @func
    def max(self, axis: int | None = None) -> Number:
        """The greatest of all the elements, or along an axis."""
        return _reduced(max, self, axis)

    @func
    def any(self, axis: int | None = None) -> Number:
        """Whether any element is true, of all or along an axis."""
        return _reduced(any, self, axis)

    @func
    def all(self, axis: int | None = None) -> Number:
        """Whether every element is true, of all or along an axis."""
        return _reduced(all, self, axis)

    @func
    def dot(self, other: Any) -> Any:
        """The same as `self @ other`."""
        return product(self, as_small(other))

    def __matmul__(self, other: Any) -> Any:
        return product(self, as_small(other))

    def __rmatmul__(self, other: Any) -> Any:
        return product(as_small(other), self)

    def __getitem__(self, key: Any) -> Any:
        return indexed(self, key, operator.getitem)

    def __bool__(self) -> NoReturn:
        raise ShapeError(f"{name_of(self)} is neither true nor false; use .any() or .all()")

    def __repr__(self) -> str:
        return f"{type(self).__name__.lower()}({_nested(self)!r})"

    if TYPE_CHECKING:  # the loop below the classes defines these

        def _unary(self) -> Self: ...
        def _binary(self, other: Any) -> Self: ...

        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = _binary
        __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _binary  # type: ignore[assignment]


class Vector(Small):
    """A few numbers of one type, with NumPy's operators. `ck.vector` makes one."""

    __slots__ = ()
    x, y, z, w = _component(0), _component(1), _component(2), _component(3)

    @property
    def T(self) -> "Vector":
        """The vector itself."""
        return self


class Matrix(Small):
    """A few rows, each a vector, with NumPy's operators. `ck.matrix` makes one."""

    __slots__ = ()

    @property
    def T(self) -> "Matrix":
        """The transpose."""
        return Matrix(map(Vector, zip(*self, strict=True)))

    @func
    def diagonal(self) -> Vector:
        """The elements whose row and column are the same."""
        return Vector(tuple(self[at, at] for at in range(min(self.shape))))

    @func
    def trace(self) -> Number:
        """The sum of the diagonal."""
        return self.diagonal().sum()


def _define_operators() -> None:
    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(Small, f"__{name}__", method)

    for each in UNARY.values():
        define(each.method, lambda self, apply=each.function: broadcast(apply, self))
    for symbol, each in (BINARY | COMPARISONS).items():
        if symbol not in ("@", "divmod"):
            define(each.method, lambda self, other, apply=each.function: broadcast(apply, self, other))
            if symbol in BINARY:
                define(
                    "r" + each.method, lambda self, other, apply=each.function: broadcast(apply, other, self)
                )


_define_operators()
METHODS = {name for name, member in (vars(Small) | vars(Matrix)).items() if isinstance(member, Func)}


def is_small(value: Any) -> TypeGuard[Small]:
    return isinstance(value, Small)


def shape_of(value: Any) -> tuple[int, ...]:
    """That of a number, or of nested tuples."""
    if not isinstance(value, tuple | list | np.ndarray):
        return ()
    inner = {shape_of(each) for each in fields_of(value)}
    if len(inner) != 1:
        raise ShapeError("these rows have different lengths" if inner else "a vector cannot be empty")
    return len(fields_of(value)), *inner.pop()


def name_of(value: Any) -> str:
    shape = shape_of(value)
    return (
        f"a {'×'.join(map(str, shape))} matrix"
        if shape[1:]
        else f"a vector of {shape[0]}"
        if shape
        else "a number"
    )


def elements_of(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list | np.ndarray):
        return (value,)
    return tuple(element for each in fields_of(value) for element in elements_of(each))


def shaped(shape: tuple[int, ...], elements: Iterable[Any]) -> Any:
    """The inverse of `elements_of`."""
    found = tuple(elements)
    if len(shape) > 2 or max(shape, default=0) > LONGEST:
        raise ShapeError(f"a vector or matrix has at most two axes of {LONGEST}, not the shape {shape}")
    if len(shape) < 2:
        return Vector(found) if shape else found[0]
    return Matrix(Vector(found[start : start + shape[1]]) for start in range(0, len(found), shape[1]))


def as_small(value: Any) -> Any:
    """Nested tuples as a vector or a matrix. A number stays as it is."""
    return value if is_small(value) else shaped(shape_of(value), elements_of(value))


def spread(value: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The elements of a value that is broadcast to a shape."""
    elements = elements_of(value)
    try:
        places = np.broadcast_to(np.arange(len(elements)).reshape(shape_of(value)), shape)
    except ValueError:
        raise ShapeError(f"{name_of(value)} cannot be broadcast to the shape {shape}") from None
    return tuple(elements[at] for at in places.flat)


def broadcast(operation: Callable[..., Any], *operands: Any) -> Any:
    """`operation` of each element, as NumPy would apply it."""
    shapes = list(map(shape_of, operands))
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        shown = " and ".join(name_of(each) for each in operands if shape_of(each))
        raise ShapeError(f"{shown} cannot be broadcast together") from None
    return shaped(shape, map(operation, *(spread(each, shape) for each in operands)))


def indexed(value: Any, key: Any, pick: Callable[[tuple[Any, ...], Any], Any]) -> Any:
    """`value[key]`, where `pick` takes one item, or a slice, of a plain tuple."""
    keys = fields_of(key) if isinstance(key, tuple) else (key,)
    if len(keys) > len(shape_of(value)):
        raise ShapeError(f"{name_of(value)} cannot take {len(keys)} indexes")
    if not keys:
        return value
    if isinstance(keys[0], int) and not -len(value) <= keys[0] < len(value):
        raise _NoItemError(f"{name_of(value)} has no item {keys[0]}")
    found = pick(fields_of(value), keys[0])
    if isinstance(keys[0], slice):
        return as_small(tuple(indexed(each, keys[1:], pick) for each in found))
    return indexed(found, keys[1:], pick)


def _nested(value: Any) -> Any:
    return list(map(_nested, value)) if is_small(value) else value


def _check_product(a: Any, b: Any) -> None:
    if not shape_of(a) or shape_of(a)[-1:] != shape_of(b)[:1]:
        raise ShapeError(f"{name_of(a)} and {name_of(b)} have no product")


def _lines(value: Small, axis: Any) -> Any:
    """The shape that is left without an axis, and for each place in it the elements along that axis."""
    if axis is not None and (type(axis) is not int or not -value.ndim <= axis < value.ndim):
        raise ShapeError(f"the axis of {name_of(value)} must be None or a constant below {value.ndim}")
    if axis is None or not isinstance(value, Matrix):
        return (), (elements_of(value),)
    lines = value if axis % 2 else value.T
    return (len(lines),), tuple(map(elements_of, lines))


@func
def _reduced(combine: Any, value: Small, axis: Any) -> Any:
    shape, lines = _lines(value, axis)
    return shaped(shape, tuple(combine(each) for each in lines))


@func
def _multiplied(values: Any) -> Number:
    found = values[0]
    for each in values[1:]:
        found = found * each
    return found


@func
def total(values: Any) -> Number:
    return sum(values[1:], values[0])


@func
def product(a: Any, b: Any) -> Any:
    _check_product(a, b)
    if isinstance(a, Matrix):
        return as_small(tuple(product(row, b) for row in a))
    return total(tuple(x * y for x, y in zip(a, b, strict=True)))
