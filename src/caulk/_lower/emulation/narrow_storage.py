"""Retypes variables that hold 8- or 16-bit elements as arrays of words, with every byte where it was.

A pointer into such a variable becomes a byte offset. Part of a word is stored with an atomic `and` and an
atomic `or`, which leave the rest to whichever items own it. A buffer must therefore end on a whole word.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import gcd
from typing import Any

from caulk._errors import UnsupportedError
from caulk._integers import ceil_div
from caulk._ir import opcodes
from caulk._ir.builder import word
from caulk._ir.contents import Contents
from caulk._ir.layout import Layout, extent, is_row_major, matrix_lines, member_spans, stride_of
from caulk._ir.needs import arithmetic_feature, memory_kind
from caulk._ir.nodes import Constant, Instruction, Module, Value, Variable
from caulk._ir.opcodes import opcode
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import (
    BOOL,
    PAIR,
    U32,
    Array,
    Int,
    Matrix,
    Member,
    Pointer,
    Sequence,
    Struct,
    Type,
    Vector,
    natural_size,
    nested_types,
    part_of,
    width_of,
    without,
)
from caulk._lower.emulation.memory import ALIGNED, Access, load_and_store, part_count
from caulk._target import Feature, Target

_WHOLE_WORD = 0xFFFFFFFF


def variables_to_retype(contents: Contents, target: Target) -> list[Variable]:
    """Those that the target cannot address, and shared ones if widening their elements would not fit."""
    found = [variable for variable in contents.variables if _lacks_storage(variable, target)]
    shared = contents.variables_in("Workgroup")
    sizes = {variable: _widened_size(variable.type.pointee, target) for variable in shared}
    if sum(sizes.values()) > target.limits.shared_bytes:
        found += [variable for variable in shared if sizes[variable] > natural_size(variable.type.pointee)]
    return found


def _lacks_storage(variable: Variable, target: Target) -> bool:
    kind = memory_kind(variable.type)
    inside = nested_types(variable.type.pointee, through_pointers=False) if kind else ()
    return any(
        Feature(f"{kind}{width}") not in target.features for width in {*map(width_of, inside)} & {8, 16}
    )


def _widened_size(type: Type, target: Target) -> int:
    if isinstance(type, Struct | Sequence):
        count = type.length if isinstance(type, Sequence) and isinstance(type.length, int) else 1
        return count * sum(_widened_size(part, target) for part in type.parts())
    ways_to_hold = {arithmetic_feature(type), arithmetic_feature(Int(width_of(type)))}
    return max(natural_size(type), 4 if ways_to_hold.isdisjoint(target.features) else 0)


@dataclass(frozen=True)
class _Place:
    """What a pointer stands for: a `type` at the byte `moving + fixed` of a retyped variable."""

    variable: Variable
    type: Type
    fixed: int = 0
    moving: Value = word(0)  # noqa: RUF009
    multiple: int = 4  # divides `moving`
    binding_index: tuple[Value, ...] = ()  # in an array of blocks
    layout: Layout = ()
    lane_step: int = 0  # in a column of a matrix


class NarrowStorageLowering(Rewriter):
    def __init__(self, variables: Collection[Variable]) -> None:
        super().__init__()
        self._retyped = variables
        self._places: dict[Value, _Place] = {}

    def run(self, module: Module, contents: Contents) -> Module:
        for variable in self._retyped:
            self.value(variable)
        return super().run(module, contents)

    # Variables

    def variable(self, variable: Variable) -> Any:
        if variable not in self._retyped:
            return super().variable(variable)
        old, start = self.type(variable.type.pointee), 0
        new: Type
        if (kind := memory_kind(variable.type)) is None:
            new = Array(U32, ceil_div(_fixed_extent(old), 4))
        else:
            block = old.element if isinstance(old, Array) else old
            assert isinstance(block, Struct)
            start = min(span.start for span in member_spans(block)) // 4 * 4 if kind == "push_constant" else 0
            new = _block_of_words(block, kind, start)
            new = Array(new, old.length) if isinstance(old, Array) else new
        words = replace(
            variable,
            type=Pointer(variable.type.storage, new),
            decorations=without(variable.decorations, {"NonReadable"}),
            initializer=variable.initializer and Constant(new, None),  # shared memory can only start as zero
        )
        self._places[variable] = _Place(words, old, -start)
        return words

    # Pointers

    def _step(self, place: _Place, index: Value, stride: int) -> _Place:
        if isinstance(index, Constant):
            return replace(place, fixed=place.fixed + index.signed * stride)
        distance = self.builder.apply("IMul", self.builder.resize(index, U32, signed=True), stride)
        moving = self.builder.apply("IAdd", place.moving, distance)
        return replace(place, moving=moving, multiple=gcd(place.multiple, stride))

    def _part(self, place: _Place, index: Value) -> _Place:
        type = place.type
        if isinstance(type, Struct):
            assert isinstance(index, Constant)
            member, offset = type.members[index.bits], member_spans(type)[index.bits].start
            return replace(place, type=member.type, fixed=place.fixed + offset, layout=member.decorations)
        inner = replace(place, type=part_of(type, 0))
        if isinstance(type, Matrix):
            line, _, stride = matrix_lines(type, place.layout)
            scalar = natural_size(line.element)
            column, row = (scalar, stride) if is_row_major(place.layout) else (stride, scalar)
            return self._step(replace(inner, lane_step=row), index, column)
        if isinstance(type, Vector):
            return self._step(inner, index, place.lane_step or natural_size(type.element))
        assert isinstance(type, Array)
        if memory_kind(place.variable.type) and type.stride is None:
            return replace(inner, binding_index=(index,))
        return self._step(inner, index, stride_of(type))

    def _word_at(self, place: _Place) -> Value:
        builder = self.builder
        if place.multiple == 4:
            index = builder.add(builder.apply("ShiftRightLogical", place.moving, 2), word(place.fixed // 4))
        else:
            index = builder.apply("ShiftRightLogical", builder.apply("IAdd", place.moving, place.fixed), 2)
        kind = memory_kind(place.variable.type)
        if kind is None:
            return builder.access(place.variable, index)
        path = [index]
        if kind == "uniform":
            path = [builder.apply("ShiftRightLogical", index, 2), builder.apply("BitwiseAnd", index, 3)]
        return builder.access(place.variable, *place.binding_index, 0, *path)

    def _bit_in_word(self, place: _Place) -> Value:
        if place.multiple == 4:
            return word(place.fixed % 4 * 8)
        byte = self.builder.apply("BitwiseAnd", self.builder.apply("IAdd", place.moving, place.fixed), 3)
        return self.builder.apply("ShiftLeftLogical", byte, 3)

    # Loads and stores

    def _load(self, place: _Place, access: Access, loaded: dict[Value, Value]) -> Value:
        builder, type = self.builder, place.type
        if isinstance(type, Struct | Sequence):
            parts = (self._part(place, word(index)) for index in range(part_count(type)))
            return builder.construct(type, *(self._load(part, access, loaded) for part in parts))
        if natural_size(type) == 8:
            return builder.bitcast(self._load(replace(place, type=PAIR, lane_step=0), access, loaded), type)
        pointer = self._word_at(place)
        if pointer not in loaded:
            loaded[pointer] = builder.load(pointer, *access)
        bits = loaded[pointer]
        if type is BOOL:
            return builder.test("INotEqual", bits, 0)
        if width_of(type) < 32:
            bits = builder.apply("ShiftRightLogical", bits, self._bit_in_word(place))
        return builder.bitcast(builder.resize(bits, Int(width_of(type))), type)

    def _pieces(self, place: _Place, value: Value) -> Iterator[tuple[Value, Value, Value]]:
        """For each scalar of at most 32 bits: its word, a mask of its place there, and its bits in place."""
        builder, type = self.builder, place.type
        if isinstance(type, Struct | Sequence):
            for index in range(part_count(type)):
                yield from self._pieces(self._part(place, word(index)), builder.extract(value, index))
        elif natural_size(type) == 8:
            yield from self._pieces(replace(place, type=PAIR, lane_step=0), builder.bitcast(value, PAIR))
        elif natural_size(type) == 4:
            bits = builder.select(value, word(1), 0) if type is BOOL else builder.bitcast(value, U32)
            yield self._word_at(place), word(_WHOLE_WORD), bits
        else:
            width, shift = width_of(type), self._bit_in_word(place)
            bits = builder.resize(builder.bitcast(value, Int(width)), U32)
            mask = builder.apply("ShiftLeftLogical", word((1 << width) - 1), shift)
            yield self._word_at(place), mask, builder.apply("ShiftLeftLogical", bits, shift)

    def _store(self, place: _Place, value: Value, access: Access) -> None:
        builder = self.builder
        merged: dict[Value, tuple[Value, Value]] = {}
        for pointer, mask, bits in self._pieces(place, value):
            masks, others = merged.get(pointer, (word(0), word(0)))
            merged[pointer] = (
                builder.apply("BitwiseOr", masks, mask),
                builder.apply("BitwiseOr", others, bits),
            )
        is_shared = place.variable.type.storage == "Workgroup"
        scope = opcodes.QUEUE_FAMILY_SCOPE if self.module.memory_model == "Vulkan" else opcodes.DEVICE_SCOPE
        relaxed = word(opcodes.GROUP_SCOPE if is_shared else scope), word(opcodes.RELAXED)
        for pointer, (mask, bits) in merged.items():
            if mask is word(_WHOLE_WORD):
                builder.store(pointer, bits, *access)
                continue
            # Bits that stay set are never cleared, so items that store the same value cannot be seen to.
            kept = builder.apply("BitwiseOr", builder.apply("Not", mask), bits)
            builder.emit("AtomicAnd", U32, pointer, *relaxed, kept)
            builder.emit("AtomicOr", U32, pointer, *relaxed, bits)

    # Instructions

    def instruction(self, old: Instruction) -> Any:
        op, operands = old.op, old.operands
        positions = [index for index, each in enumerate(operands) if each in self._places]
        if not positions:
            return self.copy(old)
        if op == "CopyMemory":
            return self.nodes(load_and_store(old))
        if positions == [0]:
            place = self._places[operands[0]]
            if opcode(op).aliases:
                self._places[old] = self._chain(old, place)
                return None
            if op == "Load":
                return self._load(place, _unaligned(self.operands(operands[1:])), {})
            if op == "Store":
                return self._store(place, self.value(operands[1]), _unaligned(self.operands(operands[2:])))
            if op == "ArrayLength":
                return self._array_length(place, operands[1])
            if opcode(op).atomic and isinstance(place.type, Int) and place.type.width == 32:
                return self._atomic(old, place)
        raise UnsupportedError(
            f"Op{op} on memory that holds 8- or 16-bit elements cannot be emulated", location=old.location
        )

    def _chain(self, old: Instruction, place: _Place) -> _Place:
        indexes = self.operands(old.operands[1:])
        if opcode(old.op).steps:
            stride = old.operands[0].type.stride or stride_of(Array(place.type, None))
            place, indexes = self._step(place, indexes[0], stride), indexes[1:]
        for index in indexes:
            place = self._part(place, index)
        return place

    def _array_length(self, block: _Place, member: int) -> Value:
        builder, array = self.builder, self._part(block, word(member))
        assert isinstance(array.type, Array)
        words = builder.emit("ArrayLength", U32, builder.access(block.variable, *block.binding_index), 0)
        after_start = builder.apply("ISub", builder.apply("IMul", words, 4), array.fixed)
        return builder.apply("UDiv", after_start, stride_of(array.type))

    def _atomic(self, old: Instruction, place: _Place) -> Value:
        others = [self.builder.bitcast(each, U32) for each in self.operands(old.operands[1:])]
        if old.op == "AtomicStore":
            return self.copy(old, (self._word_at(place), *others))
        return self.builder.bitcast(self.copy(old, (self._word_at(place), *others), U32), old.type)


def _fixed_extent(type: Type) -> int:
    for each in nested_types(type, through_pointers=False):
        if isinstance(each, Array) and each.length:
            part_count(each)  # which refuses a specialised length
    return extent(type)


def _block_of_words(block: Struct, kind: str, start: int) -> Struct:
    if kind == "storage":
        words = Array(U32, None, 4)
    elif kind == "uniform":  # where an array's stride is at least 16
        words = Array(Vector(U32, 4), ceil_div(_fixed_extent(block), 16), 16)
    else:
        words = Array(U32, ceil_div(_fixed_extent(block) - start, 4), 4)
    flags = [{name for name, *_ in member.decorations} for member in block.members]
    kept = set.intersection(*flags) & {"NonWritable", "Restrict"}
    kept |= set.union(*flags) & {"Coherent", "Volatile"}
    member = Member(words, start, tuple((name,) for name in sorted(kept)), "words")
    return Struct([member], block.decorations, block.name)


def _unaligned(access: Access) -> Access:
    return (access[0] & ~ALIGNED, *access[2:]) if access and access[0] & ALIGNED else access
