"""A loaded kernel, with the quickest way to launch it from Python."""

import ctypes as c
import struct
from functools import cache, partial
from typing import Any

from cuda.bindings import driver as cu

from caulk._runtime.cuda.calls import checked
from caulk._runtime.driver import Executable

_CONFIG = "=7I4xQ16x"  # CUlaunchConfig: groups, items, shared bytes, stream, and no attributes
_INTERFACE_VERSION = 12000


@cache
def _launch_function() -> Any:
    """cuLaunchKernelEx. With four ready-made arguments, ctypes calls it sooner than the bindings would."""
    status, address, _ = cu.cuGetProcAddress(b"cuLaunchKernelEx", _INTERFACE_VERSION, 0)
    return c.CFUNCTYPE(c.c_int)(int(checked((status, address))))


class Program:
    """`fill` takes a launch's configuration, buffers and scalars; `launch` then gives CUDA's status."""

    def __init__(self, function: Any, executable: Executable) -> None:
        self.shared_bytes = executable.dynamic_shared_bytes
        layout = struct.Struct(f"{_CONFIG}{executable.buffers}Q{executable.scalar_bytes}s")
        self._values = (c.c_uint64 * (layout.size // 8 + 9))()  # with room for the scalars' padding
        first = c.addressof(self._values) + struct.calcsize(_CONFIG)
        count = executable.buffers + (executable.scalar_bytes > 0)
        self._pointers = (c.c_void_p * count)(*(first + 8 * at for at in range(count)))
        addresses = c.addressof(self._values), int(function), c.addressof(self._pointers) if count else 0, 0
        self.fill = partial(layout.pack_into, memoryview(self._values).cast("B"), 0)
        self.launch = partial(_launch_function(), *map(c.c_void_p, addresses))
