"""Commands that are noted down rather than run: by a user, to be replayed, or by Caulk, to make a plan.

Here a command names `Allocation`s. The queue puts their memory in its place when the driver needs it.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from caulk._lang.host import Packer
from caulk._lang.reports import Report
from caulk._runtime.driver import Clear, Command, Memory, Replay
from caulk._runtime.pool import Allocation
from caulk._runtime.scopes import AttributeScope, Scope

if TYPE_CHECKING:
    from caulk._runtime.queue import Queue

Faults = dict[int, Report]  # what kernels may report, by code


class Scalars(NamedTuple):
    """What a dispatch's scalars were packed from."""

    pack: Packer
    values: list[Any]
    grid: Any
    in_buffer: bool  # whether they travel in its last buffer


class Step(NamedTuple):
    command: Command
    faults: Faults | None = None
    scalars: Scalars | None = None


class Recorded:
    """Commands that the driver has prepared to run many times. It keeps only the `kept` memory alive."""

    __slots__ = ("__del__", "_kept", "replay")  # as in `Allocation`

    def __init__(self, queue: "Queue", commands: Sequence[Command], kept: Sequence[Allocation] = ()) -> None:
        self._kept = kept
        self.replay: Replay = queue.record(commands)
        self.__del__ = partial(queue.unwanted_replays.append, self.replay)


class Recording(Scope):
    """Launches that were recorded rather than run. Their arrays stay alive, and are read at each replay."""

    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._steps: list[Step] = []
        self._faults: Faults = {}
        self._recorded: Recorded | None = None

    def __enter__(self) -> "Recording":
        if self._queue.recording is not None or self._steps:
            raise ValueError("a recording is made once, and not inside another")
        self._begin()
        return self

    def _begin(self) -> None:
        self._assign(partial(setattr, self._queue.local, "recording"), self._queue.recording, self)

    def _leave(self, *exception: Any) -> None:
        self._restore()
        if self._steps and exception[0] is None:
            self._faults = faults_of(self._steps)
            self._recorded = Recorded(self._queue, [resolved(step.command) for step in self._steps])

    def replay(self) -> None:
        """Starts the launches again, with one call to the driver."""
        queue = self._queue
        if queue.recording is not None:
            queue.recording._steps += self._steps
        elif self._recorded is not None:
            with queue.lock:
                if self._faults:
                    queue.faults.expect(self._faults)
                queue.driver.replay(self._recorded.replay)
        elif self._steps:
            raise ValueError("this recording was not completed")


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


class Capture(Recording):
    """A recording for a plan. What is allocated meanwhile is a `Slot`."""

    def __init__(self, queue: "Queue") -> None:
        super().__init__(queue)
        self.gives_slots = True

    def __enter__(self) -> "Capture":
        self._begin()
        return self

    def _leave(self, *exception: Any) -> None:
        self._restore()


def allocating_in_earnest(queue: "Queue") -> AttributeScope | nullcontext[None]:
    """For a user's code, which may hold on to what it allocates."""
    capture = queue.recording
    return AttributeScope(capture, "gives_slots", False) if isinstance(capture, Capture) else nullcontext()


def resolved(command: Command) -> Command:
    return command.on([each.memory for each in command.buffers])


def faults_of(steps: Sequence[Step]) -> Faults:
    return {code: report for step in steps for code, report in (step.faults or {}).items()}
