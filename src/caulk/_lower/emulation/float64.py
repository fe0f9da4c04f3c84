"""Replaces float64 with its bits as uint64, so that memory keeps its layout."""

from typing import Any

from caulk._ir.nodes import Instruction, Value, pointer_type
from caulk._ir.types import F32, F64, U64, Type, part_of, scalar_of
from caulk._lower.emulation.scalars import Lane, ScalarLowering
from caulk._lower.routines.float64 import arithmetic, conversion, division, ordering, rounding

_ROUTINES = {
    "FAdd": arithmetic.add,
    "FSub": arithmetic.subtract,
    "FMul": arithmetic.multiply,
    "FNegate": arithmetic.negate,
    "FDiv": division.divide,
    "FRem": division.remainder,
    "FMod": division.modulo,
    "IsNan": ordering.is_not_a_number,
    "IsInf": ordering.is_infinite,
    "GLSL.Fma": arithmetic.fused_multiply_add,
    "GLSL.FAbs": arithmetic.absolute,
    "GLSL.Sqrt": division.square_root,
    "GLSL.InverseSqrt": division.inverse_square_root,
    "GLSL.Floor": rounding.floor,
    "GLSL.Ceil": rounding.ceiling,
    "GLSL.Trunc": rounding.truncate,
    "GLSL.Fract": rounding.above_floor,
    "GLSL.FSign": ordering.sign,
    "GLSL.Step": ordering.step,
    **dict.fromkeys(("GLSL.Round", "GLSL.RoundEven"), rounding.nearest),
    **dict.fromkeys(("GLSL.FMin", "GLSL.NMin"), ordering.minimum),
    **dict.fromkeys(("GLSL.FMax", "GLSL.NMax"), ordering.maximum),
    **dict.fromkeys(("GLSL.FClamp", "GLSL.NClamp"), ordering.clamp),
}
_TWO_RESULTS = {"GLSL.Modf", "GLSL.ModfStruct", "GLSL.Frexp", "GLSL.FrexpStruct"}


class Float64Lowering(ScalarLowering):
    subject = "float64"

    def __init__(self, *, favours_speed: bool) -> None:
        """With `favours_speed`, the code is longer, which a small GPU's compiler cannot afford."""
        super().__init__()
        self._routines = _ROUTINES | ({"GLSL.Fma": arithmetic.quick_multiply_add} if favours_speed else {})

    def replacement(self, type: Type) -> Type | None:
        return U64 if type is F64 else None

    def lower(self, old: Instruction) -> Any:
        self.require_nearest(old)
        makes_single = old.op == "FConvert" and scalar_of(old.type) is F32
        if makes_single and any(("RoundingModeRTZ", 32) in each.modes for each in self.module.entry_points):
            raise self.refusal(old, "the module asks for float32 to be rounded towards zero")
        if old.op in ("GLSL.PackDouble2x32", "GLSL.UnpackDouble2x32"):
            return self.builder.bitcast(self.value(old.operands[0]), self.type(old.type))
        return self._two_results(old) if old.op in _TWO_RESULTS else super().lower(old)

    def _two_results(self, old: Instruction) -> Value:
        """The second goes through a pointer, or with the first into a structure."""
        builder, (number, *pointer) = self.builder, old.operands
        second_type = pointer_type(pointer[0]).pointee if pointer else part_of(old.type, 1)
        lanes = self.split(number)
        if "Modf" in old.op:
            firsts = [self.call(rounding.fraction, lane) for lane in lanes]
            seconds = [self.call(rounding.truncate, lane) for lane in lanes]
        else:
            firsts = [self.call(rounding.frexp_significand, lane) for lane in lanes]
            exponents = (self.call(rounding.frexp_exponent, lane) for lane in lanes)
            seconds = [builder.resize(each, scalar_of(second_type), signed=True) for each in exponents]
        first, second = self.combine(number.type, firsts), self.combine(second_type, seconds)
        if not pointer:
            return builder.construct(self.type(old.type), first, second)
        builder.store(self.value(pointer[0]), second)
        return first

    def lane(self, lane: Lane) -> Value | None:
        op, operands, builder = lane.op, lane.operands, self.builder
        if op in self._routines:
            return self.call(self._routines[op], *operands)
        if op.startswith(("FOrd", "FUnord")):
            return self._compare(op, *operands)
        if op == "GLSL.Ldexp":
            return self.call(rounding.scale, operands[0], builder.resize(operands[1], U64, signed=True))
        if op == "ConvertSToF":
            return self.call(conversion.from_signed, builder.resize(operands[0], U64, signed=True))
        if op == "ConvertUToF":
            return self.call(conversion.from_unsigned, builder.resize(operands[0], U64))
        if op in ("ConvertFToS", "ConvertFToU"):
            return builder.resize(self.call(conversion.to_integer, operands[0]), lane.result)
        return self._convert(operands[0], lane.result) if op == "FConvert" else None

    def _compare(self, op: str, a: Value, b: Value) -> Value:
        builder, relation = self.builder, op.removeprefix("FOrd").removeprefix("FUnord")
        on_integers = ("I" if relation in ("Equal", "NotEqual") else "S") + relation
        holds = builder.test(on_integers, self.call(ordering.rank, a), self.call(ordering.rank, b))
        unordered = self.call(ordering.are_unordered, a, b)
        if op.startswith("FUnord"):
            return builder.apply("LogicalOr", holds, unordered)
        return builder.apply("LogicalAnd", holds, builder.apply("LogicalNot", unordered))

    def _convert(self, value: Value, result: Type) -> Value:
        """Floats narrower than float32 go through it."""
        builder = self.builder
        if result is F64:
            return self.call(conversion.from_single, builder.resize_float(value, F32))
        if result is F32:
            return self.call(conversion.to_single, value)
        return builder.resize_float(builder.bitcast(self.call(conversion.to_odd_single, value), F32), result)
