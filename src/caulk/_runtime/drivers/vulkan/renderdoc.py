"""Repeats a journal under RenderDoc. It runs as a process of its own, with a device's spec and the folder."""

import ctypes as c
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from caulk._errors import CaulkError, DeviceError
from caulk._runtime.drivers.discovery import select_device
from caulk._runtime.drivers.interface import Bytes, Clear, Command, Copy, DeviceInfo, Dispatch, Executable
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.driver import VulkanDriver
from caulk._runtime.drivers.vulkan.journal import CAPTURE, CONTENTS, STEPS
from caulk._runtime.drivers.vulkan.memory import Span
from caulk._runtime.drivers.vulkan.program import Program
from caulk._target import Feature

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


class _Repetition:
    """Makes the journal's buffers and programs, which leaves the work that the capture shows."""

    def __init__(self, info: DeviceInfo, folder: Path) -> None:
        self._info, self._folder, self._driver = info, folder, _LabellingDriver(info)
        self._buffers: list[Span] = []
        self._programs: list[Program] = []
        self._names: dict[int, dict[str, None]] = {}  # every parameter that each buffer is passed as
        self._work: list[Command | tuple[Span, int, list[int]]] = []
        for line in (folder / STEPS).read_text().splitlines():
            kind, *arguments = json.loads(line)
            getattr(self, f"_on_{kind}")(*arguments)
        for buffer, names in self._names.items():
            self._driver.name(vk.OBJECT_TYPE_BUFFER, buffer, ", ".join(names))
        self._driver.synchronize()

    def run(self) -> None:
        for step in self._work:
            if isinstance(step, Dispatch | Copy | Clear):
                self._driver.submit(step)
            else:
                self._driver.upload(step[0], step[1], self._bytes(step[2]))
        self._driver.synchronize()

    def _bytes(self, place: list[int]) -> Bytes:
        return np.fromfile(self._folder / CONTENTS, np.uint8, place[1], offset=place[0])

    def _on_buffer(self, size: int, held: list[int]) -> None:
        self._buffers.append(self._driver.allocate(size))
        self._driver.upload(self._buffers[-1], 0, self._bytes(held))

    def _on_program(self, fields: dict[str, Any]) -> None:
        features = frozenset(map(Feature, fields["features"]))
        if hidden := sorted(features - self._info._target.features):
            raise DeviceError(
                f"{fields['name']} uses {', '.join(hidden)}, which this RenderDoc does not support. "
                "Use a newer one, or a profile that lacks it."
            )
        fields |= {"code": self._bytes(fields["code"]).tobytes(), "features": features}
        self._programs.append(self._driver.load(Executable(**fields)))

    def _on_dispatch(self, index: int, buffers: list[int], scalars: str, groups: Any, items: int) -> None:
        program, spans = self._programs[index], [self._buffers[each] for each in buffers]
        self._driver.name(vk.OBJECT_TYPE_PIPELINE, program.pipeline(items), program.executable.name)
        for span, name in zip(spans, program.executable.buffer_names, strict=False):
            self._names.setdefault(span.buffer, {})[name] = None
        self._work.append(Dispatch(program, spans, bytes.fromhex(scalars), groups, items))

    def _on_upload(self, buffer: int, offset: int, data: list[int]) -> None:
        self._work.append((self._buffers[buffer], offset, data))

    def _on_copy(self, destination: int, to: int, source: int, start: int, size: int) -> None:
        self._work.append(Copy(self._buffers[destination], to, self._buffers[source], start, size))

    def _on_clear(self, destination: int, size: int) -> None:
        self._work.append(Clear(self._buffers[destination], size))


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
        repetition = _Repetition(select_device(spec), Path(folder))
        with _capturing(Path(folder)):
            repetition.run()
    except CaulkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
