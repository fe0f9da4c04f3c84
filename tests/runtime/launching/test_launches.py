"""Launches: their arguments, the limits that Caulk works around, recordings, threads and forks."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import numpy as np
import pytest
import support

import caulk as ck


@ck.kernel
def increment(source, result):
    i = ck.global_id(0)
    result[i] = source[i] + 1


@ck.kernel
def number(out):
    i, j = ck.global_id(0), ck.global_id(1)
    out[i, j] += i * out.shape[1] + j


def test_more_groups_than_one_dispatch_allows(spec):
    gpu, count = ck.device(spec, "minimal"), 3_000_000
    assert count / 32 > gpu.limits.group_counts[0]
    for shape, group in [((1, count), (1, 32)), ((70_000, 2), (1, 2))]:
        number.over(shape, group)(out := gpu.zeros(shape, np.int32))
        np.testing.assert_array_equal(out.numpy().ravel(), np.arange(out.size))


@ck.kernel
def add_nine(a, b, c, d, e, f, g, h, k, out):
    i = ck.global_id(0)
    out[i] = a[i] + b[i] + c[i] + d[i] + e[i] + f[i] + g[i] + h[i] + k[i]


@pytest.mark.parametrize("profile", ["pi5", "minimal"])
def test_more_arrays_than_bindings(spec, profile):
    gpu = ck.device(spec, profile)
    add_nine.over(5)(*(gpu.array(np.ones(5, np.float32)) for _ in range(9)), out := gpu.empty(5))
    assert out.numpy().tolist() == [9] * 5


def test_surplus_arrays_may_be_written_views_of_any_type(device):
    @ck.kernel
    def bump(arrays):
        for at, array in enumerate(arrays):
            array[ck.global_id(0)] += at + 1

    hosts = [np.arange(9).astype(dtype) for dtype in ("i1", "i8", "f2", "u2", "f4", "u1")]
    arrays, keys = list(map(device.array, hosts)), [np.s_[1:4], np.s_[:2:-2], np.s_[3::2]] * 2
    bump.over(3)(tuple(array[key] for array, key in zip(arrays, keys, strict=True)))
    for at, (host, key) in enumerate(zip(hosts, keys, strict=True)):
        host[key] += at + 1
        np.testing.assert_array_equal(arrays[at].numpy(), host)


def test_more_scalars_than_push_constants(device):
    @ck.kernel
    def store(values, out):
        for at, value in enumerate(values):
            out[at] = value

    first, second = device.zeros(40, np.int32), device.zeros(40, np.int32)
    with device.record() as recording:
        store.over(1)(tuple(range(40)), first)
    store.over(1)(tuple(range(40, 80)), second)
    recording.replay()
    assert [*first.numpy(), *second.numpy()] == list(range(80))


def test_views_at_unaligned_offsets_and_the_same_array_twice(device):
    whole = device.array(expected := np.arange(23, dtype=np.uint8))
    increment.over(5)(whole[1:6], whole[7:12])
    increment.over(3)(whole[13:], whole[13:])
    expected[7:12], expected[13:16] = expected[1:6] + 1, expected[13:16] + 1
    np.testing.assert_array_equal(whole.numpy(), expected)


def test_arguments_that_share_memory_see_each_others_writes(device):
    @ck.kernel
    def through_both(a, b):
        before = b[0]
        a[1] = before + 5
        a[0] = b[0] * 2

    for x in (np.ones(3, np.int32), device.array(np.ones(3, np.int32))):
        through_both.over(1, device=device)(x, x[1:])
        assert np.asarray(x).tolist() == [12, 6, 1]


def test_nothing_to_do_is_no_error(device):
    number.over((0, 3))(empty := device.zeros((0, 3), np.int32))
    number.over((3, 0), device=device)(np.zeros((3, 0), np.int32))
    increment.over(0)(x := device.zeros(2, np.int32), x)
    assert (empty.numpy().shape, x.numpy().tolist()) == ((0, 3), [0, 0])


def test_numpy_arrays_of_any_layout_are_written_back(device):
    for whole, key in [
        (np.zeros((4, 6), np.int32, order="F"), ...),
        (np.zeros((8, 6), np.int32), np.s_[::-2, 1::2]),
        (np.zeros((4, 6), ">i4"), ...),
        (np.zeros((4, 6), [("pad", "u1"), ("value", "i4")]), "value"),
    ]:
        expected = whole.copy()
        expected[key] = np.arange(whole[key].size).reshape(whole[key].shape)
        number.over(whole[key].shape, device=device)(whole[key])
        np.testing.assert_array_equal(whole, expected)


def test_a_read_only_array_may_be_read_but_not_written(any_device):
    fixed, out = np.broadcast_to(np.int32(4), 3), np.zeros(3, np.int32)
    increment.over(3, device=any_device)(fixed, out)
    assert out.tolist() == [5] * 3
    with pytest.raises(ValueError, match="read-only"):
        increment.over(3, device=any_device)(out, fixed)


def test_what_exceeds_a_limit_gives_both_numbers():
    @ck.kernel
    def hoard(x):
        tile = ck.shared((64, 80), ck.float32)
        tile[0, 0] = x[0]
        x[1] = tile[0, 0]

    pi = ck.device("check", "pi5")
    with pytest.warns(RuntimeWarning, match=r"20,480 bytes.*has 16,384"):
        hoard.over(1)(pi.zeros(2))
    with pytest.raises(ValueError, match=r"32,768 items.*allows 16,384"):
        number.over((16, 32), (1024, 32))(pi.zeros((16, 32)))
    with pytest.raises(ValueError, match=r"200,000,000 bytes.*allows 134,217,728"):
        ck.device("check", "minimal").empty(50_000_000)
    with pytest.raises(ValueError, match=r"2,147,483,647 elements.*2,147,483,648"):
        pi.empty((2**16, 2**15), np.uint8)


@pytest.mark.parametrize(
    ("size", "group", "error"),
    [
        *((size, None, ValueError) for size in (-1, (), (1, 1, 1, 1), 2**31)),
        *((size, None, TypeError) for size in (4.0, "4", None, (4.5, 4))),
        (4, 0, ValueError),
        ((4, 4), 4, ValueError),
    ],
)
def test_a_bad_size_or_group(size, group, error):
    increment.over(4)  # which is remembered, and equals 4.0
    with pytest.raises(error, match=r"size|group"):
        increment.over(size, group)


def test_arguments_bind_as_in_python():
    @ck.kernel
    def fill(out, /, value=7, *, step=0):
        out[ck.global_id(0)] = value + step * ck.global_id(0)

    launch, out = fill.over([np.int64(2)]), ck.device("check").zeros(2, np.int32)
    for args, kwargs, expected in [((), {}, [7, 7]), ((1,), {"step": 2}, [1, 3]), ((), {"value": 3}, [3, 3])]:
        launch(out, *args, **kwargs)
        assert out.numpy().tolist() == expected
    for args in [(), (out, 1, 2), ([0, 0],), (out, "1"), (np.zeros(2, "m8[s]"),)]:
        with pytest.raises(TypeError):
            launch(*args)


def test_the_device_is_the_arrays_then_the_one_named_then_the_default(any_device, monkeypatch, capsys):
    @ck.kernel
    def lanes(x):
        print(ck.subgroup_size())

    check = ck.device("check")
    monkeypatch.setenv("CAULK_DEVICE", "check")
    lanes.over(1)(np.zeros(1))
    monkeypatch.setenv("CAULK_PROFILE", "minimal")
    lanes.over(1)(np.zeros(1))
    lanes.over(1)(check.zeros(1))
    lanes.over(1, device=check)(np.zeros(1))
    assert capsys.readouterr().out.split() == ["32", "1", "32", "32"]
    with pytest.raises(ValueError, match=r"both .*\.to\(device\)"):
        increment.over(1)(check.zeros(1), any_device.zeros(1))
    with pytest.raises(ValueError, match="both"):
        lanes.over(1, device=any_device)(check.zeros(1))


def test_a_recording_runs_only_when_replayed_and_keeps_its_arrays(native):
    x, out = native.zeros(4, np.int32), native.zeros(4, np.int32)
    with native.record() as recording:
        increment.over(4)(x, between := native.empty(4, np.int32))
        increment.over(4)(between, out)
        for refused in (out.numpy, native.synchronize, lambda: increment.over(4)(np.zeros(4, np.int32), out)):
            with pytest.raises(ValueError, match="cannot be recorded"):
                refused()
    del between
    bystander = native.zeros(4, np.int32)
    assert not out.numpy().any()
    with native.record() as twice:
        recording.replay()
        increment.over(4)(out, x)
        recording.replay()
    x[...] = [10, 20, 30, 40]
    twice.replay()
    assert (out.numpy().tolist(), bystander.numpy().any()) == ([15, 25, 35, 45], False)


def test_a_timer_measures_its_block(any_device):
    x = any_device.zeros(1000, np.int32)
    with any_device.timer() as timer:
        increment.over(1000)(x, x)
        with pytest.raises(ValueError, match="after its `with` block"):
            _ = timer.seconds
    assert timer.milliseconds == timer.seconds * 1000 > 0


def test_four_threads_launch_on_one_device(native):
    kernel = ck.kernel(increment.__wrapped__)  # so that they also compile it together

    def count_from(start):
        x = native.array(np.full(50, start, np.int32))
        for _ in range(100):
            kernel.over(50)(x, x := native.empty(50, np.int32))
        return x.numpy().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_from, range(4))) == [[start + 100] * 50 for start in range(4)]


FORKING = """
import os, sys
import caulk as ck

