"""Commands on their way to a queue. They name `Allocation`s, whose memory the driver gets in their place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from caulk._lang.host import Packer
from caulk._lang.reports import Report
from caulk._runtime.drivers.interface import Command
from caulk._system.scopes import Scope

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


class Recorder(Scope):
    """Takes a thread's steps in the driver's place."""

    _steps: list[Step]
    _gives_slots = False  # whether what is allocated meanwhile is a `Slot`


def resolved(command: Command) -> Command:
    return command.on([each.memory for each in command.buffers])


def faults_of(steps: Sequence[Step]) -> Faults:
    return {code: report for step in steps for code, report in (step.faults or {}).items()}
