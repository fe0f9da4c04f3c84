"""What `caulk exec` adds to a pipeline and to a dispatch.

This module is also the program that is measured. Under the layer it gives the driver a module full of int64;
alone it gives the same module already lowered, so that the driver's own work is equal.
"""

import ctypes as c
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from caulk import spirv
from caulk._bench.measuring import Measurement
from caulk._bench.spirv_lowering import generate
from caulk._errors import CaulkError, UnsupportedError
from caulk._runtime.array.device import Device
from caulk._runtime.drivers.discovery import select_device
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan import device as logical
from caulk._runtime.drivers.vulkan.bindings import Bindings
from caulk._runtime.drivers.vulkan.calls import array

_PROFILE = "pi5"
_INSTRUCTIONS = 40
_RECORDINGS = 101  # many short ones, so that few are interrupted
_DISTURBING = ("CAULK_DEBUG", "CAULK_DUMP", "CAULK_PROFILE")
_PIPELINES, _DISPATCHES = 101, 100


def measure(device: Device) -> Iterator[Measurement]:
    if device.backend != "vulkan":
        raise UnsupportedError("the layer is for Vulkan devices")
    program = [sys.executable, "-m", __name__, device.spec]
    layered = [sys.executable, "-m", "caulk", "exec", "--profile", _PROFILE, "--", *program, "wide"]
    _run(layered)  # fills the cache
    alone, under = _run([*program, "lowered"]), _run(layered)
    if under["dispatch_library"] != alone["dispatch_library"]:
        raise CaulkError(f"vkCmdDispatch goes through {under['dispatch_library']}")
    for name in ("module and pipeline", "recorded dispatch"):
        yield Measurement(f"{name} under the layer", under[name], peer="no layer", peer_seconds=alone[name])


def _run(command: list[str]) -> dict[str, Any]:
    environment = {name: value for name, value in os.environ.items() if name not in _DISTURBING}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UnsupportedError(f"the measured program failed: {done.stderr.strip()}")
    times: dict[str, Any] = json.loads(done.stdout)
    return times


def _library_of(function: Any) -> str:
    """The name of the file whose code a command runs first."""
    address = c.cast(function, c.c_void_p).value or 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= address < end:
            return line.rpartition("/")[2]
    return ""


def _program(spec: str, form: str) -> None:
    code = generate(_INSTRUCTIONS)
    code = code if form == "wide" else spirv.lower(code, _PROFILE).code
    device = logical.Device(select_device(spec)._handle)
    calls, words = device.calls, (c.c_uint32 * (len(code) // 4)).from_buffer_copy(code)
    bindings = Bindings(device, 1, last_is_uniform=False)
    layout = device.create(
        calls.vkCreatePipelineLayout,
        vk.PipelineLayoutCreateInfo(setLayoutCount=1, pSetLayouts=array(c.c_uint64, [bindings.layout])),
    )
    driver_cache = device.create(calls.vkCreatePipelineCache, vk.PipelineCacheCreateInfo())
    pipeline, creations = c.c_uint64(), []
    for _ in range(_PIPELINES):
        start = time.perf_counter()
        module = device.create(
            calls.vkCreateShaderModule, vk.ShaderModuleCreateInfo(codeSize=len(code), pCode=words)
        )
        stage = vk.PipelineShaderStageCreateInfo(
            stage=vk.SHADER_STAGE_COMPUTE_BIT, module=module, pName=b"main"
        )
        request = vk.ComputePipelineCreateInfo(stage=stage, layout=layout)
        calls.vkCreateComputePipelines(
            device.handle, driver_cache, 1, c.byref(request), None, c.byref(pipeline)
        )
        creations.append(time.perf_counter() - start)

    recordings = []
    for commands in device.command_buffers(_RECORDINGS)[1]:
        calls.vkBeginCommandBuffer(commands, c.byref(vk.CommandBufferBeginInfo()))
        calls.vkCmdBindPipeline(commands, vk.PIPELINE_BIND_POINT_COMPUTE, pipeline)
        sets = c.byref(bindings.ring_sets[0])
        calls.vkCmdBindDescriptorSets(commands, vk.PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, sets, 0, None)
        start = time.perf_counter()
        for _ in range(_DISPATCHES):
            calls.vkCmdDispatch(commands, 1, 1, 1)
        recordings.append((time.perf_counter() - start) / _DISPATCHES)
    times = {"module and pipeline": median(creations), "recorded dispatch": median(recordings)}
    print(json.dumps({**times, "dispatch_library": _library_of(calls.vkCmdDispatch)}))


if __name__ == "__main__":
    _program(*sys.argv[1:])
