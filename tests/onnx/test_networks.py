"""Convolutional networks: folded batch norms, one layout throughout, and float16 between the products."""

import numpy as np
import pytest
from onnx_support import assert_like_onnxruntime, model, normal

from caulk._graph.planning import execution
from caulk.onnx import InferenceSession

NETWORK = model(
    """(float[2, 16, 9, 7] x) => (float[2, 16, 9, 7] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, dense)
        b = BatchNormalization(a, scale, shift, centre, variance)
        c = Relu(b)
        d = Conv<group = 16, pads = [1, 1, 1, 1]>(c, depthwise, shift)
        e = Add(d, c)
        f = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(e)
        g = Concat<axis = 1>(f, c)
        h = ConvTranspose<group = 2, pads = [1, 1, 1, 1]>(g, transposed, centre)
        y = BatchNormalization(h, scale, shift, centre, variance)
    }""",
    dense=normal(16, 16, 3, 3) / 12,
    depthwise=normal(16, 1, 3, 3) / 3,
    transposed=normal(32, 8, 3, 3) / 12,
    variance=normal(16) ** 2 + 0.5,
    **{name: normal(16, seed=seed) for seed, name in enumerate(["scale", "shift", "centre"], 1)},
)
FEEDS = {"x": normal(2, 16, 9, 7)}


@pytest.fixture
def clusters(monkeypatch):
    launched, launch = [], execution.launch_cluster
    monkeypatch.setattr(execution, "launch_cluster", lambda *given: (launched.append(given), launch(*given)))
    return launched


def test_a_network_changes_its_layout_only_at_its_ends(model_device, clusters):
    assert_like_onnxruntime(model_device, NETWORK, FEEDS)
    others = [cluster for cluster, *_ in clusters if cluster.product is None]
    assert len(others) == 3 and all(
        len(each.nodes) == 1 for each in others
    )  # the third is Concat's copy of c
    assert max(len(cluster.nodes) for cluster, *_ in clusters) <= 4  # so no norm is left


def test_float16_is_all_that_is_stored_between_products(model_device, clusters):
    (exact,) = InferenceSession(NETWORK, device=model_device).run(None, FEEDS)
    clusters.clear()
    (result,) = InferenceSession(NETWORK, device=model_device, precision="float16").run(None, FEEDS)
    assert result.dtype == np.float32 and np.abs(result - exact).max() < 2e-3 * np.abs(exact).max()
    assert {array.dtype.name for _, stored, *_ in clusters[:-2] for array in stored.values()} == {"float16"}


def test_float16_leaves_squares_and_outputs_alone(model_device):
    proto = model(
        """(float[4, 8] x) => (float[4, 8] y, float[4, 8] large) {
            p = MatMul(x, w)
            squares = Mul(p, p)
            turned = Transpose(squares)
            flat = Flatten<axis = 0>(turned)
            most = ReduceMax(flat)
            unit = Div(squares, most)
            y = MatMul(unit, w)
            large = Mul(y, most)
        }""",
        w=np.eye(8, dtype=np.float32),
    )
    x = np.arange(32, dtype=np.float32).reshape(4, 8) * 32
    _, large = InferenceSession(proto, device=model_device, precision="float16").run(None, {"x": x})
    np.testing.assert_allclose(large, x * x, rtol=1e-3)


def test_a_scale_that_is_worked_out_in_float16_still_joins_attention(model_device, clusters):
    proto = model(
        """(float16[1, 2, 5, 8] q, float16[1, 2, 8, 5] k, float16[1, 2, 5, 8] v) => (float16[1, 2, 5, 8] y) {
            sizes = Shape<start = -1>(q)
            depth = Cast<to = 10>(sizes)
            root = Sqrt(depth)
            scaled = Div(q, root)
            scores = MatMul(scaled, k)
            weights = Softmax(scores)
            y = MatMul(weights, v)
        }"""
    )
    feeds = {"q": normal(1, 2, 5, 8), "k": normal(1, 2, 8, 5), "v": normal(1, 2, 5, 8, seed=1)}
    assert_like_onnxruntime(
        model_device, proto, {k: x.astype("f2") for k, x in feeds.items()}, tolerance=4e-3
    )
    assert all(node.is_copy for cluster, *_ in clusters for node in cluster.nodes)
