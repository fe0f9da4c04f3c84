"""Recipes for single operators of the standard. Each keeps to what the standard defines."""

from math import prod

import numpy as np

from .building import Unsuitable, code_of, recipe
from .judging import is_float

ANY = "far wide special tied"
_PARAMETERS = {
    "alpha": [0.3, 1.5, -2.0],
    "beta": [0.25, 0.6],
    "gamma": [0.5, 2.0],
    "lambd": [0.0, 1.5],
    "bias": [1.0, 2.0],
}


@recipe(
    "Abs Neg Relu Sigmoid Tanh Erf Sin Cos Atan Asinh Softplus Softsign Mish HardSwish",
    smooth=True,
    pointwise=True,
)
@recipe("Elu Selu Celu LeakyRelu HardSigmoid Swish Gelu Identity", smooth=True, pointwise=True)
@recipe("Exp Expm1 Log Log1p Sqrt Reciprocal Tan Asin Acos Sinh Cosh Acosh Atanh Shrink", pointwise=True)
@recipe("Floor Ceil Round Sign IsNaN IsInf Not BitwiseNot ThresholdedRelu", pointwise=True)
def unary(g, op):
    x = g.operand(op, kinds=ANY, least=0)
    if not is_float(x.dtype) and op in ("Erf", "Shrink") and np.abs(x.data.astype(float)).max(initial=0) > 99:
        raise Unsuitable
    parameters = {name: g.maybe(g.choice(values)) for name, values in _PARAMETERS.items()}
    signs = {"detect_negative": g.maybe(g.flag()), "detect_positive": g.maybe(g.flag())}
    g.node(op, x, approximate=g.maybe("tanh"), **parameters, **signs)


