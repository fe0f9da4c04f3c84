"""The OpenCL back end, through pyopencl.

It asks no more of a device than OpenCL C 1.2, and builds every program through the disk cache.
"""

from importlib.util import find_spec

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import DeviceInfo, Driver


def discover() -> list[DeviceInfo]:
    if not find_spec("pyopencl"):
        raise DeviceError("pyopencl is not installed")
    from caulk._runtime.drivers.opencl.describe import describe_devices

    return describe_devices()


def connect(info: DeviceInfo) -> Driver:
    from caulk._runtime.drivers.opencl.driver import OpenCLDriver

    return OpenCLDriver(info)
