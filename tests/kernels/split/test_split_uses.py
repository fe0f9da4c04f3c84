"""Splitting as users meet it: with epilogues and batches, in models, and beneath the factorisations."""

import numpy as np
import pytest
import split_cases
import support
from onnx import TensorProto, helper, numpy_helper

import caulk as ck
from caulk import ops
from caulk._graph.functions.linalg import elimination, orthogonal
from caulk._graph.planning import launching
from caulk._kernels.split import panels, planner
from caulk.onnx import InferenceSession


@pytest.fixture
def splits(monkeypatch):
    """Lists the shapes of the operands that are split by a launch of their own."""
    found, split = [], panels.split_operand

    def noted(method, source, is_right):
        found.append(source.shape)
        return split(method, source, is_right)

    monkeypatch.setattr(panels, "split_operand", noted)
    return found


@pytest.fixture
def forced(monkeypatch, splits):
    monkeypatch.setattr(planner, "method_for", split_cases.method_however_small)
    return splits


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape) for shape in shapes]


def test_panels_of_a_batch_with_an_epilogue(any_device, forced, monkeypatch):
    monkeypatch.setattr(panels, "largest_array", lambda _: 100_000)
    a, b, c = normal((3, 70, 40), (3, 40, 101), (3, 70, 101))
    a[1, 69, 0] = np.inf
    both = ck.jit(lambda x, y, z: ((p := ck.matmul(x, y, precision="split")), p * 2 + z))
    product, total = (each.numpy() for each in both(*map(any_device.array, (a, b, c))))
    assert len(forced) > 12 and max(shape[-2] for shape in forced) <= 64
    np.testing.assert_allclose(product, a @ b, rtol=0, atol=1e-13)
    np.testing.assert_allclose(total, a @ b * 2 + c, rtol=0, atol=1e-13)


def test_complex_numbers(any_device, forced):
    a, b = (x[0] + 1j * x[1] for x in normal((2, 70, 40), (2, 40, 101)))
    found = ck.matmul(any_device.array(a), any_device.array(b), precision="split").numpy()
    assert forced
    np.testing.assert_allclose(found, a @ b, rtol=0, atol=1e-13)


def test_a_convolution_and_its_gradients(any_device, forced, monkeypatch):
    x, weights, change = normal((2, 12, 9, 8), (16, 12, 3, 3), (2, 16, 5, 4))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    windows, arrays = windows[:, :, ::2, ::2], tuple(map(any_device.array, (weights, x, change)))

    def convolved(w, images):
        return ops.conv(images, w, stride=2, padding=1, precision="split")

    found = ck.grad(lambda w, images, y: (convolved(w, images) * y).sum())(*arrays).numpy()
    assert (1, 108, 40) in forced
    np.testing.assert_allclose(found, np.einsum("ncijkl,noij->ockl", windows, change), rtol=0, atol=1e-13)
    monkeypatch.setattr(panels, "largest_array", lambda _: 12 * 108 * 8)
    found = convolved(*arrays[:2]).numpy()
    assert (1, 12, 108) in forced
    np.testing.assert_allclose(found, np.einsum("ncijkl,ockl->noij", windows, weights), rtol=0, atol=1e-13)


def test_groups_of_channels_with_an_epilogue(any_device, forced, monkeypatch):
    x, weights, change = normal((2, 24, 5, 6), (32, 12, 3, 3), (2, 32, 5, 6))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    windows, arrays = windows.reshape(2, 2, 12, 5, 6, 3, 3), [*map(any_device.array, (weights, x, change))]

    def scaled(w, images, y):
        return ops.conv(images, w, padding=1, groups=2, precision="split") * y

    found = ck.grad(lambda *given: scaled(*given).sum())(*arrays).numpy()
    expected = np.einsum("ngcijkl,ngoij->gockl", windows, change.reshape(2, 2, 16, 5, 6))
    assert (2, 108, 60) in forced
    np.testing.assert_allclose(found, expected.reshape(weights.shape), rtol=0, atol=1e-13)
    monkeypatch.setattr(panels, "largest_array", lambda _: 30_000)
    expected = np.einsum("ngcijkl,gockl->ngoij", windows, weights.reshape(2, 16, 12, 3, 3))
    found = ck.jit(scaled)(*arrays).numpy()
    assert (1, 12, 108) in forced
    np.testing.assert_allclose(found, expected.reshape(change.shape) * change, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("profile", "columns"), [("rx6600", 36), ("pi4", 33)])
def test_operands_are_split_as_they_are_computed(forced, monkeypatch, profile, columns):
    """The left one reduces its rows and is a result too. The infinity makes the guard read both."""
    device = ck.device(support.require_device(support.SOFTWARE["lavapipe"]), profile)
    for name in ("_launch_cells", "_launch_rows"):
        monkeypatch.delattr(launching, name)
    a, b = (np.round(each * 8) for each in normal((2, 37, 40), (2, 40, columns)))
    b[1, 3, 5] = np.inf

    def layer(x, y):
        return ck.matmul(centred := x - x.max(-1, keepdims=True) - 1, y * 3, precision="split"), centred

    product, centred = (each.numpy() for each in ck.jit(layer)(device.array(a), device.array(b)))
    assert not forced
    np.testing.assert_array_equal(centred, a - a.max(-1, keepdims=True) - 1)
    np.testing.assert_array_equal(product, np.einsum("nik,nkj->nij", centred, b * 3))


@pytest.mark.parametrize("is_left", [False, True])
def test_a_models_weights_are_split_once(any_device, forced, is_left):
    x, weights = normal((70, 40), (40, 101))
    ends = [[helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None, None])] for name in "xy"]
    nodes = [
        helper.make_node("Gemm", ["w", "x"] if is_left else ["x", "w"], ["y"], transA=is_left, transB=is_left)
    ]
    model = helper.make_model(helper.make_graph(nodes, "", *ends, [numpy_helper.from_array(weights, "w")]))
    session = InferenceSession(model.SerializeToString(), device=any_device, precision="split")
    for rows in (70, 50, 70):
        (found,) = session.run(None, {"x": x[:rows]})
        np.testing.assert_allclose(found.T if is_left else found, x[:rows] @ weights, rtol=0, atol=1e-13)
    assert forced.count((101, 40)) == 1 and (50, 40) in forced


def test_factorisations_gather_their_updates(any_device, monkeypatch):
    """As large ones do where float64 is emulated, which tools/check_split.py runs."""
    for module in (elimination, orthogonal):
        monkeypatch.setattr(module, "stretch_size", lambda _: 48)
    assert max(split_cases.factorisation_errors(any_device, 100)) < 1e-14
