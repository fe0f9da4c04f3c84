"""Reductions, running totals and normalisations."""

from collections.abc import Callable, Sequence
from math import prod

from caulk._graph import networks, ops, scans, windows
from caulk._graph.placing import coordinate
from caulk._graph.tensor import Tensor
from caulk._lang.dtypes import FLOAT32, INT64, is_float
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.arithmetic import divide
from caulk.onnx._operators.registry import Call, Ints, extension, operator
from caulk.onnx._values import Value, on_host

_COMBINATIONS = {"Sum": "add", "Prod": "multiply", "Min": "minimum", "Max": "maximum"}


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ops.reduce_axes("add", x, axes, keepdims=True)


def _mean(call: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    count = prod(x.shape[axis] for axis in ops.chosen_axes(axes, x.ndim))
    if is_float(x.dtype):
        return _sum(x, axes) / count
    result: Tensor = divide(call, _sum(x, axes), ops.full((), count, x.dtype))
    return result


def _log_sum_exp(call: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    largest = ops.reduce_axes("maximum", x, axes, keepdims=True)
    shift = ops.where(ops.apply("isfinite", largest), largest, 0)
    return ops.apply("log", _sum(ops.apply("exp", x - shift), axes)) + shift


_COMPOUNDS: dict[str, Callable[[Call, Tensor, Sequence[int]], Tensor]] = {
    "ReduceMean": _mean,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceLogSum": lambda call, x, axes: ops.apply("log", _sum(x, axes)),
    "ReduceSumSquare": lambda call, x, axes: _sum(x * x, axes),
    "ReduceL1": lambda call, x, axes: _sum(ops.apply("abs", x), axes),
    "ReduceL2": lambda call, x, axes: ops.apply("sqrt", _sum(x * x, axes)),
}


@operator(*_COMPOUNDS, *(f"Reduce{name}" for name in _COMBINATIONS))
def reduce(
    call: Call, x: Value, axes: Ints | None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    along = ops.chosen_axes(axes or (() if noop_with_empty_axes else None), x.ndim)
    name = call.node.op.removeprefix("Reduce")
    if name in _COMBINATIONS:
        if on_host(x) and x.size and x.dtype.kind == "i":
            return getattr(x, name.lower())(tuple(along), keepdims=bool(keepdims))[...].astype(x.dtype)
        return ops.reduce_axes(_COMBINATIONS[name], call.tensor(x), along, bool(keepdims))
    result = ops.astype(_COMPOUNDS[call.node.op](call, ops.widened(call.tensor(x)), along), x.dtype)
    return result if keepdims else ops.reshape(result, [n for at, n in enumerate(x.shape) if at not in along])


@operator("GlobalAveragePool")
def global_average(call: Call, x: Tensor) -> Tensor:
    return ops.astype(_mean(call, ops.widened(x), range(2, x.ndim)), x.dtype)


@operator("GlobalMaxPool")
def global_maximum(call: Call, x: Tensor) -> Tensor:
    return ops.reduce_axes("maximum", x, range(2, x.ndim), keepdims=True)


def norm(x: Tensor, axes: Sequence[int], p: int) -> Tensor:
    total = _sum(ops.apply("abs", x) if p == 1 else ops.apply("pow", ops.apply("abs", x), p), axes)
    return total if p == 1 else ops.apply("sqrt", total) if p == 2 else ops.apply("pow", total, 1 / p)


@operator("GlobalLpPool")
def global_norm(call: Call, x: Tensor, *, p: int = 2) -> Tensor:
    return ops.astype(norm(ops.widened(x), range(2, x.ndim), p), x.dtype)


@operator("ArgMax", "ArgMin")
def extreme(call: Call, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    name = _COMBINATIONS[call.node.op.removeprefix("Arg")]
    return ops.astype(scans.arg_extreme(name, x, axis, bool(keepdims), bool(select_last_index)), INT64)


@operator("CumSum", "CumProd")
def cumulative(call: Call, x: Tensor, axis: Ints, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    name, along = _COMBINATIONS[call.node.op.removeprefix("Cum")], as_axis(axis[0], x.ndim)
    x = scans.flip(x, along) if reverse else x
    if exclusive:
        x = windows.pad(x, [int(at == along) for at in range(x.ndim)], x.shape, name == "multiply")
    totals = scans.scan(name, x, along)
    return scans.flip(totals, along) if reverse else totals


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(call: Call, x: Tensor, *, axis: int | None = None) -> Tensor:
    function = {"Softmax": networks.softmax, "LogSoftmax": _log_softmax}.get(call.node.op, _hardmax)
    if call.node.opset >= 13:
        return function(x, as_axis(-1 if axis is None else axis, x.ndim))
    first = as_axis(1 if axis is None else axis, x.ndim)  # it covered every axis from this one on
    return ops.reshape(function(ops.reshape(x, (*x.shape[:first], prod(x.shape[first:]))), -1), x.shape)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest term is exactly 1, and is kept out of the sum, where it would swamp the others."""
    wide = ops.widened(x)
    shifted = wide - ops.reduce_axes("maximum", wide, axis, keepdims=True)
    is_largest = ops.apply("equal", shifted, 0)
    ties = _sum(ops.astype(is_largest, wide.dtype), [axis]) - 1
    others = _sum(ops.where(is_largest, 0, ops.apply("exp", shifted)), [axis])
    return ops.astype(shifted - ops.apply("log1p", others + ties), x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if not x.size:
        return x
    best = scans.arg_extreme("maximum", x, axis, keepdims=True)
    return ops.astype(ops.apply("equal", coordinate(x.shape, axis), best), x.dtype)


def _moments(call: Call, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The differences from the mean, the mean, and the variance."""
    mean = _mean(call, x, axes)
    centred = x - mean
    return centred, mean, _mean(call, centred * centred, axes)


def by_channel(x: Tensor, rank: int) -> Tensor:
    return ops.widened(x[(..., *(None,) * (rank - 1 - x.ndim))])


@extension(".LayerNormalization", ignored="stash_type", outputs=3)  # onnxruntime had it before opset 17
def layer_norm(
    call: Call, x: Tensor, scale: Tensor | None, bias: Tensor | None, *, axis: int = -1, epsilon: float = 1e-5
) -> tuple[Tensor, ...]:
    centred, mean, variance = _moments(call, ops.widened(x), range(as_axis(axis, x.ndim), x.ndim))
    inverse = ops.apply("rsqrt", variance + epsilon)
    result = centred * inverse if scale is None else centred * inverse * scale
    result = ops.astype(result if bias is None else result + bias, x.dtype)
    return result, ops.astype(mean, FLOAT32), ops.astype(inverse, FLOAT32)


@operator("InstanceNormalization")
def instance_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    centred, _, variance = _moments(call, ops.widened(x), range(2, x.ndim))
    result = centred * ops.apply("rsqrt", variance + epsilon) * by_channel(scale, x.ndim)
    return ops.astype(result + by_channel(bias, x.ndim), x.dtype)


@operator("BatchNormalization")
def batch_norm(
    call: Call,
    x: Tensor,
    *statistics: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    scale, bias, mean, variance = (by_channel(each, x.ndim) for each in statistics)
    running = []
    if training_mode:
        _, mean, variance = _moments(call, ops.widened(x), [0, *range(2, x.ndim)])
        for old, new in zip(statistics[2:], (mean, variance), strict=True):
            running.append(
                ops.astype(old * momentum + ops.reshape(new, old.shape) * (1 - momentum), old.dtype)
            )
    gain = ops.broadcast_to(scale, x.shape) * ops.apply(
        "rsqrt", ops.broadcast_to(variance, x.shape) + epsilon
    )
    return ops.astype((x - mean) * gain + bias, x.dtype), *running


@operator("LpNormalization")
def unit_norm(call: Call, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = norm(ops.widened(x), [axis], p)
    return ops.astype(ops.where(ops.apply("equal", length, 0), 0, x / length), x.dtype)


@operator("LRN")
def local_response(
    call: Call, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    axis = windows.Axis(x.shape[1], size, before=(size - 1) // 2)
    near = ops.moveaxis(windows.slide(ops.moveaxis(ops.widened(x), 1, -1), [axis]), -2, 1)
    return ops.astype(
        x * ops.apply("pow", _sum(near * near, [-1])[..., 0] * (alpha / size) + bias, -beta), x.dtype
    )
