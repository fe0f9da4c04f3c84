"""Waits for a device so that Ctrl-C is heard, which it is not inside a driver's own blocking call."""

import ctypes as c
import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from caulk._errors import DeviceError

_GRACE_SECONDS = 2  # that an exit gives to work in flight, after Ctrl-C
_YIELDING_SECONDS = 0.0005  # even the shortest sleep takes longer than a small kernel
_LONGEST_SLEEP = 0.002

_deadline = ContextVar("deadline", default=math.inf)
_was_interrupted = False


def spin_seconds(kind: str) -> float:
    """A thread that sleeps wakes tens of microseconds late, but a software driver needs the core."""
    return 0 if kind == "cpu" else 0.002


def _pause(waited: float) -> None:
    if waited < _YIELDING_SECONDS and hasattr(os, "sched_yield"):
        os.sched_yield()
    else:
        time.sleep(min(waited / 32, _LONGEST_SLEEP))


def wait_while(is_busy: Callable[[], Any], spin: float, pause: Callable[[float], Any] = _pause) -> None:
    """Polls for `spin` seconds, and then between short pauses, each of which is told the seconds so far."""
    global _was_interrupted
    started = time.perf_counter()
    try:
        while is_busy():
            if (now := time.perf_counter()) - started >= spin:
                if now > _deadline.get():
                    raise DeviceError("a kernel is still running, and is abandoned")
                pause(now - started)
    except KeyboardInterrupt:
        _was_interrupted = True
        raise


def hurry_if_interrupted() -> None:
    """At exit: if Ctrl-C has ended a wait or the program, this thread's waits soon fail."""
    if _was_interrupted or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _deadline.set(min(_deadline.get(), time.perf_counter() + _GRACE_SECONDS))


def abandon(driver: object) -> None:
    """At exit: keeps a busy driver from being torn down, which would hang or crash.

    Python still runs its exit handlers and closes its files. C's handlers are skipped where glibc allows it.
    """
    c.pythonapi.Py_IncRef(c.py_object(driver))
    with suppress(AttributeError, OSError, TypeError):
        library = c.CDLL(None)
        library.on_exit(library._exit, None)  # which is given the exit status
