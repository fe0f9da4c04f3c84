"""Random numbers. They come from Caulk's own generator, so a seed gives the same ones on every device."""

import math
from collections.abc import Sequence

from caulk._graph.builder import Tensor, ops, scan
from caulk._lang.dtypes import BOOL, FLOAT32, INT32
from caulk._runtime.layout import as_shape
from caulk.onnx._operators.registry import Call, operator
from caulk.onnx._values import Host, Value, element_dtype

_UNIFORM, _NORMAL = (("RandomUniform", "RandomUniformLike"), ("RandomNormal", "RandomNormalLike"))
RANDOM = {*_UNIFORM, *_NORMAL, "Bernoulli", "Multinomial", "Dropout"}


def _uniform(call: Call, shape: Sequence[int]) -> Tensor:
    seed = call.trace.random_seed(call.node.attributes.get("seed"))
    return ops.uniform(seed, ops.reshape(ops.arange(math.prod(as_shape(shape))), shape))


def _typed(result: Tensor, like: Value, dtype: int) -> Tensor:
    return ops.astype(result, element_dtype(dtype) if dtype else FLOAT32 if like is None else like.dtype)


@operator(*_UNIFORM)
def uniform(
    call: Call, like: Value, *, shape: Sequence[int] = (), dtype: int = 0, low: float = 0.0, high: float = 1.0
) -> Tensor:
    return _typed(_uniform(call, shape if like is None else like.shape) * (high - low) + low, like, dtype)


@operator(*_NORMAL)
def normal(
    call: Call,
    like: Value,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Tensor:
    """By the Box-Muller transform."""
    first, second = (_uniform(call, shape if like is None else like.shape) for _ in range(2))
    radius = ops.apply("sqrt", ops.apply("log", 1 - first) * -2)
    return _typed(radius * ops.apply("cos", second * math.tau) * scale + mean, like, dtype)


@operator("Bernoulli")
def bernoulli(call: Call, chances: Tensor, *, dtype: int = 0) -> Tensor:
    """Its function body has the comparison the wrong way round."""
    return _typed(_uniform(call, chances.shape) < chances, chances, dtype)


@operator("Multinomial")
def multinomial(call: Call, logits: Tensor, *, dtype: int = 0, sample_size: int = 1) -> Tensor:
    wide = ops.widened(logits)
    totals = scan("add", ops.apply("exp", wide - ops.reduce_axes("maximum", wide, 1, keepdims=True)), 1)
    drawn = _uniform(call, (logits.shape[0], sample_size)) * totals[:, -1:]
    classes = ops.reduce_axes("add", ops.astype(totals[:, None, :-1] <= drawn[..., None], INT32), 2)
    return _typed(classes, classes, dtype)


@operator("Dropout")
def dropout(call: Call, x: Value, ratio: Value, training: Host | None) -> tuple[Value, Tensor]:
    if training is None or not training.item():
        return x, ops.full(x.shape, 1, BOOL if call.node.opset >= 10 else x.dtype)
    share = 0.5 if ratio is None else ops.widened(call.tensor(ratio))
    is_kept = _uniform(call, x.shape) >= share
    return ops.astype(ops.where(is_kept, call.tensor(x) / (1 - share), 0), x.dtype), is_kept
