"""A kernel's fault belongs to the thread that launched it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import numpy as np
import pytest

import caulk as ck


@ck.kernel
def halve(x):
    assert x[0] % 2 == 0, f"{x[0]} is odd"
    x[0] //= 2


@pytest.fixture
def threads():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield (lambda *call: first.submit(*call).result()), (lambda *call: second.submit(*call).result())


def _recorded(x):
    with x.device.record() as recording:
        halve.over(1)(x)
    return recording.replay


@pytest.mark.parametrize("prepare", [lambda x: lambda: halve.over(1)(x), _recorded], ids=["launch", "replay"])
def test_each_thread_gets_its_own_fault_once(native, threads, prepare):
    (first, second), (three, five, eight) = threads, (native.array(np.int32([n])) for n in (3, 5, 8))
    first(prepare(three))
    second(prepare(five))
    prepare(eight)()
    assert eight.item() == 4
    native.synchronize()
    with pytest.raises(ck.KernelError, match="5 is odd"):
        second(native.synchronize)
    with pytest.raises(ck.KernelError, match="3 is odd"):
        first(eight.numpy)
    assert first(eight.item) == second(eight.item) == 4


@pytest.mark.parametrize("steps", [1, 4], ids=["short", "recorded"])
def test_a_plan_that_threads_share_faults_in_the_one_with_the_bad_index(any_device, threads, steps):
    @ck.jit
    def pick(table, indexes):
        for _ in range(steps):
            table = table @ table
        return table[indexes]

    (first, second), table = threads, any_device.array(np.float32([[1, 1], [0, 1]]))
    good, bad = any_device.array(np.int32([0])), any_device.array(np.int32([9]))
    for _ in range(4):
        first(pick, table, bad)
        assert second(lambda: pick(table, good).tolist()) == [[1, 2**steps]]
        with pytest.raises(ck.KernelError, match="out of range"):
            first(any_device.synchronize)


def test_the_fault_of_a_thread_that_has_ended_is_printed(any_device, capsys):
    x = any_device.array(np.int32([7]))
    thread = Thread(target=halve.over(1), args=[x], name="loader")
    thread.start()
    thread.join()
    any_device.synchronize()
    error = capsys.readouterr().err
    assert "in the thread loader" in error and "7 is odd" in error
