"""Linear algebra on vectors and small matrices. Each function also takes rows of arrays, and tuples."""

import math
from typing import Any

from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.vectors import matrix, of_one_type, read_arrays, vector
from caulk._lang.complex_numbers.arithmetic import conjugate
from caulk._lang.context import Builtin
from caulk._lang.source import func
from caulk._lang.values import Number, is_complex, is_number
from caulk._lang.vectors import (
    Matrix,
    ShapeError,
    Small,
    Vector,
    as_small,
    elements_of,
    name_of,
    product,
    total,
)

_LARGEST_BY_COFACTORS = 4


@Builtin.standing_for(lambda context, value: of_one_type(context, read_arrays(context, value)))
def _small(value: Any) -> Any:
    return as_small(value)


@func
def dot(a: Any, b: Any) -> Any:
    """The sum of the products of two vectors' elements. With a matrix, `a @ b`."""
    return product(_small(a), _small(b))


def _check_cross(a: Vector, b: Vector) -> None:
    if len(a) != len(b) or len(a) not in (2, 3):
        raise ShapeError(f"{name_of(a)} and {name_of(b)} have no cross product")


@func
def cross(a: Any, b: Any) -> Any:
    """The cross product of two vectors of 3. For two vectors of 2, the one element that is not zero."""
    a, b = vector(a), vector(b)
    _check_cross(a, b)
    z = a.x * b.y - a.y * b.x
    return z if len(a) == 2 else Vector((a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, z))


@func
def norm(a: Any) -> Number:
    """The square root of the sum of the squared magnitudes of the elements."""
    squares = tuple((x * conjugate(x)).real if is_complex(x) else x * x for x in elements_of(_small(a) / 1))
    return math.sqrt(total(squares))


@func
def normalize(a: Any) -> Vector:
    """A vector divided by its norm. A vector of zeros stays so."""
    length = norm(a)
    return vector(a) * (0 if length == 0 else 1 / length)


@func
def outer(a: Any, b: Any) -> Matrix:
    """The matrix of the products `a[i] * b[j]`."""
    row = vector(b)
    return Matrix(tuple(each * row for each in vector(a)))


def _square(m: Matrix) -> Matrix:
    if m.shape[0] != m.shape[1]:
        raise ShapeError(f"a square matrix is needed, not {name_of(m)}")
    return m


def _without(m: Matrix, row: int, column: int) -> Any:
    rows = [(*each,) for at, each in enumerate(m) if at != row]
    return Matrix(Vector(each[:column] + each[column + 1 :]) for each in rows)


@func
def _cofactor(m: Matrix, row: int, column: int) -> Number:
    minor = _expanded(_without(m, row, column)) if len(m) > 1 else 1
    return -minor if (row + column) % 2 else minor


@func
def _expanded(m: Matrix) -> Number:
    return total(tuple(m[0, at] * _cofactor(m, 0, at) for at in range(len(m))))


@func
def _eliminated(rows: Any) -> Any:
    """The determinant, and the rows after Gauss-Jordan elimination with partial pivoting."""
    determinant: Number = 1
    for k in unrolled(len(rows)):
        best, rest = rows[k], rows[:k]
        for row in rows[k + 1 :]:
            if abs(row[k]) > abs(best[k]):
                best, row, determinant = row, best, -determinant
            rest = (*rest, row)
        determinant = determinant if determinant == 0 else determinant * best[k]
        best = best * (1 / best[k])
        rest = tuple(row - row[k] * best for row in rest)
        rows = (*rest[:k], best, *rest[k:])
    return determinant, rows


@func
def det(m: Any) -> Number:
    """The determinant of a square matrix."""
    m = _square(matrix(m))
    return _expanded(m) if len(m) <= _LARGEST_BY_COFACTORS else _eliminated(tuple(m))[0]


@func
def inverse(m: Any) -> Matrix:
    """The inverse of a square matrix. That of a singular one has infinities or NaN."""
    m = _square(matrix(m))
    axis = range(len(m))
    if len(m) <= _LARGEST_BY_COFACTORS:
        adjugate = matrix(tuple(tuple(_cofactor(m, j, i) for j in axis) for i in axis))
        return adjugate * (1 / _expanded(m))  # type: ignore[no-any-return]
    rows = tuple(vector(m[i], tuple(int(i == j) for j in axis)) for i in axis)
    return matrix(tuple(row[len(m) :] for row in _eliminated(rows)[1]))


def _as_function(method: Any) -> Any:
    @func
    def function(a: Any, axis: int | None = None) -> Any:
        return method(vector(a) if is_number(a) else _small(a), axis)

    return function


REDUCTIONS = {name: _as_function(vars(Small)[name]) for name in "sum prod mean min max any all".split()}  # noqa: SIM905


@func
def trace(m: Any) -> Number:
    return matrix(m).trace()


@func
def identity(size: int) -> Matrix:
    return matrix(tuple(tuple(float(i == j) for j in range(size)) for i in range(size)))
