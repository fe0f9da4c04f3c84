"""onnxruntime's own operators for attention, with their rotary embeddings and key-value caches."""

import math
from contextlib import suppress

from caulk._errors import UnsupportedError
from caulk._graph.builder import Masking, Tensor, attention, coordinate, ops, pad
from caulk._lang.dtypes import INT32
from caulk.onnx._lengths import (
    Length,
    NotGeneral,
    Padded,
    Symbolic,
    as_length,
    lengths_in,
    sizes_of,
    with_padding,
)
from caulk.onnx._operators.caches import appended, written
from caulk.onnx._operators.fused_by_onnxruntime import plus
from caulk.onnx._operators.products import multiply
from caulk.onnx._operators.registry import Call, Ints, extension
from caulk.onnx._values import Value


def _heads(x: Tensor, count: int) -> Tensor:
    """(batch, position, heads × depth) as (batch, heads, position, depth), unless it is that already."""
    return (
        x if x.ndim == 4 else ops.moveaxis(ops.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 2, 1)
    )


def _merged(x: Tensor) -> Tensor:
    return ops.reshape(ops.moveaxis(x, 1, 2), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def _by_key(call: Call, x: Value, keys: Length) -> Tensor:
    """A mask or a bias, which may stay padded if it has a column for each key."""
    if isinstance(x, Padded) and x.sizes[-1] == keys and not any(each.slope for each in x.sizes[:-1]):
        return x.tensor  # type: ignore[no-any-return]
    if keys.slope:
        call.growth.pin()
    return call.tensor(x)


def _attend(call: Call, queries: Tensor, keys: Value, values: Value, mask: Value, bias: Value) -> Tensor:
    """`mask` has each text's length, or marks the keys that count, perhaps for each query."""
    count = sizes_of(keys)[2]
    masks = (each for each in (mask, bias) if each is not None and len(each.shape) > 1)
    if count != sizes_of(values)[2] or any(sizes_of(each)[-1] != count for each in masks):
        keys, values, mask, bias = map(call.growth.exact, (keys, values, mask, bias))
        count = sizes_of(keys)[2]
    length = call.growth.tensor(count) if count.slope else None
    keys, values = with_padding(keys), with_padding(values)
    mask, bias = (
        None if each is None else _by_key(call, each, count) if len(each.shape) > 1 else call.tensor(each)
        for each in (mask, bias)
    )
    given, at = call.node.attributes, ops.arange(keys.shape[2])
    if mask is not None:
        if mask.ndim > 3 or mask.shape[0] != keys.shape[0]:
            raise UnsupportedError(f"a mask of the shape {list(mask.shape)} is not supported")
        counts = at < mask[:, None] if mask.ndim == 1 else mask > 0
        spread = counts[:, None] if mask.ndim == 3 else counts[:, None, None]
        bias = plus(ops.where(spread, 0.0, given.get("mask_filter_value", -10000.0)), bias)
    if given.get("unidirectional"):
        latest = ops.arange(queries.shape[2])[:, None] + (call.growth.tensor(count) - queries.shape[2])
        bias = plus(ops.where(at <= latest, 0.0, -math.inf), bias)
    return _merged(attention(queries, keys, values, bias, scale=given.get("scale") or None, lengths=length))


_ATTENDS_BY = "scale mask_filter_value unidirectional"


@extension(
    "Attention",
    ignored=f"{_ATTENDS_BY} rotary_embedding_dim",
    outputs=2,
    do_rotary=[0],
    past_present_share_buffer=[0],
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


@extension("MultiHeadAttention", ignored=_ATTENDS_BY, outputs=3, grows=True)
def multi_head_attention(
    call: Call,
    queries: Tensor,
    keys: Tensor | None,
    values: Tensor | None,
    bias: Tensor | None,
    mask: Value,
    score_bias: Value,
    past_keys: Value,
    past_values: Value,
    *,
    num_heads: int,
) -> tuple[Value, ...]:
    if keys is None or values is None:
        raise UnsupportedError("packed queries, keys and values are not supported")
    width = queries.shape[-1]
    queries, keys, values = (
        _heads(x if bias is None or x.ndim == 4 else x + bias[at * width :][: x.shape[-1]], num_heads)
        for at, x in enumerate((queries, keys, values))
    )
    if past_keys is not None and past_values is not None:
        keys, values = _joined(call, past_keys, keys), _joined(call, past_values, values)
    return _attend(call, queries, keys, values, mask, score_bias), keys, values


def _joined(call: Call, past: Value, new: Tensor) -> Value:
    if isinstance(past, Padded):
        with suppress(NotGeneral):
            return appended(call, past, new, 2)
    return ops.concat([call.tensor(past), new], 2)


def _turns(positions: Tensor, cosines: Tensor, sines: Tensor) -> list[Tensor]:
    """The rows of both tables for `positions` of (batch, position), with an axis of 1 for the heads."""
    return [ops.widened(ops.take(table, positions, 0))[:, None] for table in (cosines, sines)]


def _rotated(x: Tensor, turns: list[Tensor], is_interleaved: int) -> Tensor:
    """`x` is (batch, heads, position, depth)."""
    half, outer = turns[0].shape[-1], x.shape[:3]
    shape, sides = ((*outer, half, 2), -1) if is_interleaved else ((*outer, 2, half), -2)
    pairs = ops.reshape(ops.widened(x[..., : 2 * half]), shape)
    partners = pairs[..., ::-1] if is_interleaved else pairs[..., ::-1, :]
    cosine, sine = (each[..., None] if is_interleaved else each[..., None, :] for each in turns)
    turned = pairs * cosine + ops.where(coordinate(shape, sides) > 0, partners, -partners) * sine
    result = ops.astype(ops.reshape(turned, (*outer, 2 * half)), x.dtype)
    return result if 2 * half == x.shape[3] else ops.concat([result, x[..., 2 * half :]], 3)


@extension("RotaryEmbedding", is_packed_batching=[0], scale=[1])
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
    count, used = split.shape[2], (slice(None), slice(rotary_embedding_dim // 2 or None))

    def turns() -> list[Tensor]:
        each = (positions + ops.arange(count))[None] if positions.ndim < 2 else positions
        return _turns(each, cosines[used], sines[used])

    key = positions, cosines, sines, count, rotary_embedding_dim
    result = _rotated(split, call.trace.shared(key, turns), interleaved)
    return result if x.ndim == 4 else _merged(result)


def _stored(call: Call, past: Value, new: Tensor, starts: Tensor, total: Length, ends: Value) -> Value:
    """Each text's cache, with the new positions from its own start on, and zeros after them."""
    growth, count, starts = call.growth, new.shape[2], starts[:, None, None, None]

    def cleared(cache: Tensor) -> Tensor:
        return ops.where(coordinate(cache.shape, 2) < starts, cache, 0)

    if isinstance(past, Padded) and total.slope:
        with suppress(NotGeneral):
            growth.assume_at_least(total - count, past.sizes[2])
            are_whole = isinstance(ends, Symbolic) and set(lengths_in(ends)) == {total - 1}
            if not (are_whole or call.trace.ends_are_checked):  # then it is written to a copy
                past = Padded(cleared(past.tensor), past.sizes)
            return appended(call, past, new, 2, starts, total)
    old = ops.full((*new.shape[:2], 0, new.shape[3]), 0, new.dtype) if past is None else call.tensor(past)
    if not growth.is_at_least(as_length(old.shape[2]), total):
        old = pad(old, [0, 0], (total.at(growth.pin() if total.slope else 0), new.shape[3]))
    return written(cleared(old), new, 2, starts)


def _first_positions(call: Call, lengths: Tensor, total: Length, count: int) -> Tensor:
    """A prompt starts at 0, however long its text is. Anything later ends where its text does."""
    if total.slope:
        return ops.where(ops.apply("equal", call.growth.tensor(total), count), 0, lengths - count)
    return ops.full(lengths.shape, 0, INT32) if total.offset == count else lengths - count


@extension(
    "GroupQueryAttention",
    ignored="qk_norm_epsilon q_norm_epsilon k_norm_epsilon",  # of norms whose weights are refused
    outputs=3,
    grows=True,
    causal=[1],
    k_quant_type=["NONE"],
    kv_cache_bit_width=[0],
    qk_output=[0],
    sliding_window_cache=[0],
    smooth_softmax=[-1, 0],
    softcap=[0],
    v_quant_type=["NONE"],
)
def grouped_attention(
    call: Call,
    queries: Tensor,
    keys: Tensor | None,
    values: Tensor | None,
    past_keys: Value,
    past_values: Value,
    last_positions: Value,
    total_length: Value,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None,
    bias: Value,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
) -> tuple[Value, ...]:
    if keys is None or values is None:
        packed, middle = _heads(queries, num_heads + 2 * kv_num_heads), num_heads + kv_num_heads
        queries, keys, values = packed[:, :num_heads], packed[:, num_heads:middle], packed[:, middle:]
    queries = _heads(queries, num_heads)
    keys = _heads(keys, kv_num_heads)
    values = _heads(values, kv_num_heads)
    batch, _, count, _ = queries.shape
    (total,) = lengths_in(total_length if isinstance(total_length, Symbolic) else call.host(total_length))

    def bounds() -> tuple[Value, Tensor, Tensor, Tensor]:
        lengths = ops.reshape(call.tensor(last_positions, INT32), (batch,)) + 1
        starts = _first_positions(call, lengths, total, count)
        return last_positions, lengths, starts, starts[:, None] + ops.arange(count)

    # The value is among what is shared so that it outlives its id.
    _, lengths, starts, own = call.trace.shared((grouped_attention, id(last_positions), total, count), bounds)
    if do_rotary:
        tables = own if positions is None else positions, cosines, sines
        turns = call.trace.shared(tables, lambda: _turns(*tables))
        queries, keys = (_rotated(x, turns, rotary_interleaved) for x in (queries, keys))
    presents = [
        _stored(call, past, new, starts, total, last_positions)
        for past, new in ((past_keys, keys), (past_values, values))
    ]
    seen = list(map(with_padding, presents))
    if bias is not None:
        if sizes_of(bias)[-1].at(call.growth.n) < total.at(call.growth.n):
            raise ValueError("the bias has fewer columns than the total length")
        bias = _by_key(call, bias, total)
        seen, bias = [each[:, :, : bias.shape[-1]] for each in seen], bias[..., : seen[0].shape[2]]
    result = attention(
        queries,
        seen[0],
        seen[1],
        bias,
        masking=Masking(is_causal=True, window=local_window_size if local_window_size >= 0 else None),
        scale=scale or None,
        lengths=lengths[:, None],
        starts=starts[:, None],
        grouped=True,
    )
    return _merged(result), *presents
