"""`vector` and `matrix`, and changed copies of what they make."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from caulk._errors import CompileError
from caulk._lang import dtypes, operators
from caulk._lang.complex_numbers.parts import as_type, from_parts, parts_of
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import as_number
from caulk._lang.rows import load
from caulk._lang.values import ArrayRef, Typed, is_complex, is_weak_float
from caulk._lang.vectors import (
    Matrix,
    ShapeError,
    Small,
    Vector,
    elements_of,
    name_of,
    shape_of,
    shaped,
    spread,
)


def of_one_type(context: Context, value: Any) -> Any:
    """Nested tuples of numbers as a vector or a matrix, promoted as in a sum. Weak numbers stay weak."""
    elements = elements_of(value)
    parts = [part for each in elements for part in parts_of(each)[: 1 + is_complex(each)]]
    typed = [each for each in parts if isinstance(each, Typed)]
    has_complex, convert = any(map(is_complex, elements)), as_number
    is_inexact = has_complex or any(map(is_weak_float, parts))
    if any(dtypes.is_float(each.dtype) for each in typed) or (typed and not is_inexact):
        dtype = operators.common_dtype(context, *parts)
        convert = partial(as_type, context, dtype=dtypes.complex_dtype(dtype) if has_complex else dtype)
    elif has_complex:
        return shaped(shape_of(value), (from_parts(context, *parts_of(each)) for each in elements))
    elif is_inexact:
        return shaped(shape_of(value), (from_parts(context, each, 0).real for each in elements))
    return shaped(shape_of(value), map(convert, elements))


def read_arrays(context: Context, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        raise CompileError(
            "this array is not an argument of the kernel",
            hint="Pass it as one, or make the vector or matrix outside the kernel.",
        )
    if isinstance(value, tuple):
        return tuple(read_arrays(context, each) for each in value)
    return load(context, value) if isinstance(value, ArrayRef) else value


def _as_vector(parts: tuple[Any, ...], size: int | None) -> Any:
    if not parts or any(len(shape_of(each)) > 1 for each in parts):
        raise ShapeError("a vector is made from numbers, or from a row")
    if size is not None and (type(size) is not int or size < 1):
        raise ShapeError("a vector's size must be a positive integer that is known while compiling")
    elements = elements_of(parts)
    if size is not None and not shape_of(parts[0]) and len(parts) == 1:
        elements *= size
    if size is not None and (size > len(elements) or (size < len(elements) and len(parts) > 1)):
        raise ShapeError(f"a vector of {size} cannot be made from {len(elements)} numbers")
    return elements[:size]


def _as_matrix(rows: tuple[Any, ...]) -> Any:
    found = rows[0] if len(rows) == 1 else rows
    if len(shape_of(found)) != 2:
        raise ShapeError(f"a matrix is made from rows, not from {name_of(found)}")
    return found


def _in_python(value: Any) -> Any:
    elements = elements_of(value)
    if not all(isinstance(each, int | float | complex | np.generic) for each in elements):
        raise TypeError("outside a kernel, a vector or a matrix is made from Python's or NumPy's numbers")
    is_typed = any(isinstance(each, np.generic) for each in elements)
    common = np.array(elements, np.result_type(*elements))
    return shaped(shape_of(value), common if is_typed else common.tolist())


def _vector(context: Context, *numbers: Any, size: Any = None) -> Any:
    if len(numbers) == 1 and isinstance(numbers[0], ArrayRef) and numbers[0].shape and type(size) is int:
        return load(context, numbers[0], size)
    return of_one_type(context, _as_vector(read_arrays(context, numbers), size))


@Builtin.standing_for(_vector)
def vector(*numbers: Any, size: int | None = None) -> Vector:
    """A vector of some numbers, or of a row of an array. Vectors among the numbers are joined.

    With `size`, it takes only the start of a row, or repeats a single number.
    """
    return _in_python(_as_vector(numbers, size))  # type: ignore[no-any-return]


@Builtin.standing_for(lambda context, *rows: of_one_type(context, _as_matrix(read_arrays(context, rows))))
def matrix(*rows: Any) -> Matrix:
    """A matrix of some rows, given together or one by one, or of a 2-D part of an array."""
    return _in_python(_as_matrix(rows))  # type: ignore[no-any-return]


def replaced(context: Context, whole: Small, key: Any, value: Any, choose: Callable[..., Any]) -> Any:
    """`whole`, with `value` at `key`. `choose(index, positions, yes, no)` decides on a run-time index."""
    keys = key if isinstance(key, tuple) else (key,)
    if len(keys) > whole.ndim:
        raise ShapeError(
            f"{name_of(whole)} cannot take {len(keys)} indexes; to choose among its elements, use ck.where"
        )
    known = tuple(each if isinstance(each, int | slice) else 0 for each in keys)
    elements, shape = list(elements_of(whole)), whole.shape
    places = np.arange(len(elements)).reshape(shape)
    try:
        written = np.shape(places[known])
    except (IndexError, TypeError):
        raise ShapeError(f"{name_of(whole)} has no item {', '.join(map(str, known))}") from None
    numbers = spread(value, written)
    if isinstance(parts_of(elements[0])[0], Typed):
        numbers = tuple(as_type(context, each, elements[0].dtype) for each in numbers)
    varying = [axis for axis, each in enumerate(keys) if each is not known[axis]]
    for positions in np.ndindex(*(shape[axis] for axis in varying)):
        fixed: dict[int, Any] = dict(enumerate(known)) | dict(zip(varying, positions, strict=True))
        for place, number in zip(np.ravel(places[tuple(fixed.values())]), numbers, strict=True):
            for axis in varying:
                number = choose(keys[axis], (fixed[axis], fixed[axis] - shape[axis]), number, elements[place])
            elements[place] = number
    return of_one_type(context, shaped(shape, elements))
