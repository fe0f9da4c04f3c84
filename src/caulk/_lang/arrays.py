"""Indexing, loads and stores."""

from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from typing import Any

from caulk._errors import CompileError
from caulk._ir import types
from caulk._ir.builder import NO_WRAP
from caulk._ir.nodes import TRUE, Instruction, Value, pointer_type
from caulk._lang import checks, dtypes, operators
from caulk._lang.checks import AccessKind, Index
from caulk._lang.complex_numbers.parts import parts_of
from caulk._lang.context import Context
from caulk._lang.convert import as_number, cast, split_lanes
from caulk._lang.dtypes import BOOL, INT32, UINT8, UINT32, DType
from caulk._lang.records import fields_of
from caulk._lang.values import ArrayRef, Complex, Host, Typed, at_launch, describe, is_weak_float
from caulk._lang.vectors import AXES


def stored_dtype(dtype: DType, space: str) -> DType:
    """A bool is a byte in a buffer, as in NumPy, and a word where only the kernel sees it."""
    if dtype != BOOL:
        return dtype
    return UINT8 if space == "StorageBuffer" else UINT32


def element_type(dtype: DType, lanes: int, space: str) -> types.Type:
    if dtypes.is_complex(dtype):
        return element_type(dtypes.real_dtype(dtype), 2 * lanes, space)
    return types.vector_of(dtypes.IR_TYPES[stored_dtype(dtype, space)], lanes)


def packed_strides(context: Context, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    strides: list[Any] = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, operators.binary(context, "*", size, strides[0]))
    return tuple(strides[: len(shape)])


ATTRIBUTES = ("shape", "dtype", "ndim", "size", "T")


def attribute(context: Context, array: ArrayRef, name: str) -> Any:
    if name in ("shape", "dtype"):
        return getattr(array, name)
    if name == "ndim":
        return len(array.shape)
    if name == "size":
        return reduce(lambda size, axis: operators.binary(context, "*", axis, size), array.shape, 1)
    if name == "T":
        return replace(array, shape=array.shape[::-1], strides=array.strides[::-1])
    if name in ("real", "imag") and dtypes.is_complex(array.dtype):
        return part_of(context, array, name)
    if array.dtype.names:
        return field_of(context, array, name)
    if name in (*AXES,) and len(array.shape) == 1:
        width, at = array.shape[0], AXES.index(name)
        if context.kernel.host.is_within(width, 0, at) if isinstance(width, Host) else width <= at:
            raise CompileError(f"a row of {at_launch(width)} has no .{name}")
        return read(context, array, at)
    raise CompileError(f"an array in a kernel has no .{name}", hint="It has shape, dtype, ndim, size and T.")


def _indexes(index: Any) -> tuple[Any, ...]:
    return fields_of(index) if isinstance(index, tuple) else (index,)


def _position(context: Context, index: Any, size: Any) -> Value:
    if isinstance(index, slice) or index is None or index is ...:
        raise CompileError(
            "an array in a kernel is indexed by integers only",
            hint="Slice it before the launch. A whole row is a[i], and ck.vector(a[i]) can be sliced.",
        )
    index = as_number(index)
    if is_weak_float(index) or (isinstance(index, Typed) and not dtypes.is_integer(index.dtype)):
        raise CompileError(
            f"an index must be an integer, not {describe(index)}", hint="Convert it with int(…)."
        )
    if isinstance(index, int):
        if isinstance(size, int) and not -size <= index < size:
            raise CompileError(f"index {index} is out of bounds for an axis of size {size}")
        if index < 0:
            index = operators.binary(context, "+", size, index)
    return cast(context, index, INT32).value


def _locate(context: Context, array: ArrayRef, given: tuple[Any, ...]) -> tuple[list[Index], Value, Value]:
    """The indexes, the offset that they lead to, and whether they are in bounds. If not, the offset is 0."""
    builder = context.builder
    offset, indexes = cast(context, array.offset, INT32).value, []
    for index, size, stride in zip(given, array.shape, array.strides, strict=False):
        indexes.append(Index(index, _position(context, index, size)))
        step = builder.multiply(indexes[-1].position, cast(context, stride, INT32).value, NO_WRAP)
        offset = builder.add(offset, step, NO_WRAP)
    inside = checks.check_bounds(context, array, indexes)
    return indexes, builder.select(inside, offset, 0), inside


def _element(context: Context, array: ArrayRef, index: Any, kind: AccessKind) -> tuple[Value, Value]:
    """A pointer, and whether the index is in bounds. One index more than there are axes picks a lane."""
    given, rank = _indexes(index), len(array.shape)
    if len(given) != rank and not (array.lanes > 1 and len(given) == rank + 1):
        raise CompileError(
            f"this array has {rank} dimension(s), but {len(given)} index(es) are given",
            hint="A whole row takes a vector." * (len(given) == rank - 1),
        )
    if kind != "write" and array.argument is not None and array.argument not in context.kernel.read:
        context.kernel.read.append(array.argument)
    if kind != "read" and array.argument is not None:
        context.kernel.written.setdefault(array.argument, context.builder.location)
    indexes, offset, inside = _locate(context, array, given)
    path = [offset, *(_position(context, lane, array.lanes) for lane in given[rank:])]
    element = element_type(array.dtype, array.lanes, array.storage.space)
    view = array.storage.view(element)
    checks.announce(context, kind, array, element, path, indexes)
    member = [0] if array.storage.space == "StorageBuffer" else []
    pointer = context.builder.access(view, *member, *path)
    if array.argument is not None and (accesses := context.kernel.accesses) is not None:
        assert isinstance(pointer, Instruction)
        pointer = context.builder.append(
            pointer.op, pointer.type, pointer.operands
        )  # two arrays may share one
        accesses[pointer] = array.argument
    return pointer, inside


