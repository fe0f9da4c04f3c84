"""Turns the status that each CUDA driver call returns into an exception."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import OutOfMemoryError
from caulk._runtime.drivers.waiting import wait_while

_SPIN_SECONDS = 0.1  # CUDA's own waits spin throughout
_FAULT_HINT = (
    "A kernel went out of bounds, and CUDA is unusable until the process ends. CAULK_DEBUG=1 checks bounds."
)


def checked(returned: tuple[Any, ...]) -> Any:
    """The value that follows the status, if there is one."""
    status = returned[0]
    if not status:
        return returned[-1]
    _, description = cu.cuGetErrorString(status)
    message = f"{status.name}: {description.decode()}" if description else status.name
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError(message)
    raise DeviceError(message, hint=_FAULT_HINT if status == cu.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS else "")


def wait_for(query: Callable[[Any], tuple[Any, ...]], handle: Any) -> None:
    """`query` is `cuStreamQuery` or `cuEventQuery`."""

    def is_busy() -> bool:
        returned = query(handle)
        if returned[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            return True
        checked(returned)
        return False

    wait_while(is_busy, _SPIN_SECONDS)
