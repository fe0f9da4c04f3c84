"""Flattens emulated 64-bit vectors in uniform blocks, keeping every offset and stride.

Elsewhere such a vector becomes an array with a stride of 8, which a uniform block forbids; and a struct in
its place would collide with a member in its fourth lane. So its lanes become members of its parent, or of
a struct of their own where the parent is an array. A matrix becomes an array of such structs. The block is
read-only, so it is enough to rebuild each loaded value from its lanes.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from caulk._errors import UnsupportedError
from caulk._ir.builder import word
from caulk._ir.contents import Contents
from caulk._ir.layout import MATRIX_LAYOUT, Layout, is_row_major, matrix_lines
from caulk._ir.needs import arithmetic_feature, memory_kind
from caulk._ir.nodes import Constant, Instruction, Value, Variable, part_at
from caulk._ir.opcodes import opcode
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import (
    Array,
    Decoration,
    Int,
    Matrix,
    Member,
    Pointer,
    Struct,
    Type,
    Vector,
    lanes_of,
    length_of,
    nested_types,
    part_of,
    width_of,
    without,
)
from caulk._lower.emulation.memory import load_and_store
from caulk._target import Feature

_LONGEST_COPY = 4096  # elements; no more 16-byte ones fit in the 64 KiB that most devices give a block
# Signed, so that reading a lane takes a bit cast. SPIRV-Tools' optimiser, which some drivers run, would
# otherwise take the rebuilt vector for a copy of its struct, and go on to index that struct at run time.
_LANE = Vector(Int(32, True), 2)


class _Place(NamedTuple):
    """A pointer into a flattened block, as indexes into its original type."""

    variable: Variable
    indexes: tuple[Value, ...]
    decorations: tuple[Decoration, ...]


class UniformFlattening(Rewriter):
    def __init__(self, missing: Collection[Feature]) -> None:
        super().__init__()
        self._missing = missing
        self._places: dict[Value, _Place] = {}
        self._holds: dict[Type, bool] = {}

    def applies_to(self, contents: Contents) -> bool:
        return any(map(self._is_flattened, contents.variables))

    def _is_flattened(self, value: Any) -> bool:
        is_uniform = isinstance(value, Variable) and memory_kind(value.type) == "uniform"
        return is_uniform and self._holds_vector(value.type.pointee)

    def _is_wide_vector(self, type: Type) -> bool:
        is_wide = isinstance(type, Vector) and width_of(type) == 64
        return is_wide and arithmetic_feature(type.parts()[0]) in self._missing

    def _holds_vector(self, type: Type) -> bool:
        if type not in self._holds:
            self._holds[type] = any(map(self._is_wide_vector, nested_types(type, through_pointers=False)))
        return self._holds[type]

    def variable(self, variable: Variable) -> Any:
        copy = super().variable(variable)
        if not self._is_flattened(variable):
            return copy
        return replace(copy, type=Pointer("Uniform", self._flattened(variable.type.pointee, ())))

    def _flattened(self, type: Type, layout: Layout) -> Type:
        if not self._holds_vector(type):
            return self.type(type)
        if isinstance(type, Vector):
            return Struct(_lanes_as_members(Member(type, 0)))
        if isinstance(type, Matrix):
            line, count, stride = matrix_lines(type, layout)
            return Array(self._flattened(line, ()), count, stride)
        if isinstance(type, Array):
            return Array(self._flattened(type.element, layout), self.length(type.length), type.stride)
        assert isinstance(type, Struct)
        members = []
        for member in type.members:
            if self._is_wide_vector(member.type):
                members += _lanes_as_members(member)
                continue
            kept = without(member.decorations, MATRIX_LAYOUT if self._holds_vector(member.type) else ())
            members.append(
                member._replace(type=self._flattened(member.type, member.decorations), decorations=kept)
            )
        return Struct(members, type.decorations, type.name)

    def _place(self, pointer: Any) -> _Place | None:
        return _Place(pointer, (), ()) if self._is_flattened(pointer) else self._places.get(pointer)

    def instruction(self, old: Instruction) -> Any:
        place = next(filter(None, map(self._place, old.operands)), None)
        if place is None:
            return self.copy(old)
        if opcode(old.op).aliases and not opcode(old.op).steps:
            indexes = place.indexes + self.operands(old.operands[1:])
            non_uniform = tuple(each for each in old.decorations if each[0] == "NonUniform")
            self._places[old] = _Place(place.variable, indexes, non_uniform or place.decorations)
            return None
        if old.op == "CopyMemory":
            return self.nodes(load_and_store(old))
        if old.op != "Load":
            raise UnsupportedError(
                f"Op{old.op} on a uniform block that holds 64-bit vectors cannot be emulated"
            )
        start = _Place(self.value(place.variable), (), place.decorations)
        return self._read(start, place.variable.type.pointee, (), place.indexes)

    def _read(self, at: _Place, type: Type, layout: Layout, path: tuple[Value, ...]) -> Value:
        """The part that `path` selects of the value of the original `type`, whose flattened form is `at`."""
        if not self._holds_vector(type):
            return self._load(_inside(at, *path))
        if isinstance(type, Vector):
            return self._read_lanes(at, 0, type, path)
        if not path:
            count = length_of(type)
            if not isinstance(count, int) or count > _LONGEST_COPY:
                raise UnsupportedError(
                    "a uniform array of 64-bit vectors is loaded whole, which cannot be emulated unless "
                    f"its length is fixed and at most {_LONGEST_COPY:,}"
                )
            parts = [self._read(at, type, layout, (word(index),)) for index in range(count)]
            return self.builder.construct(self.type(type), *parts)
        index, rest = path[0], path[1:]
        if isinstance(type, Struct):
            assert isinstance(index, Constant)
            member = type.members[index.bits]
            counts = (lanes_of(each) if self._is_wide_vector(each) else 1 for each in type.parts())
            first = [0, *accumulate(counts)][index.bits]
            if isinstance(member.type, Vector) and self._is_wide_vector(member.type):
                return self._read_lanes(at, first, member.type, rest)
            return self._read(_inside(at, word(first)), member.type, member.decorations, rest)
        if isinstance(type, Matrix) and is_row_major(layout):
            row, count, _ = matrix_lines(type, layout)
            if rest:
                return self._read_lanes(_inside(at, rest[0]), 0, row, (index,))
            column = [self._read_lanes(_inside(at, word(each)), 0, row, (index,)) for each in range(count)]
            return self.builder.construct(type.element, *column)
        return self._read(_inside(at, index), part_of(type, 0), layout, rest)

    def _read_lanes(self, parent: _Place, first: int, type: Vector, path: tuple[Value, ...]) -> Value:
        def lane(at: int) -> Value:
            return self.builder.bitcast(self._load(_inside(parent, word(first + at))), type.element)

        if path and isinstance(path[0], Constant) and path[0].bits < type.length:
            return lane(path[0].bits)
        vector = self.builder.construct(type, *map(lane, range(type.length)))
        return self.builder.emit("VectorExtractDynamic", type.element, vector, path[0]) if path else vector

    def _load(self, at: _Place) -> Value:
        type = Pointer("Uniform", part_at(at.variable.type.pointee, at.indexes))
        chain = self.builder.append("AccessChain", type, (at.variable, *at.indexes), at.decorations)
        return self.builder.load(chain)


def _inside(place: _Place, *indexes: Value) -> _Place:
    return place._replace(indexes=place.indexes + indexes)


def _lanes_as_members(member: Member) -> list[Member]:
    assert isinstance(member.type, Vector)
    assert member.offset is not None
    return [
        Member(_LANE, member.offset + 8 * at, member.decorations, member.name and f"{member.name}_{at}")
        for at in range(member.type.length)
    ]
