"""What is recorded, what is replayed, and what is kept."""

import numpy as np
import pytest
from onnx_support import assert_like_onnxruntime, model, normal, session

import caulk as ck
from caulk._runtime.drivers.interface import OutOfMemoryError
from caulk._runtime.launching.observers import Observer, observing
from caulk.onnx import InferenceSession
from caulk.onnx._tracing import runner, tracer


def launches(of):
    ((chain,), *_) = of._runner._chains.values()
    return sum(segment.plan.launches for segment in chain.segments)


def test_a_computed_shape_is_checked_at_each_call(model_device):
    text = """(float[4] x) => (float[n] y, float[4] e) {
        e = Exp(x) big = Greater(e, one) kept = Compress(e, big) y = Add(kept, kept) }"""
    xs = [1, -1, 2, -1], [-1, -1, 3, 0.5], [1, 2, 3, -1], [-1, -1, -1, -1]
    feeds = [{"x": np.float32(x)} for x in xs]
    ours = assert_like_onnxruntime(model_device, model(text, one=np.float32(1)), *feeds, *feeds)
    assert (ours.trace_count, ours.resume_count) == (1, 2)


def test_an_input_that_is_a_shape_has_a_plan_for_each_value(model_device):
    proto = model("(float[6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
    shapes = (2, 3), (3, 2), (2, 3), (3, 2)
    feeds = ({"x": normal(6, seed=at), "shape": np.int64(shape)} for at, shape in enumerate(shapes))
    assert assert_like_onnxruntime(model_device, proto, *feeds).trace_count == 2


HALVING = """(float[2] x) => (float[2] last, float[n, 2] steps) {
    total = ReduceSum<keepdims=0>(x)
    starts = Greater(total, one)
    last, steps = Loop("", starts, x) <body = round (int64 i, bool c, float[2] v) =>
        (bool again, float[2] w, float[2] s) {
        w = Mul(v, half)
        s = Neg(w)
        left = ReduceSum<keepdims=0>(w)
        again = Greater(left, one)
    }>
}"""


@pytest.mark.parametrize("most_segments", [256, 2])
def test_a_loop_ends_when_its_data_say_so(model_device, monkeypatch, most_segments):
    monkeypatch.setattr(tracer, "_MOST_SEGMENTS", most_segments)
    proto = model(HALVING, one=np.float32(1), half=np.float32(0.5))
    xs = [9, 3], [8, 2], [40, 1], [2, 0], [0, 0]
    assert_like_onnxruntime(model_device, proto, *({"x": np.float32(x)} for x in xs))


def test_a_branch_follows_the_data(model_device):
    text = """(float[1] x) => (float[1] y) { e = Exp(x) c = Greater(e, one) y = If(c) <
        then_branch = a () => (float[1] r) { r = Neg(e) },
        else_branch = b () => (float[1] r) { r = Add(e, x) }> }"""
    feeds = ({"x": np.float32([x])} for x in (1, 2, -1, 3))
    assert_like_onnxruntime(model_device, model(text, one=np.float32(1)), *feeds)


def test_constants_are_worked_out_once(model_device):
    text = "(float[n, 9] x) => (y) { a = Sigmoid(w) b = MatMul(a, a) y = MatMul(x, b) }"
    assert (
        launches(assert_like_onnxruntime(model_device, model(text, w=normal(9, 9)), {"x": normal(2, 9)})) == 1
    )


SCORES = {
    "added": "s = MatMul(q, k) t = Div(s, two) u = Add(t, bias) p = Softmax(u)",
    "chosen": "h = Mul(two, q) s = MatMul(h, k) u = Where(seen, s, least) p = Softmax<axis=3>(u)",
    "filled": "s = MatMul(q, k) n = Neg(two) u = Where(seen, s, n) p = Softmax(u)",
    "guarded": "s = MatMul(q, k) u = Add(blind, s) r = Softmax(u) n = IsNaN(r) p = Where(n, zero, r)",
    "hidden": "s = MatMul(q, k) h = Max(blind, least) u = Add(s, h) p = Softmax(u)",
    "across": "s = MatMul(q, k) p = Softmax<axis=2>(s)",
    "mild": "s = MatMul(q, k) u = Where(seen, s, two) p = Softmax(u)",
}


def attention(form):
    text = f"""(float[b, 5, 8] x) => (y) {{
        a = MatMul(x, wq) c = MatMul(x, wk) d = MatMul(x, wv) e = Add(a, bq) f = Add(bk, c) g = Add(d, bv)
        q4 = Reshape(e, heads) k4 = Reshape(f, heads) v4 = Reshape(g, heads)
        q = Transpose<perm=[0,2,1,3]>(q4) k = Transpose<perm=[0,2,3,1]>(k4) v = Transpose<perm=[0,2,1,3]>(v4)
        {SCORES[form]} o = MatMul(p, v) y = Transpose<perm=[0,2,1,3]>(o) }}"""
    constants = {f"w{name}": normal(8, 8, seed=at) / 3 for at, name in enumerate("qkv")}
    constants |= {f"b{name}": normal(8, seed=at) for at, name in enumerate("qkv")}
    constants |= {"two": np.float32(2), "zero": np.float32(0), "least": np.finfo(np.float32).min}
    blind = np.where(np.tri(5, k=-1), 0, -np.inf).astype(np.float32)
    return model(
        text, heads=np.int64([0, 0, 2, 4]), bias=normal(5), seen=np.tri(5) > 0, blind=blind, **constants
    )


@pytest.mark.parametrize("form", SCORES)
def test_attention_is_recognised(model_device, form):
    count = launches(assert_like_onnxruntime(model_device, attention(form), {"x": normal(2, 5, 8)}))
    assert (count <= 3) == (form not in ("across", "mild"))


@pytest.mark.parametrize("precision", ["float16", "tf32"])
def test_lower_precision_is_close(model_device, precision):
    exact, rounded = (
        InferenceSession(attention("added"), device=model_device, precision=each).run(
            None, {"x": normal(2, 5, 8)}
        )[0]
        for each in (None, precision)
    )
    np.testing.assert_allclose(rounded, exact, atol=0.02, strict=True)
    assert precision == "tf32" or not np.array_equal(rounded, exact)


ROWS = "(float[n, 8] x) => (y) { h = MatMul(x, w) y = Softmax(h) }"


def test_new_lengths_compile_nothing_and_old_plans_go(model_device):
    rows, compiled = session(model_device, ROWS, w=normal(8, 8)), []
    for length in range(2, 20):
        rows.run(None, {"x": normal(length, 8)})
    with observing(Observer(compiled.append)):
        for length in range(20, 100):
            rows.run(None, {"x": normal(length, 8)})
    assert len(compiled) <= 2
    assert len(rows._runner._chains) == runner._MOST_CHAINS


def test_calls_that_are_not_waited_for_keep_their_own_feeds(model_device):
    found = session(model_device, "(float[3] x) => (same, y) { same = Identity(x) y = Neg(x) }")
    results = [found.run_on_device(None, {"x": np.full(3, at, np.float32)}) for at in range(5)]
    assert [[each.tolist() for each in pair] for pair in results] == [
        [[at] * 3, [-at] * 3] for at in range(5)
    ]


def test_the_session_survives_running_out_of_memory(model_device, monkeypatch):
    rows, queue, x = session(model_device, ROWS, w=normal(8, 8)), model_device._queue, normal(3, 8)
    (expected,), allocate = rows.run(None, {"x": x}), queue._pool.allocate

    def scarce(size, granted=iter([True, False, False])):  # noqa: B008
        if size > 1 << 16 and not next(granted):
            raise OutOfMemoryError("out of memory")
        return allocate(size)

    queue.scratch.recall()  # or other plans' memory would serve
    queue._pool.trim()  # as would the blocks that earlier work has freed
    monkeypatch.setattr(queue._pool, "allocate", scarce)
    with pytest.raises(ck.DeviceError, match="out of memory"):
        rows.run(None, {"x": normal(5000, 8)})
    np.testing.assert_array_equal(rows.run(None, {"x": x})[0], expected)


NORM = """m = ReduceMean(x, axes) c = Sub(x, m) s = Mul(c, c)
    v = ReduceMean(s, axes) e = Add(half, v) d = Sqrt(e)"""
SPELLINGS = [
    ("Gelu", "a = Div(x, root) e = Erf(a) g = Add(one, e) h = Mul(half, x) y = Mul(g, h)", -1),
    ("Mul", "a = Div(x, half) e = Erf(a) g = Add(one, e) h = Mul(half, x) y = Mul(g, h)", -1),
    ("LayerNormalization", f"{NORM} y = Div(c, d)", -1),
    ("Div", f"{NORM} y = Div(c, d)", 0),
]


@pytest.mark.parametrize(("last", "nodes", "axis"), SPELLINGS)
def test_gelu_and_layer_norm_are_recognised(model_device, last, nodes, axis):
    numbers = {"one": np.float32(1), "half": np.float32(0.5), "root": np.float32(2**0.5)}
    proto = model(f"(float[3, 8] x) => (y) {{ {nodes} }}", axes=np.int64([axis]), **numbers)
    spelt = assert_like_onnxruntime(model_device, proto, {"x": normal(3, 8)})
    assert spelt._runner._graph(("x",), ("y",)).nodes[-1].op == last


def test_looking_for_attention_ends_soon(model_device):
    sums = " ".join(f"b{at} = Add(a{at}, a{at}) a{at + 1} = Add(b{at}, x)" for at in range(40))
    proto = model(f"(float[2, 2] x) => (y) {{ a0 = Abs(x) {sums} p = Softmax(a40) y = MatMul(p, x) }}")
    assert_like_onnxruntime(model_device, proto, {"x": normal(2, 2) / 1e12})


def test_random_numbers_and_a_computed_length_are_not_traced_whole_again(model_device):
    text = """(float[40] x) => (y) { a = Exp(x) r = RandomUniformLike(a) half = Constant<value_float=0.5>()
        kept = Less(r, half) y = Compress(a, kept) }"""
    found, x = session(model_device, text), np.arange(40, dtype=np.float32) / 10
    results = [found.run(None, {"x": x})[0] for _ in range(12)]
    assert found.trace_count == 1
    assert len({each.size for each in results}) > 1
    assert all(set(np.rint(np.log(each) * 10)) <= set(range(40)) for each in results)


@pytest.mark.parametrize("fill", [-3.0, -1e4, -np.inf])
@pytest.mark.parametrize("after", ["Identity(u)", "Add(u, bias)", "Where(first, fill, u)"])
def test_where_replaces_a_score_in_attention(model_device, fill, after):
    text = f"""(float[2, 6, 8] q, float[2, 8, 6] k, float[2, 6, 8] v) => (y) {{
        s = MatMul(q, k) u = Where(seen, s, fill) w = {after} p = Softmax(w) y = MatMul(p, v) }}"""
    seen = np.tri(6, k=-2, dtype=bool)  # so two queries see nothing, and none sees the last key
    proto = model(text, seen=seen, fill=np.float32(fill), bias=normal(6), first=np.arange(6) == 0)
    feeds = {"q": normal(2, 6, 8), "k": normal(2, 8, 6) * 3, "v": normal(2, 6, 8, seed=1)}
    feeds["k"][..., -1] = np.nan
    assert_like_onnxruntime(model_device, proto, feeds)
