"""Decoders through a session: one plan for many lengths, and caches that grow in place."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_support import assert_like_onnxruntime, integers, model, normal
from tiny_decoders import FORMS, Loop, write_decoder

import caulk as ck
from caulk.onnx import InferenceSession


def both(path, device, mask, way="run_on_device"):
    ours = InferenceSession(path, device=device)
    return ours, Loop(ours, mask, getattr(ours, way)), Loop(onnxruntime.InferenceSession(path), mask)


def assert_same_step(ours, theirs, tokens):
    assert_allclose(ours.step(tokens), theirs.step(tokens), atol=2e-4)
    for name, cache in theirs.caches.items():
        assert_allclose(np.asarray(ours.caches[name]), cache, atol=2e-4, strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_many_tokens_take_a_trace_for_each_capacity(tmp_path, model_device, form):
    session, ours, theirs = both(write_decoder(tmp_path, form), model_device, [[1] * 119])
    assert_same_step(ours, theirs, integers(0, 64, 1, 119))
    for token in range(20):
        assert_same_step(ours, theirs, [[token]])
    assert (session.trace_count, session.resume_count) == (3, 0)


@pytest.mark.parametrize("way", ["run", "run_on_device"])
@pytest.mark.parametrize(("form", "padded"), [("concat", [0, 0, 1, 1, 1]), ("grouped", [1, 1, 1, 0, 0])])
def test_a_padded_batch(tmp_path, model_device, form, padded, way):
    session, ours, theirs = both(write_decoder(tmp_path, form), model_device, [padded, [1] * 5], way)
    counts = np.array([padded, [1] * 5], bool)
    prompts = integers(0, 64, 2, 5)
    assert_allclose(ours.step(prompts)[counts], theirs.step(prompts)[counts], atol=2e-4)
    for token in range(4):
        kept = {name: (cache, np.array(cache)) for name, cache in ours.caches.items()}
        assert_allclose(ours.step([[token], [9]]), theirs.step([[token], [9]]), atol=2e-4)
        for cache, contents in kept.values():
            assert_array_equal(np.asarray(cache), contents)
    assert session.trace_count == 2


@pytest.mark.parametrize("form", ["concat", "grouped"])
def test_a_cache_grows_in_place_and_an_earlier_one_can_be_taken_up_again(tmp_path, model_device, form):
    _, ours, theirs = both(write_decoder(tmp_path, form), model_device, [[1] * 3])
    assert_same_step(ours, theirs, [[1, 2, 3]])
    forks = [(loop, loop.caches, loop.mask) for loop in (ours, theirs)]
    assert_same_step(ours, theirs, [[4]])
    assert_same_step(ours, theirs, [[5, 6]])
    longer, expected = ours.caches, theirs.caches
    assert all(longer[name]._allocation is cache._allocation for name, cache in forks[0][1].items())
    for loop, caches, mask in forks:
        loop.caches, loop.mask = caches, mask
    assert_same_step(ours, theirs, [[7]])
    for name, cache in longer.items():
        assert ours.caches[name]._allocation is not cache._allocation
        assert_allclose(cache.numpy(), expected[name], atol=2e-4)


def test_one_cache_fed_as_two_inputs(model_device):
    text = """(float[n, 2] a, float[n, 2] b, float[1, 2] x) => (float[m, 2] c, float[m, 2] d) {
        c = Concat<axis=0>(a, x) y = Neg(x) d = Concat<axis=0>(b, y) }"""
    session, x = InferenceSession(model(text), device=model_device), np.float32([[1, 2]])
    first, _ = session.run_on_device(None, {"a": x, "b": x, "x": x})
    c, d = session.run_on_device(None, {"a": first, "b": first, "x": 3 * x})
    assert (c.tolist()[-1], d.tolist()[-1], first.shape) == ([3, 6], [-3, -6], (2, 2))


GROUPED = """(float[b, s, 64] x, float[b, 1, p, 16] k, float[b, 1, p, 16] v, int32[b] ends, int32 total,
    int64[b, s] at, float[b, 1, s, t] bias) => (y, keys, values) {
    y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1,
        local_window_size=WINDOW>(x, "", "", k, v, ends, total, cos, sin, at, bias) }"""


@pytest.mark.parametrize(("window", "room"), [(-1, None), (3, None), (-1, 12)])
def test_grouped_attention_with_a_bias_for_left_padding(model_device, window, room):
    """With `room`, the caller keeps a buffer of the greatest length."""

    def feeds(n):
        bias = normal(2, 1, 1, n + 1)
        bias[0, ..., :2] = -1e9
        past = [normal(2, 1, room or n, 16, seed=seed) for seed in range(2)]
        lengths = {
            "ends": np.int32([n, n]),
            "total": np.array(n + 1, np.int32),
            "at": np.int64([[n - 2], [n]]),
        }
        return {"x": normal(2, 1, 64, seed=n), "k": past[0], "v": past[1], "bias": bias, **lengths}

    proto = model(
        GROUPED.replace("WINDOW", str(window)), cos=np.cos(normal(12, 8)), sin=np.sin(normal(12, 8))
    )
    assert assert_like_onnxruntime(model_device, proto, *map(feeds, range(4, 9))).trace_count == 1


def test_multi_head_attention_with_a_past(model_device):
    text = """(float[1, 2, 32] x, int32[1, t] mask, float[1, 2, p, 16] k, float[1, 2, p, 16] v)
        => (y, keys, values) {
        y, keys, values = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(
            x, x, x, "", mask, "", k, v) }"""
    feeds = (
        {
            "x": normal(1, 2, 32),
            "mask": np.int32([[0] + [1] * (n + 1)]),
            "k": normal(1, 2, n, 16),
            "v": -normal(1, 2, n, 16),
        }
        for n in range(2, 6)
    )
    assert assert_like_onnxruntime(model_device, model(text), *feeds).trace_count == 1


def test_onnx_attention_with_a_past(model_device):
    text = """(float[1, 2, 1, 8] x, float[1, 2, p, 8] k, float[1, 2, p, 8] v) => (y, keys, values) {
        y, keys, values = Attention(x, x, x, "", k, v) }"""
    feeds = (
        {"x": normal(1, 2, 1, 8), "k": normal(1, 2, n, 8), "v": -normal(1, 2, n, 8)} for n in range(2, 6)
    )
    assert assert_like_onnxruntime(model_device, model(text, 23), *feeds).trace_count == 1


def test_a_mask_that_keeps_its_size_is_found_not_to_grow(model_device):
    text = """(float[n, 2] past, float[1, 2] x, float[e] encoder_mask) => (y, float[t, 2] c) {
        c = Concat<axis=0>(past, x) y = Exp(encoder_mask) }"""
    feeds = ({"past": normal(n, 2), "x": normal(1, 2), "encoder_mask": normal(20)} for n in range(1, 8))
    assert assert_like_onnxruntime(model_device, model(text), *feeds).trace_count == 2


LENGTH = "s = Shape(c) t = Gather(s, one)"
GENERAL = {
    "sum": "y = ReduceSum(c, ones)",
    "mean": "e = Exp(c) y = ReduceMean<keepdims=0>(e)",
    "greatest": "e = Abs(c) m = Neg(e) y = ReduceMax(m, ones)",
    "softmax": "y = Softmax<axis=1>(c)",
    "weighted": "p = Transpose<perm=[0,2,1]>(c) e = Exp(p) y = MatMul(e, c)",
    "last": "y = Gather<axis=1>(c, minus_one)",
    "tail": "y = Slice(c, minus_twos, huge, ones)",
    "all-but-first": "y = Slice(c, ones, huge, ones)",
    "table": f"{LENGTH} u = Unsqueeze(t, zeros) b = Sub(u, ones) y = Slice(table, b, u)",
    "flat": "f = Reshape(c, minus_ones) y = CumSum(f, zero)",
    "backwards": "y = CumSum<reverse=1, exclusive=1>(c, one)",
    "regrouped": "y = Reshape(c, thirds)",
    "positions": f"{LENGTH} r = Range(zero, t, one) y = Gather(table, r)",
    "counted": f"{LENGTH} f = Cast<to=1>(t) y = Div(x, f)",
    "ones": "s = Shape(c) z = ConstantOfShape(s) e = Exp(z) y = ReduceSum(e)",
    "triangle": f"{LENGTH} d = Sub(t, two) p = Transpose<perm=[0,2,1]>(c) y = Trilu<upper=0>(p, d)",
    "halves": """a, b = Split<axis=0, num_outputs=2>(c) d = Concat<axis=2>(b, a) e = Squeeze(d, zeros)
        y = Tile(e, wider)""",
    "longer": "d = Concat<axis=1>(c, x, x) y = ReduceSum(d, ones)",
    "twice": "m = Neg(x) y = Concat<axis=1>(past, m)",
    "scattered": f"""{LENGTH} r = Range(zero, t, one) u = Unsqueeze(r, ones) b = Sub(minus_one, u)
        p = Transpose<perm=[1,0,2]>(c) m = Neg(p) y = ScatterND(p, b, m)""",
    "compared": f"{LENGTH} g = Greater(t, four) y = Where(g, x, table)",
}
PINNED = {
    "norm": "y = LogSoftmax<axis=1>(c)",
    "strided": "y = Slice(c, zeros, huge, ones, twos)",
    "before": "y = Concat<axis=1>(x, c)",
    "sorted": "y, i = TopK<axis=1>(c, ones)",
    "size": "y = Size(c)",
}


def growing(device, nodes, lengths):
    numbers = {
        "zero": 0,
        "one": 1,
        "two": 2,
        "four": 4,
        "minus_one": -1,
        "zeros": [0],
        "ones": [1],
        "twos": [2],
    }
    numbers |= {
        "minus_ones": [-1],
        "minus_twos": [-2],
        "huge": [2**63 - 1],
        "thirds": [3, -1],
        "wider": [1, 2],
    }
    constants = {name: np.int64(x) for name, x in numbers.items() if name in nodes} | {"table": normal(9, 3)}
    text = f"""(float[2, n, 3] past, float[2, 1, 3] x) => (y, float[2, t, 3] c) {{
        c = Concat<axis=1>(past, x) {nodes} }}"""
    feeds = ({"past": normal(2, n, 3), "x": normal(2, 1, 3, seed=n + 1)} for n in lengths)
    return assert_like_onnxruntime(device, model(text, **constants), *feeds)


@pytest.mark.parametrize("name", GENERAL)
def test_an_operator_on_a_growing_axis_needs_no_new_trace(model_device, name):
    assert growing(model_device, GENERAL[name], [3, 2, 5, 8]).trace_count == 1


@pytest.mark.parametrize("name", ["sum", "softmax", "tail", "all-but-first", "flat", "last"])
def test_a_cache_that_starts_empty(model_device, name):
    assert growing(model_device, GENERAL[name], [0, 1, 2, 0]).trace_count <= 3


@pytest.mark.parametrize("name", PINNED)
def test_any_other_operator_is_traced_for_each_length(model_device, name):
    assert growing(model_device, PINNED[name], [3, 2, 3, 5]).trace_count == 3


def test_a_branch_on_the_length(model_device):
    nodes = f"""{LENGTH} g = Greater(t, four) y = If(g) <
        then_branch = a () => (r) {{ r = ReduceSum(c, ones) }}, else_branch = b () => (r) {{ r = Neg(x) }}>"""
    session = growing(model_device, nodes, [2, 3, 4, 5, 6, 1, 7])
    assert (session.trace_count, session.resume_count) == (1, 1)


def test_an_index_past_the_length_is_a_fault_even_within_the_capacity(model_device):
    text = (
        "(float[n, 1] past, int64 at) => (y, float[t, 1] c) { c = Concat<axis=0>(past, x) y = Gather(c, at) }"
    )
    session = InferenceSession(model(text, x=np.float32([[7]])), device=model_device)
    assert session.run(None, {"past": normal(2, 1), "at": np.int64(2)})[0] == [7]
    with pytest.raises(ck.KernelError, match="out of range"):
        session.run(None, {"past": normal(2, 1), "at": np.int64(3)})
