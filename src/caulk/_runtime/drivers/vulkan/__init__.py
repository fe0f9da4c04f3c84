"""The Vulkan back end, through ctypes.

A device is created with every feature that its target claims. A barrier precedes each wave of commands.
"""

from caulk._runtime.drivers.interface import DeviceInfo, Driver
from caulk._runtime.drivers.vulkan.describe import discover, discover_with
from caulk._runtime.drivers.vulkan.driver import VulkanDriver

__all__ = ["connect", "discover", "discover_with"]


def connect(info: DeviceInfo) -> Driver:
    return VulkanDriver(info)
