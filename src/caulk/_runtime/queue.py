"""An open device's one queue, shared by every profile that it is opened with, and by every thread."""

import atexit
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from caulk._errors import CaulkError, DeviceError
from caulk._runtime import discovery, reports, tracing
from caulk._runtime.driver import (
    Bytes,
    Clear,
    Command,
    DeviceInfo,
    Executable,
    Memory,
    OutOfMemoryError,
    Program,
    Replay,
)
from caulk._runtime.pool import Allocation, Pool
from caulk._runtime.recording import Capture, Faults, Recording, Slot, Step, resolved
from caulk._runtime.scratch import Scratch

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

    def bin_for(self, size: int) -> tuple[list[Memory], int]:
        return [], max(-(-size // 16), 1) * 16


class _PerThread(threading.local):
    recording: Recording | None = None


class Queue:
    def __init__(self, info: DeviceInfo) -> None:
        self.driver = tracing.traced(discovery.connect(info), info)
        self.lock: Any = threading.RLock()
        self.local = _PerThread()
        self.possible_faults: Faults = {}  # of the kernels launched since the last wait
        self.unwanted_replays: list[Replay] = []
        pool = _Unpooled if info._target.interpreted else Pool
        self._pool = pool(self.driver, info.memory_bytes, info._target.limits.buffer_bytes)
        self.scratch = Scratch(self.allocate_now, info.memory_bytes)
        self._programs: dict[Executable, Program] = {}
        self._fault_cell: Allocation | None = None
        self._report_header = np.zeros(reports.HEADER_BYTES, np.uint8)  # as of the last wait
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "lock", _ForkedLock()))

    @property
    def recording(self) -> Recording | None:
        return self.local.recording

    @property
    def generation(self) -> int:
        """Changes whenever memory goes back to the driver."""
        return self._pool.generation

    def allocate(self, size: int) -> Allocation:
        recording = self.local.recording
        if isinstance(recording, Capture) and recording.gives_slots:
            return Slot(size, self)
        return self.allocate_now(size)

    def allocate_now(self, size: int) -> Allocation:
        with self.lock:
            try:
                return self._pool.allocate(size)
            except OutOfMemoryError:
                self.scratch.recall()
            return self._pool.allocate(size)

    def bin_for(self, size: int) -> tuple[list[Memory], int]:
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
            return self.driver.record(commands)

    def program(self, executable: Executable) -> Program:
        with self.lock:
            if executable not in self._programs:
                load = self.driver.load if self.local.recording is None else self.driver.load_soon
                self._programs[executable] = load(executable)
            return self._programs[executable]

    def fault_cell(self) -> Allocation:
        with self.lock:
            if self._fault_cell is None:
                cell = self._pool.allocate(reports.BUFFER_BYTES)
                self.driver.submit(Clear(cell.memory, reports.BUFFER_BYTES))
                self._fault_cell = cell
                atexit.register(self._deliver_last_reports)
            return self._fault_cell

    def submit(self, step: Step) -> None:
        if (recording := self.local.recording) is not None:
            recording._steps.append(step)
            return
        with self.lock:
            if step.faults:
                self.possible_faults |= step.faults
            self.driver.submit(resolved(step.command))

    def upload(self, allocation: Allocation, offset: int, data: Bytes) -> None:
        if isinstance(allocation, Slot) and self.local.recording is not None:
            allocation.is_constant = True
        with self.lock:
            self.driver.upload(allocation.memory, offset, data)

    def download(self, allocation: Allocation, offset: int, into: Bytes) -> None:
        self.refuse_while_recording("reading an array")
        with self.lock:
            if self.possible_faults:
                cell = self.fault_cell().memory
                self.driver.download_with_start(allocation.memory, offset, into, cell, self._report_header)
            else:
                self.driver.download(allocation.memory, offset, into)
            self._after_waiting()

    def synchronize(self) -> None:
        self.refuse_while_recording("waiting for the device")
        with self.lock:
            self._wait()

    def refuse_while_recording(self, action: str) -> None:
        if self.local.recording is not None:
            raise ValueError(f"{action} cannot be recorded; do it before or after the `with` block")

    def _wait(self) -> None:
        if self.possible_faults:
            self.driver.download(self.fault_cell().memory, 0, self._report_header)
        self.driver.synchronize()
        self._after_waiting()

    def _release_replays(self) -> None:
        while self.unwanted_replays:
            self.driver.release(self.unwanted_replays.pop())

    def _after_waiting(self) -> None:
        self._release_replays()
        if self.possible_faults:
            faults, self.possible_faults = self.possible_faults, {}
            reports.deliver(self.driver, self.fault_cell().memory, self._report_header, faults)

    def _deliver_last_reports(self) -> None:
        """For a program that ends without waiting. A daemon thread may hold the lock for ever."""
        if self.possible_faults and not isinstance(self.lock, _ForkedLock) and self.lock.acquire(timeout=1):
            try:
                self._wait()
            except CaulkError as error:
                print(f"caulk: {error}", file=sys.stderr)
            finally:
                self.lock.release()
