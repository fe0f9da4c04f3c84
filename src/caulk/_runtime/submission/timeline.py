"""A timeline of compiles, copies and kernels, in the Trace Event format that Perfetto reads.

A device that is opened while tracing is on gets a driver that times each command. Others pay nothing.
"""

import atexit
import hashlib
import json
import os
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TextIO

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import (
    Bytes,
    Command,
    DeviceInfo,
    Dispatch,
    Driver,
    Executable,
    Memory,
    Program,
    Timestamp,
)
from caulk._system.files import explaining

_MOST_UNREAD = 1024  # commands whose timestamps have yet to be read


@dataclass
class KernelTime:
    """The launches of one compiled kernel at one size."""

    name: str
    variant: str  # as in the name of the file that CAULK_DUMP writes
    items: int
    launches: int = 0
    seconds: float = 0.0


class Timeline:
    """Writes each event as it comes, so a long run takes no more memory than a short one."""

    def __init__(self, path: str | None) -> None:
        self.drivers: list[TimingDriver] = []
        self._kernels: dict[tuple[str, str, int], KernelTime] = {}
        self._tracks: dict[str, int] = {}
        self._lock, self._owner, self._origin = threading.RLock(), os.getpid(), time.perf_counter()
        self._file: TextIO | None = None
        if path:
            with explaining(f"CAULK_TRACE names {path}, which cannot be written"):
                self._file = open(path, "w", encoding="utf-8")  # noqa: SIM115
            atexit.register(self._close)
        self._write('{"traceEvents": [\n', {"ph": "M", "name": "process_name", "args": {"name": "caulk"}})

    def add(
        self, track: str, category: str, name: str, start: float, seconds: float, details: dict[str, Any]
    ) -> None:
        """`start` is by `time.perf_counter`."""
        with self._lock:
            if track not in self._tracks:
                self._tracks[track] = len(self._tracks) + 1
                naming = {"ph": "M", "name": "thread_name", "args": {"name": track}}
                self._write(",\n", naming | {"tid": self._tracks[track]})
            if category == "kernel":
                key = name, details["variant"], details["items"]
                total = self._kernels.setdefault(key, KernelTime(*key))
                total.launches, total.seconds = total.launches + 1, total.seconds + seconds
            times = {"ts": round((start - self._origin) * 1e6, 3), "dur": round(seconds * 1e6, 3)}
            event = {"ph": "X", "cat": category, "name": name, "tid": self._tracks[track], "args": details}
            self._write(",\n", event | times)

    def take_kernel_times(self) -> list[KernelTime]:
        """The kernels that finished since the last call, the slowest first. Synchronize beforehand."""
        with self._lock:
            taken, self._kernels = self._kernels, {}
        return sorted(taken.values(), key=lambda each: -each.seconds)

    def _write(self, before: str, event: dict[str, Any]) -> None:
        if self._file:
            self._append(before + json.dumps(event | {"pid": self._owner}))

    def _append(self, text: str) -> None:
        """A full disk ends the timeline, and not the work that is being traced."""
        if (file := self._file) and os.getpid() == self._owner:
            try:
                file.write(text)
                file.flush()  # or a forked child would write the rest again
            except OSError as error:
                self._drop_file()
                warnings.warn(f"CAULK_TRACE stops short in {file.name}: {error.strerror}", stacklevel=1)

    def _drop_file(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()

    def _close(self) -> None:
        if self._file and os.getpid() == self._owner:
            for driver in self.drivers:
                with suppress(DeviceError):
                    driver.synchronize()
            with self._lock:
                self._append("\n]}\n")
                self._drop_file()


_timeline: Timeline | None = None
_starting = threading.Lock()


def start() -> Timeline:
    """Turns tracing on for the devices that are opened from now on."""
    global _timeline
    with _starting:
        _timeline = _timeline or Timeline(os.environ.get("CAULK_TRACE"))
        return _timeline


def _current() -> Timeline | None:
    return start() if os.environ.get("CAULK_TRACE") else _timeline


def note_compile(name: str, started: float, **details: Any) -> None:
    """Adds work of this thread's that began at `started`, by `time.perf_counter`, and has just ended."""
    if timeline := _current():
        timeline.add(
            threading.current_thread().name, "compile", name, started, time.perf_counter() - started, details
        )


def variant_of(code: bytes | str) -> str:
    """Tells apart the compilations of one kernel."""
    return hashlib.sha256(code.encode() if isinstance(code, str) else code).hexdigest()[:12]


def traced(driver: Driver, info: DeviceInfo) -> Driver:
    timeline = _current()
    return TimingDriver(driver, timeline, f"{info.spec} {info.name}") if timeline else driver


class _Unread(NamedTuple):
    category: str
    name: str
    details: dict[str, Any]
    start: Timestamp
    end: Timestamp


class TimingDriver(Driver):
    """Puts a timestamp on each side of every command. A recording is replayed command by command."""

    def __init__(self, driver: Driver, timeline: Timeline, track: str) -> None:
        self._driver, self._timeline, self._track = driver, timeline, track
        self._programs: dict[int, tuple[Program, str, str]] = {}  # by id, with a name and a variant
        self._unread: list[_Unread] = []
        self._latest_end = 0.0
        timeline.drivers.append(self)

    def __getattr__(self, name: str) -> Any:
        """What only one back end's driver has."""
        return getattr(self._driver, name)

    def allocate(self, size: int) -> Memory:
        return self._driver.allocate(size)

    def free(self, memory: Memory) -> None:
        self._driver.free(memory)

    def upload(self, memory: Memory, offset: int, data: Bytes) -> None:
        self._time("copy", "upload", {"bytes": data.size}, lambda: self._driver.upload(memory, offset, data))

    def download(self, memory: Memory, offset: int, into: Bytes) -> None:
        self._time(
            "copy", "download", {"bytes": into.size}, lambda: self._driver.download(memory, offset, into)
        )
        self._read_timestamps()

    def load(self, executable: Executable) -> Program:
        started, variant = time.perf_counter(), variant_of(executable.code)
        program = self._driver.load(executable)
        self._programs[id(program)] = program, executable.name, variant
        note_compile(f"load {executable.name}", started, variant=variant, device=self._track)
        return program

    def submit(self, command: Command) -> None:
        if isinstance(command, Dispatch):
            category, (_, name, variant) = "kernel", self._programs[id(command.program)]
            items = prod(command.groups) * command.group_items
            details = {"variant": variant, "items": items, "group": command.group_items}
        else:
            category, name, details = "copy", type(command).__name__.lower(), {"bytes": command.size}
        self._time(category, name, details, lambda: self._driver.submit(command))

    def tensor_map(self, *arguments: Any, **options: Any) -> bytes:
        return self._driver.tensor_map(*arguments, **options)

    def synchronize(self) -> None:
        self._driver.synchronize()
        self._read_timestamps()

    def timestamp(self) -> Timestamp:
        return self._driver.timestamp()

    def elapsed(self, start: Timestamp, end: Timestamp) -> float:
        return self._driver.elapsed(start, end)

    def _time(self, category: str, name: str, details: dict[str, Any], work: Callable[[], None]) -> None:
        start = self._driver.timestamp()
        work()
        self._unread.append(_Unread(category, name, details, start, self._driver.timestamp()))
        if len(self._unread) >= _MOST_UNREAD:
            self.synchronize()

    def _read_timestamps(self) -> None:
        """The device is idle, so a new timestamp says what its clock reads at this time of the host's."""
        unread, self._unread, driver = self._unread, [], self._driver
        if not unread:
            return
        now, mark = time.perf_counter(), driver.timestamp()
        for category, name, details, first, last in unread:
            start = max(now - driver.elapsed(first, mark), self._latest_end)  # slices may not overlap
            seconds = max(driver.elapsed(first, last), 0.0)
            self._latest_end = start + seconds + 2e-9
            self._timeline.add(self._track, category, name, start, seconds, details)
