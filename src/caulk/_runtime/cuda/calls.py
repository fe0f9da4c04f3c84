"""Turns the status that each CUDA driver call returns into an exception."""

from typing import Any

from cuda.bindings import driver as cu

from caulk._errors import DeviceError
from caulk._runtime.driver import OutOfMemoryError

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
