"""Operators at sizes and edges that ONNX's node tests leave out, against onnxruntime or NumPy."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx_support import assert_like_onnxruntime, integers, model, normal, one_node, session

import caulk as ck
from caulk.onnx import InferenceSession
from caulk.onnx._operators import OPERATORS
from caulk.onnx._reading.graphs import NEWEST_KNOWN_OPSET, _definition


def ints(*values):
    return np.int64(values)


IMAGE = normal(2, 6, 9, 11)
CORNERS = np.abs(normal(2, 200, 4))
CASES = {
    "grouped": (
        "Conv<group=2, strides=[2,1], dilations=[1,2], pads=[1,0,2,3]>",
        IMAGE,
        normal(4, 3, 3, 2),
        normal(4),
    ),
    "depthwise": ("Conv<group=6, pads=[1,1,1,1], strides=[1,2]>", IMAGE, normal(12, 1, 3, 3), normal(12)),
    "pointwise": ("Conv", IMAGE, normal(5, 6, 1, 1)),
    "long": ('Conv<auto_pad="SAME_LOWER">', normal(1, 2, 300), normal(3, 2, 4)),
    "transposed": (
        "ConvTranspose<group=3, strides=[3,2], pads=[1,0,0,2], output_padding=[1,0]>",
        IMAGE,
        normal(6, 2, 4, 3),
    ),
    "max-pool": ("MaxPool<kernel_shape=[3,2], strides=[2,3], pads=[1,1,1,0], ceil_mode=1>:2", IMAGE),
    "average": ("AveragePool<kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,0], ceil_mode=1>", IMAGE),
    "crop-and-pad": ("Pad", IMAGE, ints(0, -1, 2, -3, 0, 2, -1, 1), np.float32(7)),
    "resize": ('Resize<mode="linear">', IMAGE, None, None, ints(2, 6, 20, 5)),
    "top-ties": ("TopK<axis=0>:2", integers(0, 40, 700, 3).astype(np.float32), ints(333)),
    "top-wide": ("TopK<largest=0>:2", integers(-(2**62), 2**62, 2, 65), ints(65)),
    "scatter-add": ('ScatterElements<reduction="add">', normal(5, 3), integers(-5, 5, 90, 3), normal(90, 3)),
    "scatter-max": ('ScatterND<reduction="max">', normal(7, 3), integers(-7, 7, 100, 1), normal(100, 3)),
    "scatter-bytes": (
        "ScatterND",
        integers(0, 9, 50, dtype="i1"),
        ints(*range(1, 50, 2))[:, None],
        integers(-9, 0, 25, dtype="i1"),
    ),
    "nonzero": ("NonZero", integers(0, 2, 3, 50, 70, dtype=bool)),
    "nonzero-of-zeros": ("NonZero", np.zeros((2, 3), np.float32)),
    "unique": ("Unique<sorted=0>:4", integers(0, 50, 200)),
    "slice-to-the-end": ("Slice", IMAGE, ints(0, -1), ints(2**63 - 1, -(2**63)), ints(2, 3), ints(1, -2)),
    "einsum": ('Einsum<equation="b...ij,jk,bk->i...">', IMAGE, normal(11, 4), normal(2, 4)),
    "suppression": (
        "NonMaxSuppression",
        CORNERS,
        normal(2, 2, 200),
        ints(40),
        np.float32([0.3]),
        np.float32([-1]),
    ),
    "lstm": (
        'LSTM<hidden_size=3, direction="bidirectional", clip=1.5>:3',
        normal(5, 2, 4),
        normal(2, 12, 4),
        normal(2, 12, 3),
        normal(2, 24),
        np.int32([5, 3]),
    ),
    "gru": (
        'GRU<hidden_size=3, direction="reverse", linear_before_reset=1>:2',
        normal(5, 2, 4),
        normal(1, 9, 4),
        normal(1, 9, 3),
        normal(1, 18),
        np.int32([2, 5]),
    ),
    "regions": (
        "RoiAlign<output_height=2, output_width=3>",
        IMAGE,
        np.float32([[1, 0, 10, 8.5], [-3, 2, 4, 4]]),
        ints(1, 0),
    ),
    "pooled-regions": (
        "MaxRoiPool<pooled_shape=[2, 4]>",
        IMAGE,
        np.float32([[1, 1, 0, 10, 6.5], [0, 8, 2, 15, 3]]),
    ),
    "integer-product": (
        "MatMulInteger",
        integers(0, 256, 2, 5, 70, dtype="u1"),
        integers(0, 256, 70, 9, dtype="u1"),
        np.uint8(131),
        integers(0, 256, 9, dtype="u1"),
    ),
    "empty-product": ("MatMul", normal(3, 0), normal(0, 2)),
    "empty-batch": ("Conv", normal(0, 2, 5), normal(3, 2, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(model_device, name):
    assert_like_onnxruntime(model_device, *one_node(*CASES[name]))


@pytest.mark.parametrize("length", [521, 1200])
def test_a_long_fourier_transform(model_device, length):
    x = normal(2, length, 2)
    proto, feeds = one_node("DFT", x)
    (result,) = InferenceSession(proto, device=model_device).run(None, feeds)
    np.testing.assert_allclose(result @ [1, 1j], np.fft.fft(x @ [1, 1j]), atol=2e-4)


@pytest.mark.parametrize(
    "case",
    [
        ("GatherND", normal(3, 4), ints(0, 4)[None]),
        ("GatherElements", normal(3), ints(-4)),
        ("ScatterND", normal(3, 4), ints(0, 4)[None], normal(1)),
        ("ScatterElements", normal(3), ints(2**32), normal(1)),
    ],
    ids=lambda case: case[0],
)
def test_an_index_out_of_range_is_an_error(model_device, case):
    proto, feeds = one_node(*case)
    with pytest.raises(ck.KernelError, match="out of range"):
        InferenceSession(proto, device=model_device).run(None, feeds)


def test_shapes_that_do_not_fit_name_the_node(model_device):
    proto, feeds = one_node("Conv", IMAGE, normal(5, 4, 1, 1))
    with pytest.raises(ValueError, match=r"the Conv node 'y0' cannot take float32\[2, 6, 9, 11\]"):
        InferenceSession(proto, device=model_device).run(None, feeds)


RANDOM = """(float[n] p) => (u, n, b, d, m) {
    u = RandomUniformLike<low=2.0, high=4.0, seed=1.0>(p)
    n = RandomNormalLike<mean=1.0, scale=3.0, seed=1.0>(p)
    b = Bernoulli<seed=1.0>(p)
    d = Dropout<seed=1>(p, ratio, training)
    m = Multinomial<sample_size=20000, seed=1.0>(logits)
}"""


def test_random_numbers_have_their_distributions(model_device):
    constants = {"ratio": np.float32(0.75), "training": np.True_, "logits": np.log(np.float32([[1, 2, 7]]))}
    first, second = (session(model_device, RANDOM, **constants) for _ in range(2))
    feeds = {"p": np.full(20000, 0.25, np.float32)}
    uniform, gaussian, bernoulli, dropped, classes = first.run(None, feeds)
    assert 2 <= uniform.min() < 2.01 and 3.99 < uniform.max() <= 4
    np.testing.assert_allclose([uniform.mean(), gaussian.mean(), gaussian.std()], [3, 1, 3], atol=0.08)
    np.testing.assert_allclose(
        [bernoulli.mean(), (dropped == 1).mean(), (dropped == 0).mean()], [0.25, 0.25, 0.75], atol=0.015
    )
    np.testing.assert_allclose(np.bincount(classes[0]) / 20000, [0.1, 0.2, 0.7], atol=0.015)
    np.testing.assert_array_equal(second.run(None, feeds)[0], uniform)
    assert abs(np.corrcoef(first.run(None, feeds)[0], uniform)[0, 1]) < 0.05


def test_a_function_of_the_model_takes_its_attributes(model_device):
    text = """(float[n] x) => (float[n] z) { y = local.Leak<slope=0.5>(x) z = local.Leak(y) }
        <domain: "local", opset_import: ["": 21]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    results = InferenceSession(model(text), device=model_device).run(None, {"x": [-8, 3]})
    assert results[0].tolist() == [-1, 3]


def test_a_weight_larger_than_a_buffer_is_cut(model_device):
    limits = replace(model_device.limits, buffer_bytes=4096)
    device = model_device._seen_as(replace(model_device.target, limits=limits))
    text = "(int64[4] i) => (y) { e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) }"
    assert_like_onnxruntime(device, model(text, w=normal(150, 16)), {"i": ints(0, 64, -1, 127)})


def test_every_version_of_every_operator_loads():
    refused = set()
    for schema in onnx.defs.get_all_schemas_with_history():
        version = max(schema.since_version, 7)
        is_known = schema.name in OPERATORS or _definition(schema.name, version, "")
        if not schema.domain and version <= NEWEST_KNOWN_OPSET and not schema.deprecated and not is_known:
            refused.add(schema.name)
    text = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"}
    assert refused <= {*text, "ImageDecoder", "DequantizePacked"}
