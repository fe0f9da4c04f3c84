"""Softmax and layer norm. Each fuses into one kernel, and has a gradient that saves little for later."""

from caulk._graph.nodes import ops
from caulk._graph.nodes.ops import apply, vanishing_with, widened
from caulk._graph.nodes.origins import constant, with_gradient
from caulk._graph.nodes.tensor import Tensor
from caulk._lang.dtypes import float_for


def as_float(x: Tensor) -> Tensor:
    return ops.astype(x, float_for(x.dtype))


def _sum(x: Tensor, axis: int) -> Tensor:
    return ops.reduce_axes("add", x, axis, keepdims=True)


def _mean(x: Tensor) -> Tensor:
    return _sum(x, -1) * (1 / max(x.shape[-1], 1))


def _times(gradient: Tensor, factor: Tensor) -> Tensor:
    """A row that has no gradient gives none, even if it is all NaN, as a wholly masked one is."""
    return vanishing_with(gradient, gradient * factor)


def _shifted(x: Tensor, axis: int) -> Tensor:
    wide = widened(x)
    return wide - constant(ops.reduce_axes("maximum", wide, axis, keepdims=True))


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    x = as_float(x)
    powers = apply("exp", _shifted(x, axis))

    def backward(gradient: Tensor) -> list[Tensor]:
        gradient, shares = widened(gradient), widened(result)
        return [_times(gradient - _sum(_times(gradient, shares), axis), shares)]

    result = with_gradient(ops.astype(powers * (1 / _sum(powers, axis)), x.dtype), [x], backward)
    return result


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    x = as_float(x)
    shifted = _shifted(x, axis)
    logs = shifted - apply("log", _sum(apply("exp", shifted), axis))

    def backward(gradient: Tensor) -> list[Tensor]:
        return [widened(gradient) - _times(_sum(widened(gradient), axis), apply("exp", logs))]

    return with_gradient(ops.astype(logs, x.dtype), [x], backward)


def layer_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    """Over the last axis."""
    x = as_float(x)
    mean = _mean(wide := widened(x))
    centred = wide - mean
    inverse = apply("rsqrt", _mean(centred * centred) + epsilon)
    result = centred * inverse
    if scale is None:
        scale = ops.full((), 1, x.dtype)
    else:
        result = result * widened(scale)
    gain = ops.broadcast_to(scale, x.shape)

    def normalised() -> Tensor:
        """Worked out afresh by each kernel that needs it, which is cheaper than storing it."""
        return (widened(x) - mean) * inverse

    def backward(gradient: Tensor) -> list[Tensor]:
        scaled, unit = widened(gradient) * gain, normalised()
        by_x = _times(scaled - _mean(scaled) - _times(_mean(_times(scaled, unit)), unit), inverse)
        return [by_x, _times(widened(gradient), normalised())]

    result = with_gradient(result, [x, gain], backward)
    return ops.astype(result if bias is None else result + ops.broadcast_to(bias, x.shape), x.dtype)
