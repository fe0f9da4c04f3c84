"""The operators that onnxruntime's optimiser and model builder write in place of several standard ones."""

from caulk._errors import UnsupportedError
from caulk._graph.builder import Tensor, coordinate, ops
from caulk._lang.dtypes import INT32
from caulk.onnx._operators.activations import FORMULAS
from caulk.onnx._operators.normalisation import layer_norm, rms_norm
from caulk.onnx._operators.products import matmul, multiply
from caulk.onnx._operators.registry import Call, extension
from caulk.onnx._operators.shapes import transpose
from caulk.onnx._values import Value


def plus(x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else x + addend


@extension("Gelu", "BiasGelu", "FastGelu")
def gelu(call: Call, x: Tensor, bias: Tensor | None) -> Tensor:
    name = "gelu_tanh" if "Fast" in call.node.op else "gelu"
    return ops.astype(ops.apply(name, plus(ops.widened(x), bias)), x.dtype)


@extension("QuickGelu")
def quick_gelu(call: Call, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return ops.astype(FORMULAS["Swish"](ops.widened(x), alpha), x.dtype)


@extension("FusedMatMul")
def scaled_product(
    call: Call,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Value, is_transposed: int, is_batch_second: int) -> Value:
        order = [*range(1, x.ndim - 1), 0, x.ndim - 1] if is_batch_second else list(range(x.ndim))
        return transpose(call, x, perm=order[:-2] + order[-2:][::-1] if is_transposed else order)

    left, right = arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)
    return (
        matmul(call, left, right) if alpha == 1 else ops.astype(multiply(call, left, right) * alpha, a.dtype)
    )


def _with_sum(call: Call, result: Tensor, total: Tensor, like: Tensor) -> tuple[Value, ...]:
    if call.wants(1) or call.wants(2):
        raise UnsupportedError("its statistics are for training, and are not supported")
    return ops.astype(result, like.dtype), None, None, ops.astype(total, like.dtype)


@extension("SkipLayerNormalization", outputs=4)
def skip_norm(
    call: Call,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = plus(ops.widened(x), bias) + skip
    return _with_sum(call, layer_norm(call, total, scale, shift, epsilon=epsilon)[0], total, x)


@extension("SkipSimplifiedLayerNormalization", outputs=4)
def skip_rms_norm(
    call: Call, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = plus(ops.widened(x), bias) + skip
    return _with_sum(call, rms_norm(call, total, scale, epsilon=epsilon), total, x)


@extension("EmbedLayerNormalization", ignored="mask_index_type", outputs=3)
def embed(
    call: Call,
    tokens: Tensor,
    segments: Tensor | None,
    by_token: Tensor,
    by_position: Tensor,
    by_segment: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    positions: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    positions = coordinate(tokens.shape, 1) if positions is None else positions
    total = ops.widened(ops.take(by_token, tokens, 0)) + ops.take(by_position, positions, 0)
    if segments is not None and by_segment is not None:
        total = total + ops.take(by_segment, segments, 0)
    lengths = ops.full(tokens.shape[:1], 0, INT32) if mask is None else ops.reduce_axes("add", mask, 1)
    result = layer_norm(call, total, scale, shift, epsilon=epsilon)[0]
    return ops.astype(result, by_token.dtype), lengths, ops.astype(total, by_token.dtype)
