"""The driver interface on the interpreter. Every command has finished when its call returns."""

from math import prod

from caulk._lang.nesting import deep_stack
from caulk._runtime.drivers.check.hazards import Hazards
from caulk._runtime.drivers.check.interpreter import Interpreter
from caulk._runtime.drivers.check.items import Batch
from caulk._runtime.drivers.check.memory import Buffer
from caulk._runtime.drivers.check.program import Program
from caulk._runtime.drivers.interface import (
    Bytes,
    Command,
    Copy,
    Dispatch,
    Driver,
    Executable,
    OutOfMemoryError,
)


class CheckDriver(Driver):
    def __init__(self) -> None:
        self._hazards = Hazards()

    def allocate(self, size: int) -> Buffer:
        try:
            return Buffer(size)
        except MemoryError:
            raise OutOfMemoryError(f"the host has no room for {size:,} more bytes") from None

    def free(self, memory: Buffer) -> None:
        """Python frees it."""

    def upload(self, memory: Buffer, offset: int, data: Bytes) -> None:
        memory.data[offset : offset + data.size] = data
        memory.written[offset : offset + data.size] = 1

    def download(self, memory: Buffer, offset: int, into: Bytes) -> None:
        into[:] = memory.data[offset : offset + into.size]

    def load(self, executable: Executable) -> Program:
        return Program(executable.module)

    def submit(self, command: Command) -> None:
        if isinstance(command, Dispatch):
            self._dispatch(command)
        elif isinstance(command, Copy):
            destination, to, source, start, size = command
            destination.data[to : to + size] = source.data[start : start + size]
            destination.written[to : to + size] = source.written[start : start + size]
        else:
            command.destination.data[: command.size] = 0
            command.destination.written[: command.size] = 1

    def synchronize(self) -> None:
        """Nothing is ever in flight."""

    @deep_stack()
    def _dispatch(self, dispatch: Dispatch) -> None:
        program, total = dispatch.program, prod(dispatch.groups)
        step = program.groups_per_batch(dispatch.group_items)
        for first in range(0, total, step):
            batch = Batch(first, min(step, total - first), dispatch.group_items, dispatch.groups)
            Interpreter(program, batch, list(dispatch.buffers), dispatch.scalars, self._watch).run()

    def _watch(self, is_new_launch: bool) -> Hazards:
        if is_new_launch:
            self._hazards = Hazards()
        return self._hazards
