"""Where the parts of a value lie in memory: as its type says, or else as tightly as alignment allows."""

from caulk._integers import round_up
from caulk._ir.types import (
    Array,
    Decoration,
    Matrix,
    Sequence,
    Struct,
    Type,
    Vector,
    decoration,
    natural_size,
)

MATRIX_LAYOUT = ("MatrixStride", "RowMajor", "ColMajor")

Layout = tuple[Decoration, ...]  # of the struct member that a value is in, which lays out its matrices


def extent(type: Type, layout: Layout = ()) -> int:
    """The bytes to the end of the last scalar. An array whose length the host chooses counts one element."""
    if isinstance(type, Struct):
        return max((span.stop for span in member_spans(type)), default=0)
    if isinstance(type, Array):
        size, length = extent(type.element, layout), type.length if isinstance(type.length, int) else 1
        return (length - 1) * (type.stride or round_up(size, _alignment(type.element))) + size
    if isinstance(type, Matrix):
        line, count, stride = matrix_lines(type, layout)
        return (count - 1) * stride + natural_size(line)
    return natural_size(type)


def member_spans(struct: Struct) -> list[range]:
    spans, end = [], 0
    for member in struct.members:
        start = round_up(end, _alignment(member.type)) if member.offset is None else member.offset
        end = start + extent(member.type, member.decorations)
        spans.append(range(start, end))
    return spans


def stride_of(array: Array) -> int:
    return array.stride or round_up(extent(array.element), _alignment(array.element))


def is_row_major(layout: Layout) -> bool:
    return ("RowMajor",) in layout


def matrix_lines(matrix: Matrix, layout: Layout) -> tuple[Vector, int, int]:
    """The vectors that a matrix is stored as, how many there are, and their stride."""
    column = matrix.element
    assert isinstance(column, Vector)
    (stride,) = decoration(layout, "MatrixStride") or (natural_size(column),)
    if is_row_major(layout):
        return Vector(column.element, matrix.length), column.length, stride
    return column, matrix.length, stride


def _alignment(type: Type) -> int:
    if isinstance(type, Struct | Sequence):
        return max(map(_alignment, type.parts()), default=1)
    return natural_size(type)
