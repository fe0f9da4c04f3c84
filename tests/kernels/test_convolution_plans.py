"""Each kind of plan that the planner may pick gives NumPy's convolution, and its weights' gradient."""

from itertools import product

import numpy as np
import pytest
import support
from random_convolutions import Case, assert_close, convolution_by_numpy, noise

import caulk as ck
from caulk._kernels.convolution import planner
from caulk._kernels.convolution.problem import Geometry
from caulk._kernels.windows import Axis

RAGGED = Case((2, 48, 13, 11), 48, (3, 4), (1, 2), ((1, 0), (2, 1)), (2, 1), groups=2)
ON_THE_ENGINE = [
    Case((3, 72, 37, 21), 136, (3, 2), (2, 1), ((1, 1), (0, 2)), (1, 3)),
    Case((2, 64, 901), 40, (7,), (3,), ((9, 0),), (2,)),
    Case((2, 24, 9, 14, 15), 64, (2, 3, 1), (1, 2, 2), ((1, 0), (1, 1), (0, 0)), (2, 1, 1)),
]


def check_plans(device, monkeypatch, case, is_transposed):
    x = noise(case.shape, case.dtype)
    weights = noise((case.outputs, x.shape[1] // case.groups, *case.taps), case.dtype)
    y, given, _, by_weights = convolution_by_numpy(case, x, weights)
    pair = np.moveaxis(weights, (0, 1), (-1, -2)), np.moveaxis(y, 1, -1)
    if is_transposed:
        pair = np.moveaxis(given, 1, -1), np.moveaxis(by_weights, (0, 1), (-1, -2))
    b, expected = pair[0].reshape(-1, case.outputs), pair[1].reshape(-1, case.outputs // case.groups)
    axes = map(Axis, y.shape[2:], case.taps, case.stride, case.dilation, (each[0] for each in case.padding))
    operands, geometry = (np.moveaxis(x, 1, -1), b), Geometry(tuple(axes), case.groups, is_transposed)
    pending = []

    def next_of_each_kind(problem, target):
        plans = {} if pending else planner.candidate_plans(problem, target)
        kinds = {(type(p), p.parts > 1, type(getattr(p.product, "multiplier", None))): p for p in plans}
        pending.extend(kinds.values())
        return pending[-1:]

    monkeypatch.setattr(planner, "ranked_plans", next_of_each_kind)
    while True:
        out = device.array(np.full(expected.shape, 77, case.dtype))
        planner.convolve(*map(device.array, operands), out, geometry, np.dtype("float32"))
        assert_close([out], [expected], case._replace(shape=pending.pop()))
        if not pending:
            break


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_large_gpus_plans_on_any_device(monkeypatch, is_transposed):
    device = ck.device(support.require_device(support.SOFTWARE["lavapipe"]), "rx6600")
    check_plans(device, monkeypatch, RAGGED, is_transposed)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_cpus_plan_with_its_depth_in_parts(monkeypatch, is_transposed):
    monkeypatch.setattr(planner, "_DEEPEST_PART", 150)
    check_plans(
        ck.device(support.require_device(support.SOFTWARE["pocl"])), monkeypatch, RAGGED, is_transposed
    )


@pytest.mark.parametrize(
    ("gpu", "dtype", "is_transposed", "case"),
    list(product(support.gpu_specs(), ["float32", "float16"], [False, True], [RAGGED, *ON_THE_ENGINE])),
)
def test_each_gpus_own_plans(monkeypatch, gpu, dtype, is_transposed, case):
    check_plans(ck.device(gpu), monkeypatch, case._replace(dtype=dtype), is_transposed)
