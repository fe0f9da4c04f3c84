"""The Vulkan back end, through ctypes."""

from caulk._runtime.driver import DeviceInfo, Driver
from caulk._runtime.vulkan.describe import discover
from caulk._runtime.vulkan.driver import VulkanDriver

__all__ = ["connect", "discover"]


def connect(info: DeviceInfo) -> Driver:
    return VulkanDriver(info)
