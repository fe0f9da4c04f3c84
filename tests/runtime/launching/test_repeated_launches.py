"""A launch that resembles an earlier one takes a shortcut, and must still behave like a first one."""

import gc
import weakref

import numpy as np
import pytest

import caulk as ck


def _combine(a, b, out, amount, function: ck.Const):
    i = ck.global_id(0)
    out[i] = function(a[i], amount)
    out[i] += b[i]


def _show(out, value: ck.Const):
    out[0] = 1 / ck.float32(value[0])


@pytest.fixture(params=["driver", "check"])
def gpu(request, any_device, monkeypatch):
    monkeypatch.setenv("CAULK_DEBUG", "0")  # a kernel with checks takes no shortcut
    return any_device if request.param == "driver" else ck.device("check")


@pytest.fixture
def warm(gpu, monkeypatch):
    """A launcher that has taken its shortcut, and arrays like those that it took it with."""
    kernel = ck.kernel(_combine)
    launch, arrays = kernel.over(4), [gpu.array(np.arange(4, dtype=np.int16) * each) for each in (1, 10, 0)]
    launch(*arrays, 2, max)
    with monkeypatch.context() as patch:
        patch.setattr(kernel, "_launch", None)
        launch(*arrays, 1, max)
    assert arrays[2].numpy().tolist() == [1, 11, 22, 33]
    return launch, *arrays


def test_other_types_layouts_constants_and_sharing(gpu, warm):
    launch, a, b, out = warm
    for arguments, expected in [
        ((a, b, out, 2, min), [0, 11, 22, 32]),
        ((a, b, out, 2.5, max), [2, 12, 22, 33]),
        ((a, b, out, np.int16(3), max), [3, 13, 23, 33]),
        ((a, b, out, True, max), [1, 11, 22, 33]),
        ((a[::-1], b, out, 1, max), [3, 12, 21, 31]),
        ((gpu.array(np.float32([4, 5, 6, 7])), b, out, 1, max), [4, 15, 26, 37]),
        ((gpu.array(np.arange(5, dtype=np.int16))[1:], b, out, 1, max), [1, 12, 23, 34]),
        ((a, out, out, 1, max), [2, 2, 4, 6]),
        ((a, a, out, 1, max), [1, 2, 4, 6]),
        ((np.int16([9, 9, 9, 9]), b, out, 1, max), [9, 19, 29, 39]),
        ((a, b, out, 1, max), [1, 11, 22, 33]),
    ]:
        for _ in range(2):
            launch(*arguments)
            assert out.numpy().tolist() == expected, arguments


def test_what_a_first_launch_refuses_is_still_refused(gpu, warm):
    launch, a, b, out = warm
    with pytest.raises(ck.CompileError, match="40,000 does not fit in int16"):
        launch(a, b, out, 40_000, max)
    with pytest.raises(ValueError, match="both"):
        launch(a.to(ck.device(gpu, "pi5")), b, out, 1, max)
    with pytest.raises(TypeError, match="missing"):
        launch(a, b, out, 1)
    with pytest.raises(TypeError, match=r"caulk\.ops\.call"):
        ck.jit(lambda x: launch(a, b, out, 1, max) or x)(a)


def test_a_recording_still_records(gpu, warm):
    launch, a, b, out = warm
    with gpu.record() as recording:
        launch(a, b, out, 9, max)
    assert out.numpy().tolist() == [1, 11, 22, 33]
    recording.replay()
    assert out.numpy().tolist() == [9, 19, 29, 39]


def test_constants_that_python_calls_equal_stay_apart(gpu):
    launch, out = ck.kernel(_show).over(1), gpu.zeros(1)
    for value, expected in [((0.0,), np.inf), ((-0.0,), -np.inf), ((0,), np.inf), ([2], 0.5)] * 2:
        launch(out, value)
        assert float(out) == expected


def test_the_shortcut_keeps_no_array_alive(gpu):
    launch, x = ck.kernel(_combine).over(4), gpu.zeros(4)
    launch(x, x, x, 1, max)
    gone = weakref.ref(x._allocation)
    del x
    gc.collect()
    assert gone() is None
