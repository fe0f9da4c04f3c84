"""Enqueues a kernel without the event that PyOpenCL always asks for, which costs a driver time."""

import ctypes as c
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import pyopencl as cl

_Sizes = c.c_size_t * 3


@cache
def _enqueue_function() -> Any:
    """From the loader that PyOpenCL uses. Windows does not look among a library's dependencies."""
    try:
        return c.CDLL(cl._cl.__file__).clEnqueueNDRangeKernel
    except (OSError, AttributeError):
        return None


def launcher(queue: c.c_void_p, kernel: Any, groups: tuple[int, int, int], items: int) -> Callable[[], int]:
    """A function that gives 0 if it launched the kernel. The caller keeps the queue and the kernel alive."""
    if (function := _enqueue_function()) is None:
        return lambda: -1
    sizes = _Sizes(groups[0] * items, *groups[1:]), _Sizes(items, 1, 1)
    return partial(function, queue, c.c_void_p(kernel.int_ptr), 3, None, *sizes, 0, None, None)
