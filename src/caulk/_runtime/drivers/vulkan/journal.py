"""Captures for RenderDoc.

RenderDoc must be in place before a process first touches Vulkan, and it hides the extensions that it does not
know. So the program runs as usual and keeps a journal of its commands, which a child process then repeats
under RenderDoc (see `renderdoc`). There each array also gets a buffer of its own, which can carry its name.
"""

import os
import pickle
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caulk._errors import DeviceError, InputError
from caulk._runtime.drivers.interface import Bytes, Command, DeviceInfo, Dispatch
from caulk._runtime.drivers.vulkan.instance import RENDERDOC_LAYER
from caulk._runtime.drivers.vulkan.memory import Span
from caulk._system.processes import python_module

STEPS, CONTENTS, CAPTURE = "steps.pickle", "contents", "capture.rdc"

_HINT = "On Debian and Ubuntu, `apt install renderdoc`; elsewhere, see https://renderdoc.org."

Reader = Callable[[Span, int, Bytes], None]
Stored = tuple[int, int]  # the start and the length of some of the contents


class Upload(NamedTuple):
    buffer: int
    offset: int
    data: Stored


class Journal:
    """Its commands name buffers by number, and programs by their `Executable`. Bytes go to one file."""

    def __init__(self, info: DeviceInfo, path: str | os.PathLike[str], read: Reader | None) -> None:
        """`read` fetches what a buffer holds at its first use; a journal that misses nothing needs none."""
        if RENDERDOC_LAYER not in info._handle.instance.layers:
            raise DeviceError("a capture needs RenderDoc, and its Vulkan layer is not installed", hint=_HINT)
        self._info, self._path, self._read = info, Path(path).absolute(), read
        if self._path.is_dir() or not os.access(self._path.parent, os.W_OK | os.X_OK):
            raise InputError(f"a capture cannot be written to {os.fspath(path)}")
        self._folder = Path(tempfile.mkdtemp(prefix="caulk-capture-"))
        self._steps: list[Command | Upload] = []
        self._numbers: dict[Span, int] = {}
        self._buffers: list[tuple[int, Stored]] = []  # the size of each, and what it held at first
        (self._folder / CONTENTS).touch()

    def upload(self, span: Span, offset: int, data: Bytes) -> None:
        self._steps.append(Upload(self._buffer(span), offset, self._keep(data)))

    def command(self, command: Command) -> None:
        if isinstance(command, Dispatch):
            command = command._replace(program=command.program.executable, scalars=bytes(command.scalars))
        self._steps.append(command.on(list(map(self._buffer, command.buffers))))

    def finish(self) -> None:
        """Writes the capture."""
        command, environment = python_module(f"{__package__}.renderdoc", self._info.spec, str(self._folder))
        environment["ENABLE_VULKAN_RENDERDOC_CAPTURE"] = "1"
        try:
            (self._folder / STEPS).write_bytes(pickle.dumps((self._buffers, self._steps)))
            done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
            if not (self._folder / CAPTURE).exists():
                reason = done.stderr.strip() or f"its process ended with status {done.returncode}"
                raise DeviceError(f"RenderDoc could not capture this work: {reason}")
            shutil.move(self._folder / CAPTURE, self._path)
        except OSError as error:
            raise InputError(f"a capture cannot be written to {self._path}: {error.strerror}") from None
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _keep(self, content: Bytes) -> Stored:
        with open(self._folder / CONTENTS, "ab") as file:
            return file.tell(), file.write(content.data)

    def _buffer(self, span: Span) -> int:
        if span not in self._numbers:
            held = np.empty(span.size if self._read else 0, np.uint8)
            if self._read:
                self._read(span, 0, held)
            self._buffers.append((span.size, self._keep(held)))
            self._numbers[span] = len(self._buffers) - 1
        return self._numbers[span]
