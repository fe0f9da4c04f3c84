"""Keeps CPython's own housekeeping from slowing a compiler down."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LARGE_FRAME = 1 << 15  # slots


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes a large graph of objects, which each collection would scan again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def compiling(function: _Function) -> _Function:
    """Decorates work that makes many objects, and many calls deep in the stack.

    CPython maps memory for its frames in small chunks, and unmaps each as soon as it is empty. So a loop that
    happens to call across a chunk's end makes two system calls each time. A large frame gets a chunk of twice
    its size, whose other half then serves all the calls beneath it.
    """

    def in_large_frame(*args: Any, **kwargs: Any) -> Any:
        with collector_paused():
            return function(*args, **kwargs)

    in_large_frame.__code__ = in_large_frame.__code__.replace(co_stacksize=_LARGE_FRAME)
    return cast(_Function, wraps(function)(in_large_frame))
