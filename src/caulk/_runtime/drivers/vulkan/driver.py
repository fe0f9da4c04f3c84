"""The driver interface on a Vulkan device."""

import ctypes as c
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from caulk._errors import CaulkError
from caulk._runtime.drivers import background
from caulk._runtime.drivers.interface import (
    Bytes,
    Command,
    Copy,
    DeviceInfo,
    Dispatch,
    Driver,
    Executable,
    Overlapping,
    Timestamp,
)
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.bindings import Bindings, allocate_sets
from caulk._runtime.drivers.vulkan.clock import DeviceClock
from caulk._runtime.drivers.vulkan.device import Device
from caulk._runtime.drivers.vulkan.instance import at_own_exit
from caulk._runtime.drivers.vulkan.journal import Journal
from caulk._runtime.drivers.vulkan.memory import Allocator, Span
from caulk._runtime.drivers.vulkan.program import Compiler, Program
from caulk._runtime.drivers.vulkan.queue import Queue
from caulk._runtime.drivers.vulkan.staging import Downloader, Uploader

_COMMANDS_PER_SUBMISSION = 128  # a display's watchdog resets a device whose submission runs for seconds
_REUSABLE = c.byref(vk.CommandBufferBeginInfo(flags=vk.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT))
_whole_captures = count(1)


class Recording(NamedTuple):
    command_pool: int
    descriptor_pool: int
    command_buffers: list[int]
    commands: Sequence[Command]


