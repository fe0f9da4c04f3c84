"""The plain form of a product's high word, for targets whose own instruction is not to be trusted."""

from typing import Any

from caulk._ir.nodes import Instruction
from caulk._ir.rewrite import Rewriter
from caulk._lang.functions import routine_function
from caulk._lower.routines.int64 import multiply_high


class MultiplyHighLowering(Rewriter):
    def instruction(self, old: Instruction) -> Any:
        if old.op != "MultiplyHigh":
            return self.copy(old)
        return self.builder.call(routine_function(multiply_high), *self.operands(old.operands))
