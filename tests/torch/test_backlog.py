"""The host goes on while kernels compile, and the device's work keeps its order."""

import threading

import numpy as np
import pytest

import caulk as ck


@ck.kernel
def add_index(x):
    x[ck.global_id(0)] += ck.global_id(0)


@pytest.fixture
def slow_compiler(caulk_device, monkeypatch):
    """Until it is set, a compiler is busy and deferred launches wait. They then raise any `failure`."""
    import torch

    import caulk.torch
    from caulk._runtime.drivers import background
    from caulk._runtime.plans import plan
    from caulk._torch import eager

    device = caulk.torch.as_array(torch.empty(1, device="caulk")).device
    if device.backend not in ("cuda", "vulkan"):
        pytest.skip("this driver compiles on the calling thread")
    queue = device._queue
    gate, driver = threading.Event(), queue.driver._driver
    gate.failure, submit = None, driver.submit

    def held(command):
        if threading.current_thread() is not threading.main_thread():
            assert gate.wait(60)
            if gate.failure:
                raise gate.failure
        submit(command)

    monkeypatch.setattr(driver, "submit", held)
    monkeypatch.setattr(background, "is_busy", lambda: not gate.is_set())
    monkeypatch.setattr(plan, "shared", set())  # which earlier tests may have left
    eager._runners.clear()
    yield gate, queue
    gate.set()
    torch.caulk.synchronize()


def test_operators_return_before_their_kernels_are_compiled(slow_compiler):
    import torch

    def work(x):
        for turn in range(5):  # whose temporaries reuse each other's memory
            x = (torch.atan2(x, x + 2).sinh() + torch.tensor([turn] * 7, dtype=x.dtype, device=x.device)) / 3
        return x

    gate, queue = slow_compiler
    given = torch.rand(11, 7)
    found = work(given.to("caulk"))
    assert queue.backlog
    gate.set()
    torch.testing.assert_close(found.cpu(), work(given))
    assert not queue.backlog


def test_prepared_launches_wait_for_the_backlog(slow_compiler):
    import torch

    import caulk.torch

    gate, queue = slow_compiler
    x = torch.ones(9).to("caulk")
    array = caulk.torch.as_array(x)
    gate.set()
    for _ in range(2):
        add_index.over(9)(array)
        array *= 0.25
    expected = array.numpy()

    for deferred, direct in (
        ("asinh_", lambda: add_index.over(9)(array)),
        ("atan_", lambda: array.__imul__(0.25)),
    ):
        gate.clear()
        getattr(x, deferred)()
        assert queue.backlog
        threading.Timer(0.05, gate.set).start()
        direct()
    np.testing.assert_allclose(array.numpy(), np.arctan(np.arcsinh(expected) + np.arange(9)) / 4, rtol=1e-5)


def test_a_compilers_failure_is_raised_by_the_next_wait(slow_compiler):
    import torch

    gate, _ = slow_compiler
    x = torch.arange(6.0).to("caulk")
    gate.failure = ck.DeviceError("out of registers")
    result = x.exp() + 1
    gate.set()
    with pytest.raises(ck.DeviceError, match="an earlier launch failed: out of registers"):
        result.cpu()
    assert x.tolist() == [0, 1, 2, 3, 4, 5]
