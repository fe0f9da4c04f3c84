"""The library's kernels have no bad index, race, uninitialised read or torn barrier, and compute rightly."""

import numpy as np
import pytest

import caulk as ck
from caulk import ops
from caulk._kernels.matmul.candidates import candidate_plans
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.sink import Plain


@pytest.fixture(params=[None, "pi5"], ids=["large", "pi5"])
def checked(request):
    return ck.device("check", request.param)


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def _softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _close(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("shape", [(67, 35, 41), (1, 48, 1024)])
def test_each_kind_of_matrix_product(checked, shape):
    m, n, k = shape
    x, y = _normal(m, k), _normal(n, k)
    a, b = checked.array(x), checked.array(y).T
    operands = (Operand(each.dtype, each._layout) for each in (a, b, checked.empty((m, n))))
    plans = candidate_plans(Problem(*operands, np.dtype(np.float32), None), checked.target)
    for plan in {(type(each), type(getattr(each, "inner", None))): each for each in plans}.values():
        plan.launch(a, b, out := checked.empty((m, n)), Plain(), ())
        _close(out, x @ y.T)


@pytest.mark.parametrize("shape", [(3, 5), (2, 3001), (700, 6)])
def test_maps_reductions_and_scans(checked, shape):
    x = checked.array(host := _normal(*shape))
    _close(x.T[::-1] * 2 + 1, host.T[::-1] * 2 + 1)
    _close(ops.softmax(x), _softmax(host))
    _close(ops.sum(x, axis=0), host.sum(0))
    _close(ops.argmax(x), host.argmax())
    _close(ops.cumulative_sum(x, axis=1), host.cumsum(1))


def test_attention_and_gathering_with_their_gradients(checked):
    def loss(table):
        rows = ops.take(table, picks, axis=0)[None]
        return ops.sum(ops.attention(rows, rows, rows, causal=True))

    def reference(table):
        rows = table[chosen]
        return (_softmax(np.where(np.tri(37) > 0, rows @ rows.T / 4, -np.inf)) @ rows).sum()

    table, direction, chosen = _normal(5, 16), _normal(16, 5).T * np.float64(1e-6), np.arange(37) % 5
    picks = checked.array(chosen, np.int32)
    value, slope = ck.value_and_grad(loss)(checked.array(table))
    _close(value, reference(table))
    _close(
        np.sum(slope.numpy() * direction) * 2e6,
        (reference(table + direction) - reference(table - direction)) * 1e6,
    )


def test_the_kernels_behind_onnx_operators(checked):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    from caulk.onnx import InferenceSession

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        g (float[1, 2, 9, 9] x, float[2, 2, 3, 3] w, float[1, 70, 4] boxes, float[1, 1, 70] scores,
           float[700] v)
        => (float[] pooled, float[] spread, float[] top, int64[] order, int64[] kept, float[] placed)
        <int64[1] k = {70}, float[1] overlap = {0.3}, int64[3, 1] at = {4, 0, 4}, float[3] new = {1, 2, 3}> {
            convolved = Conv<pads = [1, 0, 1, 2]>(x, w)
            pooled = MaxPool<kernel_shape = [2, 2]>(convolved)
            spread = ConvTranspose<strides = [2, 2]>(x, w)
            top, order = TopK(v, k)
            kept = NonMaxSuppression(boxes, scores, k, overlap)
            placed = ScatterND<reduction = "add">(v, at, new)
        }""").SerializeToString()
    reference = onnxruntime.InferenceSession(model)
    feeds = {each.name: _normal(*each.shape) for each in reference.get_inputs()}
    results = InferenceSession(model, device=checked).run(None, feeds)
    for got, expected in zip(results, reference.run(None, feeds), strict=True):
        _close(got, expected)
