"""Lets recorded launches that do not depend on each other run at once, so that small ones share a GPU."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from caulk._runtime.drivers.interface import Dispatch, Overlapping
from caulk._runtime.submission.queue import Queue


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
