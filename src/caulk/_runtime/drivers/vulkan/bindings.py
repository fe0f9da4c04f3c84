"""Descriptor sets: how a kernel's buffers reach it."""

import ctypes as c
from collections import Counter
from collections.abc import Sequence

from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.calls import array
from caulk._runtime.drivers.vulkan.device import Device
from caulk._runtime.drivers.vulkan.memory import Span
from caulk._runtime.drivers.vulkan.queue import RING_SLOTS


class Bindings:
    """The layout that all kernels with the same number and kinds of buffers share."""

    def __init__(self, device: Device, buffers: int, last_is_uniform: bool) -> None:
        self._device = device
        self._last_is_uniform = last_is_uniform
        self.kinds = [vk.DESCRIPTOR_TYPE_STORAGE_BUFFER] * buffers
        if last_is_uniform:
            self.kinds[-1] = vk.DESCRIPTOR_TYPE_UNIFORM_BUFFER
        bindings = [
            vk.DescriptorSetLayoutBinding(index, kind, 1, vk.SHADER_STAGE_COMPUTE_BIT)
            for index, kind in enumerate(self.kinds)
        ]
        self.layout = device.create(
            device.calls.vkCreateDescriptorSetLayout,
            vk.DescriptorSetLayoutCreateInfo(
                bindingCount=buffers, pBindings=array(vk.DescriptorSetLayoutBinding, bindings)
            ),
        )
        stride = c.sizeof(vk.DescriptorBufferInfo)
        entries = [
            vk.DescriptorUpdateTemplateEntry(index, 0, 1, kind, index * stride, stride)
            for index, kind in enumerate(self.kinds)
        ]
        self._template = device.create(
            device.calls.vkCreateDescriptorUpdateTemplate,
            vk.DescriptorUpdateTemplateCreateInfo(
                descriptorUpdateEntryCount=buffers,
                pDescriptorUpdateEntries=array(vk.DescriptorUpdateTemplateEntry, entries),
                templateType=vk.DESCRIPTOR_UPDATE_TEMPLATE_TYPE_DESCRIPTOR_SET,
                descriptorSetLayout=self.layout,
            ),
        )
        _, self.ring_sets = allocate_sets(device, [self] * RING_SLOTS)

    def write(self, descriptor_set: c.c_uint64, spans: Sequence[Span]) -> None:
        descriptors = [span.as_storage for span in spans]
        if self._last_is_uniform:
            descriptors[-1] = spans[-1].as_uniform
        device = self._device
        device.calls.vkUpdateDescriptorSetWithTemplate(
            device.handle, descriptor_set, self._template, b"".join(descriptors)
        )


def allocate_sets(device: Device, users: Sequence[Bindings]) -> tuple[int, list[c.c_uint64]]:
    """A new descriptor pool, and a set from it for each of `users`."""
    if not users:
        return 0, []
    counts = Counter(kind for bindings in users for kind in bindings.kinds)
    sizes = array(vk.DescriptorPoolSize, list(counts.items()))
    pool = device.create(
        device.calls.vkCreateDescriptorPool,
        vk.DescriptorPoolCreateInfo(maxSets=len(users), poolSizeCount=len(sizes), pPoolSizes=sizes),
    )
    layouts = array(c.c_uint64, [bindings.layout for bindings in users])
    request = vk.DescriptorSetAllocateInfo(
        descriptorPool=pool, descriptorSetCount=len(users), pSetLayouts=layouts
    )
    sets = (c.c_uint64 * len(users))()
    device.calls.vkAllocateDescriptorSets(device.handle, c.byref(request), sets)
    return pool, [c.c_uint64(handle) for handle in sets]
