"""Writes vector and matrix instructions on an emulated float out as scalar arithmetic."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from caulk._ir.builder import Builder
from caulk._ir.nodes import Instruction, Value, types_of
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import BOOL, F64, Matrix, Sequence, Type
from caulk._lang import dtypes


@dataclass
class _Real:
    """A float whose operators emit instructions."""

    builder: Builder
    value: Value

    def apply(self, op: str, *others: "_Real | float", result: Type | None = None) -> "_Real":
        values = (self.like(other).value for other in others)
        return _Real(self.builder, self.builder.emit(op, result or self.value.type, self.value, *values))

    def like(self, other: "_Real | float") -> "_Real":
        return (
            other if isinstance(other, _Real) else _Real(self.builder, dtypes.constant(other, dtypes.FLOAT64))
        )

    def if_negative(self, yes: "_Real | float", no: "_Real") -> "_Real":
        return self.apply("FOrdLessThan", 0.0, result=BOOL).apply("Select", yes, no, result=F64)

    def __add__(self, other: "_Real") -> "_Real":
        return self.apply("FAdd", other)

    def __sub__(self, other: "_Real") -> "_Real":
        return self.apply("FSub", other)

    def __rsub__(self, other: float) -> "_Real":
        return self.like(other) - self

    def __mul__(self, other: "_Real") -> "_Real":
        return self.apply("FMul", other)

    def __truediv__(self, other: "_Real") -> "_Real":
        return self.apply("FDiv", other)

    def __neg__(self) -> "_Real":
        return self.apply("FNegate")


_Vector = list[_Real]  # a scalar has one element
_Matrix = list[_Vector]  # by columns


def _dot(a: Iterable[_Real], b: Iterable[_Real]) -> _Real:
    return reduce(_Real.__add__, (x * y for x, y in zip(a, b, strict=True)))


def _scaled(a: _Vector, factor: _Real) -> _Vector:
    return [x * factor for x in a]


def _difference(a: _Vector, b: _Vector) -> _Vector:
    return [x - y for x, y in zip(a, b, strict=True)]


def _length(a: _Vector) -> _Real:
    return a[0].apply("GLSL.FAbs") if len(a) == 1 else _dot(a, a).apply("GLSL.Sqrt")


def _normalize(a: _Vector) -> _Vector:
    length = _length(a)
    return [x / length for x in a]


def _face_forward(normal: _Vector, incident: _Vector, reference: _Vector) -> _Vector:
    facing = _dot(reference, incident)
    return [facing.if_negative(x, -x) for x in normal]


def _reflect(incident: _Vector, normal: _Vector) -> _Vector:
    cosine = _dot(normal, incident)
    return _difference(incident, _scaled(normal, cosine + cosine))


def _refract(incident: _Vector, normal: _Vector, ratio: _Vector) -> _Vector:
    eta = ratio[0] if ratio[0].value.type is F64 else ratio[0].apply("FConvert", result=F64)
    cosine = _dot(normal, incident)
    k = 1 - eta * eta * (1 - cosine * cosine)
    bent = _difference(_scaled(incident, eta), _scaled(normal, eta * cosine + k.apply("GLSL.Sqrt")))
    return [k.if_negative(0.0, x) for x in bent]


def _smooth_step(start: _Real, end: _Real, x: _Real) -> _Real:
    t = ((x - start) / (end - start)).apply("GLSL.FClamp", 0.0, 1.0)
    return t * t * (3 - (t + t))


def _transpose(m: _Matrix) -> _Matrix:
    return [list(row) for row in zip(*m, strict=True)]


def _transform(m: _Matrix, v: _Vector) -> _Vector:
    return [_dot(row, v) for row in _transpose(m)]


def _cofactor(m: _Matrix, column: int, row: int) -> _Real:
    minor = _determinant([each[:row] + each[row + 1 :] for each in m[:column] + m[column + 1 :]])
    return -minor if (column + row) % 2 else minor


def _determinant(m: _Matrix) -> _Real:
    return m[0][0] if len(m) == 1 else _dot(m[0], (_cofactor(m, 0, row) for row in range(len(m))))


def _inverse(m: _Matrix) -> _Matrix:
    determinant, indexes = _determinant(m), range(len(m))
    return [[_cofactor(m, row, column) / determinant for row in indexes] for column in indexes]


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "Dot": _dot,
    "VectorTimesScalar": lambda v, s: _scaled(v, s[0]),
    "MatrixTimesScalar": lambda m, s: [_scaled(column, s[0]) for column in m],
    "VectorTimesMatrix": lambda v, m: [_dot(v, column) for column in m],
    "MatrixTimesVector": _transform,
    "MatrixTimesMatrix": lambda a, b: [_transform(a, column) for column in b],
    "OuterProduct": lambda a, b: [_scaled(a, factor) for factor in b],
    "Transpose": _transpose,
    "GLSL.Determinant": _determinant,
    "GLSL.MatrixInverse": _inverse,
    "GLSL.Length": _length,
    "GLSL.Distance": lambda a, b: _length(_difference(a, b)),
    "GLSL.Normalize": _normalize,
    "GLSL.Cross": lambda a, b: [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)],
    "GLSL.FaceForward": _face_forward,
    "GLSL.Reflect": _reflect,
    "GLSL.Refract": _refract,
    "GLSL.FMix": lambda *vectors: [x * (1 - a) + y * a for x, y, a in zip(*vectors, strict=True)],
    "GLSL.SmoothStep": lambda *vectors: list(map(_smooth_step, *vectors)),
}


def _element_of(type: Type) -> Type:
    return _element_of(type.element) if isinstance(type, Sequence) else type


def is_algebra(instruction: Instruction, elements: Collection[Type]) -> bool:
    """Vectors of halves are left out, because they can be computed whole in float32."""
    if instruction.op not in _DEFINITIONS or (element := _element_of(instruction.type)) not in elements:
        return False
    return element is F64 or any(isinstance(type, Matrix) for type in types_of(instruction))


class Algebra(Rewriter):
    def __init__(self, elements: Collection[Type]) -> None:
        super().__init__()
        self._elements = elements

    def instruction(self, old: Instruction) -> Any:
        if not is_algebra(old, self._elements):
            return self.copy(old)
        return self._join(old.type, _DEFINITIONS[old.op](*map(self._parts, self.operands(old.operands))))

    def _parts(self, value: Value) -> list[Any]:
        if isinstance(value.type, Matrix):
            return [self._parts(self.builder.extract(value, column)) for column in range(value.type.length)]
        return [_Real(self.builder, lane) for lane in self.builder.lanes(value)]

    def _join(self, type: Type, parts: Any) -> Value:
        if isinstance(type, Sequence):
            return self.builder.construct(type, *(self._join(type.element, part) for part in parts))
        scalar: _Real = parts[0] if isinstance(parts, list) else parts
        return scalar.value
