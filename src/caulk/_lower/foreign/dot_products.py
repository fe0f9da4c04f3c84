"""Spells integer dot products out as multiplications and sums, which every emulation of a type knows."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from caulk._ir.contents import Contents
from caulk._ir.needs import is_emulated
from caulk._ir.nodes import Instruction, Module, Value, integer
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import Type, Vector, width_of
from caulk._target import Feature

_DOTS = {"SDot", "UDot", "SUDot", "SDotAccSat", "UDotAccSat", "SUDotAccSat"}
_CAPABILITIES = {"DotProduct", "DotProductInputAll", "DotProductInput4x8Bit", "DotProductInput4x8BitPacked"}


def has_emulated_dots(module: Module, contents: Contents, features: Collection[Feature]) -> bool:
    if "DotProductInput4x8Bit" in module.capabilities and Feature.INT8 not in features:
        return True  # that capability declares Int8 too
    dots = (each for each in contents.instructions if each.op in _DOTS)
    return any(is_emulated(value.type, features) for each in dots for value in (each, each.operands[0]))


class DotExpansion(Rewriter):
    def run(self, module: Module, contents: Contents) -> Module:
        new = super().run(module, contents)
        extensions = new.extensions - {"SPV_KHR_integer_dot_product"}
        return replace(new, capabilities=new.capabilities - _CAPABILITIES, extensions=extensions)

    def instruction(self, old: Instruction) -> Any:
        if old.op not in _DOTS:
            return self.copy(old)
        builder, (first, second, *rest) = self.builder, self.operands(old.operands)
        lefts = self._widened(first, old.type, signed=old.op.startswith("S"))
        rights = self._widened(second, old.type, signed=old.op.startswith("SDot"))
        total: Value = integer(old.type, 0)
        for left, right in zip(lefts, rights, strict=True):
            total = builder.apply("IAdd", total, builder.apply("IMul", left, right))
        return self._saturated(total, rest[0], signed=old.op[0] == "S") if old.op.endswith("Sat") else total

    def _widened(self, vector: Value, type: Type, *, signed: bool) -> list[Value]:
        """The lanes of a vector, or of a word that packs four bytes."""
        builder = self.builder
        lanes = builder.lanes(vector)
        if not isinstance(vector.type, Vector):
            shift = "ShiftRightArithmetic" if signed else "ShiftRightLogical"
            tops = (builder.apply("ShiftLeftLogical", vector, by) for by in (24, 16, 8, 0))
            lanes = [builder.apply(shift, top, 24) for top in tops]
        return [builder.resize(lane, type, signed=signed) for lane in lanes]

    def _saturated(self, a: Value, b: Value, *, signed: bool) -> Value:
        builder, width = self.builder, width_of(a.type)
        total = builder.apply("IAdd", a, b)
        if not signed:
            return builder.select(builder.test("UGreaterThanEqual", total, a), total, -1)
        # A sum overflowed exactly when its sign is that of neither addend.
        flips = builder.apply("BitwiseAnd", *(builder.apply("BitwiseXor", total, each) for each in (a, b)))
        sign = builder.apply("ShiftRightArithmetic", a, width - 1)
        limit = builder.apply("BitwiseXor", sign, (1 << width - 1) - 1)
        return builder.select(builder.test("SLessThan", flips, 0), limit, total)
