"""Reductions, running totals and softmax."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from caulk._graph.builder import (
    Tensor,
    arg_extreme,
    coordinate,
    flip,
    log_softmax,
    mean,
    ops,
    pad,
    scan,
    softmax,
    total,
)
from caulk._lang.dtypes import FLOAT64, INT64, is_float
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.arithmetic import divide
from caulk.onnx._operators.registry import Call, Ints, operator
from caulk.onnx._structure import Node
from caulk.onnx._values import Value, on_host

_COMBINATIONS = {"Sum": "add", "Prod": "multiply", "Min": "minimum", "Max": "maximum"}


def _mean(call: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    if is_float(x.dtype):
        return mean(x, axes)
    wide = x if x.dtype.itemsize == 8 else ops.astype(x, INT64)
    result: Tensor = divide(
        call, total(wide, axes), ops.full((), prod(x.shape[at] for at in axes), wide.dtype)
    )
    return result


def _real(x: Tensor) -> Tensor:
    """float32 would lose an integer's last digits."""
    return x if is_float(x.dtype) else ops.astype(x, FLOAT64)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    largest = ops.reduce_axes("maximum", x, axes, keepdims=True)
    shift = ops.where(ops.apply("isfinite", largest), largest, 0)
    return ops.apply("log", total(ops.apply("exp", x - shift), axes)) + shift


_COMPOUNDS: dict[str, Callable[[Call, Tensor, Sequence[int]], Tensor]] = {
    "ReduceMean": _mean,
    "ReduceLogSumExp": lambda call, x, axes: _log_sum_exp(_real(x), axes),
    "ReduceLogSum": lambda call, x, axes: ops.apply("log", total(_real(x), axes)),
    "ReduceSumSquare": lambda call, x, axes: total(x * x, axes),
    "ReduceL1": lambda call, x, axes: total(ops.apply("abs", x), axes),
    "ReduceL2": lambda call, x, axes: ops.apply("sqrt", total(ops.apply("square", _real(x)), axes)),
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
    return ops.astype(mean(x, range(2, x.ndim)), x.dtype)


@operator("GlobalMaxPool")
def global_maximum(call: Call, x: Tensor) -> Tensor:
    return ops.reduce_axes("maximum", x, range(2, x.ndim), keepdims=True)


def norm(x: Tensor, axes: Sequence[Any], p: int, add: Callable[..., Tensor] = total) -> Tensor:
    powers = add(ops.apply("abs", x) if p == 1 else ops.apply("pow", ops.apply("abs", x), p), axes)
    return powers if p == 1 else ops.apply("sqrt", powers) if p == 2 else ops.apply("pow", powers, 1 / p)


@operator("GlobalLpPool")
def global_norm(call: Call, x: Tensor, *, p: int = 2) -> Tensor:
    return ops.astype(norm(ops.widened(x), range(2, x.ndim), p), x.dtype)


@operator("ArgMax", "ArgMin")
def extreme(call: Call, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    name = _COMBINATIONS[call.node.op.removeprefix("Arg")]
    return ops.astype(arg_extreme(name, x, axis, bool(keepdims), bool(select_last_index)), INT64)


@operator("CumSum", "CumProd")
def cumulative(call: Call, x: Tensor, axis: Ints, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    name, along = _COMBINATIONS[call.node.op.removeprefix("Cum")], as_axis(axis[0], x.ndim)
    x = flip(x, along) if reverse else x
    if exclusive:
        x = pad(x, [int(at == along) for at in range(x.ndim)], x.shape, name == "multiply")
    totals = scan(name, x, along)
    return flip(totals, along) if reverse else totals


def softmax_axes(node: Node, rank: int) -> range:
    """Before opset 13 it covered every axis from its own on."""
    is_old = node.opset < 13
    first = as_axis(node.attributes.get("axis", 1 if is_old else -1), rank)
    return range(first, rank if is_old else first + 1)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if not x.size:
        return x
    best = arg_extreme("maximum", x, axis, keepdims=True)
    return ops.astype(ops.apply("equal", coordinate(x.shape, axis), best), x.dtype)


_ALONG_ROWS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Softmax": softmax,
    "LogSoftmax": partial(log_softmax, keeps_small_terms=True),
    "Hardmax": _hardmax,
}


@operator(*_ALONG_ROWS)
def along_rows(call: Call, x: Tensor) -> Tensor:
    function = _ALONG_ROWS[call.node.op]
    first, *others = softmax_axes(call.node, x.ndim)
    if not others:
        return function(x, first)
    return ops.reshape(function(ops.reshape(x, (*x.shape[:first], prod(x.shape[first:]))), -1), x.shape)
