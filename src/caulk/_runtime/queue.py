"""An open device's one queue, shared by every profile that it is opened with, and by every thread."""

import atexit
import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from caulk._errors import CaulkError, DeviceError
from caulk._lang.reports import Report
from caulk._runtime import discovery, reports, tracing
from caulk._runtime.driver import Bytes, Clear, Command, DeviceInfo, Executable, Program, Replay
from caulk._runtime.pool import Allocation, Pool

Faults = dict[int, Report]  # what kernels may report, by code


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

    def allocate(self, size: int) -> Allocation:
        size = max(-(-size // 16), 1) * 16
        return Allocation(self._driver.allocate(size), size, [])


class Recording:
    """Launches that were recorded rather than run. Their arrays stay alive, and are read at each replay."""

    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._commands: list[Command] = []
        self._kept: list[Allocation] = []
        self._faults: Faults = {}
        self._replay: Replay | None = None

    def __enter__(self) -> "Recording":
        if self._queue.recording is not None or self._commands:
            raise ValueError("a recording is made once, and not inside another")
        self._queue.local.recording = self
        return self

    def __exit__(self, *exception: Any) -> None:
        self._queue.local.recording = None
        if self._commands and exception[0] is None:
            with self._queue.lock:
                self._replay = self._queue.driver.record(self._commands)

    def replay(self) -> None:
        """Starts the launches again, with one call to the driver."""
        queue = self._queue
        if queue.recording is not None:
            for command in self._commands:
                queue.submit(command, self._kept, self._faults)
        elif self._replay is not None:
            with queue.lock:
                queue.possible_faults |= self._faults
                queue.driver.replay(self._replay)
        elif self._commands:
            raise ValueError("this recording was not completed")

    def __del__(self) -> None:
        if self._replay is not None:
            self._queue.unwanted_replays.append(self._replay)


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
        self._programs: dict[Executable, Program] = {}
        self._fault_cell: Allocation | None = None
        self._report_header = np.zeros(reports.HEADER_BYTES, np.uint8)  # as of the last wait
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "lock", _ForkedLock()))

    @property
    def recording(self) -> Recording | None:
        return self.local.recording

    def allocate(self, size: int) -> Allocation:
        with self.lock:
            return self._pool.allocate(size)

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

    def submit(self, command: Command, uses: Iterable[Allocation], faults: Faults | None = None) -> None:
        if (recording := self.local.recording) is not None:
            recording._commands.append(command)
            recording._kept += uses
            recording._faults |= faults or {}
            return
        with self.lock:
            if faults:
                self.possible_faults |= faults
            self.driver.submit(command)

    def upload(self, allocation: Allocation, offset: int, data: Bytes) -> None:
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

    def _after_waiting(self) -> None:
        while self.unwanted_replays:
            self.driver.release(self.unwanted_replays.pop())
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
