"""The CUDA back end, through cuda-bindings and NVRTC.

Every call leaves the thread's current context as it found it.
"""

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import DeviceInfo, Driver


def discover() -> list[DeviceInfo]:
    try:
        from caulk._runtime.drivers.cuda.describe import describe_devices
    except ImportError as error:
        raise DeviceError(f"cuda-bindings is not installed ({error})") from None
    return describe_devices()


def connect(info: DeviceInfo) -> Driver:
    from caulk._runtime.drivers.cuda.driver import CudaDriver

    return CudaDriver(info)
