"""The small interface behind which each back end hides.

A driver owns one in-order queue: every operation sees the effects of all earlier ones, and only `download`,
`synchronize` and `elapsed` must wait for the device. The caller serialises calls with a lock, but may make
them from any thread. A driver reports every failure as a `DeviceError`.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caulk._errors import DeviceError
from caulk._runtime.layout import Layout
from caulk._target import Feature, Target
from caulk._target.policy import Schedule

Bytes = NDArray[np.uint8]  # one-dimensional and contiguous

# What a driver hands out and takes back. Nothing else looks inside.
Memory = Any
Program = Any
Replay = Any
Timestamp = Any

Kind = Literal["gpu", "integrated", "cpu"]
VENDORS = {  # by their PCI or Khronos number
    0x1002: "AMD",
    0x1010: "Imagination",
    0x106B: "Apple",
    0x10DE: "NVIDIA",
    0x13B5: "Arm",
    0x1414: "Microsoft",
    0x144D: "Samsung",
    0x14E4: "Broadcom",
    0x1AE0: "Google",
    0x5143: "Qualcomm",
    0x8086: "Intel",
    0x10005: "Mesa",
}


def schedule_for(kind: Kind, vendor: str) -> Schedule:
    """Intel's and Apple's GPUs have fast shared memory, and at most 128 registers for an item.

    AMD's and NVIDIA's integrated GPUs are made of the same processors as their cards.
    """
    if kind == "cpu":
        return "cpu"
    if vendor in ("Intel", "Apple"):
        return "medium"
    return "large" if kind == "gpu" or vendor in ("AMD", "NVIDIA") else "small"


class OutOfMemoryError(DeviceError):
    """An allocation failed, and the device is still usable."""


@dataclass(frozen=True)
class DeviceInfo:
    """A device that can be opened."""

    backend: str
    index: int  # among the back end's devices
    name: str
    vendor: str
    kind: Kind
    pci_address: str | None  # such as 0000:03:00.0
    driver: str  # its name and version
    memory_bytes: int
    _target: Target = field(repr=False)
    _handle: Any = field(repr=False, compare=False, default=None)

    @property
    def spec(self) -> str:
        """What selects this device in `ck.device` and `--device`."""
        return f"{self.backend}:{self.index}"


def c_text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="replace").strip()


def format_pci_address(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


@dataclass(frozen=True)
class Executable:
    """A finished module, and how to call it.

    Groups are one-dimensional. The kernel takes `buffers` buffers, then `scalar_bytes` of 32-bit words.
    In SPIR-V these are bindings 0, 1, … of set 0 and the push constants; in C they are pointer parameters
    followed by one struct passed by value, which is absent when there are no scalars. WGSL has the bindings
    of SPIR-V, with immediate data for its push constants and `group_items` for its specialisation constant.
    """

    entry: str
    code: bytes | str
    buffers: int
    scalar_bytes: int
    last_buffer_is_uniform: bool  # in SPIR-V, a uniform buffer rather than a storage buffer
    group_items: int | None  # None where each dispatch chooses: in SPIR-V, by specialisation constant 0
    dynamic_shared_bytes: int  # what a CUDA launch must add to the shared memory that the code declares
    features: frozenset[Feature]  # those that the code uses
    name: str = ""  # the kernel's, in Python
    buffer_names: tuple[str, ...] = ()
    module: Any = None  # the IR, for a device that interprets it
    spilled_bytes: int = 0  # that each group of a dispatch takes in the last storage buffer
    is_serial: bool = False  # whether one item does all of a dispatch, which must then be short
    warnings: tuple[str, ...] = ()


class Dispatch(NamedTuple):
    program: Program
    buffers: Sequence[Memory]
    scalars: bytes
    groups: tuple[int, int, int]  # the fastest axis first; none is 0
    group_items: int

    def on(self, buffers: Sequence[Memory]) -> "Dispatch":
        return self._replace(buffers=buffers)


class Copy(NamedTuple):
    """A copy of `size` > 0 bytes between ranges that do not overlap. Offsets need no alignment."""

    destination: Memory
    destination_offset: int
    source: Memory
    source_offset: int
    size: int

    @property
    def buffers(self) -> Sequence[Memory]:
        return self.destination, self.source

    def on(self, buffers: Sequence[Memory]) -> "Copy":
        return self._replace(destination=buffers[0], source=buffers[1])


class Clear(NamedTuple):
    """Zeroes the first `size` bytes, a positive multiple of 4."""

    destination: Memory
    size: int

    @property
    def buffers(self) -> Sequence[Memory]:
        return (self.destination,)

    def on(self, buffers: Sequence[Memory]) -> "Clear":
        return Clear(buffers[0], self.size)


Command = Dispatch | Copy | Clear


class Overlapping(Dispatch):
    """A dispatch that need not wait for the earlier commands of its wave. A driver may ignore that."""

    __slots__ = ()


def waves(commands: Iterable[Command]) -> list[list[Command]]:
    found: list[list[Command]] = []
    for command in commands:
        if found and isinstance(command, Overlapping):
            found[-1].append(command)
        else:
            found.append([command])
    return found


class Prepared(NamedTuple):
    """Used as `fill(*buffers, scalars)`, then `start()`, and then `retry()` if that gave anything true."""

    fill: Callable[..., Any]
    start: Callable[[], Any]
    retry: Callable[[], Any]


class Driver(ABC):
    """An open device. Each back end's package has `discover() -> list[DeviceInfo]` and `connect(info)`.

    Unless a driver has its own, a recording is a list of commands to submit, and the clock is the host's.
    """

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """`size` bytes, a positive multiple of 256. Raises `OutOfMemoryError`. The caller pools them."""

    @abstractmethod
    def free(self, memory: Memory) -> None:
        """Returns memory to the system. The caller has waited for the work that used it."""

    @abstractmethod
    def upload(self, memory: Memory, offset: int, data: Bytes) -> None:
        """Queues a write. The caller may change `data` as soon as this returns."""

    @abstractmethod
    def download(self, memory: Memory, offset: int, into: Bytes) -> None:
        """Waits for earlier work, and reads."""

    def download_with_start(
        self, memory: Memory, offset: int, into: Bytes, other: Memory, start: Bytes
    ) -> None:
        """Also reads the first KiB or less of `other`. A driver may save the second wait."""
        self.download(memory, offset, into)
        self.download(other, 0, start)

    def host_memory(self, size: int) -> Bytes:
        """Fresh memory to download into, which some drivers fill faster than any other."""
        return np.empty(size, np.uint8)

    @abstractmethod
    def load(self, executable: Executable) -> Program:
        """Compiles for this device, through the disk cache."""

    def load_soon(self, executable: Executable) -> Program:
        """Like `load`, but the compiler may still be running, and fail only at the program's first use."""
        return self.load(executable)

    @property
    def is_compiling(self) -> bool:
        """Whether a launch may have to wait for what `load_soon` started."""
        return False

    @abstractmethod
    def submit(self, command: Command) -> None:
        """Starts a command without waiting for it."""

    def prepare(self, program: Program, groups: tuple[int, int, int], items: int) -> Prepared:
        """A dispatch that lacks only its arguments. A driver may have a quicker way than `submit`."""

        def submit(*arguments: Any) -> None:
            self.submit(Dispatch(program, arguments[:-1], arguments[-1], groups, items))

        return Prepared(submit, bool, bool)

    def tensor_map(self, memory: Memory, itemsize: int, layout: Layout, *box: Any) -> bytes:
        """Describes an array to the copy engine of a target with `Feature.TENSOR_COPY`."""
        raise NotImplementedError

    def record(self, commands: Sequence[Command]) -> Replay:
        """Prepares at least one command to run many times. The caller keeps their memory alive."""
        return list(commands)

    def replay(self, replay: Replay) -> None:
        """Starts recorded commands, which may still be running from the last time."""
        for command in replay:
            self.submit(command)

    def release(self, replay: Replay) -> None:
        """Frees a recording. The caller has waited for its last run."""
        replay.clear()

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all earlier work."""

    def timestamp(self) -> Timestamp:
        """Marks the device's time when all earlier work has finished."""
        self.synchronize()
        return time.perf_counter()

    def elapsed(self, start: Timestamp, end: Timestamp) -> float:
        """Waits for `end`, and gives the seconds between the two."""
        return float(end - start)
