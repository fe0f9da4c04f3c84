"""A logical device, with every feature that its target claims enabled."""

import ctypes as c
from functools import partial
from typing import Any

from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.adapter import Adapter
from caulk._runtime.drivers.vulkan.calls import Calls, array, chain, names


class Device:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        queue = vk.DeviceQueueCreateInfo(
            queueFamilyIndex=adapter.queue_family, queueCount=1, pQueuePriorities=array(c.c_float, [1.0])
        )
        request = vk.DeviceCreateInfo(
            pNext=chain(adapter.feature_chain),
            queueCreateInfoCount=1,
            pQueueCreateInfos=c.pointer(queue),
            enabledExtensionCount=len(adapter.extensions),
            ppEnabledExtensionNames=names(adapter.extensions),
        )
        handle, instance = c.c_void_p(), adapter.instance.calls
        instance.vkCreateDevice(adapter.handle, c.byref(request), None, c.byref(handle))
        self.handle = handle.value
        self.calls = Calls(partial(instance.vkGetDeviceProcAddr, self.handle), instance.complaints)

    def create(self, command: Any, request: vk.Tagged) -> int:
        """The handle from a command of the usual shape: device, request, allocator, result."""
        handle = c.c_uint64()
        command(self.handle, c.byref(request), None, c.byref(handle))
        return handle.value

    def command_buffers(self, count: int, pool_flags: int = 0) -> tuple[int, list[int]]:
        """A new command pool, and buffers that last as long as it does."""
        family = self.adapter.queue_family
        pool = self.create(
            self.calls.vkCreateCommandPool,
            vk.CommandPoolCreateInfo(flags=pool_flags, queueFamilyIndex=family),
        )
        buffers = (c.c_void_p * count)()
        request = vk.CommandBufferAllocateInfo(commandPool=pool, commandBufferCount=count)
        self.calls.vkAllocateCommandBuffers(self.handle, c.byref(request), buffers)
        return pool, list(buffers)
