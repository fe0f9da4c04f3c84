"""Calls into CUDA's driver: in the right context, and with failures as exceptions."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from cuda.bindings import driver as cu

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import OutOfMemoryError
from caulk._runtime.drivers.waiting import wait_while

_Method = TypeVar("_Method", bound=Callable[..., Any])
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


def in_context(method: _Method) -> _Method:
    """Runs in `self.context`. It restores the thread's, from which other libraries take their device."""

    @wraps(method)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        checked(cu.cuCtxPushCurrent(self.context))
        try:
            return method(self, *arguments, **options)
        finally:
            cu.cuCtxPopCurrent()

    return cast(_Method, wrapper)


def untimed_event() -> Any:
    return checked(cu.cuEventCreate(int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)))


def wait_for(query: Callable[[Any], tuple[Any, ...]], handle: Any) -> None:
    """`query` is `cuStreamQuery` or `cuEventQuery`."""

    def is_busy() -> bool:
        returned = query(handle)
        if returned[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            return True
        checked(returned)
        return False

    wait_while(is_busy, _SPIN_SECONDS)
