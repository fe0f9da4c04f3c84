"""Lost devices, full devices, bad caches and leaks."""

import ctypes as c
import gc
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import support

import caulk as ck
from caulk._runtime.array.device import Device
from caulk._runtime.drivers.discovery import select_device
from caulk._runtime.drivers.interface import Clear, OutOfMemoryError
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.instance import VALIDATION_LAYER
from caulk._runtime.launching.compiler import is_debugging
from caulk._runtime.submission.queue import Queue


@ck.kernel
def increment(source, result):
    result[ck.global_id(0)] = source[ck.global_id(0)] + 1


def _own(spec):
    """A device that no other test shares."""
    info = select_device(support.require_device(spec))
    return Device(info, Queue(info), info._target, None)


@pytest.mark.parametrize("command", ["vkQueueSubmit", "vkGetFenceStatus"])
def test_a_lost_vulkan_device_is_an_error_each_time(command):
    device = _own("vulkan:llvmpipe")
    x = device.zeros(4, np.int32)
    calls = device._queue.driver._calls
    lost = c.CFUNCTYPE(c.c_int32)(lambda: vk.ERROR_DEVICE_LOST)
    real, find = getattr(calls, command), calls._find_address
    calls._find_address = lambda name: (
        c.cast(lost, c.c_void_p).value if name == command.encode() else find(name)
    )
    delattr(calls, command)
    try:
        for _ in range(2):
            with pytest.raises(ck.DeviceError, match=r"(?s)VK_ERROR_DEVICE_LOST.*CAULK_DEBUG=1"):
                increment.over(4)(x, x)
                x.numpy()
    finally:
        setattr(calls, command, real)
        device.synchronize()


def test_the_validation_layer_notices_a_missing_barrier(monkeypatch):
    device = _own("vulkan:llvmpipe")
    driver = device._queue.driver
    support.require(
        is_debugging() and VALIDATION_LAYER in driver._info._handle.instance.layers, "no validation layer"
    )
    monkeypatch.setattr(driver._queue, "order", lambda commands: None)
    clear = Clear(driver.allocate(256), 256)
    with pytest.raises(ck.DeviceError, match=r"WRITE.AFTER.WRITE"):
        driver.record([clear, clear])


def test_small_uploads_that_overlap_keep_their_order(native):
    x, expected = native.zeros(64, np.int32), np.zeros(64, np.int32)
    with native.record() as recording:
        increment.over(64)(x, x)
    for step in range(40):
        part = slice(step, step + 1 + 2 * (step > 20))
        x[part] = expected[part] = np.full_like(expected[part], step)
        if step in (18, 30):
            recording.replay()
            expected += 1
    np.testing.assert_array_equal(x.numpy(), expected)


def test_a_full_device_is_an_error_until_an_array_is_freed(monkeypatch):
    device = _own("vulkan:llvmpipe")
    driver, live = device._queue.driver, set()
    allocate, free = driver.allocate, driver.free

    def allocate_within_4_mib(size):
        if size + sum(each.size for each in live) > 4 << 20:
            raise OutOfMemoryError("no room")
        live.add(memory := allocate(size))
        return memory

    monkeypatch.setattr(driver, "allocate", allocate_within_4_mib)
    monkeypatch.setattr(driver, "free", lambda memory: (live.remove(memory), free(memory)))
    kept, large = device.array([1, 2, 3]), device.empty(3 << 20, np.uint8)
    with pytest.raises(ck.DeviceError, match="no room"):
        device.empty(2 << 20, np.uint8)
    del large
    assert not device.zeros(2 << 20, np.uint8).numpy().any()
    assert kept.numpy().tolist() == [1, 2, 3]


CAPPED = """
import resource, sys
import numpy as np
import caulk as ck

device, arrays = ck.device(sys.argv[1]), []
(device.zeros(4) + 1).numpy()
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for size in (96 << 20, 40 << 20):
    try:
        while len(arrays) < 20:
            arrays.append(device.zeros(size, np.uint8))
            device.synchronize()
    except ck.DeviceError as error:
        print("no room" in str(error))
    arrays.clear()
    print((device.zeros(4) + 1).tolist(), np.empty(200 << 20, np.uint8).size >> 20)
"""


@pytest.mark.parametrize("driver", support.SOFTWARE)
def test_a_full_host_is_an_error_and_gets_its_memory_back(driver):
    spec = support.require_device(support.SOFTWARE[driver])
    printed = support.run_tool(sys.executable, "-c", CAPPED, spec, env=os.environ | {"CAULK_DEBUG": "0"})
    assert printed == "True\n[1.0, 1.0, 1.0, 1.0] 200\n" * 2


