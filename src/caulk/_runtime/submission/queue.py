"""An open device's one queue, shared by every profile that it is opened with, and by every thread."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from caulk._errors import DeviceError
from caulk._integers import round_up
from caulk._runtime.drivers import discovery, waiting
from caulk._runtime.drivers.interface import (
    Bytes,
    Clear,
    Command,
    DeviceInfo,
    Driver,
    Executable,
    Memory,
    OutOfMemoryError,
    Program,
    Replay,
)
from caulk._runtime.submission import timeline
from caulk._runtime.submission.backlog import BackloggedDriver
from caulk._runtime.submission.faults import FaultCell
from caulk._runtime.submission.pool import Allocation, Block, Pool, unpooled
from caulk._runtime.submission.scratch import Scratch
from caulk._runtime.submission.steps import Recorder, Step, faults_of, resolved

_Result = TypeVar("_Result")
_MOST_UNWANTED_REPLAYS = 32  # freeing them takes a wait for the device


class _ForkedLock:
    """Takes the lock's place in a forked child, where the driver's threads and handles are gone."""

    def __enter__(self) -> None:
        raise DeviceError(
            "a device that was opened before a fork cannot be used in the child",
            hint='Start the process with multiprocessing.get_context("spawn").',
        )

    def __exit__(self, *exception: Any) -> None:
        pass


class _Unpooled(Pool):
    """For the `check` device, which must know that new memory holds nothing."""

    def bin_for(self, size: int) -> tuple[list[Block], int]:
        return [], round_up(max(size, 1), 16)

    def allocate(self, size: int) -> Allocation:
        size = self.bin_for(size)[1]
        return Allocation(unpooled(self._driver.allocate(size), size))


class Slot(Allocation):
    """Stands for memory that a plan gets when it is bound. It takes some itself only if it is really used."""

    __slots__ = ("backing", "is_constant", "queue")

    def __init__(self, size: int, queue: "Queue | None" = None) -> None:
        self.size, self.queue = size, queue
        self.backing: Allocation | None = None
        self.is_constant = False  # whether it holds an upload, which the plan then keeps

    @property
    def memory(self) -> Memory:
        assert self.queue is not None, "a slot meets its queue before anything is launched"
        if self.backing is None:
            with self.queue.lock:
                self.backing = self.queue.allocate_now(self.size)
                if not self.is_constant:  # for the tuner, whose trials must not follow wild indexes
                    self.queue.driver.submit(Clear(self.backing.memory, self.backing.size))
        return self.backing.memory

    @memory.setter
    def memory(self, _: Memory) -> None:
        raise AttributeError("a slot finds its own memory")


class _PerThread(threading.local):
    recording: Recorder | None = None


class Queue:
    def __init__(self, info: DeviceInfo) -> None:
        backlogged = BackloggedDriver(timeline.traced(discovery.connect(info), info))
        self.driver = cast(Driver, backlogged)
        self.backlog, self.catch_up, self._defer = backlogged.backlog, backlogged.catch_up, backlogged.defer
        self.lock: Any = threading.RLock()
        self.local = _PerThread()
        self.unwanted_replays: list[Replay] = []
        pool = _Unpooled if info._target.interpreted else Pool
        self._pool = pool(self.driver, info.memory_bytes, info._target.limits.buffer_bytes)
        self.scratch = Scratch(self.allocate_now, info.memory_bytes)
        self._programs: dict[Executable, Program] = {}
        self.faults = FaultCell(self.driver, self.allocate_now)
        atexit.register(self._finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "lock", _ForkedLock()))

    @property
    def recording(self) -> Recorder | None:
        return self.local.recording

    @property
    def generation(self) -> int:
        """Changes whenever memory goes back to the driver."""
        return self._pool.generation

    @property
    def reserved_bytes(self) -> int:
        return self._pool.reserved_bytes

    @property
    def peak_reserved_bytes(self) -> int:
        return self._pool.peak_reserved_bytes

    def reset_peak(self) -> None:
        self._pool.peak_reserved_bytes = self._pool.reserved_bytes

    def release_unused(self) -> None:
        with self.lock:
            self.scratch.recall()
            self._pool.trim()

    def allocate(self, size: int) -> Allocation:
        recording = self.local.recording
        if recording is not None and recording._gives_slots:
            return Slot(size, self)
        return self.allocate_now(size)

    def allocate_now(self, size: int) -> Allocation:
        with self.lock:
            return self._with_room(self._pool.allocate, size)

    def host_memory(self, size: int) -> Bytes:
        with self.lock:
            return self._with_room(self.driver.host_memory, size)

    def _with_room(self, action: Callable[[Any], _Result], argument: Any) -> _Result:
        """Does something that takes memory: if need be, again once the driver has all that is not in use."""
        self._pool.relieve()
        try:
            return action(argument)
        except (OutOfMemoryError, MemoryError):
            self.release_unused()
        try:
            return action(argument)
        except (OutOfMemoryError, MemoryError):
            self._pool.is_short = True
            raise

    def bin_for(self, size: int) -> tuple[list[Block], int]:
        """The pool's free blocks that suit a size, and their own size."""
        with self.lock:
            return self._pool.bin_for(size)

    def constant(self, content: bytes) -> Allocation:
        allocation = self.allocate_now(len(content))
        self.upload(allocation, 0, np.frombuffer(content, np.uint8))
        return allocation

    def record(self, commands: Sequence[Command]) -> Replay:
        with self.lock:
            if len(self.unwanted_replays) > _MOST_UNWANTED_REPLAYS:
                self.driver.synchronize()
                self._release_replays()
            return self._with_room(self.driver.record, commands)

    def program(self, executable: Executable) -> Program:
        with self.lock:
            if executable not in self._programs:
                load = self.driver.load if self.local.recording is None else self.driver.load_soon
                self._programs[executable] = self._with_room(load, executable)
            return self._programs[executable]

    def fault_cell(self) -> Allocation:
        with self.lock:
            return self.faults.allocation

    def submit(self, step: Step) -> None:
        if (recording := self.local.recording) is not None:
            recording._steps.append(step)
            return
        with self.lock:
            if step.faults:
                self.faults.expect(step.faults)
            self.driver.submit(resolved(step.command))

    def defer(self, steps: Sequence[Step]) -> None:
        """Submits them once they have been compiled, without waiting for that. A later call may then fail."""
        with self.lock:
            if faults := faults_of(steps):
                self.faults.expect(faults)
            self._defer(resolved(step.command) for step in steps)

    def upload(self, allocation: Allocation, offset: int, data: Bytes) -> None:
        if isinstance(allocation, Slot) and self.local.recording is not None:
            allocation.is_constant = True
        with self.lock:
            self.driver.upload(allocation.memory, offset, data)

    def download(self, allocation: Allocation, offset: int, into: Bytes) -> None:
        self.refuse_while_recording("reading an array")
        with self.lock:
            self.faults.collect_with(allocation.memory, offset, into)
            self._after_waiting()

    def synchronize(self) -> None:
        self.refuse_while_recording("waiting for the device")
        with self.lock:
            self._wait()
            self._after_waiting()

    def refuse_while_recording(self, action: str) -> None:
        if self.local.recording is not None:
            raise ValueError(f"{action} cannot be recorded; do it before or after the `with` block")

    def _wait(self) -> None:
        self.faults.collect()
        self.driver.synchronize()

    def _release_replays(self) -> None:
        while self.unwanted_replays:
            self.driver.release(self.unwanted_replays.pop())

    def _after_waiting(self) -> None:
        self._release_replays()
        self._pool.relieve()
        self.faults.raise_own()

    def _finish(self) -> None:
        """At exit. A driver's threads crash if its library is unloaded while they work."""
        if isinstance(self.lock, _ForkedLock):
            return
        is_idle = False
        try:
            waiting.hurry_if_interrupted()
            if self.lock.acquire(timeout=1):  # a daemon thread may hold it for ever
                try:
                    self._wait()
                    is_idle = True
                finally:
                    self.faults.print_unraised(of_the_living=True)
                    self.lock.release()
        except DeviceError as error:
            print(f"caulk: {error}", file=sys.stderr)
        finally:
            if not is_idle:
                waiting.abandon(self.driver)
