"""Normalisations. A variance is the mean of squared differences, in at least 32 bits, so it never cancels."""

from math import prod

from caulk._graph.builder import Axis, Tensor, mean, moments, ops, slide, standardised
from caulk._lang.dtypes import BFLOAT16, FLOAT32
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.reductions import norm
from caulk.onnx._operators.registry import Call, Ints, extension, operator
from caulk.onnx._values import element_dtype


def by_channel(x: Tensor, rank: int) -> Tensor:
    return ops.widened(x[(..., *(None,) * (rank - 1 - x.ndim))])


@extension(".LayerNormalization", outputs=3)  # onnxruntime had it before opset 17
def layer_norm(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    unit, centre, inverse = standardised(x, range(as_axis(axis, x.ndim), x.ndim), epsilon)
    result = unit if scale is None else unit * scale
    result = ops.astype(result if bias is None else result + bias, x.dtype)
    stashed = BFLOAT16 if stash_type and element_dtype(stash_type) == BFLOAT16 else FLOAT32
    return result, ops.astype(centre, stashed), ops.astype(inverse, stashed)


@operator("RMSNormalization")
@extension(".SimplifiedLayerNormalization", ignored="stash_type")
def rms_norm(call: Call, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    wide = ops.widened(x)
    squares = mean(wide * wide, range(as_axis(axis, x.ndim), x.ndim))
    return ops.astype(wide * ops.apply("rsqrt", squares + epsilon) * scale, scale.dtype)


@operator("InstanceNormalization")
def instance_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    result = standardised(x, range(2, x.ndim), epsilon)[0] * by_channel(scale, x.ndim)
    return ops.astype(result + by_channel(bias, x.ndim), x.dtype)


@operator("GroupNormalization")
def group_norm(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float
) -> Tensor:
    """Before opset 21 it had a scale and a bias for each group, rather than for each channel."""
    batch, channels = x.shape[:2]
    if num_groups < 1 or channels % num_groups:
        raise ValueError(f"{channels} channels do not make {num_groups} groups")
    parts, inner = channels if call.node.opset >= 21 else num_groups, prod(x.shape[2:])
    if {scale.shape, bias.shape} != {(parts,)}:
        raise ValueError(f"the scale and the bias must have the shape [{parts}]")
    members = channels // num_groups
    unit = standardised(ops.reshape(x, (batch, num_groups, members * inner)), [2], epsilon)[0]
    gain, shift = (ops.reshape(each, (num_groups, parts // num_groups, 1)) for each in (scale, bias))
    result = ops.reshape(unit, (batch, num_groups, members, inner)) * gain + shift
    return ops.reshape(ops.astype(result, x.dtype), x.shape)


@operator("MeanVarianceNormalization")
def mean_variance_norm(call: Call, x: Tensor, *, axes: Ints, epsilon: float = 1e-9) -> Tensor:
    centred, _, variance = moments(x, ops.chosen_axes(axes or None, x.ndim))
    return ops.astype(centred / (ops.apply("sqrt", variance) + epsilon), x.dtype)


@operator("BatchNormalization")
def batch_norm(
    call: Call,
    x: Tensor,
    *statistics: Tensor,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    scale, bias, centre, variance = (by_channel(each, x.ndim) for each in statistics)
    running = []
    if training_mode:
        _, centre, variance = moments(x, [0, *range(2, x.ndim)])
        for old, new in zip(statistics[2:], (centre, variance), strict=True):
            blend = ops.widened(old) * momentum + ops.reshape(new, old.shape) * (1 - momentum)
            running.append(ops.astype(blend, old.dtype))
    gain = ops.broadcast_to(scale, x.shape) * ops.apply(
        "rsqrt", ops.broadcast_to(variance, x.shape) + epsilon
    )
    return ops.astype((ops.widened(x) - centre) * gain + bias, x.dtype), *running


@operator("LpNormalization")
def unit_norm(call: Call, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = norm(ops.widened(x), [axis], p)
    return ops.astype(ops.where(ops.apply("equal", length, 0), 0, x / length), x.dtype)


@operator("LRN")
def local_response(call: Call, x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    axis = Axis(x.shape[1], size, before=(size - 1) // 2)
    near = ops.moveaxis(slide(ops.moveaxis(ops.widened(x), 1, -1), [axis]), -2, 1)
    squares = ops.reduce_axes("add", near * near, -1)
    return ops.astype(x * ops.apply("pow", squares * (alpha / size) + bias, -beta), x.dtype)
