"""Lets recorded launches that do not depend on each other run at once, so that small ones share a GPU."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from caulk._runtime.driver import Command, Dispatch
from caulk._runtime.queue import Queue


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


def run_independently(queue: Queue, tasks: Sequence[Callable[[], None]]) -> None:
    """Runs tasks of which none writes what another uses. If recorded, their nth launches form a wave."""
    steps = [] if queue.recording is None else queue.recording._steps
    start, chains = len(steps), []
    for task in tasks:
        first = len(steps)
        task()
        chains.append(steps[first:])
    if len(tasks) > 1 and all(type(step.command) is Dispatch for step in steps[start:]):
        del steps[start:]
        for wave in zip_longest(*chains):
            leader, *others = filter(None, wave)
            steps += [leader, *(each._replace(command=Overlapping(*each.command)) for each in others)]
