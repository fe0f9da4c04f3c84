"""The base of drivers that have no recordings of their own."""

from collections.abc import Sequence

from caulk._runtime.drivers.interface import Command, Driver


class StepwiseDriver(Driver):
    """Replays a recording by submitting each of its commands."""

    def record(self, commands: Sequence[Command]) -> list[Command]:
        return list(commands)

    def replay(self, replay: list[Command]) -> None:
        for command in replay:
            self.submit(command)

    def release(self, replay: list[Command]) -> None:
        replay.clear()
