"""A loaded kernel, with the quickest way to launch it from Python."""

import ctypes as c
import struct
from collections.abc import Callable
from concurrent.futures import Future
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

    def __init__(self, executable: Executable, cubin: Future[bytes]) -> None:
        self._entry = executable.entry
        self._cubin: Future[bytes] | None = cubin
        self.shared_bytes = executable.dynamic_shared_bytes
        layout = struct.Struct(f"{_CONFIG}{executable.buffers}Q{executable.scalar_bytes}s")
        self._values = (c.c_uint64 * (layout.size // 8 + 9))()  # with room for the scalars' padding
        first = c.addressof(self._values) + struct.calcsize(_CONFIG)
        count = executable.buffers + (executable.scalar_bytes > 0)
        self._pointers = (c.c_void_p * count)(*(first + 8 * at for at in range(count)))
        self.fill = partial(layout.pack_into, memoryview(self._values).cast("B"), 0)
        self.launch: Callable[[], int] = lambda: int(cu.CUresult.CUDA_ERROR_NOT_READY)

    def finish_loading(self) -> None:
        """Waits for the compiler. The device's context is current."""
        if self._cubin is None:
            return
        module = checked(cu.cuModuleLoadData(self._cubin.result()))
        function = checked(cu.cuModuleGetFunction(module, self._entry.encode()))
        if self.shared_bytes:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cu.cuFuncSetAttribute(function, limit, self.shared_bytes))
        parameters = c.addressof(self._pointers) if len(self._pointers) else 0
        addresses = c.addressof(self._values), int(function), parameters, 0
        self.launch, self._cubin = partial(_launch_function(), *map(c.c_void_p, addresses)), None