@ck.kernel
def touch(x):
    x[0] = 1

gpu = ck.device(sys.argv[1])
x = gpu.zeros(1)
touch.over(1)(x)
touch.over(1)(x)
if os.fork() == 0:
    for action in (lambda: touch.over(1)(x), x.numpy, lambda: gpu.zeros(1), lambda: ck.device(sys.argv[1])):
        try:
            action()
        except ck.DeviceError as error:
            print("spawn" in str(error), flush=True)
    os._exit(0)
print(os.wait()[1], x.numpy())
"""


def test_a_forked_child_is_told_to_spawn(spec, monkeypatch):
    monkeypatch.setenv("CAULK_DEBUG", "0")
    done = subprocess.run([sys.executable, "-c", FORKING, spec], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.returncode) == ("True\n" * 4 + "0 [1.]\n", 0), done.stderr


def test_a_host_that_never_waits_stays_near_an_opencl_device(monkeypatch):
    device = ck.device(support.require_device(support.SOFTWARE["pocl"]))
    monkeypatch.setattr("caulk._runtime.drivers.opencl.driver._COMMANDS_A_MARKER", 4)
    x, markers = device.zeros(1 << 20), []
    for _ in range(40):
        x += 1
        markers += {device._queue.driver._marker} - {None, *markers}
        assert not any(each.command_execution_status for each in markers[:-1])
    assert len(markers) >= 10
    assert x[-1].item() == 40


def test_array_annotations_are_enforced(check):
    @ck.func
    def first(counts: ck.ArrayOf[np.integer]):
        return counts[0]

    @ck.kernel
    def copy(source: ck.ArrayOf, result: ck.ArrayOf[np.floating], step: Annotated[int, ck.int64] = 1):
        result[0] = first(source) * (step << 40)

    launch, result = copy.over(1, device=check), check.zeros(1, ck.bfloat16)
    launch(np.int8([2]), result)
    assert result.tolist() == [2.0**41]
    with pytest.raises(TypeError, match="source must be an array"):
        launch(2, result)
    with pytest.raises(TypeError, match="result must be an array of floating, not of int8"):
        launch(result, np.int8([2]))
    with pytest.raises(ck.CompileError, match=r"counts of first\(\) must be an array of integer"):
        launch(result, result)


@pytest.mark.parametrize(("width", "across"), [(250, 250), (260, 32)])
def test_a_volume_gets_groups_of_one_row_unless_they_would_be_part_empty(check, width, across):
    @ck.kernel
    def note(out):
        out[ck.global_id(0), ck.global_id(1), ck.global_id(2)] = ck.local_id(2)

    out = np.zeros((2, 3, width), np.int32)
    note.over(out.shape, device=check)(out)
    assert (out == np.arange(width) % across).all()
