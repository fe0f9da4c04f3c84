"""Each kind of plan that the planner may pick gives NumPy's convolution, and its weights' gradient."""

from itertools import product

import numpy as np
import pytest
import support
from random_convolutions import Case, assert_close, convolution_by_numpy, noise

import caulk as ck
from caulk._kernels.convolution import persistent, planner
from caulk._kernels.convolution.problem import Convolution, Geometry
from caulk._kernels.matmul.persistent import PersistentPlan
from caulk._kernels.matmul.problem import Operand
from caulk._kernels.windows import Axis
from caulk._target import named_target

RAGGED = Case((2, 48, 13, 11), 48, (3, 4), (1, 2), ((1, 0), (2, 1)), (2, 1), groups=2)
ON_THE_ENGINE = [
    Case((3, 72, 37, 21), 136, (3, 2), (2, 1), ((1, 1), (0, 2)), (1, 3)),
    Case((2, 64, 901), 40, (7,), (3,), ((9, 0),), (2,)),
    Case((3, 24, 9, 14, 15), 64, (2, 3, 1), (1, 2, 2), ((1, 0), (1, 1), (0, 0)), (2, 1, 1)),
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


@ck.func
def note_copy(images, box, index, tap, tile, place):
    for at, number in enumerate((*index, *tap)):
        tile[0][(*place, at + 1)] = number


@ck.kernel
def walk_as_the_engine_would(windows, copies, plan: ck.Const):
    tile = ck.global_id(0)
    cursor = plan.open_left(windows, (tile * plan.multiplier.rows,))
    for step in range(plan.count_steps(windows)):
        copies[tile, step, 0] = cursor[0]
        cursor = plan.fetch_left(windows, copies, (tile, step), cursor)


def box_by_numpy(images, corners, rows, image, *place):
    """What PTX's im2col mode loads: pixels from a start to the upper corners, each moved by the tap."""
    rank = len(corners)
    start, channel, tap = place[:rank], place[rank], place[rank + 1 :]
    axes = (
        range(low, n + high, step) for n, (low, high, step) in zip(images.shape[1:], corners, strict=False)
    )
    pixels, box = list(product(range(len(images)), *axes)), np.zeros((rows, 64))
    for row, pixel in enumerate(pixels[pixels.index((image, *start)) :][:rows]):
        moved = np.add(pixel, (0, *tap))
        if (moved >= 0).all() and (moved < images.shape[:-1]).all():
            box[row, : images.shape[-1] - channel] = images[tuple(moved)][channel : channel + 64]
    return box


@pytest.mark.parametrize("case", ON_THE_ENGINE)
def test_the_copy_engine_is_asked_for_the_right_boxes(check, monkeypatch, case):
    x, weights = noise(case.shape, "f2"), noise((case.outputs, case.shape[1], *case.taps), "f2")
    y = np.moveaxis(convolution_by_numpy(case, x, weights)[0], 1, -1)
    images, b = np.moveaxis(x, 1, -1), np.moveaxis(weights, (0, 1), (-1, -2)).reshape(-1, case.outputs)
    axes = map(Axis, y.shape[1:], case.taps, case.stride, case.dilation, (each[0] for each in case.padding))
    y, geometry, launched = y.reshape(-1, case.outputs), Geometry(tuple(axes)), []
    arrays = [check.array(each, "f2")[None] for each in (images, b, y)]
    problem = Convolution(*map(Operand.of, arrays), geometry, np.dtype("f4"), None)
    monkeypatch.setattr(persistent, "window_copy", note_copy)
    monkeypatch.setattr(PersistentPlan, "launch", lambda plan, windows, *_: launched.extend((plan, windows)))
    next(persistent.persistent_plans(problem, named_target("sm_90a"))).launch(*arrays, geometry, None, ())
    plan, windows = launched
    rows, total = plan.multiplier.rows, 0
    copies = check.zeros((-(-len(y) // rows), windows.steps, 2 * x.ndim - 1), np.int32)
    walk_as_the_engine_would.over(len(copies))(windows, copies, plan)
    for depth, *place in copies.numpy()[1]:
        total += box_by_numpy(images, plan.windows, rows, *place) @ np.pad(b, ((0, 64), (0, 0)))[depth:][:64]
    np.testing.assert_allclose(total, y[rows : 2 * rows], atol=1e-9)