@recipe("Add Sub Mul PRelu", smooth=True, pointwise=True)
@recipe("Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def binary(g, op):
    x = g.operand(op, kinds=ANY, least=0)
    operands = [x, g.tensor(g.narrowed(x.shape), x.dtype, ANY)]
    g.node(op, *operands[:: 1 if op == "PRelu" else g.choice([1, -1])])


@recipe("Sum Mean Min Max", smooth=True)
def variadic(g, op):
    x = g.operand(op, kinds=ANY, least=0)
    g.node(op, x, *(g.tensor(g.narrowed(x.shape), x.dtype, ANY) for _ in range(g.randrange(4))))


@recipe("SwiGLU GeGLU", pointwise=True)
def gated(g, op):
    x = g.operand(op, kinds="far wide")
    g.node(op, x, g.tensor(x.shape, x.dtype), alpha=g.maybe(1.7), approximate=g.maybe("tanh"))


@recipe("Div Mod", pointwise=True)
def division(g, op):
    x = g.operand(op, kinds=ANY, least=0)
    y = g.data(g.narrowed(x.shape), x.dtype, ANY)
    y = y if is_float(x.dtype) else np.where(y == 0, y.dtype.type(3), y)
    g.node(op, x, g.given(y), fmod=int(is_float(x.dtype) or g.chance()))


@recipe("Pow Pow Pow", pointwise=True)
def power(g, op):
    x = g.operand(op, kinds="tied special" if g.opset < 12 else "tied", least=0)
    dtype, shape = g.dtype(op, 1) if g.opset >= 12 else x.dtype, g.narrowed(x.shape)
    y = g.data(shape, dtype, "tied special" if is_float(x.dtype) and is_float(dtype) else "")
    if not is_float(x.dtype):
        x, y = (
            g.given(abs(g.data(x.shape, x.dtype)) * 3),
            g.numbers.integers(0, 8, shape) / g.choice([1, 1, 2]),
        )
    g.node(op, x, g.given(np.asarray(y).astype(dtype), 0.5))


@recipe("BitShift")
def shift(g, op):
    x = g.operand(op, kinds=ANY)
    amounts = g.numbers.integers(0, 8 * x.dtype.itemsize, g.narrowed(x.shape)).astype(x.dtype)
    g.node(op, x, g.given(amounts), direction=g.choice(["LEFT", "RIGHT"]))


@recipe("Clip", smooth=True, pointwise=True)
def clip(g, op):
    x = g.operand(op, kinds=ANY, least=0)
    g.node(op, x, **{name: g.tensor((), x.dtype) for name in ("min", "max") if g.chance(0.7)})


@recipe("Where", smooth=True, pointwise=True)
def where(g, op):
    x = g.operand("Identity", kinds=ANY, least=0)
    choices = [x, g.tensor(g.narrowed(x.shape), x.dtype, ANY)][:: g.choice([1, -1])]
    g.node(op, g.tensor(g.narrowed(x.shape), bool), *choices)


@recipe("Cast Cast CastLike", pointwise=True)
def cast(g, op):
    x, dtype = g.operand(op, kinds=ANY, least=0), g.dtype(op)
    if is_float(x.dtype) and dtype.kind in "iu":
        limits, wide = np.iinfo(dtype), x.data.astype(np.float64)
        if not np.all((limits.min <= wide) & (wide <= limits.max)):
            raise Unsuitable
    g.node(op, x, to=code_of(dtype), target_type=g.tensor([1], dtype) if op == "CastLike" else None)


@recipe("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare", smooth=True)
@recipe("ReduceLogSumExp ReduceProd ReduceLogSum")
def reduction(g, op):
    has_neutral = op in ("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd")
    kinds = {"ReduceProd": "tied", "ReduceMax": ANY, "ReduceMin": ANY}.get(op, "far wide tied")
    x = g.operand(op, range(1, 5), kinds, int(not has_neutral))
    if op == "ReduceLogSum":
        x = g.given(abs(x.data) + x.dtype.type(1))
    if op == "ReduceProd" and x.data.size > 12:
        raise Unsuitable
    if op == "ReduceLogSumExp" and not is_float(x.dtype):  # onnxruntime rounds each exponential down
        raise Unsuitable
    if x.dtype == np.uint32:
        g.trusts_reference = False  # it widens some results
    axes = g.axes(x.ndim) if g.chance(0.8) else None
    g.node(op, x, axes=axes, keepdims=g.maybe(g.flag()), noop_with_empty_axes=g.maybe(g.flag()))


@recipe("Softmax LogSoftmax LogCumSumExp", smooth=True)
@recipe("Hardmax ArgMax ArgMin LpNormalization")
def along_an_axis(g, op):
    x = g.operand(op, range(1, 5), "far wide tied")
    axis = g.axis(x.ndim) if x.ndim < 2 or g.chance(0.8) else None
    g.node(op, x, axis=axis, keepdims=g.flag(), select_last_index=g.flag(), p=g.maybe(1))


@recipe("CumSum", smooth=True)
@recipe("CumProd")
def running(g, op):
    x = g.operand(op, range(1, 4), "tied", least=0)
    if op == "CumProd" and max(x.shape) > 6:
        raise Unsuitable
    g.node(op, x, axis=g.axis(x.ndim), exclusive=g.flag(), reverse=g.flag())


@recipe("TopK")
def top(g, op):
    x = g.operand(op, range(1, 4), "tied far")
    axis = g.axis(x.ndim)
    count = g.randint(1, x.shape[axis])
    g.node(op, x, outputs=2, axis=axis, k=count, K=[count], largest=g.flag())


@recipe("LayerNormalization RMSNormalization")
def layer_norm(g, op):
    x = g.operand(op, range(1, 5), "far wide", least=2)
    axis = g.axis(x.ndim)
    parameters = [g.tensor(x.shape[axis:], x.dtype) for _ in range(1 if "RMS" in op else g.randint(1, 2))]
    g.slack = 2
    g.node(
        op, x, *parameters, outputs=1 if "RMS" in op else g.choice([1, 3]), axis=axis, epsilon=g.maybe(0.1)
    )


@recipe("InstanceNormalization GroupNormalization BatchNormalization MeanVarianceNormalization LRN")
def channel_norm(g, op):
    kinds = "wide" if op[0] == "G" else "far wide"  # far from zero, both lose a group's variance
    x = g.operand(op, [4] if op[0] in "LM" else range(3, 6), kinds, least=2)
    channels, g.slack = x.shape[1], 2
    groups = g.choice([n for n in range(1, channels + 1) if channels % n == 0])
    count = groups if op[0] == "G" and g.opset < 21 else channels
    parameters = [g.tensor([count], x.dtype) for _ in range({"I": 2, "G": 2, "B": 3}.get(op[0], 0))]
    if op[0] == "B":
        parameters.append(g.given(abs(g.data([count], x.dtype))))
    is_training = op[0] == "B" and g.opset >= 14 and g.chance()
    settings = {
        "size": g.choice([1, 3, 5]),
        "alpha": g.maybe(0.1),
        "beta": g.maybe(0.5),
        "bias": g.maybe(2.0),
    }
    settings |= {
        "num_groups": groups,
        "epsilon": g.maybe(0.1),
        "axes": g.maybe(sorted(g.sample(range(4), 3))),
    }
    g.node(op, x, *parameters, outputs=1 + 2 * is_training, training_mode=int(is_training), **settings)


@recipe("MatMul MatMul", smooth=True)
def product(g, op):
    x = g.operand(op, range(1, 5), least=0)
    shape = [x.shape[-1]] if g.chance(0.2) else [*g.narrowed(x.shape[:-2]), x.shape[-1], *g.sizes(1)]
    g.node(op, x, g.tensor(shape, x.dtype))


@recipe("Gemm", smooth=True)
def general_product(g, op):
    x, first, second = g.operand(op, [2]), g.flag(), g.flag()
    (rows, depth), (columns,) = x.shape[:: -1 if first else 1], g.sizes(1)
    y = g.tensor([depth, columns][:: -1 if second else 1], x.dtype)
    addend = g.tensor(g.narrowed([rows, columns]), x.dtype) if g.opset < 11 or g.chance() else None
    factors = [0.5, -2.0, 0.0] if is_float(x.dtype) else [2.0]
    alpha, beta = (g.maybe(g.choice(factors)) for _ in range(2))
    g.node(op, x, y, addend, transA=first, transB=second, alpha=alpha, beta=beta)


@recipe("Einsum Einsum")
def einsum(g, op):
    dtype, sizes = g.dtype(op), {label: g.randint(1, 4) for label in "abCd"}
    terms = ["".join(g.choices("abCd", k=g.randint(0, 3))) for _ in range(g.randint(1, 3))]
    labels, batch = sorted(set("".join(terms))), g.sizes(g.flag())
    dots = "..." * len(batch)
    result = f"->{dots}" + "".join(g.sample(labels, g.randint(0, len(labels)))) if g.chance(0.8) else ""
    operands = [g.tensor([*batch, *map(sizes.get, term)], dtype) for term in terms]
    if not all(terms):
        raise Unsuitable
    g.node(op, *operands, equation=",".join(dots + term for term in terms) + result)


@recipe("Det")
def determinant(g, op):
    size = g.randint(1, 4)
    g.node(op, g.tensor([*g.sizes(g.flag()), size, size], g.dtype(op), "tied"))


def _windows(g, x, dilates=True):
    """Settings under which every window has some of the input in it."""
    taps = [g.randint(1, min(size, 3)) for size in x.shape[2:]]
    settings = {"kernel_shape": taps, "strides": g.maybe([g.randint(1, n) for n in taps])}
    if g.chance(0.3):
        return settings | {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    dilations = [g.randint(1, 1 + (2 * n - 1 <= size)) for n, size in zip(taps, x.shape[2:], strict=True)]
    return settings | {
        "strides": g.maybe([g.randint(1, 3) for _ in taps]),
        "dilations": g.maybe(dilations) if dilates else None,
        "pads": g.maybe([g.randrange(n) for n in taps * 2]),
        "ceil_mode": g.flag(),
    }


def _filters(g, x):
    groups = g.choice([n for n in (1, 2, 3, x.shape[1]) if x.shape[1] % n == 0])
    return groups, g.randint(1, 3), _windows(g, x)


@recipe("Conv Conv ConvTranspose ConvTranspose", smooth=True)
def convolution(g, op):
    x = g.operand(op, range(3, 6))
    groups, each, settings = _filters(g, x)
    channels = [groups * each, x.shape[1] // groups] if op == "Conv" else [x.shape[1], each]
    weights = g.tensor([*channels, *settings["kernel_shape"]], x.dtype)
    if settings["strides"] and "auto_pad" not in settings:
        settings["output_padding"] = g.maybe([g.randrange(n) for n in settings["strides"]])
    g.node(
        op, x, weights, g.tensor([groups * each], x.dtype) if g.chance() else None, group=groups, **settings
    )
    if op == "ConvTranspose" and groups > 1:
        g.trusts_reference = False  # it gives every group the first one's bias


@recipe("AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool", smooth=True)
@recipe("MaxPool MaxPool")
def pool(g, op):
    x = g.operand(op, range(3, 6), "far wide tied")
    settings = _windows(g, x) | {"count_include_pad": g.flag(), "p": g.maybe(g.randint(1, 3))}
    g.node(op, x, outputs=1 + (op == "MaxPool" and g.chance()), storage_order=g.flag(), **settings)
    if len(g.outputs) > 1:
        g.trusts_reference = False  # its indexes may start again in each channel


@recipe("Resize Resize Resize", smooth=True)
def resize(g, op):
    x, mode = g.operand(op, [4]), g.choice(["nearest", "linear", "cubic"][: 2 + (g.opset > 10)])
    if not is_float(x.dtype):
        mode = "nearest"
    if g.opset < 11 or g.chance():
        settings = {"scales": g.given(np.float32([1, 1, *g.choices([0.5, 1, 1.5, 2, 3, 0.75], k=2)]), 0.8)}
    else:
        settings = {"sizes": [*x.shape[:2], g.randint(1, 9), g.randint(1, 9)]}
    if g.opset < 13:
        settings = dict.fromkeys(("roi", "scales"), g.constant([], np.float32)) | settings
    ways = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
    g.node(
        op,
        x,
        mode=mode,
        coordinate_transformation_mode=g.choice(ways[: 4 + (g.opset > 18)]),
        nearest_mode=g.maybe(g.choice(["floor", "ceil", "round_prefer_ceil"])),
        cubic_coeff_a=g.maybe(-0.5),
        exclude_outside=g.flag() * (mode == "cubic"),
        antialias=g.flag() * (mode != "nearest"),
        **settings,
    )


@recipe("GridSample", smooth=True)
def grid_sample(g, op):
    x = g.operand(op, [4] if g.opset < 20 else [4, 5], least=2)
    if not is_float(x.dtype):
        raise Unsuitable
    modes = ["bilinear", "nearest", "bicubic"] if g.opset < 20 else ["linear", "nearest", "cubic"]
    grid = g.tensor([x.shape[0], *[2] * (x.ndim - 2), x.ndim - 2], np.float32)
    padding = g.choice(["zeros", "border", "reflection"])
    g.node(op, x, grid, mode=g.choice(modes[: 7 - x.ndim]), padding_mode=padding, align_corners=g.flag())


@recipe("AffineGrid")
def affine_grid(g, op):
    rank = g.choice([2, 3])
    theta = g.tensor([2, rank, rank + 1], g.dtype(op))
    g.node(op, theta, size=[2, 1, *g.sizes(rank, 2)], align_corners=g.flag())


@recipe("RoiAlign", smooth=True)
def regions(g, op):
    x = g.operand(op, [4])
    corners = np.sort(g.numbers.uniform(-1, 6, (2, 2, 2)), 1).reshape(2, 4).astype(x.dtype)
    settings = {"output_height": 2, "output_width": g.randint(1, 3), "sampling_ratio": g.randrange(3)}
    settings |= {
        "coordinate_transformation_mode": g.maybe("output_half_pixel"),
        "spatial_scale": g.maybe(0.5),
    }
    g.node(op, x, g.given(corners), batch_indices=[0, x.shape[0] - 1], mode=g.maybe("max"), **settings)


@recipe("RNN GRU LSTM")
def recurrent(g, op):
    dtype, direction = g.dtype(op), g.choice(["forward", "reverse", "bidirectional"])
    steps, batch, depth, size = (g.randint(1, 3) for _ in range(4))
    ways, width = 1 + (direction[0] == "b"), size * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    shapes = {"B": [ways, 2 * width], "initial_h": [ways, batch, size]}
    shapes |= {"initial_c": [ways, batch, size], "P": [ways, 3 * size]} if op == "LSTM" else {}
    settings = {name: g.tensor(shape, dtype) for name, shape in shapes.items() if g.chance()}
    x = g.data([steps, batch, depth], dtype)
    if g.chance():
        lengths = g.numbers.integers(1, steps + 1, batch).astype(np.int32)
        x[np.arange(steps)[:, None] >= lengths] = g.choice([0, np.nan])
        settings["sequence_lens"] = g.given(lengths)
    weights = (g.tensor([ways, width, each], dtype) for each in (depth, size))
    settings |= {"linear_before_reset": g.flag(), "clip": g.maybe(1.0), "input_forget": g.maybe(g.flag())}
    g.node(
        op,
        g.given(x),
        *weights,
        outputs=2 + (op == "LSTM"),
        hidden_size=size,
        direction=direction,
        **settings,
    )
    if any(settings.get(name) for name in ("clip", "input_forget", "sequence_lens")):
        g.trusts_reference = False  # it ignores those


@recipe("Attention Attention Attention")
def attention(g, op):
    dtype, (batch, heads, queries, keys) = g.dtype(op), (g.randint(1, 3) for _ in range(4))
    sharers, depth, past = g.randint(1, 2), g.choice([2, 8]), g.choice([0, 0, 2])
    q = g.data([batch, heads * sharers, queries, depth], dtype)
    k, v = (g.data([batch, heads, keys, depth], dtype) for _ in range(2))
    settings = {"scale": g.maybe(0.5), "softcap": g.maybe(2.0), "is_causal": g.flag()}
    if past:
        settings |= {n: g.tensor([batch, heads, past, depth], dtype) for n in ("past_key", "past_value")}
    elif g.chance(0.3):
        settings["nonpad_kv_seqlen"] = [g.randint(min(queries, keys), keys) for _ in range(batch)]
    if g.chance():
        shape = [*g.narrowed(q.shape[:2]), queries, past + keys]
        settings["attn_mask"] = g.tensor(shape, g.choice([bool, dtype]))
    if g.chance():
        q, k, v = (x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in (q, k, v))
        settings |= {"q_num_heads": heads * sharers, "kv_num_heads": heads}
    g.node(op, *map(g.given, (q, k, v)), outputs=3 if past else 1, **settings)


@recipe("RotaryEmbedding")
def rotary(g, op):
    dtype, part = g.dtype(op), g.choice([0, 4])
    x, positions = g.tensor([2, 2, 3, 8], dtype, "wide"), g.maybe(g.numbers.integers(0, 5, (2, 3)))
    tables = (g.tensor([*([2, 3] if positions is None else [5]), (part or 8) // 2], dtype) for _ in range(2))
    g.node(op, x, *tables, position_ids=positions, interleaved=g.flag(), rotary_embedding_dim=part)


@recipe("LinearAttention")
def linear_attention(g, op):
    dtype, rule, steps = g.dtype(op), g.choice(["linear", "gated", "delta", "gated_delta"]), g.randint(1, 3)
    operands = [g.given((g.data([2, steps, 8], dtype) / 2).astype(dtype)) for _ in range(3)]
    decay = g.given(-abs(g.data([2, steps, 2], dtype))) if "gated" in rule else None
    beta = g.tensor([2, steps, 2], dtype) if "delta" in rule else None
    g.node(op, *operands, None, decay, beta, outputs=2, update_rule=rule, q_num_heads=2, kv_num_heads=2)


@recipe("CausalConvWithState", smooth=True)
def causal_convolution(g, op):
    x, taps = g.operand(op, [3]), g.randint(1, 3)
    past = g.tensor([*x.shape[:2], taps - 1], x.dtype) if g.chance() else None
    weights = g.tensor([x.shape[1], 1, taps], x.dtype)
    g.node(op, x, weights, None, past, outputs=2, activation=g.maybe("silu"))


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(g, op):
    x = g.operand(op, range(2, 5), "far wide")
    labels = g.numbers.integers(0, x.shape[1], (x.shape[0], *x.shape[2:]))
    ignored = g.maybe(g.choice([0, -100]))
    labels.flat[0] = ignored or 0
    weights = g.given(abs(g.data(x.shape[1:2], x.dtype))) if g.chance() else None
    g.node(op, x, g.given(labels), weights, reduction=g.choice(["none", "sum", "mean"]), ignore_index=ignored)


@recipe("DFT")
def fourier(g, op):
    x = g.tensor([*g.sizes(g.randint(2, 3)), g.randint(1, 2)], g.dtype(op))
    is_inverse, length = g.flag(), g.maybe(g.randint(1, 9))
    is_half = g.flag() * (x.shape[-1] == 1 and not is_inverse)
    g.node(op, x, axis=g.randrange(1, x.ndim - 1), dft_length=length, inverse=is_inverse, onesided=is_half)


@recipe("STFT")
def short_time_fourier(g, op):
    x, length = g.tensor([2, g.randint(8, 20), 1], g.dtype(op)), g.randint(2, 8)
    window = g.tensor([length], x.dtype) if g.chance() else None
    g.node(op, x, frame_step=g.randint(1, 4), window=window, frame_length=length, onesided=g.flag())


@recipe("HannWindow HammingWindow BlackmanWindow")
def window(g, op):
    g.slack = 20  # both work out float64 windows from float32 constants
    g.node(op, size=g.randint(2, 80), periodic=g.flag(), output_datatype=g.maybe(code_of(np.float16)))


def _codes(g, shape, dtype):
    return g.given(g.numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def _steps(g, shape):
    return g.given(g.numbers.uniform(0.01, 0.1, shape).astype(np.float32))


@recipe("QuantizeLinear DequantizeLinear")
def quantisation(g, op):
    shape, dtype = g.sizes(g.randint(2, 3)), g.choice([np.uint8, np.int8, np.int16, np.uint16])
    axis, block = g.axis(len(shape)), g.choice([0, 2]) * (g.opset >= 21)
    own = [shape[axis]] * (g.opset >= 13 and g.chance())
    if block:
        own = shape[:]
        own[axis] = -(-own[axis] // block)
    x = g.tensor(shape, np.float32, "wide") if op[0] == "Q" else _codes(g, shape, dtype)
    g.node(
        op, x, _steps(g, own), _codes(g, own, dtype) if g.chance(0.7) else None, axis=axis, block_size=block
    )


@recipe("DynamicQuantizeLinear")
def dynamic_quantisation(g, op):
    g.slack = 1
    g.node(op, g.operand(op, range(1, 4), "far wide tied"), outputs=3)


@recipe("MatMulInteger QLinearMatMul ConvInteger QLinearConv")
def quantised_product(g, op):
    first, second = g.choice([(np.uint8, np.uint8), (np.int8, np.int8), (np.uint8, np.int8)])
    x, settings = _codes(g, g.sizes(4 if "Conv" in op else g.randint(2, 3)), first), {}
    shape = [x.shape[-1], 3]
    if "Conv" in op:
        groups, each, settings = _filters(g, x)
        shape, settings["group"] = [groups * each, x.shape[1] // groups, *settings["kernel_shape"]], groups
    y, zeros = _codes(g, shape, second), [_codes(g, (), each) for each in (first, second, first)]
    if op[0] == "Q":
        g.slack, (a, b), c = 1, (_steps(g, ()) for _ in range(2)), g.given(np.float32(0.7))
        g.node(op, x, a, zeros[0], y, b, zeros[1], c, zeros[2], **settings)
    else:
        g.node(op, x, y, *zeros[: g.randrange(3)], **settings)


@recipe("Transpose Flatten Reshape Squeeze Unsqueeze Expand Tile Shape Size Trilu", smooth=True)
def rearrangement(g, op):
    x = g.operand(op, range(1 + (op == "Trilu"), 5), ANY, least=0)
    shapes = {
        "Reshape": g.choice([[-1], [0, -1], x.shape[::-1]]),
        "Expand": [2, *g.narrowed(x.shape)[-x.ndim :]],
    }
    ones = [at for at, size in enumerate(x.shape) if size == 1]
    g.node(
        op,
        x,
        perm=g.maybe(g.sample(range(x.ndim), x.ndim)),
        axis=g.axis(x.ndim),
        shape=shapes.get(op),
        allowzero=g.flag(),
        axes=g.maybe(ones[:1] or None) if op == "Squeeze" else g.axes(x.ndim + 1)[:2],
        repeats=[g.randint(0, 2) for _ in x.shape],
        start=g.maybe(g.randint(-5, 5)),
        end=g.maybe(g.randint(-5, 5)),
        k=g.maybe(g.randint(-6, 6)),
        upper=g.flag(),
    )


@recipe("Slice Slice", smooth=True)
def slice_(g, op):
    x = g.operand(op, range(1, 5), least=0)
    axes = g.axes(x.ndim)
    starts, ends = ([g.choice([g.randint(-6, 6), 0, 2**62, -(2**62)]) for _ in axes] for _ in range(2))
    g.node(op, x, starts=starts, ends=ends, axes=axes, steps=g.maybe(g.choices([1, 2, -1, -3], k=len(axes))))
    if any(start < -x.shape[at] for start, at in zip(starts, axes, strict=True)):
        g.trusts_reference = False  # going down, it does not clamp such a start


@recipe("Concat", smooth=True)
def concat(g, op):
    x = g.operand(op, range(1, 5), least=0)
    axis, pieces = g.axis(x.ndim), [x]
    for _ in range(g.randrange(3)):
        shape = list(x.shape)
        shape[axis] = g.randrange(4)
        pieces.insert(g.flag(), g.tensor(shape, x.dtype))
    g.node(op, *pieces, axis=axis)


@recipe("Split SplitToSequence", smooth=True)
def split(g, op):
    x = g.operand(op, range(1, 4))
    axis = g.axis(x.ndim)
    first = g.randint(0, x.shape[axis])
    parts = g.maybe([first, x.shape[axis] - first])
    count = None if parts else 2
    g.node(op, x, outputs=1 + (op == "Split"), axis=axis, split=parts, num_outputs=count, keepdims=g.flag())


@recipe("Pad Pad", smooth=True)
def pad(g, op):
    x = g.operand(op, range(1, 5), least=2)
    mode = g.choice(["constant", "edge", "reflect", "wrap"][: 3 + (g.opset > 18)])
    axes = g.maybe(g.axes(x.ndim)) if g.opset >= 18 else None
    sizes = [x.shape[at] for at in axes or range(x.ndim)]
    pads = [g.randint(-(mode == "constant"), min(size - 1, 3)) for size in sizes * 2]
    value = g.tensor((), x.dtype) if g.opset >= 11 and g.chance() else None
    g.node(op, x, mode=mode, pads=pads, axes=axes, constant_value=value, value=g.maybe(1.5))


@recipe("CenterCropPad", smooth=True)
def crop(g, op):
    x = g.operand(op, range(1, 4))
    axes = g.maybe(g.axes(x.ndim))
    g.node(op, x, shape=g.sizes(len(axes or x.shape)), axes=axes)


@recipe("DepthToSpace SpaceToDepth")
def blocks(g, op):
    size = g.randint(1, 3)
    shape = [2, 2 * size * size, 2, 3] if op[0] == "D" else [2, 3, 2 * size, size]
    g.node(op, g.tensor(shape, g.dtype(op)), blocksize=size, mode=g.maybe("CRD"))


def _indexes(g, size, shape):
    return g.numbers.integers(-size * (g.opset >= 11), size, shape)


@recipe("Gather GatherElements GatherND", smooth=True)
def gather(g, op):
    x = g.operand(op, range(1, 4), ANY)
    axis, dtype = g.axis(x.ndim), g.dtype(op, 1)
    shape = [g.randint(1, size) for size in x.shape] if op == "GatherElements" else g.sizes(g.randrange(3), 0)
    indexes, batch = _indexes(g, x.shape[axis], shape), g.randrange(x.ndim) * (g.opset >= 12)
    if op == "GatherND":
        sizes = x.shape[batch : g.randint(batch + 1, x.ndim)]
        indexes = np.stack([_indexes(g, size, [*x.shape[:batch], 2]) for size in sizes], -1)
    g.node(op, x, g.given(np.asarray(indexes, dtype)), axis=axis, batch_dims=batch)


@recipe("ScatterElements ScatterND", smooth=True)
def scatter(g, op):
    x = g.operand(op, range(1, 4))
    reduction = g.choice(
        ["none", "add", "mul", "min", "max"][: 1 + 2 * (g.opset >= 16) + 2 * (g.opset >= 18)]
    )
    axis = g.axis(x.ndim) if op == "ScatterElements" else 0
    places = (g.sample if reduction == "none" else g.choices)(range(x.shape[axis]), k=min(x.shape[axis], 3))
    updates = g.tensor(x.data.take(places, axis).shape, x.dtype)
    indexes = np.int64(places)[:, None] - x.shape[axis] * g.flag()
    if op == "ScatterElements":
        indexes = np.broadcast_to(indexes.reshape(-1, *[1] * (x.ndim - axis % x.ndim - 1)), updates.shape)
    g.node(op, x, g.given(indexes.copy()), updates, axis=axis, reduction=reduction)


@recipe("NonZero Unique Compress")
def selection(g, op):
    x = g.operand(op, range(1, 4), "tied")
    axis = g.maybe(g.axis(x.ndim))
    length = g.randint(1, prod(x.shape) if axis is None else x.shape[axis])
    condition = g.tensor([length], bool) if op == "Compress" else None
    g.node(op, x, condition, outputs=4 if op == "Unique" else 1, axis=axis, sorted=g.flag())


@recipe("Col2Im")
def columns(g, op):
    image, pad, stride = g.sizes(2, 3), g.flag(), g.randint(1, 2)
    x = g.tensor(
        [2, 12, prod((size + 2 * pad - 3) // stride + 1 for size in (image[0], image[1] + 1))], g.dtype(op)
    )
    g.node(op, x, image_shape=image, block_shape=[3, 2], pads=[pad] * 4, strides=[stride] * 2)


@recipe("MaxUnpool")
def unpool(g, op):
    x = g.operand(op, [4], least=2)
    g.node("MaxPool", x, outputs=2, kernel_shape=[2, 2], strides=[2, 2])
    g.node(op, *g.outputs, kernel_shape=[2, 2], strides=[2, 2], output_shape=x.shape)


@recipe("TensorScatter", smooth=True)
def cache(g, op):
    x = g.operand(op, range(3, 5), ANY, least=2)
    update = g.tensor([*x.shape[:-2], 2, x.shape[-1]], x.dtype)
    starts = [g.randint(0, x.shape[-2] - 2) for _ in range(x.shape[0])]
    g.node(op, x, update, write_indices=g.maybe(starts), mode=g.maybe("circular"))


@recipe("ConcatFromSequence", smooth=True)
def sequence(g, op):
    x = g.operand("SequenceConstruct", range(1, 4))
    members = g.node("SequenceConstruct", x, g.tensor(x.shape, x.dtype))
    members = g.node(
        "SequenceInsert", members, g.tensor(x.shape, x.dtype), position=g.maybe(g.randint(-2, 1))
    )
    members = g.node("SequenceErase", members, position=g.maybe(g.randint(-3, 2)))
    g.node(op, members, axis=g.axis(x.ndim), new_axis=g.flag())


@recipe("Dropout", smooth=True)
def dropout(g, op):
    g.node(op, g.operand(op, kinds=ANY), ratio=g.maybe(g.constant(0.25, np.float32)))


@recipe("OneHot")
def one_hot(g, op):
    indexes = g.given(
        _indexes(g, 5, g.sizes(g.randint(1, 2))).astype(g.choice([np.int64, np.int32, np.float32]))
    )
    g.node(op, indexes, depth=4, values=g.tensor([2], g.dtype(op, 2)), axis=g.maybe(g.axis(indexes.ndim + 1)))


@recipe("ReverseSequence", smooth=True)
def reverse(g, op):
    x, batch = g.operand(op, range(2, 5), ANY), g.flag()
    lengths = [g.randint(1, x.shape[1 - batch]) for _ in range(x.shape[batch])]
    g.node(op, x, sequence_lens=lengths, batch_axis=batch, time_axis=1 - batch)


@recipe("Range")
def range_(g, op):
    numbers = g.randint(-9, 9), g.choice([g.randint(-9, 9), 200]), g.choice([1, 2, -1, -3])
    dtype = g.dtype(op)
    g.node(op, *(g.given(np.array(each).astype(dtype)) for each in numbers))


@recipe("EyeLike", smooth=True)
def eye(g, op):
    g.node(op, g.operand(op, [2]), k=g.randint(-3, 3), dtype=g.maybe(code_of(g.dtype(op))))


@recipe("NonMaxSuppression")
def suppression(g, op):
    count = g.randint(1, 20)
    boxes, scores = g.given(abs(g.data([2, count, 4], np.float32))), g.tensor([2, 2, count], np.float32)
    overlap, least = g.given(np.float32([g.random()])), g.given(np.float32([0])) if g.chance() else None
    g.node(op, boxes, scores, g.given(np.int64([g.randint(0, 9)])), overlap, least, center_point_box=g.flag())
