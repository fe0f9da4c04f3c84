"""What models mean at their edges: 16-bit floats, data far from zero, powers, empty loops and padding."""

import copy
import math

import numpy as np
import onnx
import pytest
import random_models
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from onnx_node_cases import load_cases, outcome
from onnx_support import assert_like_onnxruntime, model, normal, one_node, session

from caulk.onnx import InferenceSession


def apply(device, operator, *inputs, opset=22):
    proto, feeds = one_node(operator, *inputs, opset=opset)
    return InferenceSession(proto, device=device).run(None, feeds)[0]


def standardised(x, axes, epsilon=1e-5):
    wide = x.astype(np.float64)
    return (wide - wide.mean(axes, keepdims=True)) / np.sqrt(wide.var(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_models(model_device, first):
    problems = {seed: random_models.check(seed, model_device) for seed in range(first, first + 20)}
    assert not {seed: each for seed, each in problems.items() if each}


DATA = {
    "wide-float16": (normal(2, 4, 3, 5) * 400).astype(np.float16),
    "far-float16": (normal(2, 4, 3, 5) * 2 + 200).astype(np.float16),
    "far-bfloat16": (normal(2, 4, 3, 5) * 3 + 60).astype(bfloat16),
    "far-float32": normal(2, 4, 3, 5) * 3 + 20000,
}


def assert_near(result, expected, dtype):
    assert result.dtype == dtype
    assert_allclose(result.astype(np.float64), expected, atol=2e-2 if dtype == bfloat16 else 3e-3)


@pytest.mark.parametrize("kind", DATA)
def test_norms_keep_their_variance(model_device, kind):
    x = DATA[kind]
    by_group = standardised(x.reshape(2, 2, -1), 2).reshape(x.shape)
    for opset, count in (18, 2), (21, 4):
        parameters = np.ones(count, x.dtype), np.zeros(count, x.dtype)
        result = apply(model_device, "GroupNormalization<num_groups=2>", x, *parameters, opset=opset)
        assert_near(result, by_group, x.dtype)
    assert_near(apply(model_device, "MeanVarianceNormalization", x), standardised(x, (0, 2, 3), 0), x.dtype)
    wide = x.astype(np.float64)
    result = apply(model_device, "RMSNormalization", x, np.ones(5, x.dtype), opset=23)
    assert_near(result, wide / np.sqrt((wide**2).mean(-1, keepdims=True)), x.dtype)


@pytest.mark.parametrize("axes", [(-1,), (3,), (1,), (2, 3)])
@pytest.mark.parametrize("square", ["Pow(centred, two)", "Mul(centred, centred)"])
def test_a_spelt_out_norm_in_float16(model_device, axes, square):
    text = f"""(float16[2,4,3,5] x) => (y) {{
        mean = ReduceMean(x, axes)
        centred = Sub(x, mean)
        squares = {square}
        variance = ReduceMean(squares, axes)
        floored = Add(epsilon, variance)
        spread = Sqrt(floored)
        y = Div(centred, spread)
    }}"""
    ours = session(model_device, text, axes=np.int64(axes), two=np.float16(2), epsilon=np.float16(1e-4))
    for x in DATA["wide-float16"], DATA["far-float16"]:
        assert_near(ours.run(None, {"x": x})[0], standardised(x, axes, 1e-4), np.float16)


def test_a_form_that_is_nearly_gelu_keeps_its_own_constants(model_device):
    text = """(double[3] x) => (y) {
        inner = Div(x, root)
        gate = Erf(inner)
        lifted = Add(gate, one)
        gated = Mul(x, lifted)
        y = Mul(gated, half)
    }"""
    x, root = np.float64([-1, 0.5, 2]), np.float64(np.float32(2**0.5))
    ours = session(model_device, text, root=root, one=np.float64(1), half=np.float64(0.5))
    assert_allclose(ours.run(None, {"x": x})[0], [t * (1 + math.erf(t / root)) / 2 for t in x], rtol=1e-13)


ACTIVATIONS = {
    "Celu<alpha=-4.0>": lambda x: np.where(x < 0, -4 * np.expm1(x / -4), x),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Selu<alpha=2.0, gamma=0.5>": lambda x: np.where(x < 0, np.expm1(x), x / 2),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x: x * np.exp(-np.logaddexp(-x, 0)),
}


@pytest.mark.parametrize("operator", ACTIVATIONS)
def test_an_activation_in_float16_is_rounded_once(model_device, operator):
    x = np.float16([-9, -2.99, -0.3, -2e-4, 0, 3e-4, 1.7, 13, 900, 60000])
    with np.errstate(over="ignore"):
        expected = ACTIVATIONS[operator](x.astype(np.float64))
    assert_allclose(apply(model_device, operator, x, opset=24), expected, rtol=6e-4)


@pytest.mark.parametrize(
    ("base", "exponent", "expected"),
    [
        (np.int32([7, 46339, -3, 5]), np.float32([11, 2, 19, -1]), [7**11, 46339**2, -(3**19), 0]),
        (np.int64([3, 2**40 + 1]), np.float16([39, 1]), [3**39, 2**40 + 1]),
        (np.arange(3000, dtype=np.int32) ** 2, np.float32([0.5]), np.arange(3000)),
        (np.arange(200) ** 4, np.float64([0.75]), np.arange(200) ** 3),
        (np.int32([-1, -1, 1]), np.int64([2**32 + 1, -(2**32), -7]), [-1, 1, 1]),
        (np.float32([-1, -1, -2]), np.int64([2**24 + 1, 2**40, -3]), [-1, 1, -0.125]),
        (np.float16([-1, 1 + 2**-10]), np.int32([2049, 4099]), np.float16([-1, (1 + 2**-10) ** 4099])),
    ],
)
def test_powers_of_mixed_types(model_device, base, exponent, expected):
    assert_array_equal(
        apply(model_device, "Pow", base, exponent), np.asarray(expected, base.dtype), strict=True
    )


def test_one_session_takes_whole_and_fractional_powers_of_integers(model_device):
    ours = session(model_device, "(int32[N] x, float[N] y) => (z) { z = Pow(x, y) }")
    for x, y, z in (
        ([9, 4], [3, 2], [729, 16]),
        ([9, 4], [0.5, 2], [3, 16]),
        ([9, 4], [1, 3], [9, 64]),
        ([], [], []),
    ):
        assert ours.run(None, {"x": np.int32(x), "y": np.float32(y)})[0].tolist() == z


@pytest.mark.parametrize(("rounds", "goes_on"), [(0, True), (5, False)])
def test_a_loop_with_no_rounds_gives_empty_stacks(model_device, rounds, goes_on):
    text = """(int64 rounds, bool start, float16[N,4] x) => (rows, flags) {
        rows, flags = Loop(rounds, start) <body = round (int64 i, bool on) => (next, row, flag) {
            next = Identity(on)
            row = Gather(x, i)
            flag = IsNaN(row)
        }>
    }"""
    feeds = {"rounds": np.array(rounds), "start": np.array(goes_on), "x": np.zeros((rounds, 4), np.float16)}
    results = session(model_device, text).run(None, feeds)
    assert [(each.dtype, each.shape) for each in results] == [(np.float16, (0, 4)), (bool, (0, 4))]


def test_a_body_that_could_not_run_leaves_the_shape_that_the_model_declares(model_device):
    text = """(int64 rounds, bool start, int32[N] x) => (int32[M,2] pairs) {
        pairs = Loop(rounds, start) <body = round (int64 i, bool on) => (next, pair) {
            next = Identity(on)
            pair = Reshape(x, two)
        }>
    }"""
    feeds = {"rounds": np.array(0), "start": np.array(True), "x": np.int32([1, 2, 3])}
    assert_like_onnxruntime(model_device, model(text, two=np.int64([2])), feeds)


def test_a_scan_of_nothing_gives_an_empty_stack(model_device):
    text = """(int32[2] start, int32[2,N] x) => (total, totals) {
        total, totals = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            body = round (old, column) => (new, copy) { new = Add(old, column) copy = Identity(new) }>
    }"""
    feeds = {"start": np.int32([4, 5]), "x": np.zeros((2, 0), np.int32)}
    total, totals = session(model_device, text).run(None, feeds)
    assert (total.tolist(), totals.dtype, totals.shape) == ([4, 5], np.int32, (2, 0))


@pytest.mark.parametrize("shape", ["", "[1]"])
def test_a_loop_gives_its_body_the_ranks_that_it_declares(model_device, shape):
    text = f"""(int64{shape} rounds, bool{shape} start) => (counts, flags) {{
        counts, flags = Loop(rounds, start) <body = f (int64{shape} i, bool{shape} on) => (next, n, flag) {{
            next = Identity(on)
            n = Neg(i)
            flag = Not(on)
        }}>
    }}"""
    sizes = [1] * bool(shape)
    assert_like_onnxruntime(
        model_device, model(text), {"rounds": np.full(sizes, 2), "start": np.full(sizes, True)}
    )


@pytest.mark.parametrize("padding", [np.nan, np.inf])
@pytest.mark.parametrize("is_packed", [False, True])
def test_attention_ignores_what_lies_beyond_a_length(model_device, padding, is_packed):
    def case(filler):
        keys, values = (normal(2, 1, 5, 8, seed=seed) for seed in range(2))
        keys[1, :, 3:] = values[1, :, 3:] = filler
        operands = [x[:, 0] if is_packed else x for x in (normal(2, 1, 2, 8), keys, values)]
        heads = "<q_num_heads=1, kv_num_heads=1>" * is_packed
        return one_node(f"Attention{heads}", *operands, None, None, None, np.int64([5, 3]), opset=24)

    proto, feeds = case(0)
    ours = assert_like_onnxruntime(model_device, proto, feeds)
    assert_array_equal(ours.run(None, case(padding)[1])[0], ours.run(None, feeds)[0])


def test_sampling_outside_an_image_ignores_its_edge(model_device):
    image, grid = np.float32([[[[np.nan, 1], [2, 3]]]]), np.float32([[[[-3, -3], [0.5, 0.5]]]])
    assert apply(model_device, "GridSample", image, grid).ravel().tolist() == [0, 3]


def test_a_short_frame_has_a_phase_at_every_frequency(model_device):
    """A constant leaks into the high frequencies only through the rounding of the window."""
    window = np.float32(0.5) - np.cos(np.arange(20, dtype=np.float32) * np.float32(np.pi / 10)) / 2
    signal = np.linspace(0.02, 0.03, 200, dtype=np.float32)[:, None].repeat(20, 1)
    result = apply(model_device, "STFT", signal[..., None], np.int64(5), window)[:, 0]
    expected = np.fft.rfft(signal.astype(np.float64) * window)
    assert_allclose(result[..., 0] + 1j * result[..., 1], expected, rtol=1e-5)


def test_writing_out_every_default_changes_nothing(model_device):
    cases = {}
    for case in load_cases().values():
        (node, *others), opsets = case.model.graph.node, case.model.opset_import
        if others or node.domain or node.op_type in cases:
            continue
        omitted = onnx.defs.get_schema(node.op_type, opsets[0].version).attributes.items()
        given = {each.name for each in node.attribute}
        if defaults := [a.default_value for name, a in omitted if a.default_value.type and name not in given]:
            cases[node.op_type] = case, copy.deepcopy(case)
            cases[node.op_type][1].model.graph.node[0].attribute.extend(defaults)
    assert len(cases) > 70
    for name, (case, written) in cases.items():
        assert outcome(written, model_device) == outcome(case, model_device), name
