"""Keeps the statistics of 16-bit floats in float32, so that a norm is as safe spelt out as in one operator.

A statistic is a sum or a mean, or arithmetic on nothing but statistics and constants. Three kinds of node
work in float32 and hand each other their results unrounded: one that makes a statistic, one that uses one,
and a power. Any other node, and the model's caller, gets the rounded result. No pattern is matched, so this
holds for every spelling and axis, and in subgraphs and functions.
"""

from caulk._graph.builder import Tensor, ops
from caulk._lang.dtypes import is_half
from caulk.onnx._operators import OPERATORS
from caulk.onnx._operators.registry import Call
from caulk.onnx._values import Value

_SUMS = {"GlobalAveragePool", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"}
_ARITHMETIC = {
    "Abs",
    "Add",
    "Clip",
    "Div",
    "Log",
    "Max",
    "Mul",
    "Neg",
    "Reciprocal",
    "Relu",
    "Sqrt",
    "Sub",
    "Sum",
}
_CARRYING = {*_SUMS, *_ARITHMETIC, "Pow", "Expand", "Reshape", "Squeeze", "Unsqueeze"}


class Statistics:
    def __init__(self) -> None:
        self._unrounded: dict[Tensor, Tensor] = {}
        self._statistics: set[Tensor] = set()

    def involves(self, op: str, inputs: list[Value]) -> bool:
        """Whether a node is of one of the three kinds."""
        if op not in _CARRYING or not hasattr(inputs[0], "dtype") or not is_half(inputs[0].dtype):
            return False
        is_power = op == "Pow" or (op == "Mul" and inputs[0] is inputs[1])
        return is_power or op in _SUMS or any(map(self._is_statistic, inputs))

    def apply(self, call: Call, inputs: list[Value]) -> Tensor:
        operands = [call.widened(self._unrounded.get(x, x) if isinstance(x, Tensor) else x) for x in inputs]
        wide = call.tensor(OPERATORS[call.node.op](call, operands))
        result = ops.astype(wide, inputs[0].dtype)
        self._unrounded[result] = wide
        varying = [x for x in inputs if isinstance(x, Tensor) and (x.size > 1 or self._is_statistic(x))]
        if call.node.op in _SUMS or (varying and all(map(self._is_statistic, varying))):
            self._statistics.add(result)
        return result

    def _is_statistic(self, x: Value) -> bool:
        return isinstance(x, Tensor) and x in self._statistics
