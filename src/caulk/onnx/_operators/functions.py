"""Operators that run as a function body, which is the model's own or ONNX's."""

from collections.abc import Callable

from caulk._graph.builder import Tensor, coordinate, ops
from caulk._lang.dtypes import is_half
from caulk.onnx._operators.registry import FUNCTION, Call, operator
from caulk.onnx._structure import Graph
from caulk.onnx._values import Value

# ONNX's bodies for these round at every step. All their floats, given and returned, are of one type.
_OF_SEVERAL_STEPS = [
    "AffineGrid",
    "CausalConvWithState",
    "GeGLU",
    "LogCumSumExp",
    "NegativeLogLikelihoodLoss",
    "RotaryEmbedding",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
]


@operator(FUNCTION, grows=True)
def function(call: Call, *inputs: Value) -> tuple[Value, ...]:
    body: Callable[[list[Value]], Graph] = call.node.attributes[FUNCTION]
    if call.node.op == "Attention" and len(inputs) > 6 and inputs[6] is not None:
        inputs = _with_clear_padding(call, *inputs)
    if call.node.op in _OF_SEVERAL_STEPS and is_half(inputs[0].dtype):
        wide = [call.widened(each) for each in inputs]
        results = [call.tensor(each, inputs[0].dtype) for each in call.trace.run(body(wide), wide)]
    else:
        results = call.trace.run(body(list(inputs)), inputs, keeps_growth=True)
    remaining = iter(results)
    return tuple(next(remaining) if name else None for name in call.node.outputs)


def _with_clear_padding(
    call: Call, queries: Value, keys: Value, values: Value, *rest: Value
) -> tuple[Value, ...]:
    """The body only adds a mask to the padding's scores, through which a NaN or an infinity would pass."""

    def cleared(x: Tensor) -> Tensor:
        lengths = ops.reshape(call.tensor(rest[3]), (-1, *[1] * (x.ndim - 1)))
        return ops.where(coordinate(x.shape, -2) < lengths, x, 0)

    keys = keys if call.wants(3) else cleared(call.tensor(keys))  # that output has the padding's scores too
    return queries, keys, cleared(call.tensor(values)), *rest
