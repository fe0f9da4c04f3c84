"""The limits on how deeply a kernel nests, and the room on Python's stack to compile any within them."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from caulk._errors import CompileError

DEEPEST_SYNTAX = 1000  # statements and expressions inside each other, through calls
DEEPEST_BRANCH = 64  # run-time branches and loops. Past 80, lavapipe ignores conditions; lowering adds a few.
DEEPEST_CALL = 40
_FRAMES = 12 * DEEPEST_SYNTAX

_lock = threading.Lock()
_outer_limits: list[int] = []  # one for each compilation in progress, in any thread


def too_deep(what: str, limit: int) -> CompileError:
    return CompileError(
        f"{what} nest more than {limit:,} deep",
        hint="Write it as a sequence of statements, a loop or a table.",
    )


@contextmanager
def deep_stack() -> Iterator[None]:
    """Raises Python's recursion limit meanwhile, since every pass recurses into what is nested."""
    with _lock:
        _outer_limits.append(_outer_limits[0] if _outer_limits else sys.getrecursionlimit())
        sys.setrecursionlimit(_outer_limits[0] + _FRAMES)
    try:
        yield
    finally:
        with _lock:
            outer = _outer_limits.pop()
            if not _outer_limits:
                sys.setrecursionlimit(outer)
