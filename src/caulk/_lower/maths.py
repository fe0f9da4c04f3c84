"""Supplies the math library where a target has none, as on Vulkan, whose own functions are too loose."""

from typing import Any

from caulk._ir.builder import EXACT
from caulk._ir.nodes import Constant, Instruction, Value
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import F32, F64, Type, lanes_of, scalar_of
from caulk._lang import dtypes
from caulk._lang.dtypes import FLOAT32, FLOAT64
from caulk._lang.functions import routine_function
from caulk._lower.routines.elementary import BY_NAME

_GREATEST_DIVISOR = 2.0**126


class MathLowering(Rewriter):
    def __init__(self, types: tuple[Type, ...] = (F32, F64)) -> None:
        super().__init__()
        self._lowered = types

    def instruction(self, old: Instruction) -> Any:
        if not old.op.startswith("CL.") or scalar_of(old.type) not in self._lowered:
            return self.copy(old)
        dtype = FLOAT32 if scalar_of(old.type) is F32 else FLOAT64
        routine = BY_NAME[old.op.removeprefix("CL.")]
        function = self.value(routine_function(routine, *[dtype] * len(old.operands)))
        columns = map(self.builder.lanes, self.operands(old.operands))
        lanes = [self.builder.call(function, *arguments) for arguments in zip(*columns, strict=True)]
        return lanes[0] if len(lanes) == 1 else self.builder.construct(old.type, *lanes)


class DivisionScaling(Rewriter):
    """Makes float32 division right above 2¹²⁶, where a reciprocal is subnormal and Vulkan promises nothing.

    The math library keeps its own divisors in range, so this belongs before `MathLowering`.
    """

    def instruction(self, old: Instruction) -> Any:
        if old.op != "FDiv" or scalar_of(old.type) is not F32 or _is_in_range(old.operands[1]):
            return self.copy(old)
        builder, (dividend, divisor) = self.builder, self.operands(old.operands)
        limit, quarter, one = (
            builder.splat(dtypes.constant(each, FLOAT32), lanes_of(old.type))
            for each in (_GREATEST_DIVISOR, 0.25, 1.0)
        )
        is_huge = builder.test("FOrdGreaterThan", builder.apply("GLSL.FAbs", divisor), limit)
        factor = builder.select(is_huge, quarter, one)
        # A dividend that this makes subnormal gives a quotient of zero either way.
        scaled = (
            builder.emit("FMul", old.type, each, factor, decorations=EXACT) for each in (dividend, divisor)
        )
        return self.copy(old, tuple(scaled))


def _is_in_range(divisor: Value) -> bool:
    if not isinstance(divisor, Constant) or divisor.bits is None:
        return False
    if isinstance(divisor.bits, tuple):
        return all(map(_is_in_range, divisor.bits))
    return bool(abs(dtypes.constant_value(divisor, FLOAT32)) <= _GREATEST_DIVISOR)
