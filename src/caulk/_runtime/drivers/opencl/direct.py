"""Calls the OpenCL loader without PyOpenCL."""

import ctypes as c
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import pyopencl as cl

_Sizes = c.c_size_t * 3


@cache
def loader_function(name: str, library: str | None = None) -> Any:
    """By default from the loader that PyOpenCL is linked to, which may be a private one. None if absent.

    Windows does not look among a library's dependencies.
    """
    try:
        return getattr(c.CDLL(library or cl._cl.__file__), name)
    except (OSError, AttributeError):
        return None


def launcher(queue: c.c_void_p, kernel: Any, groups: tuple[int, int, int], items: int) -> Callable[[], int]:
    """A function that gives 0 if it launched the kernel. The caller keeps the queue and the kernel alive.

    It does without the event that PyOpenCL always asks for, which costs a driver time.
    """
    if (function := loader_function("clEnqueueNDRangeKernel")) is None:
        return lambda: -1
    sizes = _Sizes(groups[0] * items, *groups[1:]), _Sizes(items, 1, 1)
    return partial(function, queue, c.c_void_p(kernel.int_ptr), 3, None, *sizes, 0, None, None)
