"""Supplies the math library where a target has none, as on Vulkan, whose own functions are too loose."""

from typing import Any

from caulk._ir.nodes import Instruction
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import F32, F64, Type, scalar_of
from caulk._lang.dtypes import FLOAT32, FLOAT64
from caulk._lang.functions import routine_function
from caulk._lower.routines.elementary import BY_NAME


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
