"""Replaces matrices of an emulated float with arrays of columns, since a matrix cannot hold integers.

In a structure that lays it out, a matrix keeps its stride; a row-major one becomes a structure around an
array of rows. Values are converted as they move between those forms.
"""

from collections.abc import Collection
from functools import reduce
from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir.builder import word
from caulk._ir.layout import MATRIX_LAYOUT, Layout, is_row_major, matrix_lines
from caulk._ir.nodes import Constant, Instruction, Value, pointer_type
from caulk._ir.opcodes import opcode
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import (
    Array,
    Matrix,
    Member,
    Struct,
    Type,
    Vector,
    decoration,
    part_of,
    scalar_of,
    without,
    without_arrays,
)
from caulk._lower.emulation.memory import chain_type, for_part, load_and_store, part_count


class _Rows(Struct):
    """A row-major matrix."""


def is_matrix_of(type: Type, elements: Collection[Type]) -> bool:
    return isinstance(type, Matrix) and scalar_of(type.element) in elements


class MatrixLowering(Rewriter):
    """Expects `Algebra` to have removed the arithmetic, so that matrices are only moved."""

    def __init__(self, elements: Collection[Type]) -> None:
        super().__init__()
        self._elements = elements
        # Pointers to a column of rows: the rows, and which column.
        self._columns: dict[Value, tuple[Value, Value]] = {}

    def changes(self, type: Type) -> bool:
        return is_matrix_of(type, self._elements) or super().changes(type)

    def lower_type(self, type: Type) -> Type:
        if isinstance(type, Matrix):
            return Array(type.element, type.length)
        new = super().lower_type(type)
        if isinstance(type, Struct) and isinstance(new, Struct):
            new.members = list(map(self._member, type.members, new.members))
        return new

    def _member(self, old: Member, new: Member) -> Member:
        if not is_matrix_of(without_arrays(old.type), self._elements):
            return new
        layout = old.decorations
        type = self._laid_out(old.type, layout) if decoration(layout, "MatrixStride") else new.type
        return new._replace(type=type, decorations=without(layout, MATRIX_LAYOUT))

    def _laid_out(self, type: Type, layout: Layout) -> Type:
        if isinstance(type, Array):
            return Array(self._laid_out(type.element, layout), self.length(type.length), type.stride)
        assert isinstance(type, Matrix)
        lines = Array(*matrix_lines(type, layout))
        return _Rows([Member(lines, 0)]) if is_row_major(layout) else lines

    def constant(self, constant: Constant, type: Type) -> Constant:
        if not isinstance(type, _Rows):
            return super().constant(constant, type)
        folded = self._as(self.value(constant), type) if constant.bits else Constant(type, None)
        if not isinstance(folded, Constant):
            raise UnsupportedError("a row-major constant matrix with a null column cannot be emulated")
        return folded

    def _parts(self, value: Value) -> list[Value]:
        """The members, elements or columns."""
        if isinstance(value.type, _Rows):
            return self._transposed(self._parts(self.builder.extract(value, 0)))
        return [self.builder.extract(value, index) for index in range(part_count(value.type))]

    def _transposed(self, lines: list[Value]) -> list[Value]:
        builder, type = self.builder, Vector(scalar_of(lines[0].type), len(lines))
        return [builder.construct(type, *each) for each in zip(*map(builder.lanes, lines), strict=True)]

    def _joined(self, type: Type, parts: list[Value]) -> Value:
        builder = self.builder
        if isinstance(type, _Rows):
            return builder.construct(type, builder.construct(part_of(type, 0), *self._transposed(parts)))
        return builder.construct(type, *(self._as(each, part_of(type, at)) for at, each in enumerate(parts)))

    def _as(self, value: Value, type: Type) -> Value:
        return value if value.type is type else self._joined(type, self._parts(value))

    def _part(self, value: Value, index: int) -> Value:
        return (
            self._parts(value)[index] if isinstance(value.type, _Rows) else self.builder.extract(value, index)
        )

    def _inserted(self, part: Value, whole: Value, path: tuple[int, ...]) -> Value:
        if not path:
            return self._as(part, whole.type)
        inner = self._inserted(part, self._part(whole, path[0]), path[1:])
        if not isinstance(whole.type, _Rows):
            return self.builder.emit("CompositeInsert", whole.type, inner, whole, path[0])
        columns = self._parts(whole)
        return self._joined(whole.type, [*columns[: path[0]], inner, *columns[path[0] + 1 :]])

    def _chain(self, old: Instruction) -> Value | None:
        indexes = list(self.operands(old.operands[1:]))
        base, *column = self._columns.get(old.operands[0]) or (self.value(old.operands[0]),)
        path, rest = indexes[: opcode(old.op).steps], column + indexes[opcode(old.op).steps :]
        while rest and not isinstance(chain_type(old, base, *path).pointee, _Rows):
            path.append(rest.pop(0))
        path += [word(0), *rest[::-1]] if len(rest) == 2 else []
        pointer = self.copy(old, (base, *path), chain_type(old, base, *path)) if path else base
        if len(rest) != 1:
            return pointer
        self._columns[old] = pointer, rest[0]
        return None

    def _column_cells(self, pointer: Value) -> list[Value]:
        rows, column = self._columns[pointer]
        count = part_count(pointer_type(pointer).pointee)
        return [self.builder.access(rows, 0, row, column) for row in range(count)]

    def _load(self, pointer: Value, access: tuple[Any, ...]) -> Value:
        builder, type, access = self.builder, self.type(pointer_type(pointer).pointee), self.operands(access)
        if pointer not in self._columns:
            return self._as(builder.load(self.value(pointer), *access), type)
        cells = self._column_cells(pointer)
        return builder.construct(type, *(builder.load(each, *for_part(access, each)) for each in cells))

    def _store(self, pointer: Value, value: Value, access: tuple[Any, ...]) -> None:
        builder, access = self.builder, self.operands(access)
        if pointer not in self._columns:
            target = self.value(pointer)
            builder.store(target, self._as(value, pointer_type(target).pointee), *access)
            return
        for cell, lane in zip(self._column_cells(pointer), builder.lanes(value), strict=True):
            builder.store(cell, lane, *for_part(access, cell))

    def instruction(self, old: Instruction) -> Any:
        op, operands = old.op, old.operands
        is_laid_out = any(each in self._columns or self.is_retyped(each) for each in operands)
        if not is_laid_out and not self.involves(old):
            return self.copy(old)
        if opcode(op).chains or (op == "CopyObject" and is_laid_out):
            return self._chain(old)
        if op == "Load":
            return self._load(operands[0], operands[1:])
        if op == "Store":
            return self._store(operands[0], self.value(operands[1]), operands[2:])
        if op == "CopyMemory":
            return self.nodes(load_and_store(old))
        if is_laid_out:
            raise UnsupportedError(
                f"Op{op} on a pointer to an emulated matrix in a buffer is not supported",
                location=old.location,
            )
        return self._composite(old, *self.operands(operands))

    def _composite(self, old: Instruction, *operands: Any) -> Value:
        type = self.type(old.type)
        if old.op == "CompositeConstruct":
            return self._joined(type, list(operands))
        if old.op == "CompositeInsert":
            return self._inserted(operands[0], operands[1], operands[2:])
        if old.op in ("CompositeExtract", "CopyLogical"):
            return self._as(reduce(self._part, operands[1:], operands[0]), type)
        return self.copy(old, operands)
