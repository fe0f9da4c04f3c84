"""Recipes for onnxruntime's own operators."""

from functools import cache

import numpy as np
from onnx import AttributeProto
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from .building import recipe

_DOMAIN = "com.microsoft"


@cache
def _defaults(op):
    schema = next(each for each in get_all_operator_schema() if (each.domain, each.name) == (_DOMAIN, op))
    values = (AttributeProto.FromString(each._default_value) for each in schema.attributes.values())
    return [each for each in values if each.type]


def _node(g, op, *inputs, outputs=1, **settings):
    given = {name: value for name, value in settings.items() if value is not None}
    g.bare_node(op, inputs, outputs, given, _DOMAIN)
    if g.chance():
        g.nodes[-1].attribute.extend(each for each in _defaults(op) if each.name not in given)


def _dtype(g):
    return g.choice([np.float32, np.float32, np.float16])


@recipe("Gelu BiasGelu FastGelu QuickGelu", smooth=True, pointwise=True)
def gelu(g, op):
    x = g.operand("Sqrt", range(1, 4), "far wide")
    has_bias = op == "BiasGelu" or (op == "FastGelu" and g.chance())
    bias = g.tensor(x.shape[-1:], x.dtype) if has_bias else None
    _node(g, op, x, bias, alpha=g.maybe(0.7) if op == "QuickGelu" else None)


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_norm(g, op):
    x, g.slack = g.operand("Sqrt", [2, 3], "wide", least=3), 2
    parameters = [g.tensor(x.shape[-1:], x.dtype) for _ in range(g.randint(1, 3 - ("Simplified" in op)))]
    _node(g, op, x, g.tensor(x.shape, x.dtype), *parameters, epsilon=g.maybe(0.1))


@recipe("FusedMatMul")
def product(g, op):
    dtype = _dtype(g)
    flags = {f"trans{kind}{side}": g.maybe(g.flag()) for kind in ("", "Batch") for side in "AB"}
    _node(g, op, *(g.tensor([3, 3, 3], dtype) for _ in range(2)), alpha=g.maybe(0.5), **flags)


@recipe("MatMulNBits")
def narrow_product(g, op):
    dtype, bits, depth, width = _dtype(g), g.choice([2, 4, 8]), g.choice([16, 40, 64]), g.randint(1, 5)
    blocks = -(-depth // 16)
    shapes = (width, blocks, 2 * bits), (width, -(-blocks * bits // 8))
    codes, zeros = (g.given(g.numbers.integers(0, 256, shape, np.uint8), 0.7) for shape in shapes)
    x, scales = g.tensor([*g.sizes(g.randint(1, 2)), depth], dtype), g.tensor([width, blocks], dtype)
    _node(g, op, x, codes, scales, g.maybe(zeros), K=depth, N=width, bits=bits, block_size=16)


@recipe("RotaryEmbedding")
def rotary(g, op):
    dtype, part = _dtype(g), g.choice([0, 4])
    x = g.tensor(g.choice([[2, 3, 16], [2, 2, 3, 8]]), dtype)
    positions = g.given(g.numbers.integers(0, 4, g.choice([[1], [2, 3]])))
    tables = (g.tensor([8, (part or 8) // 2], dtype) for _ in range(2))
    settings = {"interleaved": g.maybe(g.flag()), "scale": g.maybe(1.0), "is_packed_batching": g.maybe(0)}
    _node(
        g,
        op,
        x,
        positions,
        *tables,
        rotary_embedding_dim=part,
        num_heads=2 if part else g.maybe(0),
        **settings,
    )


@recipe("Attention MultiHeadAttention")
def attention(g, op):
    dtype, batch, count, heads = np.float32, *(g.randint(1, 3) for _ in range(3))
    width, past = 4 * heads, g.choice([0, 2])
    x, total = g.tensor([batch, count, width], dtype), count + past
    masks = (g.numbers.integers(1, total + 1, batch), g.numbers.random((batch, total)) < 0.7)
    mask = np.int32(g.choice(masks))
    mask[..., 0] |= mask[..., 0] == 0
    mask = g.given(mask) if g.chance() else None
    bias = g.tensor([g.choice([1, batch]), g.choice([1, heads]), count, total], dtype) if g.chance() else None
    settings = {
        "num_heads": heads,
        "scale": g.maybe(g.choice([0.0, 0.3])),
        "unidirectional": g.maybe(g.flag()),
    }
    settings |= {"mask_filter_value": g.maybe(-10000.0)}
    if op == "Attention":
        weights = g.given(g.data([width, 3 * width], dtype) / 3), g.tensor([3 * width], dtype)
        cache = g.tensor([2, batch, heads, past, 4], dtype) if past else None
        _node(g, op, x, *weights, mask, cache, bias, outputs=1 + bool(past), do_rotary=g.maybe(0), **settings)
    else:
        others = [g.tensor(x.shape, dtype) for _ in range(2)]
        caches = [g.tensor([batch, heads, past, 4], dtype) for _ in range(2 * bool(past))]
        shifts = g.tensor([3 * width], dtype) if g.chance() else None
        _node(g, op, x, *others, shifts, mask, bias, *caches, outputs=1 + len(caches), **settings)


@recipe("GroupQueryAttention GroupQueryAttention GroupQueryAttention")
def grouped_attention(g, op):
    """Texts differ in length, and the padding of their keys and values may be NaN."""
    dtype, batch, shared, sharers = _dtype(g), *(g.randint(1, 2) for _ in range(3))
    past = g.choice([0, 3])
    count = g.randint(1, 6) if batch == 1 or not past else 1
    total, padding = past + count, g.choice([0, np.nan, np.inf])
    lengths = np.int32([total, g.randint(1, total)][:batch])
    is_token = (np.arange(count) < lengths[:, None])[..., None]
    queries = g.tensor([batch, count, 16 * shared * sharers], dtype)
    news = [
        g.given(np.where(is_token, g.data([batch, count, 16 * shared], dtype), padding)) for _ in range(2)
    ]
    is_past = (np.arange(past) < lengths[:, None] - count)[:, None, :, None]
    olds = [g.given(np.where(is_past, g.data([batch, shared, past, 16], dtype), padding)) for _ in range(2)]
    tables = [g.tensor([12, 8], dtype) for _ in range(2 * g.flag())]
    settings = {"scale": g.maybe(g.choice([0.0, 0.3])), "softcap": g.maybe(0.0), "smooth_softmax": g.maybe(0)}
    settings |= {
        "local_window_size": g.maybe(2),
        "do_rotary": len(tables) // 2,
        "rotary_interleaved": g.flag(),
    }
    ends, g.slack = (g.given(lengths - 1), g.given(np.int32(total))), 2
    _node(
        g,
        op,
        queries,
        *news,
        *olds,
        *ends,
        *tables,
        outputs=3,
        num_heads=shared * sharers,
        kv_num_heads=shared,
        **settings,
    )
    g.node("Where", g.constant(is_token, bool), g.outputs[0], g.constant(0, dtype))
