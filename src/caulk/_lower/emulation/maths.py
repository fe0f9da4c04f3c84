"""Supplies the math library where a target has none, as on Vulkan, whose own functions are too loose."""

from functools import partial
from typing import Any

from caulk._ir.builder import local_variable, word
from caulk._ir.needs import is_emulated
from caulk._ir.nodes import Instruction, Value
from caulk._ir.rewrite import TargetRewriter
from caulk._ir.types import F32, F64, U32, scalar_of
from caulk._lang.dtypes import FLOAT32, FLOAT64
from caulk._lang.functions import routine_function
from caulk._lower.emulation.rolling import can_roll_for
from caulk._lower.routines.elementary import BY_NAME
from caulk._target import Feature, Target


def lacks_math(instruction: Instruction, target: Target) -> bool:
    if not instruction.op.startswith("CL."):
        return False
    is_native = Feature.MATH_LIBRARY in target.features and not is_emulated(instruction.type, target.features)
    return not is_native or instruction.op == "CL.hypot"  # CUDA's overflows too soon


class MathLowering(TargetRewriter):
    def instruction(self, old: Instruction) -> Any:
        if old.op == "Polynomial":
            return self._polynomial(*self.operands(old.operands))
        if not lacks_math(old, self.target):
            return self.copy(old)
        dtype = FLOAT32 if scalar_of(old.type) is F32 else FLOAT64
        routine = BY_NAME[old.op.removeprefix("CL.")]
        function = self.value(routine_function(routine, *[dtype] * len(old.operands)))
        return self.builder.map_lanes(partial(self.builder.call, function), *self.operands(old.operands))

    def _polynomial(self, x: Value, *coefficients: Value) -> Value:
        """Horner's way. Each emulated multiply-add is hundreds of instructions, unless they get rolled."""
        total, *lower = reversed(coefficients)
        if x.type is F64 and Feature.FLOAT64 not in self.target.features and not can_roll_for(self.target):
            return self._looped_polynomial(x, total, lower)
        for coefficient in lower:
            total = self.builder.apply("GLSL.Fma", total, x, coefficient)
        return total

    def _looped_polynomial(self, x: Value, highest: Value, lower: list[Value]) -> Value:
        builder, total, counter = self.builder, local_variable(x.type), local_variable(U32)
        builder.store(total, highest)
        builder.store(counter, word(0))
        with builder.loop():
            place = builder.load(counter)
            builder.break_if(builder.test("IEqual", place, len(lower)))
            coefficient = builder.choose(place, lower)
            builder.store(total, builder.apply("GLSL.Fma", builder.load(total), x, coefficient))
            builder.store(counter, builder.add(place, word(1)))
        return builder.load(total)
