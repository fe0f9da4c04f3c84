"""The driver interface on an OpenCL device."""

import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import pyopencl as cl

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import (
    Bytes,
    Command,
    Copy,
    DeviceInfo,
    Dispatch,
    Driver,
    Executable,
    OutOfMemoryError,
)
from caulk._runtime.drivers.opencl.build import build, require_linker
from caulk._runtime.drivers.opencl.direct import launcher
from caulk._runtime.drivers.waiting import spin_seconds, wait_while

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Step = Callable[[], object]

_LARGEST_QUEUED_UPLOAD = 1 << 20  # a larger one waits for the device instead of being copied
_MOST_QUEUED_UPLOADS = 64
_COMMANDS_A_MARKER = 1024
_ZERO = np.zeros(1, np.uint32)
_EXHAUSTED = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)


class Program(NamedTuple):
    built: Any
    entry: str
    kernel: Any


def _reporting(method: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    @wraps(method)
    def reporting(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        try:
            return method(*arguments, **options)
        except cl.Error as error:
            raise DeviceError(f"OpenCL: {error}") from None

    return reporting


class OpenCLDriver(Driver):
    @_reporting
    def __init__(self, info: DeviceInfo) -> None:
        require_linker(info)
        self._info = info
        self._context = cl.Context([info._handle])
        self._queue = cl.CommandQueue(self._context)
        self._queue_handle, self._is_profiling = ctypes.c_void_p(self._queue.int_ptr), False
        self._transfers: deque[Any] = deque()  # events: each keeps its data, and blocks if dropped early
        self._marker: Any = None
        self._unmarked = 0
        self._spin_seconds = spin_seconds(info.kind)
        # Without this flag PoCL allocates at first use, and aborts if it cannot.
        self._flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if info.kind == "cpu" else 0)

    def allocate(self, size: int) -> Any:
        if size > (largest := self._info._target.limits.buffer_bytes):
            raise OutOfMemoryError(f"{size:,} bytes exceed the device's largest allocation of {largest:,}")
        try:
            buffer = cl.Buffer(self._context, self._flags, size)
            # Drivers allocate at first use, which would report a full device too late.
            undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
            cl.enqueue_migrate_mem_objects(self._queue, [buffer], flags=undefined)
        except cl.Error as error:
            if error.code in _EXHAUSTED:
                raise OutOfMemoryError(f"the device has no room for {size:,} more bytes") from None
            raise DeviceError(f"OpenCL: {error}") from None
        return buffer

    @_reporting
    def free(self, memory: Any) -> None:
        memory.release()

    @_reporting
    def upload(self, memory: Any, offset: int, data: Bytes) -> None:
        if data.size > _LARGEST_QUEUED_UPLOAD:
            self.synchronize()
            cl._cl._enqueue_write_buffer(self._queue, memory, data, offset, None, True)
        elif data.size:
            if len(self._transfers) >= _MOST_QUEUED_UPLOADS:
                self._wait(self._transfers[0])
                self._transfers.popleft()
            self._transfers.append(
                cl._cl._enqueue_write_buffer(self._queue, memory, data.copy(), offset, None, False)
            )

    @_reporting
    def download(self, memory: Any, offset: int, into: Bytes) -> None:
        if into.size:
            self._transfers.append(
                cl._cl._enqueue_read_buffer(self._queue, memory, into, offset, None, False)
            )
            self._wait(self._transfers[-1])
            self._transfers.clear()

    def _wait(self, event: Any) -> None:
        self._queue.flush()
        wait_while(lambda: event.get_info(cl.event_info.COMMAND_EXECUTION_STATUS) > 0, self._spin_seconds)
        event.wait()  # which reports a failure

    @_reporting
    def load(self, executable: Executable) -> Program:
        assert isinstance(executable.code, str)
        built = build(self._context, self._info, executable.code)
        return Program(built, executable.entry, cl.Kernel(built, executable.entry))

    @_reporting
    def submit(self, command: Command) -> None:
        if isinstance(command, Dispatch):
            self._launch(_with_arguments(command.program.kernel, command), command)
        else:
            self._step(command)()
        self._flush(1)

    @_reporting
    def record(self, commands: Sequence[Command]) -> list[_Step]:
        return [self._step(command) for command in commands]

    @_reporting
    def replay(self, replay: list[_Step]) -> None:
        for step in replay:
            step()
        self._flush(len(replay))

    def _flush(self, added: int) -> None:
        """A queue has no limit of its own, so a host that never waits would fill its memory with commands."""
        self._unmarked += added
        if self._unmarked >= _COMMANDS_A_MARKER:
            earlier, self._marker, self._unmarked = self._marker, cl.enqueue_marker(self._queue), 0
            if earlier is not None:
                self._wait(earlier)
        self._queue.flush()

    @_reporting
    def synchronize(self) -> None:
        self._wait(cl.enqueue_marker(self._queue))
        self._transfers.clear()

    @_reporting
    def timestamp(self) -> Any:
        if not self._is_profiling:  # it slows every launch, so it starts with the first timer
            self.synchronize()
            queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            self._queue, self._queue_handle.value, self._is_profiling = queue, queue.int_ptr, True
        event = cl.enqueue_nd_range_kernel(self._queue, self._empty_kernel, (1,), (1,))
        self._queue.flush()
        return event

    @_reporting
    def elapsed(self, start: Any, end: Any) -> float:
        self._wait(end)
        return float(end.profile.end - start.profile.end) * 1e-9

    @cached_property
    def _empty_kernel(self) -> Any:
        """What a timestamp runs, since not every driver gives a marker a time."""
        return cl.Kernel(build(self._context, self._info, "kernel void mark(void) {}"), "mark")

    def _step(self, command: Command) -> _Step:
        if isinstance(command, Dispatch):
            own_kernel = cl.Kernel(command.program.built, command.program.entry)
            quick = launcher(self._queue_handle, _with_arguments(own_kernel, command), *command[3:])
            usual = partial(self._launch, own_kernel, command)  # which also explains a failure
            return lambda: quick() and usual()
        if isinstance(command, Copy):
            destination, destination_offset, source, source_offset, size = command
            copy = cl._cl._enqueue_copy_buffer
            return lambda: copy(self._queue, source, destination, size, source_offset, destination_offset)
        return lambda: cl._cl._enqueue_fill_buffer(self._queue, command.destination, _ZERO, 0, command.size)

    def _launch(self, kernel: Any, dispatch: Dispatch) -> None:
        (x, y, z), items = dispatch.groups, dispatch.group_items
        try:
            cl.enqueue_nd_range_kernel(self._queue, kernel, (x * items, y, z), (items, 1, 1))
        except cl.Error as error:
            # NVIDIA and AMD understate this size, so it explains a failure but cannot predict one.
            safe = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._info._handle)
            raise DeviceError(
                f"{self._info.name} could not launch {dispatch.program.entry} in groups of {items} ({error})",
                hint=f"The driver promises only groups of up to {safe} for this kernel."
                if items > safe
                else "",
            ) from None


def _with_arguments(kernel: Any, dispatch: Dispatch) -> Any:
    for index, buffer in enumerate(dispatch.buffers):
        kernel.set_arg(index, buffer)
    if dispatch.scalars:
        kernel._set_arg_buf(len(dispatch.buffers), dispatch.scalars)
    return kernel
