"""Computes with 8- and 16-bit integers in words, whose upper bits are always zero.

Memory that the host lays out keeps its narrow types, and values are converted on their way in and out.
"""

from collections.abc import Collection
from typing import Any

from caulk._ir.nodes import Case, Constant, Global, Instruction, Switch, Value
from caulk._ir.opcodes import opcode
from caulk._ir.types import (
    PAIR,
    U32,
    Array,
    Float,
    Int,
    Member,
    Opaque,
    Pointer,
    Struct,
    Type,
    Vector,
    lanes_of,
    scalar_of,
    width_of,
)
from caulk._lower.emulation.memory import LAID_OUT, load_and_store, load_as, store_as
from caulk._lower.emulation.scalars import Lane, ScalarLowering

_TWO_RESULTS = {"IAddCarry": "IAdd", "ISubBorrow": "ISub", "UMulExtended": "IMul", "SMulExtended": "IMul"}


class NarrowIntegerLowering(ScalarLowering):
    subject = "8- and 16-bit integers"

    def __init__(self, widths: Collection[int]) -> None:
        super().__init__()
        self._widths = widths

    # Types

    def replacement(self, type: Type) -> Type | None:
        return U32 if isinstance(type, Int) and type.width in self._widths else None

    def touches(self, type: Type) -> bool:
        found = self._touched.get(type)
        if found is None:
            is_kept = isinstance(type, Pointer) and type.storage in LAID_OUT
            found = not is_kept and (
                self.replacement(type) is not None or any(map(self.touches, type.parts()))
            )
            self._touched[type] = found
        return found

    def lower_type(self, type: Type) -> Type:
        """The wider elements would overlap in the old layout, which only memory needs."""
        if isinstance(type, Struct):
            return Struct(
                [Member(self.type(each.type), name=each.name) for each in type.members], (), type.name
            )
        if isinstance(type, Opaque) and "Matrix" in type.op:
            return type  # what a matrix unit holds is not ours to change, so the final check refuses it
        return (
            Array(self.type(type.element), type.length)
            if isinstance(type, Array)
            else super().lower_type(type)
        )

    def global_instruction(self, old: Global) -> Value:
        if self.involves(old) and old.op not in ("Undef", "ExtInst"):
            raise self.refusal(old, "a specialisation constant must be given a value first")
        return super().global_instruction(old)

    def switch(self, old: Switch) -> Switch:
        new = super().switch(old)
        if self.touches(old.selector.type):
            mask = (1 << width_of(old.selector.type)) - 1
            new.cases = [
                Case(tuple(value & mask for value in case.values), case.is_default, case.body)
                for case in new.cases
            ]
        return new

    # Instructions

    def lower(self, old: Instruction) -> Any:
        builder, op, operands = self.builder, old.op, self.operands(old.operands)
        if op == "Load":
            return load_as(builder, operands[0], self.type(old.type), operands[1:])
        if op == "Store":
            return store_as(builder, operands[0], operands[1], operands[2:])
        if op == "CopyMemory":
            return self.nodes(load_and_store(old))
        if op == "CopyLogical" and operands[0].type is self.type(old.type):
            return operands[0]
        if opcode(op).steps:  # the one index that may be negative
            step = self._sign_extended(operands[1], old.operands[1].type)
            return self.copy(old, (operands[0], step, *operands[2:]))
        if op == "Bitcast":
            return self._bitcast(old)
        if op in _TWO_RESULTS:
            return self._two_results(old)
        if opcode(op).atomic:
            raise self.refusal(old)
        return super().lower(old)

    def _sign_extended(self, value: Value, old_type: Type) -> Value:
        if not self.touches(old_type):
            return value
        spare = 32 - width_of(old_type)
        return self.builder.apply(
            "ShiftRightArithmetic", self.builder.apply("ShiftLeftLogical", value, spare), spare
        )

    def _low_bits(self, value: Value, width: int) -> Value:
        return value if width >= 32 else self.builder.apply("BitwiseAnd", value, (1 << width) - 1)

    def lane(self, lane: Lane) -> Value | None:
        op, operands, builder, type = lane.op, lane.operands, self.builder, self.type(lane.result)
        if not {"i", "j"} & set(opcode(op).signature):
            return None
        if opcode(op).signed:
            operands = list(map(self._sign_extended, operands, lane.types))
        if op in ("UConvert", "SConvert"):
            result = builder.resize(operands[0], type, signed=op == "SConvert")
        else:
            result = builder.emit(op, type, *operands)
        widens = op == "UConvert" and width_of(lane.types[0]) < width_of(lane.result)
        if not self.touches(lane.result) or opcode(op).in_range or widens:
            return result
        if op == "BitReverse":
            return builder.apply("ShiftRightLogical", result, 32 - width_of(lane.result))
        return self._low_bits(result, width_of(lane.result))

    def _two_results(self, old: Instruction) -> Value:
        """The whole result fits in a word; a borrow shows as a set bit above the difference."""
        builder, type = self.builder, old.operands[0].type
        width, lows, highs = width_of(type), [], []
        for pair in zip(*map(self.split, old.operands), strict=True):
            a, b = (self._sign_extended(each, type) if opcode(old.op).signed else each for each in pair)
            whole = builder.apply(_TWO_RESULTS[old.op], a, b)
            lows.append(self._low_bits(whole, width))
            above = builder.apply("ShiftRightLogical", whole, width)
            highs.append(self._low_bits(above, width if "Mul" in old.op else 1))
        return builder.construct(self.type(old.type), self.combine(type, lows), self.combine(type, highs))

    # Bitcasts, which go through pieces of at most 32 bits, each in a word

    def _bitcast(self, old: Instruction) -> Value:
        builder, source = self.builder, old.operands[0]
        if not width_of(source.type) or not width_of(old.type):
            raise self.refusal(old)
        pieces = [piece for lane in self.split(source) for piece in self._to_pieces(lane)]
        given, wanted = min(width_of(source.type), 32), min(width_of(old.type), 32)
        if given > wanted:
            pieces = [
                self._low_bits(builder.apply("ShiftRightLogical", piece, shift), wanted)
                for piece in pieces
                for shift in range(0, given, wanted)
            ]
        while given < wanted:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [
                builder.apply("BitwiseOr", a, builder.apply("ShiftLeftLogical", b, given)) for a, b in pairs
            ]
            given *= 2
        each, scalar = len(pieces) // lanes_of(old.type), self.type(scalar_of(old.type))
        lanes = [self._from_pieces(pieces[at : at + each], scalar) for at in range(0, len(pieces), each)]
        return self.combine(old.type, lanes)

    def _to_pieces(self, value: Value) -> list[Value]:
        builder, type = self.builder, value.type
        if width_of(type) == 64:
            return builder.lanes(builder.bitcast(value, PAIR))
        if isinstance(type, Float) and type.width == 16:
            value = builder.construct(Vector(type, 2), value, Constant(type, 0))
            return [builder.bitcast(value, U32)]
        return [builder.resize(value, U32)]

    def _from_pieces(self, pieces: list[Value], type: Type) -> Value:
        builder = self.builder
        if width_of(type) == 64:
            return builder.bitcast(builder.construct(PAIR, *pieces), type)
        if isinstance(type, Float) and type.width == 16:
            return builder.extract(builder.bitcast(pieces[0], Vector(type, 2)), 0)
        return builder.resize(pieces[0], type)
