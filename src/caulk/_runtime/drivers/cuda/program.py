"""A loaded kernel, with the quickest way to launch it from Python."""

import ctypes as c
import struct
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from typing import Any

from cuda.bindings import driver as cu

from caulk._runtime.drivers.cuda.calls import checked
from caulk._runtime.drivers.interface import Executable

_CONFIG = struct.Struct("=7I4xQ16x")  # CUlaunchConfig: groups, items, shared bytes, stream, and no attributes
_INTERFACE_VERSION = 12000


@cache
def _launch_function() -> Any:
    """cuLaunchKernelEx. With four ready-made arguments, ctypes calls it sooner than the bindings would."""
    status, address, _ = cu.cuGetProcAddress(b"cuLaunchKernelEx", _INTERFACE_VERSION, 0)
    return c.CFUNCTYPE(c.c_int)(int(checked((status, address))))


class Program:
    """`fill` takes a launch's buffers and scalars, which CUDA copies when it starts."""

    def __init__(self, executable: Executable, cubin: Future[bytes]) -> None:
        self._entry = executable.entry
        self._cubin: Future[bytes] | None = cubin
        self._shared_bytes = executable.dynamic_shared_bytes
        layout = struct.Struct(f"={executable.buffers}Q{executable.scalar_bytes}s")
        self._values = (c.c_uint64 * (layout.size // 8 + 9))()  # with room for the scalars' padding
        first = c.addressof(self._values)
        count = executable.buffers + (executable.scalar_bytes > 0)
        self._pointers = (c.c_void_p * count)(*(first + 8 * at for at in range(count)))
        self.fill = partial(layout.pack_into, memoryview(self._values).cast("B"), 0)

    def finish_loading(self) -> None:
        """Waits for the compiler. The device's context is current."""
        if self._cubin is None:
            return
        module = checked(cu.cuModuleLoadData(self._cubin.result()))
        function = checked(cu.cuModuleGetFunction(module, self._entry.encode()))
        if self._shared_bytes:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cu.cuFuncSetAttribute(function, limit, self._shared_bytes))
        self._function, self._cubin = c.c_void_p(int(function)), None

    def launcher(self, groups: tuple[int, int, int], items: int, stream: Any) -> Callable[[], int]:
        """A function that launches with what was last filled in, and gives CUDA's status."""
        config = _CONFIG.pack(*groups, items, 1, 1, self._shared_bytes, int(stream))
        parameters = c.byref(self._pointers) if len(self._pointers) else None
        return partial(_launch_function(), config, self._function, parameters, None)
