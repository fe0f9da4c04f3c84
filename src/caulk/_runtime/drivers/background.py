"""Runs drivers' compilers on other threads. They release the interpreter's lock, so several work at once."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakSet

_Result = TypeVar("_Result")
_cores = threading.Semaphore(os.cpu_count() or 1)
_unfinished: WeakSet[Future[Any]] = WeakSet()


def compile_soon(compile: Callable[[], _Result]) -> Future[_Result]:
    _unfinished.add(compiled := Future[_Result]())

    def work() -> None:
        with _cores:
            try:
                compiled.set_result(compile())
            except Exception as error:
                compiled.set_exception(error)
            finally:
                _unfinished.remove(compiled)

    try:
        threading.Thread(target=work, name="caulk-compiler").start()
    except RuntimeError:  # Python is shutting down
        work()
    return compiled


def compile_now(compile: Callable[[], _Result]) -> Future[_Result]:
    """The same, except that a failure is raised here."""
    compiled = Future[_Result]()
    compiled.set_result(compile())
    return compiled


def is_busy() -> bool:
    return bool(_unfinished)
