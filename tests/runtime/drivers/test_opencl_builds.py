"""How OpenCL programs are built and kept."""

import math
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from support import SOFTWARE, require_device

import caulk as ck
from caulk._runtime.drivers.discovery import select_device
from caulk._runtime.drivers.opencl import build, pocl_header
from caulk._system import cache


@pytest.fixture
def sources(monkeypatch):
    """The options of each build from source."""
    options, from_source = [], build._from_source
    monkeypatch.setattr(
        build, "_from_source", lambda *given: options.append(given[-1]) or from_source(*given)
    )
    return options


@ck.kernel
def call_everything(floats, doubles, halves, signed, unsigned, longs):
    at, common = ck.global_id(0), ck.shared(1, ck.int32)
    for x in (floats, doubles):
        x[at] = ck.fma(math.floor(x[0]), math.ceil(x[1]), math.trunc(x[2])) + round(x[3]) + math.sqrt(x[4])
    halves[at] *= 3
    common[0] = 0
    ck.barrier()
    ck.fence()
    for x in (common, signed, unsigned, longs):
        for operation in (ck.atomic_add, ck.atomic_min, ck.atomic_max, ck.atomic_or, ck.atomic_and):
            operation(x, 0, 5)
        ck.atomic_xor(x, 0, 2)
        ck.atomic_cas(x, 0, 7, 12)
    for x in (signed, unsigned, longs):
        x[1] = ck.popcount(x[1]) + ck.clz(x[1])
        ck.atomic_exchange(x, 2, 9)


def test_generated_code_needs_no_header_on_pocl(sources):
    device = ck.device(require_device(SOFTWARE["pocl"]))
    floats = [device.array([2.5, 2.5, -1.5, 2.5, 16], each) for each in (ck.float32, ck.float64, ck.float16)]
    integers = [device.array([0, 6, 0], each) for each in (ck.int32, ck.uint32, ck.int64)]
    call_everything.over(1, 1)(*floats, *integers)
    assert [each.tolist()[0] for each in floats] == [11, 11, 7.5]
    assert [each.tolist() for each in integers] == [[12, 31, 9], [12, 31, 9], [12, 63, 9]]
    assert [pocl_header.OPTION in each for each in sources] == [True]


def test_other_drivers_keep_a_binary_and_do_without_one_that_they_reject(sources, tmp_path, monkeypatch):
    monkeypatch.setenv("CAULK_CACHE_DIR", str(tmp_path))
    info = replace(select_device(require_device(SOFTWARE["pocl"])), driver="Another 1.0")
    context, source = cl.Context([info._handle]), "kernel void run(global int *x) { *x = 7; }"
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    for is_spoilt, builds in ((False, 1), (False, 1), (True, 2)):
        if is_spoilt:
            cache.write_entry(cache.entries()[0].path, b"no binary at all")
        kernel, result = cl.Kernel(build.build(context, info, source), "run"), np.zeros(1, np.int32)
        kernel.set_arg(0, buffer)
        cl.enqueue_copy(queue, buffer, result)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
        cl.enqueue_copy(queue, result, buffer)
        assert (result[0], len(sources)) == (7, builds)