def test_the_pool_is_emptied_for_a_compiler_that_runs_out_of_memory(monkeypatch):
    device = _own("vulkan:llvmpipe")
    driver, freed = device._queue.driver, []
    load, free = driver.load, driver.free

    def load_once_there_is_room(executable):
        if not freed:
            raise OutOfMemoryError("no room")
        return load(executable)

    monkeypatch.setattr(driver, "load", load_once_there_is_room)
    monkeypatch.setattr(driver, "free", lambda memory: (freed.append(memory.size), free(memory)))
    device.empty(8 << 20, np.uint8)
    assert _adds(device, 3) == 3
    assert 8 << 20 in freed


def test_launches_with_new_arrays_keep_nothing(native):
    def churn(launches):
        for launch in range(launches):
            size = 1 + launch % 3 * 1000
            increment.over(1)(native.array(np.zeros(size, np.int32)), native.empty(size, np.int32))
        native.synchronize()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    churn(6)
    tracemalloc.start()
    try:
        before = churn(200)
        assert churn(600) - before < 600 * 16  # less than any object, for each launch
    finally:
        tracemalloc.stop()


def _adds(device, amount):
    @ck.kernel
    def add(x):
        x[0] += amount

    x = np.zeros(1, np.int32)
    add.over(1)(array := device.array(x))
    return int(array)


@pytest.mark.parametrize("damage", ["cut", "flipped", "swapped", "folders", "no folder"])
def test_a_damaged_cache_gives_the_right_kernels(damage, any_device, tmp_path, monkeypatch):
    monkeypatch.setenv("CAULK_CACHE_DIR", str(tmp_path))
    first = _own(any_device.spec)
    assert (_adds(first, 1), _adds(first, 2)) == (1, 2)
    entries = [path for path in tmp_path.rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in entries]
    assert len(entries) >= 2
    for path, content, other in zip(entries, contents, contents[1:] + contents[:1], strict=True):
        flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
        path.write_bytes({"flipped": flipped, "swapped": other}.get(damage, content[:50]))
        if damage == "folders":
            path.unlink()
            path.mkdir()
    if damage == "no folder":
        monkeypatch.setenv("CAULK_CACHE_DIR", str(entries[0] / "below a file"))
    second = _own(any_device.spec)
    assert (_adds(second, 1), _adds(second, 2)) == (1, 2)


def test_damage_to_pocls_own_cache_is_survived(tmp_path):
    spec, folder = support.require_device(support.SOFTWARE["pocl"]), tmp_path / "pocl"
    program = (
        f"import caulk as ck, os\nprint((ck.device({spec!r}).zeros(100) + 1).numpy().sum(), flush=True)\n"
    )

    def run(own_cache, ending=""):
        environment = os.environ | {
            "POCL_CACHE_DIR": str(folder),
            "CAULK_CACHE_DIR": str(tmp_path / own_cache),
        }
        assert support.run_tool(sys.executable, "-c", program + ending, env=environment) == "100.0\n"
        return len(list(folder.rglob("program.bc")))

    def damage(pattern, change):
        assert [
            path.write_bytes(change(path.read_bytes())) for path in folder.rglob(pattern) if path.is_file()
        ]

    assert run("first", "os._exit(0)") == 1  # so the library that the launch made has no checksum
    damage("[1-9]*/*.so", lambda content: content[:-1000])
    assert run("first") == 2
    damage("[1-9]*/*.so", lambda content: content[:100] + bytes(len(content) - 200) + content[-100:])
    assert run("first") == 3
    assert run("second") == 3
    damage("*", lambda content: content[:20])
    assert run("third") == 4


def test_processes_that_fill_one_cache_together_and_exit_with_work_in_flight(
    any_device, tmp_path, monkeypatch
):
    monkeypatch.setenv("CAULK_CACHE_DIR", str(tmp_path))
    program = (
        "import caulk as ck\n"
        f"x = ck.device({any_device.spec!r}).zeros(100_000) + 1\n"
        "print(x.numpy().sum())\n"
        "for _ in range(200): x = x + 1\n"
    )
    children = [
        subprocess.Popen([sys.executable, "-c", program], stdout=-1, stderr=-1, text=True) for _ in range(3)
    ]
    assert [(*child.communicate(), child.returncode) for child in children] == [("100000.0\n", "", 0)] * 3
    assert not list(tmp_path.rglob("*.partial"))
