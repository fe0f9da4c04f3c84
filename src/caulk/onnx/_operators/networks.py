"""Products, reductions, normalisations and activations."""

import math
from collections.abc import Sequence
from typing import Any

from caulk._errors import UnsupportedError
from caulk._graph import ops
from caulk._graph.ops import apply
from caulk._graph.tensor import Tensor
from caulk._lang import dtypes
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.arithmetic import divide
from caulk.onnx._operators.registry import Call, Value, operator

_REDUCTIONS = {"ReduceSum": "add", "ReduceProd": "multiply", "ReduceMin": "minimum", "ReduceMax": "maximum"}


def _widened(call: Call, x: Value) -> Tensor:
    """An operator of several steps keeps what is between them in at least float32."""
    return ops.astype(call.tensor(x), dtypes.FLOAT32 if dtypes.is_half(x.dtype) else x.dtype)


@operator("MatMul")
def matmul(call: Call, a: Value, b: Value) -> Tensor:
    return ops.matmul(call.tensor(a), call.tensor(b))


@operator("Gemm")
def gemm(call: Call, a: Value, b: Value, c: Value = None) -> Tensor:
    def scaled(x: Tensor, attribute: str) -> Tensor:
        return x if call.get(attribute, 1) == 1 else apply("multiply", x, call[attribute])

    left, right = (
        ops.permute_dims(call.tensor(x), (1, 0) if call.get(flag) else (0, 1))
        for x, flag in ((a, "transA"), (b, "transB"))
    )
    result = scaled(ops.matmul(left, right, _widened(call, a).dtype), "alpha")
    if c is not None and call.get("beta") != 0:
        result = apply("add", result, scaled(ops.broadcast_to(_widened(call, c), result.shape), "beta"))
    return ops.astype(result, a.dtype)


def _mean(call: Call, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    count = math.prod(x.shape[axis] for axis in {as_axis(axis, x.ndim) for axis in axes})
    result: Tensor = divide(call, ops.reduce_axes("add", x, axes, keepdims), ops.full((), count, x.dtype))
    return result


@operator("ReduceMean", "ReduceL2", *_REDUCTIONS)
def reduce(call: Call, x: Value, axes: Value = None) -> Tensor:
    chosen = call.integers(axes, "axes") or (() if call.get("noop_with_empty_axes") else range(x.ndim))
    keepdims, wide = bool(call.get("keepdims", 1)), _widened(call, x)
    if call.node.op == "ReduceMean":
        result = _mean(call, wide, chosen, keepdims)
    elif call.node.op == "ReduceL2":
        result = apply("sqrt", ops.reduce_axes("add", apply("multiply", wide, wide), chosen, keepdims))
    else:
        result = ops.reduce_axes(_REDUCTIONS[call.node.op], wide, chosen, keepdims)
    return ops.astype(result, x.dtype)


@operator("CumSum")
def cumulative_sum(call: Call, x: Value, axis: Value) -> Tensor:
    """Each round adds what lies twice as far back as in the round before."""
    order = slice(None, None, -1 if call.get("reverse") else 1)
    total = ops.moveaxis(_widened(call, x), call.integers(axis)[0], 0)[order]
    length, distance = total.shape[0], 1
    if call.get("exclusive") and length:
        total = ops.concat([ops.full((1, *total.shape[1:]), 0, total.dtype), total[:-1]])
    while distance < length:
        total = ops.concat([total[:distance], apply("add", total[distance:], total[:-distance])])
        distance *= 2
    return ops.astype(ops.moveaxis(total[order], 0, call.integers(axis)[0]), x.dtype)


@operator("Softmax", "LogSoftmax")
def softmax(call: Call, x: Value) -> Tensor:
    is_old = call.node.opset < 13  # then it covered every axis from the given one on
    axis = as_axis(call.get("axis", 1 if is_old else -1), x.ndim)
    wide = _widened(call, x)
    rows = (
        ops.reshape(wide, (*x.shape[:axis], math.prod(x.shape[axis:])))
        if is_old
        else ops.moveaxis(wide, axis, -1)
    )
    shifted = apply("subtract", rows, ops.reduce_axes("maximum", rows, -1, keepdims=True))
    powers = apply("exp", shifted)
    total = ops.reduce_axes("add", powers, -1, keepdims=True)
    if call.node.op == "Softmax":
        result = apply("divide", powers, total)
    else:
        result = apply("subtract", shifted, apply("log", total))
    result = ops.astype(result, x.dtype)
    return ops.reshape(result, x.shape) if is_old else ops.moveaxis(result, -1, axis)


@operator("LayerNormalization")
def layer_norm(call: Call, x: Value, scale: Value, bias: Value = None) -> Any:
    axes, wide = range(as_axis(call.get("axis", -1), x.ndim), x.ndim), _widened(call, x)
    mean = _mean(call, wide, axes)
    centred = apply("subtract", wide, mean)
    variance = _mean(call, apply("multiply", centred, centred), axes)
    inverse = apply("divide", 1, apply("sqrt", apply("add", variance, call.get("epsilon", 1e-5))))
    result = apply("multiply", apply("multiply", centred, inverse), call.tensor(scale))
    result = result if bias is None else apply("add", result, call.tensor(bias))
    return ops.astype(result, x.dtype), *(ops.astype(each, dtypes.FLOAT32) for each in (mean, inverse))


@operator("Sigmoid")
def sigmoid(call: Call, x: Value) -> Tensor:
    decay = apply("exp", apply("negative", _widened(call, x)))
    return ops.astype(apply("divide", 1, apply("add", decay, 1)), x.dtype)


@operator("Gelu")
def gelu(call: Call, x: Value) -> Tensor:
    wide, form = _widened(call, x), call.get("approximate", "none")
    if form == "none":
        gate = apply("erf", apply("multiply", wide, math.sqrt(0.5)))
    elif form == "tanh":
        cubic = apply(
            "multiply", wide, apply("add", apply("multiply", apply("multiply", wide, wide), 0.044715), 1)
        )
        gate = apply("tanh", apply("multiply", cubic, math.sqrt(2 / math.pi)))
    else:
        raise UnsupportedError(f"the approximation {form!r} is unknown")
    return ops.astype(apply("multiply", apply("multiply", wide, 0.5), apply("add", gate, 1)), x.dtype)
