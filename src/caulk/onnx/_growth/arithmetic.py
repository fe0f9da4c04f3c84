"""Rules for the operators that compute. Whatever combines along a growing axis first fills its padding."""

import math
from contextlib import suppress

import numpy as np

from caulk._graph.builder import ops
from caulk._lang.dtypes import is_float, is_signed
from caulk.onnx._growth.rules import as_usual, broadcast_sizes, integers, is_on_host, linearly, physical, rule
from caulk.onnx._lengths import NotGeneral, Padded, Symbolic, as_length, padded, sizes_of, symbolic
from caulk.onnx._operators.activations import FORMULAS
from caulk.onnx._operators.attention import recognised_attention
from caulk.onnx._operators.reductions import softmax_axes
from caulk.onnx._operators.registry import Call
from caulk.onnx._values import Value, element_dtype, is_coded

_COMPARISONS = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
_ELEMENTWISE = """Abs And Ceil Clip Cos Div Erf Exp Floor Gelu IsInf IsNaN Log Max Min Mod Not Or Pow
    Reciprocal Relu Round Shrink Sigmoid Sign Sin Sqrt Sum Tanh Xor"""
_NEUTRALS = {"ReduceSum": "add", "ReduceMean": "add", "ReduceMax": "maximum", "ReduceMin": "minimum"}


@rule(*_ELEMENTWISE.split(), *FORMULAS)
def elementwise(call: Call, *inputs: Value) -> Value:
    sizes = broadcast_sizes(*(sizes_of(each) for each in inputs if each is not None))
    return padded(as_usual(call, *inputs)[0], sizes)


def _linear_if_possible(call: Call, inputs: tuple[Value, ...], data: list[int]) -> Value:
    with suppress(NotGeneral):
        return linearly(call, inputs, data)
    return elementwise(call, *inputs)


@rule("Add", "Sub", "Neg")
def sum_(call: Call, *inputs: Value) -> Value:
    return _linear_if_possible(call, inputs, list(range(len(inputs))))


@rule("Mul")
def product(call: Call, a: Value, b: Value) -> Value:
    return _linear_if_possible(call, (a, b), [int(isinstance(b, Symbolic))])


@rule("Where")
def where(call: Call, *inputs: Value) -> Value:
    return _linear_if_possible(call, inputs, [1, 2])


@rule("Cast", "CastLike")
def cast(call: Call, x: Value, like: Value = None) -> Value:
    dtype = element_dtype(call.node.attributes["to"]) if like is None else like.dtype
    if is_coded(dtype):
        raise NotGeneral
    if (
        isinstance(x, Symbolic)
        and is_signed(dtype)
        and dtype.itemsize >= 4
        and abs(x.offsets).max() < 1 << 30
    ):
        return symbolic(x.slopes, x.offsets.astype(dtype))
    return padded(as_usual(call, x, *[like] * (like is not None))[0], sizes_of(x))


@rule(*_COMPARISONS)
def comparison(call: Call, a: Value, b: Value) -> Value:
    """The host gives the answer if that is the same at every length."""
    if not is_on_host(a, b):
        return elementwise(call, a, b)
    growth = call.growth
    left, right = (
        [x.slopes * n + x.offsets if isinstance(x, Symbolic) else x for n in (growth.least, growth.most)]
        for x in (a, b)
    )
    is_steady = all(np.array_equal(*map(order, left, right)) for order in (np.less, np.greater))
    return np.asarray(_COMPARISONS[call.node.op](left[0], right[0])) if is_steady else elementwise(call, a, b)


@rule("Trilu")
def triangle(call: Call, x: Value, diagonal: Value = None) -> Value:
    tensor = call.tensor(physical(call, x))
    above = ops.arange(tensor.shape[-1]) - ops.arange(tensor.shape[-2])[:, None]
    above = above if diagonal is None else above - ops.reshape(call.tensor(diagonal), ())
    is_kept = above >= 0 if call.node.attributes.get("upper", 1) else above <= 0
    return padded(ops.where(is_kept, tensor, ops.full((), 0, x.dtype)), sizes_of(x))


@rule("CumSum")
def running_sum(call: Call, x: Value, axis: Value) -> Value:
    if isinstance(x, Padded) and call.node.attributes.get("reverse"):
        x = Padded(call.growth.filled(x, call.integers(axis), 0), x.sizes)
    return padded(as_usual(call, x, call.host(axis))[0], sizes_of(x))


@rule(*_NEUTRALS)
def reduce(call: Call, x: Value, given: Value = None) -> Value:
    if not isinstance(x, Padded):
        raise NotGeneral
    attributes, growth = call.node.attributes, call.growth
    everything = () if attributes.get("noop_with_empty_axes") else None
    axes = ops.chosen_axes(integers(call, given, "axes") or everything, len(x.sizes))
    filled = growth.filled(x, axes, ops.neutral(_NEUTRALS[call.node.op], x.dtype))
    keeps, sizes = bool(attributes.get("keepdims", 1)), list(x.sizes)
    if call.node.op != "ReduceMean":
        result = ops.reduce_axes(_NEUTRALS[call.node.op], filled, axes, keeps)
    elif is_float(x.dtype):
        result = ops.reduce_axes("add", ops.widened(filled), axes, keeps)
        for axis in axes:
            result = result / ops.astype(growth.tensor(sizes[axis]), result.dtype)
    else:
        raise NotGeneral
    kept = [
        as_length(1) if axis in axes else size for axis, size in enumerate(sizes) if keeps or axis not in axes
    ]
    return padded(ops.astype(result, x.dtype), kept)


@rule("Softmax")
def softmax(call: Call, x: Padded) -> Value:
    (result,) = as_usual(call, call.growth.filled(x, softmax_axes(call.node, len(x.sizes)), -math.inf))
    call.trace.origins[result] = call.node, [x.tensor]  # fused attention takes the length instead
    return Padded(result, x.sizes)


@rule("MatMul")
def matmul(call: Call, a: Value, b: Value) -> Value:
    left, right, growth = sizes_of(a), sizes_of(b), call.growth
    if min(len(left), len(right)) < 2 or left[-1] != right[-2]:
        raise NotGeneral
    sizes = [*broadcast_sizes(left[:-2], right[:-2]), left[-2], right[-1]]
    if left[-1].slope:
        fused = recognised_attention(call, a.tensor, b.tensor, growth.tensor(left[-1]))
        if fused is not None:
            return padded(fused, sizes)
        a, b = growth.filled(a, [-1], 0), growth.filled(b, [-2], 0)
    return padded(as_usual(call, a, b)[0], sizes)
