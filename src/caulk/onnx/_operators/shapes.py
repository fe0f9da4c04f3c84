"""Operators that make constants, or rearrange elements without computing."""

from math import prod
from typing import Any

import numpy as np

from caulk._errors import UnsupportedError
from caulk._graph import ops
from caulk._graph.tensor import Tensor
from caulk._runtime.layout import as_axis, as_shape, resolve_shape
from caulk.onnx._operators.registry import Call, Value, on_host, operator

_CONSTANT_TYPES = {
    "value": None,
    "value_int": "i8",
    "value_ints": "i8",
    "value_float": "f4",
    "value_floats": "f4",
}


@operator("Constant")
def constant(call: Call) -> Value:
    for name, dtype in _CONSTANT_TYPES.items():
        if name in call.node.attributes:
            return np.asarray(call[name], dtype)
    raise UnsupportedError("only dense, numeric constants are supported")


@operator("ConstantOfShape")
def constant_of_shape(call: Call, shape: Value) -> Value:
    return expand(call, np.asarray(call.get("value", np.float32(0))).reshape(()), shape)


@operator("Range")
def range_(call: Call, *bounds: Value) -> Value:
    start, limit, step = (call.values.host(each).reshape(()) for each in bounds)
    if step == 0:
        raise ValueError("the step is 0")
    count = max(int(-((start.item() - limit.item()) // step.item())), 0)
    return (start + np.arange(count).astype(start.dtype) * step).astype(start.dtype)


@operator("Identity")
def identity(call: Call, x: Value) -> Value:
    return x


@operator("Dropout")
def dropout(call: Call, x: Value, ratio: Value = None, training: Value = None) -> Any:
    if (
        training is not None
        and call.values.host(training).item()
        and (ratio is None or call.values.host(ratio).item())
    ):
        raise UnsupportedError("dropout is supported only outside training")
    return x, ops.full(x.shape, 1, np.dtype(bool) if call.node.opset >= 10 else x.dtype)


@operator("Shape")
def shape_(call: Call, x: Value) -> Value:
    return np.array(x.shape[call.get("start") : call.get("end")], np.int64)


@operator("Size")
def size(call: Call, x: Value) -> Value:
    return np.array(x.size, np.int64)


def _reshaped(call: Call, x: Value, shape: Any) -> Value:
    shape = resolve_shape(shape, x.size)
    return x.reshape(shape) if on_host(x) else ops.reshape(call.tensor(x), shape)


@operator("Reshape")
def reshape(call: Call, x: Value, shape: Value) -> Value:
    sizes = call.integers(shape)
    if not call.get("allowzero"):
        sizes = [size or x.shape[as_axis(axis, x.ndim)] for axis, size in enumerate(sizes)]
    return _reshaped(call, x, sizes)


@operator("Flatten")
def flatten(call: Call, x: Value) -> Value:
    axis = call.get("axis", 1)
    return _reshaped(call, x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(call: Call, x: Value, axes: Value = None) -> Value:
    chosen = call.integers(axes, "axes")
    dropped = (
        {as_axis(axis, x.ndim) for axis in chosen}
        if chosen
        else {at for at, size in enumerate(x.shape) if size == 1}
    )
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ValueError(f"the axes {chosen} of the shape {x.shape} are not all of size 1")
    return _reshaped(call, x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(call: Call, x: Value, axes: Value = None) -> Value:
    chosen, shape = call.integers(axes, "axes"), list(x.shape)
    for axis in sorted(as_axis(axis, x.ndim + len(chosen)) for axis in chosen):
        shape.insert(axis, 1)
    return _reshaped(call, x, shape)


@operator("Transpose")
def transpose(call: Call, x: Value) -> Value:
    order = call.get("perm") or range(x.ndim)[::-1]
    return x.transpose(order) if on_host(x) else ops.permute_dims(call.tensor(x), order)


@operator("Expand")
def expand(call: Call, x: Value, shape: Value) -> Value:
    sizes = np.broadcast_shapes(x.shape, as_shape(call.integers(shape)))
    if on_host(x) and on_host(spread := np.broadcast_to(x, sizes)):
        return spread
    return ops.broadcast_to(call.tensor(x), sizes)


@operator("Concat")
def concat(call: Call, *pieces: Value) -> Value:
    if on_host(*pieces):
        return np.concatenate(pieces, call["axis"])
    return ops.concat(list(map(call.tensor, pieces)), call["axis"])


def _sliced(call: Call, x: Value, slices: dict[int, slice]) -> Value:
    key = tuple(slices.get(axis, slice(None)) for axis in range(x.ndim))
    return (x if on_host(x) else call.tensor(x))[(*key, ...)]


@operator("Slice")
def slice_(
    call: Call, x: Value, starts: Value = None, ends: Value = None, axes: Value = None, steps: Value = None
) -> Value:
    firsts, lasts = call.integers(starts, "starts"), call.integers(ends, "ends")
    chosen = call.integers(axes, "axes") or range(len(firsts))
    slices = {}
    for axis, first, last, step in zip(
        chosen, firsts, lasts, call.integers(steps) or [1] * len(firsts), strict=True
    ):
        axis = as_axis(axis, x.ndim)
        slices[axis] = slice(
            max(first, -x.shape[axis]), last, step
        )  # ONNX clamps a start to 0, even going down
    return _sliced(call, x, slices)


@operator("Split")
def split(call: Call, x: Value, sizes: Value = None) -> Any:
    axis, count = as_axis(call.get("axis", 0), x.ndim), len(call.node.outputs)
    each = -(-x.shape[axis] // count)
    lengths = call.integers(sizes, "split") or [*[each] * (count - 1), x.shape[axis] - each * (count - 1)]
    if sum(lengths) != x.shape[axis] or min(lengths) < 0:
        raise ValueError(f"an axis of size {x.shape[axis]} cannot be split into {lengths}")
    ends = np.cumsum(lengths).tolist()
    return tuple(
        _sliced(call, x, {axis: slice(end - length, end)}) for end, length in zip(ends, lengths, strict=True)
    )


@operator("Gather")
def gather(call: Call, x: Value, indexes: Value) -> Value:
    axis = as_axis(call.get("axis", 0), x.ndim)
    if on_host(x, indexes):
        return np.asarray(np.take(x, indexes, axis))
    if on_host(indexes) and indexes.ndim == 0:
        return call.tensor(x)[(*(slice(None),) * axis, int(indexes))]
    return ops.take(call.tensor(x), call.tensor(indexes), axis)


@operator("GatherElements")
def gather_elements(call: Call, x: Value, indexes: Value) -> Tensor:
    return ops.take_along_axis(call.tensor(x), call.tensor(indexes), call.get("axis", 0))
