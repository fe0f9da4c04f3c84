"""The operators that onnxruntime's optimiser and model builder write in place of several standard ones."""

import math

from caulk._errors import UnsupportedError
from caulk._graph import ops
from caulk._graph.attention import attention
from caulk._graph.placing import coordinate
from caulk._graph.tensor import Tensor
from caulk._graph.windows import pad
from caulk._lang.dtypes import INT32
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.products import matmul, multiply
from caulk.onnx._operators.reductions import layer_norm
from caulk.onnx._operators.registry import Call, Ints, extension
from caulk.onnx._operators.shapes import transpose
from caulk.onnx._values import Value


def plus(x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else x + addend


@extension("Gelu", "BiasGelu", "FastGelu")
def gelu(call: Call, x: Tensor, bias: Tensor | None) -> Tensor:
    return ops.apply("gelu_tanh" if "Fast" in call.node.op else "gelu", plus(x, bias))


@extension("QuickGelu")
def quick_gelu(call: Call, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return ops.astype(x * ops.apply("sigmoid", ops.widened(x) * alpha), x.dtype)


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

    product = matmul(call, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return product if alpha == 1 else product * alpha


@extension(".SimplifiedLayerNormalization", ignored="stash_type")
def rms_norm(call: Call, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    wide, axis = ops.widened(x), as_axis(axis, x.ndim)
    squares = ops.reduce_axes("add", wide * wide, range(axis, x.ndim), keepdims=True)
    return ops.astype(
        wide * ops.apply("rsqrt", squares / math.prod(x.shape[axis:]) + epsilon) * scale, scale.dtype
    )


def _with_sum(call: Call, result: Tensor, total: Tensor) -> tuple[Value, ...]:
    if call.wants(1) or call.wants(2):
        raise UnsupportedError("its statistics are for training, and are not supported")
    return result, None, None, total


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
    total = plus(x, bias) + skip
    return _with_sum(call, layer_norm(call, total, scale, shift, epsilon=epsilon)[0], total)


@extension("SkipSimplifiedLayerNormalization", outputs=4)
def skip_rms_norm(
    call: Call, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = plus(x, bias) + skip
    return _with_sum(call, rms_norm(call, total, scale, epsilon=epsilon), total)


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
    total = ops.take(by_token, tokens, 0) + ops.take(by_position, positions, 0)
    if segments is not None and by_segment is not None:
        total = total + ops.take(by_segment, segments, 0)
    lengths = ops.full(tokens.shape[:1], 0, INT32) if mask is None else ops.reduce_axes("add", mask, 1)
    return layer_norm(call, total, scale, shift, epsilon=epsilon)[0], lengths, total


def _heads(x: Tensor, count: int) -> Tensor:
    """(batch, position, heads × depth) as (batch, heads, position, depth), unless it is that already."""
    return (
        x if x.ndim == 4 else ops.moveaxis(ops.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 2, 1)
    )


def _merged(x: Tensor) -> Tensor:
    return ops.reshape(ops.moveaxis(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def _attend(
    call: Call, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    """`mask` has each text's length, or marks the keys that count, perhaps for each query."""
    given, at = call.node.attributes, ops.arange(keys.shape[2])
    if mask is not None:
        if mask.ndim > 3 or mask.shape[0] != keys.shape[0]:
            raise UnsupportedError(f"a mask of the shape {list(mask.shape)} is not supported")
        counts = at < mask[:, None] if mask.ndim == 1 else mask > 0
        spread = counts[:, None] if mask.ndim == 3 else counts[:, None, None]
        bias = plus(ops.where(spread, 0.0, given.get("mask_filter_value", -10000.0)), bias)
    if given.get("unidirectional"):
        latest = ops.arange(queries.shape[2])[:, None] + (keys.shape[2] - queries.shape[2])
        bias = plus(ops.where(at <= latest, 0.0, -math.inf), bias)
    return _merged(attention(queries, keys, values, bias, scale=given.get("scale") or None))


_ATTENDS_BY = "scale mask_filter_value unidirectional"


@extension(
    "Attention",
    ignored=_ATTENDS_BY,
    off="do_rotary rotary_embedding_dim past_present_share_buffer",
    outputs=2,
)
def projected_attention(
    call: Call,
    x: Tensor,
    weights: Value,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints | None = None,
) -> tuple[Value, ...]:
    projected = ops.astype(plus(multiply(call, x, weights), bias), x.dtype)
    first, second, _ = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    parts = slice(first), slice(first, first + second), slice(first + second, None)
    queries, keys, values = (_heads(projected[..., part], num_heads) for part in parts)
    if past is not None:
        keys, values = ops.concat([past[0], keys], 2), ops.concat([past[1], values], 2)
    present = ops.concat([keys[None], values[None]]) if call.wants(1) else None
    return _attend(call, queries, keys, values, mask, score_bias), present


@extension("MultiHeadAttention", ignored=_ATTENDS_BY, outputs=3)
def multi_head_attention(
    call: Call,
    queries: Tensor,
    keys: Tensor | None,
    values: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    score_bias: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    *,
    num_heads: int,
) -> tuple[Tensor, ...]:
    if keys is None or values is None:
        raise UnsupportedError("packed queries, keys and values are not supported")
    width = queries.shape[-1]
    queries, keys, values = (
        _heads(x if bias is None or x.ndim == 4 else x + bias[at * width :][: x.shape[-1]], num_heads)
        for at, x in enumerate((queries, keys, values))
    )
    if past_keys is not None and past_values is not None:
        keys, values = ops.concat([past_keys, keys], 2), ops.concat([past_values, values], 2)
    return _attend(call, queries, keys, values, mask, score_bias), keys, values


def _rotated(x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: int) -> Tensor:
    """`x` is (batch, heads, position, depth), and `positions` is (batch, position)."""
    half, outer = cosines.shape[1], x.shape[:3]
    spread = ops.broadcast_to(positions[:, None], outer)
    if is_interleaved:
        shape, sides, across = (*outer, half, 2), -1, (..., None)
    else:
        shape, sides, across = (*outer, 2, half), -2, (..., None, slice(None))  # type: ignore[assignment]
    pairs = ops.reshape(ops.widened(x[..., : 2 * half]), shape)
    partners = pairs[..., ::-1] if is_interleaved else pairs[..., ::-1, :]
    cosine, sine = (ops.take(table[across], spread, 0) for table in (cosines, sines))
    turned = pairs * cosine + ops.where(coordinate(shape, sides) > 0, partners, -partners) * sine
    result = ops.astype(ops.reshape(turned, (*outer, 2 * half)), x.dtype)
    return result if 2 * half == x.shape[3] else ops.concat([result, x[..., 2 * half :]], 3)


@extension("RotaryEmbedding", off="is_packed_batching")
def rotary_embedding(
    call: Call,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    split = _heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    positions = (positions + ops.arange(split.shape[2]))[None] if positions.ndim < 2 else positions
    used = (slice(None), slice(rotary_embedding_dim // 2 or None))
    result = _rotated(split, positions, cosines[used], sines[used], interleaved)
    return result if x.ndim == 4 else _merged(result)


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, length: int) -> Tensor:
    """Each text's cache, with the new positions from its own start on."""
    shape = *new.shape[:2], length, new.shape[3]
    offsets = coordinate(shape, 2) - starts[:, None, None, None]
    is_new = (offsets >= 0) & (offsets < new.shape[2])
    old = 0 if past is None else ops.where(offsets < 0, pad(past, [0, 0], shape[2:]), 0)
    return ops.where(is_new, ops.take_along_axis(new, ops.where(is_new, offsets, 0), 2), old)


@extension("GroupQueryAttention", off="softcap smooth_softmax qk_output", outputs=3)
def grouped_attention(
    call: Call,
    queries: Tensor,
    keys: Tensor | None,
    values: Tensor | None,
    past_keys: Tensor | None,
    past_values: Tensor | None,
    last_positions: Tensor,
    total: Ints,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
) -> tuple[Tensor, ...]:
    if keys is None or values is None:
        packed, middle = _heads(queries, num_heads + 2 * kv_num_heads), num_heads + kv_num_heads
        queries, keys, values = packed[:, :num_heads], packed[:, num_heads:middle], packed[:, middle:]
    queries, keys, values = (
        _heads(queries, num_heads),
        _heads(keys, kv_num_heads),
        _heads(values, kv_num_heads),
    )
    (batch, _, count, depth), lasts = queries.shape, ops.reshape(last_positions, queries.shape[:1])
    starts = ops.full((batch,), 0, INT32) if count == total[0] else lasts + (1 - count)
    own = starts[:, None] + ops.arange(count)
    if do_rotary:
        positions = own if positions is None else positions
        queries, keys = (_rotated(x, positions, cosines, sines, rotary_interleaved) for x in (queries, keys))
    length = max(total[0], 0 if past_keys is None else past_keys.shape[2])
    keys, values = _appended(past_keys, keys, starts, length), _appended(past_values, values, starts, length)
    behind = own[..., None] - ops.arange(length)
    is_seen = (behind >= 0) & (ops.arange(length) <= lasts[:, None, None])
    is_seen = is_seen & (behind < local_window_size) if local_window_size > 0 else is_seen
    grouped = ops.reshape(queries, (batch, kv_num_heads, num_heads // kv_num_heads, count, depth))
    result = attention(
        grouped, keys[:, :, None], values[:, :, None], is_seen[:, None, None], scale=scale or None
    )
    return _merged(ops.reshape(result, queries.shape)), keys, values