def pointer_to(context: Context, array: ArrayRef, index: Any, kind: AccessKind = "read") -> Value:
    """The kind is "atomic" for any instruction that writes and answers for its own ordering."""
    return _element(context, array, index, kind)[0]


def read(context: Context, array: ArrayRef, index: Any) -> Any:
    """An element, or with too few indexes a view. One record is a view too."""
    used = len(_indexes(index))
    if used < len(array.shape) or (array.dtype.names and used == len(array.shape)):
        located, offset, _ = _locate(context, array, _indexes(index))
        indexes = (*array.indexes, *(Typed(each.position, INT32) for each in located))
        shape, strides = array.shape[used:], array.strides[used:]
        return replace(array, shape=shape, strides=strides, offset=Typed(offset, INT32), indexes=indexes)
    stored = Typed(
        context.builder.load(pointer_to(context, array, index)),
        stored_dtype(array.dtype, array.storage.space),
    )
    if dtypes.is_complex(array.dtype):
        return Complex(*split_lanes(context, Typed(stored.value, dtypes.real_dtype(array.dtype))))
    return cast(context, cast(context, stored, UINT32), BOOL) if array.dtype == BOOL else stored


def write(context: Context, array: ArrayRef, index: Any, value: Any) -> None:
    builder = context.builder
    pointer, inside = _element(context, array, index, "write")
    if dtypes.is_complex(array.dtype):
        part = dtypes.real_dtype(array.dtype)
        typed = Typed(builder.join([cast(context, each, part).value for each in parts_of(value)]), part)
    else:
        typed = cast(context, value, array.dtype)
    if array.dtype == BOOL:
        typed = cast(context, cast(context, typed, UINT32), stored_dtype(BOOL, array.storage.space))
    lanes = types.lanes_of(pointer_type(pointer).pointee)
    if typed.lanes not in (1, lanes):
        raise CompileError(f"a vector of {typed.lanes} cannot be stored in an element of {lanes}")
    stored = typed.value if typed.lanes == lanes else builder.splat(typed.value, lanes)
    with nullcontext() if inside is TRUE else builder.when(inside):
        builder.store(pointer, stored)


def part_of(context: Context, array: ArrayRef, name: str) -> ArrayRef:
    """The "real" or "imag" parts of a complex buffer, as a view."""
    part = dtypes.real_dtype(array.dtype)
    return _inside_elements(context, array, part, part.itemsize * (name == "imag"))


def field_of(context: Context, array: ArrayRef, name: str) -> ArrayRef:
    """One field of each record, as a view. The axes of the field follow the array's."""
    if name not in (names := array.dtype.names or ()):
        hint = f"It has {', '.join(names)}." if names else ""
        raise CompileError(f"this {'array' if array.shape else 'record'} has no field {name!r}", hint=hint)
    field, start = array.dtype.fields[name][:2]  # type: ignore[index]
    view = _inside_elements(context, array, field.base, start)
    strides = (each * _span(field.base) for each in packed_strides(context, field.shape))
    return replace(view, shape=(*view.shape, *field.shape), strides=(*view.strides, *strides))


def unit_of(dtype: DType) -> int:
    """The bytes that an array's strides and offset count in. For records, those of their widest number."""
    return dtypes.widest_number(dtype) if dtype.names else dtype.itemsize


def _span(dtype: DType) -> int:
    return dtype.itemsize // unit_of(dtype)


def in_own_units(context: Context, array: ArrayRef) -> ArrayRef:
    """An argument, whose strides and offset the host gives in whole elements."""
    return _rescaled(context, array, _span(array.dtype)) if array.dtype.names else array


def _rescaled(context: Context, array: ArrayRef, ratio: int) -> ArrayRef:
    offset, *strides = (
        operators.binary(context, "*", each, ratio) for each in (array.offset, *array.strides)
    )
    return replace(array, strides=tuple(strides), offset=offset)


def _inside_elements(context: Context, array: ArrayRef, dtype: DType, start: int) -> ArrayRef:
    """A view of what lies `start` bytes into each element."""
    if array.storage.space != "StorageBuffer":
        raise CompileError("only an argument has views of its elements' parts", hint="Read an element whole.")
    view = _rescaled(context, array, unit_of(array.dtype) // unit_of(dtype))
    return replace(
        view, dtype=dtype, offset=operators.binary(context, "+", view.offset, start // unit_of(dtype))
    )


def static_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(as_number(size) for size in _indexes(shape))
    sizes = tuple(getattr(size.value, "bits", size) if isinstance(size, Typed) else size for size in sizes)
    if not all(type(size) is int for size in sizes):
        raise CompileError(
            "this shape must be made of integers that are known while compiling",
            hint="Use a literal, a constant from the enclosing scope, or a parameter annotated ck.Const.",
        )
    if not all(0 < size < 2**31 for size in sizes):
        raise CompileError(f"{sizes} is not a possible shape")
    return sizes
