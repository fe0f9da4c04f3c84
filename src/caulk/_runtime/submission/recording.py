"""Commands that are noted down rather than run: by a user, to be replayed, or by Caulk, to make a plan."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from caulk._runtime.drivers.interface import Command, Replay
from caulk._runtime.submission.pool import Allocation
from caulk._runtime.submission.queue import Queue
from caulk._runtime.submission.steps import Faults, Recorder, Step, faults_of, resolved
from caulk._system.scopes import AttributeScope


class Recorded:
    """Commands that the driver has prepared to run many times. It keeps only the `kept` memory alive."""

    __slots__ = ("__del__", "_kept", "replay")  # as in `Allocation`

    def __init__(self, queue: Queue, commands: Sequence[Command], kept: Sequence[Allocation] = ()) -> None:
        self._kept = kept
        self.replay: Replay = queue.record(commands)
        self.__del__ = partial(queue.unwanted_replays.append, self.replay)


class Recording(Recorder):
    """Launches that were recorded rather than run. Their arrays stay alive, and are read at each replay."""

    def __init__(self, queue: Queue) -> None:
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


class Capture(Recording):
    """A recording for a plan. What is allocated meanwhile is a `Slot`."""

    _gives_slots = True

    def __enter__(self) -> "Capture":
        self._begin()
        return self

    def _leave(self, *exception: Any) -> None:
        self._restore()


class Deferral(Recording):
    """Its steps go to the queue's backlog."""

    def _leave(self, *exception: Any) -> None:
        self._restore()
        if exception[0] is None:
            self._queue.defer(self._steps)


def unrecorded(queue: Queue) -> AttributeScope:
    """For work that is to be done now, and once, although a recording needs its result."""
    return AttributeScope(queue.local, "recording", None)


def allocating_in_earnest(queue: Queue) -> AttributeScope | nullcontext[None]:
    """For a user's code, which may hold on to what it allocates."""
    capture = queue.recording
    return AttributeScope(capture, "_gives_slots", False) if isinstance(capture, Capture) else nullcontext()
