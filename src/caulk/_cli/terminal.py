"""Showing progress, and text that comes from outside."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from caulk._runtime.launching.observers import Observer, observing
from caulk._system.printable import printable


def as_written(text: str) -> str:
    """What a model wrote: exact in a file or a pipe, and with no hold on a terminal."""
    return printable(text, keep="\n\t") if sys.stdout.isatty() else text


@contextmanager
def compiling_progress() -> Iterator[Observer]:
    """Counts the kernels that are compiled, on a line of the terminal that goes when the block ends."""
    errors = Console(stderr=True)
    spinner = SpinnerColumn("line" if errors.options.ascii_only else "dots")
    columns = spinner, TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Loading", total=None)
        observer = Observer(
            lambda _: progress.update(task, description=f"Compiling: {observer.compiled} kernels")
        )
        with observing(observer):
            yield observer
