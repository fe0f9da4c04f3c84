"""Repeats a journal under RenderDoc. It runs as a process of its own, with a device's spec and the folder."""

import ctypes as c
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from caulk._errors import CaulkError, DeviceError
from caulk._runtime.drivers.discovery import select_device
from caulk._runtime.drivers.interface import Bytes, Command, DeviceInfo, Dispatch, Executable
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.driver import VulkanDriver
from caulk._runtime.drivers.vulkan.journal import CAPTURE, CONTENTS, STEPS, Stored, Upload
from caulk._runtime.drivers.vulkan.memory import Span
from caulk._runtime.drivers.vulkan.program import Program

_LIBRARY = "renderdoc.dll" if sys.platform == "win32" else "librenderdoc.so"
_API_VERSION = 10000
_SET_PATH, _START, _END = 11, 19, 21  # places in renderdoc_app.h's table of functions


class _LabellingDriver(VulkanDriver):
    def __init__(self, info: DeviceInfo) -> None:
        # RenderDoc refuses buffer addresses on a driver that cannot replay them, and no kernel uses them.
        adapter, refused = info._handle, vk.PhysicalDeviceBufferDeviceAddressFeatures
        adapter.feature_chain = [each for each in adapter.feature_chain if not isinstance(each, refused)]
        adapter.extensions = [each for each in adapter.extensions if "buffer_device_address" not in each]
        super().__init__(info)
        self._allocator.shares_slabs = False
        self._debug = info._handle.instance.calls

    def name(self, kind: int, handle: int, name: str) -> None:
        request = vk.DebugUtilsObjectNameInfoEXT(
            objectType=kind, objectHandle=handle, pObjectName=name.encode()
        )
        self._debug.vkSetDebugUtilsObjectNameEXT(self._device.handle, c.byref(request))

    def _encode(self, buffer: int, command: Command, descriptor_set: c.c_uint64 | None) -> None:
        name = (
            command.program.executable.name
            if isinstance(command, Dispatch)
            else type(command).__name__.lower()
        )
        self._debug.vkCmdBeginDebugUtilsLabelEXT(
            buffer, c.byref(vk.DebugUtilsLabelEXT(pLabelName=name.encode()))
        )
        super()._encode(buffer, command, descriptor_set)
        self._debug.vkCmdEndDebugUtilsLabelEXT(buffer)


class _Replayer:
    """Makes the journal's buffers and programs, which leaves the work that the capture shows."""

    def __init__(self, info: DeviceInfo, folder: Path) -> None:
        self._info, self._folder, self._driver = info, folder, _LabellingDriver(info)
        buffers, steps = pickle.loads((folder / STEPS).read_bytes())  # the parent's, in its private folder
        self._spans = [self._allocate(size, held) for size, held in buffers]
        self._program = cache(self._load)
        self._names: dict[int, dict[str, None]] = {}  # every parameter that each buffer is passed as
        self._work = [step if isinstance(step, Upload) else self._resolve(step) for step in steps]
        for buffer, names in self._names.items():
            self._driver.name(vk.OBJECT_TYPE_BUFFER, buffer, ", ".join(names))
        self._driver.synchronize()

    def run(self) -> None:
        for step in self._work:
            if isinstance(step, Upload):
                self._driver.upload(self._spans[step.buffer], step.offset, self._bytes(step.data))
            else:
                self._driver.submit(step)
        self._driver.synchronize()

    def _bytes(self, stored: Stored) -> Bytes:
        return np.fromfile(self._folder / CONTENTS, np.uint8, stored[1], offset=stored[0])

    def _allocate(self, size: int, held: Stored) -> Span:
        span = self._driver.allocate(size)
        self._driver.upload(span, 0, self._bytes(held))
        return span

    def _load(self, executable: Executable) -> Program:
        if hidden := sorted(executable.features - self._info._target.features):
            raise DeviceError(
                f"{executable.name} uses {', '.join(hidden)}, which this RenderDoc does not support. "
                "Use a newer one, or a profile that lacks it."
            )
        return self._driver.load(executable)

    def _resolve(self, command: Command) -> Command:
        command = command.on([self._spans[number] for number in command.buffers])
        if not isinstance(command, Dispatch):
            return command
        executable, program = command.program, self._program(command.program)
        self._driver.name(vk.OBJECT_TYPE_PIPELINE, program.pipeline(command.group_items), executable.name)
        for span, name in zip(command.buffers, executable.buffer_names, strict=False):
            self._names.setdefault(span.buffer, {})[name] = None
        return command._replace(program=program)


@contextmanager
def _capturing(folder: Path) -> Iterator[None]:
    table = c.POINTER(c.c_void_p)()
    try:
        library = c.CDLL(_LIBRARY)  # the layer has loaded it, so this finds it wherever it is
    except OSError as error:
        raise DeviceError(f"its Vulkan layer did not load ({error})") from None
    if library.RENDERDOC_GetAPI(_API_VERSION, c.byref(table)) != 1:
        raise DeviceError("its library refuses the interface that Caulk asks for")
    c.CFUNCTYPE(None, c.c_char_p)(table[_SET_PATH])(bytes(folder / "partial"))
    start, end = (c.CFUNCTYPE(c.c_uint32, c.c_void_p, c.c_void_p)(table[place]) for place in (_START, _END))
    start(None, None)
    yield
    if not end(None, None):
        raise DeviceError("it did not record the frame")
    next(folder.glob("partial*.rdc")).rename(folder / CAPTURE)


def main(spec: str, folder: str) -> None:
    try:
        replayer = _Replayer(select_device(spec), Path(folder))
        with _capturing(Path(folder)):
            replayer.run()
    except CaulkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
