"""The driver interface on a CUDA device's primary context. Its `Memory` is a device address."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import cycle
from typing import Any

from cuda.bindings import driver as cu

from caulk._runtime.drivers import background
from caulk._runtime.drivers.cuda.calls import checked, in_context, untimed_event, wait_for
from caulk._runtime.drivers.cuda.nvrtc import compile_cubin
from caulk._runtime.drivers.cuda.program import Program
from caulk._runtime.drivers.cuda.sharing import Sharing
from caulk._runtime.drivers.cuda.staging import Downloader, PinnedResults, Uploader
from caulk._runtime.drivers.cuda.tensor_maps import encode_tensor_map
from caulk._runtime.drivers.interface import (
    Bytes,
    Command,
    Copy,
    DeviceInfo,
    Dispatch,
    Driver,
    Executable,
    OutOfMemoryError,
    Prepared,
    waves,
)
from caulk._runtime.layout import Layout

_FEWEST_WORTH_FORKING = 4  # launches in a wave


@dataclass
class _Mark:
    event: Any


class CudaDriver(Driver):
    def __init__(self, info: DeviceInfo) -> None:
        self._target = info._target
        self._spare_events: list[Any] = []
        self.context = checked(cu.cuDevicePrimaryCtxRetain(info._handle))
        self._open_streams()
        self.sharing = Sharing(int(info._handle), self.context, self.stream)
        self._tensor_maps = lru_cache(4096)(self._encode_tensor_map)

    @in_context
    def _open_streams(self) -> None:
        """The main one takes turns with the default stream, which is where other libraries mostly work."""
        self.stream = checked(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_DEFAULT)))
        self._capturing = checked(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._uploader, self._downloader = Uploader(self.stream), Downloader(self.stream)
        self._pinned, self._start = PinnedResults(), int(checked(cu.cuMemHostAlloc(1024, 0)))

    @in_context
    def allocate(self, size: int) -> int:
        try:
            return int(checked(cu.cuMemAlloc(size)))
        except OutOfMemoryError:
            raise OutOfMemoryError(f"the device has no room for {size:,} more bytes") from None

    @in_context
    def free(self, memory: int) -> None:
        checked(cu.cuCtxSynchronize())  # another library may have been given it
        checked(cu.cuMemFree(memory))

    @in_context
    def upload(self, memory: int, offset: int, data: Bytes) -> None:
        self._uploader.upload(memory + offset, data)

    @in_context
    def download(self, memory: int, offset: int, into: Bytes) -> None:
        if self._pinned.holds(into):
            checked(cu.cuMemcpyDtoHAsync(into.ctypes.data, memory + offset, into.size, self.stream))
            wait_for(cu.cuStreamQuery, self.stream)
        else:
            self._downloader.download(memory + offset, into)
        self.sharing.release_finished(idle=into.size > 0)

    @in_context
    def download_with_start(self, memory: int, offset: int, into: Bytes, other: int, start: Bytes) -> None:
        checked(cu.cuMemcpyDtoHAsync(self._start, other, start.size, self.stream))
        self.download(memory, offset, into)
        wait_for(cu.cuStreamQuery, self.stream)
        ctypes.memmove(start.ctypes.data, self._start, start.size)

    @in_context
    def host_memory(self, size: int) -> Bytes:
        return self._pinned.take(size)

    def load(self, executable: Executable) -> Program:
        cubin = background.compile_now(partial(compile_cubin, str(executable.code), self._target))
        program = Program(executable, cubin)
        self._finish_loading(program)
        return program

    def load_soon(self, executable: Executable) -> Program:
        cubin = background.compile_soon(partial(compile_cubin, str(executable.code), self._target))
        return Program(executable, cubin)

    @property
    def is_compiling(self) -> bool:
        return background.is_busy()

    @in_context
    def _finish_loading(self, program: Program) -> None:
        program.finish_loading()

    @in_context
    def submit(self, command: Command) -> None:
        _enqueue(command, self.stream)

    def prepare(self, program: Program, groups: tuple[int, int, int], items: int) -> Prepared:
        """The context is switched only if CUDA refuses the launch without."""
        self._finish_loading(program)
        start = program.launcher(groups, items, self.stream)
        return Prepared(program.fill, start, partial(self._start_in_context, start))

    @in_context
    def _start_in_context(self, start: Callable[[], int]) -> None:
        checked((cu.CUresult(start()),))

    def tensor_map(self, memory: int, itemsize: int, layout: Layout, *box: Any) -> bytes:
        return self._tensor_maps(memory, itemsize, layout, *box)

    @in_context
    def _encode_tensor_map(self, *description: Any) -> bytes:
        return encode_tensor_map(*description)

    @in_context
    def record(self, commands: Sequence[Command]) -> Any:
        stream = self._capturing
        for command in commands:
            if isinstance(command, Dispatch):
                command.program.finish_loading()
        try:
            checked(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            for wave in waves(commands):
                if len(wave) < _FEWEST_WORTH_FORKING:
                    for command in wave:
                        _enqueue(command, stream)
                else:
                    self._capture_wave(wave)
        except BaseException:
            status, partial_graph = cu.cuStreamEndCapture(stream)
            if not status:
                cu.cuGraphDestroy(partial_graph)
            raise
        graph = checked(cu.cuStreamEndCapture(stream))
        try:
            return checked(cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)

    def _capture_wave(self, wave: list[Command]) -> None:
        """Forks into branches of the graph, and joins them again."""
        event, branches = self._forking, self._branches[: len(wave)]
        checked(cu.cuEventRecord(event, self._capturing))
        for branch in branches:
            checked(cu.cuStreamWaitEvent(branch, event, 0))
        for command, branch in zip(wave, cycle(branches)):
            _enqueue(command, branch)
        for branch in branches:
            checked(cu.cuEventRecord(event, branch))
            checked(cu.cuStreamWaitEvent(self._capturing, event, 0))

    @cached_property
    def _branches(self) -> list[Any]:
        return [checked(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))) for _ in range(8)]

    @cached_property
    def _forking(self) -> Any:
        return untimed_event()

    @in_context
    def replay(self, replay: Any) -> None:
        checked(cu.cuGraphLaunch(replay, self.stream))

    @in_context
    def release(self, replay: Any) -> None:
        checked(cu.cuGraphExecDestroy(replay))

    @in_context
    def synchronize(self) -> None:
        wait_for(cu.cuStreamQuery, self.stream)
        self.sharing.release_finished(idle=True)

    @in_context
    def timestamp(self) -> _Mark:
        mark = _Mark(self._spare_events.pop() if self._spare_events else checked(cu.cuEventCreate(0)))
        weakref.finalize(mark, self._spare_events.append, mark.event)
        checked(cu.cuEventRecord(mark.event, self.stream))
        return mark

    @in_context
    def elapsed(self, start: _Mark, end: _Mark) -> float:
        wait_for(cu.cuEventQuery, end.event)
        return float(checked(cu.cuEventElapsedTime(start.event, end.event))) * 1e-3


def _enqueue(command: Command, stream: Any) -> None:
    if isinstance(command, Dispatch):
        program, buffers, scalars, groups, items = command
        program.finish_loading()
        program.fill(*buffers, scalars)
        checked((cu.CUresult(program.launcher(groups, items, stream)()),))
    elif isinstance(command, Copy):
        destination, destination_offset, source, source_offset, size = command
        checked(cu.cuMemcpyDtoDAsync(destination + destination_offset, source + source_offset, size, stream))
    else:
        checked(cu.cuMemsetD32Async(command.destination, 0, command.size // 4, stream))
