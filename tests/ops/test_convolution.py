"""`conv`, `conv_transpose` and pooling. `tools/sweep.py convolutions` tries many more shapes."""

import numpy as np
import pytest
import support
from random_convolutions import (
    Case,
    assert_close,
    check_convolution,
    check_pooling,
    convolution_by_numpy,
    noise,
)

import caulk as ck
from caulk import ops
from caulk._graph.planning import execution

DENSE = Case((2, 13, 7, 9), 10, (3, 2), (1, 1), ((1, 0), (2, 1)), (1, 2))
DEPTHWISE = Case((2, 8, 6, 11), 8, (2, 3), (1, 2), ((1, 1), (1, 0)), (1, 1), groups=8)


def test_on_every_driver(device):
    for case in (DENSE, DEPTHWISE):
        x, weights = (
            noise(case.shape, "f4"),
            noise((case.outputs, case.shape[1] // case.groups, *case.taps), "f4"),
        )
        result = ops.conv(device.array(x), weights, groups=case.groups, **case.settings)
        assert_close([result], convolution_by_numpy(case, x, weights)[:1], case)


@pytest.mark.parametrize(
    "case",
    [
        Case((2, 24, 31), 26, (5,), (3,), ((2, 0),), (2,), groups=2),
        Case((1, 4, 5, 4, 7), 6, (2, 1, 3), (2, 1, 4), ((0, 1), (0, 0), (1, 1)), (1, 1, 2), 2, "float16"),
        Case((2, 3, 8, 9), 5, (4, 4), (4, 4), ((0, 0), (0, 0)), (1, 1)),
    ],
    ids=["grouped", "volume", "patches"],
)
def test_gradients(quick, case):
    check_convolution(quick, case)


@pytest.mark.parametrize("channels_last", [False, True])
def test_pooling_and_its_gradients(quick, channels_last):
    check_pooling(quick, DEPTHWISE, channels_last)


def test_the_transpose_has_the_convolution_for_its_gradient(quick):
    case = Case((2, 3, 12), 4, (4,), (2,), ((1, 1),), (1,))
    x, weights = noise(case.shape, "f4"), noise((4, 3, 4), "f4")
    y, given, by_x, by_weights = convolution_by_numpy(case, x, weights)

    def transposed(pair):
        return ops.conv_transpose(*pair, stride=2, padding="same")

    pair = quick.array(given), quick.array(weights)
    gradients = ck.grad(lambda pair: ops.sum(transposed(pair) * x))(pair)
    assert_close([transposed(pair), *gradients], [by_x, y, by_weights], case)


def test_a_residual_block_is_a_kernel_for_each_convolution(quick, monkeypatch):
    """With one more at each end, which changes the layout."""
    clusters = []
    monkeypatch.setattr(execution, "launch_cluster", lambda cluster, *_: clusters.append(cluster))

    def block(x, weights, bias):
        weights = ops.permute_dims(weights, (3, 2, 0, 1))
        first = ops.maximum(ops.conv(x, weights, bias, padding="same"), 0)
        return ops.max_pool(ops.gelu(ops.conv(first, weights, bias, padding=1) + first), 2)

    ck.jit(block)(*map(quick.empty, [(2, 16, 8, 8), (3, 3, 16, 16), 16]))
    assert [each.product is not None for each in clusters] == [False, True, True, True, False]


def test_a_large_gpu_changes_the_layout_through_shared_memory(quick):
    device, x = ck.device(quick.spec, "rx6600"), noise((2, 70, 3, 11), "f4")
    moved = ops.moveaxis(device.array(x), 1, -1)
    np.testing.assert_array_equal(moved.astype("f2").numpy(), np.moveaxis(x, 1, -1).astype("f2"))


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "do not suit 4 channels in 2 group", {"groups": 2}),
        (ValueError, "groups must be a positive", {"groups": 0}),
        (ValueError, "stride must be .* a sequence of 2", {"stride": (1, 2, 3)}),
        (ValueError, "dilation must be at least 1", {"dilation": 0}),
        (TypeError, "stride must be an integer", {"stride": 1.5}),
        (ValueError, "padding must be 'same'", {"padding": "full"}),
        (ValueError, "padding must be at least 0", {"padding": -1}),
        (ValueError, "a window of 7 does not fit an axis that has 5", {"dilation": 3}),
        (ValueError, r"bias must have the shape \(6,\)", {"bias": np.zeros(4)}),
    ],
)
def test_mistakes(any_device, error, message, options):
    with pytest.raises(error, match=message):
        ops.conv(any_device.zeros((1, 4, 5, 5)), any_device.zeros((6, 4, 3, 3)), **options)


@pytest.fixture
def quick():
    """A GPU if there is one; otherwise the driver that compiles fastest."""
    return ck.device(support.require_device(next(iter(support.gpu_specs()), support.SOFTWARE["lavapipe"])))