class VulkanDriver(Driver):
    def __init__(self, info: DeviceInfo) -> None:
        self._device = device = Device(info._handle)
        self._calls = device.calls
        self._queue = queue = Queue(device)
        self._allocator = Allocator(device, may_use_host_memory=info.kind != "gpu")
        self._uploader, self._downloader = Uploader(device, queue), Downloader(device, queue)
        self._clock = DeviceClock(device, queue) if device.adapter.timestamp_bits else None
        self._bindings: dict[tuple[int, bool], Bindings] = {}
        self._info = info
        self._journals: list[Journal] = []
        if path := os.environ.get("CAULK_RENDERDOC"):
            self._capture_until_exit(path)
        self._calls.raise_complaints()

    def allocate(self, size: int) -> Span:
        self._calls.raise_complaints()
        return self._allocator.allocate(size)

    def free(self, memory: Span) -> None:
        self._allocator.free(memory)

    def upload(self, memory: Span, offset: int, data: Bytes) -> None:
        for journal in self._journals:
            journal.upload(memory, offset, data)
        self._uploader.upload(memory, offset, data)

    def download(self, memory: Span, offset: int, into: Bytes) -> None:
        self._downloader.download(memory, offset, into)
        self._calls.raise_complaints()

    def download_with_start(self, memory: Span, offset: int, into: Bytes, other: Span, start: Bytes) -> None:
        self._downloader.download(memory, offset, into, (other, start))
        self._calls.raise_complaints()

    def load(self, executable: Executable) -> Program:
        return self._load(executable, background.compile_now)

    def load_soon(self, executable: Executable) -> Program:
        return self._load(executable, background.compile_soon)

    @property
    def is_compiling(self) -> bool:
        """A capture must see each command before its block ends."""
        return background.is_busy() and not self._journals

    def _load(self, executable: Executable, compiler: Compiler) -> Program:
        shape = executable.buffers, executable.last_buffer_is_uniform
        if executable.buffers and shape not in self._bindings:
            self._bindings[shape] = Bindings(self._device, *shape)
        return Program(self._device, executable, self._bindings.get(shape), compiler)

    def submit(self, command: Command) -> None:
        for journal in self._journals:
            journal.command(command)
        queue, descriptor_set = self._queue, None
        if bindings := _bindings_of(command):
            descriptor_set = bindings.ring_sets[queue.next_slot()]
        self._encode(queue.begin(), command, descriptor_set)
        queue.finish()

    def record(self, commands: Sequence[Command]) -> Recording:
        calls, starts = self._calls, range(0, len(commands), _COMMANDS_PER_SUBMISSION)
        descriptor_pool, sets = allocate_sets(self._device, list(filter(None, map(_bindings_of, commands))))
        command_pool, buffers = self._device.command_buffers(len(starts))
        recording = Recording(command_pool, descriptor_pool, buffers, commands)
        try:
            for buffer, start in zip(buffers, starts, strict=True):
                calls.vkBeginCommandBuffer(buffer, _REUSABLE)
                for command in commands[start : start + _COMMANDS_PER_SUBMISSION]:
                    if not isinstance(command, Overlapping):
                        self._queue.order(buffer)
                    self._encode(buffer, command, sets.pop(0) if _bindings_of(command) else None)
                calls.vkEndCommandBuffer(buffer)
            calls.raise_complaints()
        except BaseException:
            self.release(recording)
            raise
        return recording

    def replay(self, replay: Recording) -> None:
        for journal in self._journals:
            for command in replay.commands:
                journal.command(command)
        for buffer in replay.command_buffers:
            self._queue.submit(buffer)

    def release(self, replay: Recording) -> None:
        self._calls.vkDestroyCommandPool(self._device.handle, replay.command_pool, None)
        self._calls.vkDestroyDescriptorPool(self._device.handle, replay.descriptor_pool, None)

    def synchronize(self) -> None:
        self._queue.drain()
        self._calls.raise_complaints()

    def timestamp(self) -> Timestamp:
        return self._clock.timestamp() if self._clock else super().timestamp()

    def elapsed(self, start: Timestamp, end: Timestamp) -> float:
        seconds = self._clock.elapsed(start, end) if self._clock else super().elapsed(start, end)
        self._calls.raise_complaints()
        return seconds

    @contextmanager
    def capture(self, path: str | os.PathLike[str]) -> Iterator[None]:
        self._journals.append(journal := Journal(self._info, path, self._downloader.download))
        try:
            yield
        finally:
            self._journals.remove(journal)
            journal.finish()

    def _capture_until_exit(self, path: str) -> None:
        number, (stem, suffix) = next(_whole_captures), os.path.splitext(path)
        self._journals.append(
            journal := Journal(self._info, path if number == 1 else f"{stem}-{number}{suffix}", None)
        )

        def finish() -> None:
            try:
                journal.finish()
            except CaulkError as error:
                print(f"caulk: {error}", file=sys.stderr)
            self._journals.remove(journal)

        at_own_exit(finish)

    def _encode(self, buffer: int, command: Command, descriptor_set: c.c_uint64 | None) -> None:
        calls = self._calls
        if isinstance(command, Dispatch):
            program, spans, scalars, groups, group_items = command
            calls.vkCmdBindPipeline(buffer, vk.PIPELINE_BIND_POINT_COMPUTE, program.pipeline(group_items))
            if descriptor_set is not None:
                program.bindings.write(descriptor_set, spans)
                calls.vkCmdBindDescriptorSets(
                    buffer,
                    vk.PIPELINE_BIND_POINT_COMPUTE,
                    program.layout,
                    0,
                    1,
                    c.byref(descriptor_set),
                    0,
                    None,
                )
            if scalars:
                calls.vkCmdPushConstants(
                    buffer, program.layout, vk.SHADER_STAGE_COMPUTE_BIT, 0, len(scalars), scalars
                )
            calls.vkCmdDispatch(buffer, *groups)
        elif isinstance(command, Copy):
            destination, destination_offset, source, source_offset, size = command
            region = vk.BufferCopy(
                source.offset + source_offset, destination.offset + destination_offset, size
            )
            calls.vkCmdCopyBuffer(buffer, source.buffer, destination.buffer, 1, c.byref(region))
        else:
            calls.vkCmdFillBuffer(
                buffer, command.destination.buffer, command.destination.offset, command.size, 0
            )


def _bindings_of(command: Command) -> Bindings | None:
    return command.program.bindings if isinstance(command, Dispatch) else None
