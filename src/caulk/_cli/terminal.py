"""Showing progress, and text that comes from outside."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from caulk._runtime.observers import Observer, observing


def as_text(text: str, keep: str = "") -> str:
    """With control characters spelt out, so that a terminal does not obey them."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) == "Cc" and c not in keep else c for c in text)


@contextmanager
def compiling_progress() -> Iterator[Observer]:
    """Counts the kernels that are compiled, on a line of the terminal that goes when the block ends."""
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    errors = Console(stderr=True)
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Loading", total=None)
        observer = Observer(
            lambda _: progress.update(task, description=f"Compiling: {observer.compiled} kernels")
        )
        with observing(observer):
            yield observer
