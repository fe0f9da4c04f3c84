"""Device memory. Small buffers share slabs, because a device may allow as few as 4,096 allocations."""

import ctypes as c
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import OutOfMemoryError
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.device import Device

_SLAB_BYTES = 32 << 20
_LARGEST_SHARER = 4 << 20
_MAP_FAILED = c.c_void_p(-1).value
_TRANSFERS = vk.BUFFER_USAGE_TRANSFER_SRC_BIT | vk.BUFFER_USAGE_TRANSFER_DST_BIT
_BINDINGS = vk.BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.BUFFER_USAGE_UNIFORM_BUFFER_BIT
_ORDINARY_PROPERTIES = (
    vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT
    | vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT
    | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
    | vk.MEMORY_PROPERTY_HOST_CACHED_BIT
)


class Block:
    """One allocation, and one buffer that covers it."""

    def __init__(
        self, device: Device, size: int, preferences: Sequence[int], usage: int = _TRANSFERS
    ) -> None:
        """Takes memory with the first of `preferences`, each a set of properties, that has room."""
        self._device = device
        self.size = size
        self.allocation = 0
        self.buffer = device.create(device.calls.vkCreateBuffer, vk.BufferCreateInfo(size=size, usage=usage))
        try:
            self.allocation, self.properties = self._allocate(preferences)
            if device.adapter.kind == "cpu" and self.properties & vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT:
                self._check_backed()
            device.calls.vkBindBufferMemory(device.handle, self.buffer, self.allocation, 0)
        except DeviceError:
            self.destroy()
            raise

    def _allocate(self, preferences: Sequence[int]) -> tuple[int, int]:
        device, memory = self._device, self._device.adapter.memory
        needs = vk.MemoryRequirements()
        device.calls.vkGetBufferMemoryRequirements(device.handle, self.buffer, c.byref(needs))
        tried_heaps = set()
        for wanted in preferences:
            for index, kind in enumerate(memory.memoryTypes[: memory.memoryTypeCount]):
                if (
                    needs.memoryTypeBits >> index & 1
                    and kind.propertyFlags & wanted == wanted
                    and not kind.propertyFlags & ~_ORDINARY_PROPERTIES
                    and kind.heapIndex not in tried_heaps
                    and needs.size <= memory.memoryHeaps[kind.heapIndex].size
                ):
                    tried_heaps.add(kind.heapIndex)
                    request = vk.MemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=index)
                    with suppress(OutOfMemoryError):
                        return device.create(device.calls.vkAllocateMemory, request), kind.propertyFlags
        raise self._no_room()

    def _check_backed(self) -> None:
        """lavapipe claims success when the system refuses it memory, and crashes at the first use."""
        address = self.map()
        self._device.calls.vkUnmapMemory(self._device.handle, self.allocation)
        if address in (0, _MAP_FAILED):
            raise self._no_room()

    def _no_room(self) -> OutOfMemoryError:
        return OutOfMemoryError(f"the device has no room for {self.size:,} more bytes")

    def map(self) -> int:
        device, address = self._device, c.c_void_p()
        device.calls.vkMapMemory(device.handle, self.allocation, 0, vk.WHOLE_SIZE, 0, c.byref(address))
        return address.value or 0

    def destroy(self) -> None:
        device = self._device
        device.calls.vkDestroyBuffer(device.handle, self.buffer, None)
        device.calls.vkFreeMemory(device.handle, self.allocation, None)


class Slab:
    """A block, and its free ranges as sorted (start, end) pairs that never touch."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._gaps = [(0, block.size)]

    @property
    def is_unused(self) -> bool:
        return self._gaps == [(0, self.block.size)]

    def take(self, size: int) -> int | None:
        for index, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
                return start
        return None

    def give_back(self, start: int, size: int) -> None:
        gaps, end = self._gaps, start + size
        index = bisect(gaps, (start, end))
        if index < len(gaps) and gaps[index][0] == end:
            end = gaps.pop(index)[1]
        if index and gaps[index - 1][1] == start:
            index -= 1
            start = gaps.pop(index)[0]
        gaps.insert(index, (start, end))


class Span(NamedTuple):
    """The driver's `Memory`. Sizes are multiples of 256, which satisfies any device's alignment."""

    slab: Slab
    buffer: int
    offset: int
    size: int
    as_storage: bytes  # a VkDescriptorBufferInfo
    as_uniform: bytes


class Allocator:
    def __init__(self, device: Device, may_use_host_memory: bool) -> None:
        self._device = device
        self._preferences = [vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT] + [0] * may_use_host_memory
        self.shares_slabs = True
        self._slabs: set[Slab] = set()
        self._shared: dict[Slab, None] = {}  # the oldest first

    def allocate(self, size: int) -> Span:
        slab, offset = self._place(size)
        buffer, limits = slab.block.buffer, self._device.adapter.limits
        storage, uniform = (
            bytes(vk.DescriptorBufferInfo(buffer, offset, min(size, longest)))
            for longest in (limits.maxStorageBufferRange, limits.maxUniformBufferRange)
        )
        return Span(slab, buffer, offset, size, storage, uniform)

    def free(self, span: Span) -> None:
        slab = span.slab
        slab.give_back(span.offset, span.size)
        if slab.is_unused:
            self._shared.pop(slab, None)
            self._slabs.remove(slab)
            slab.block.destroy()

    def _place(self, size: int) -> tuple[Slab, int]:
        if size <= _LARGEST_SHARER and self.shares_slabs:
            for slab in self._shared:
                if (offset := slab.take(size)) is not None:
                    return slab, offset
            with suppress(OutOfMemoryError):
                slab = self._new_slab(_SLAB_BYTES, size)
                self._shared[slab] = None
                return slab, 0
        return self._new_slab(size, size), 0

    def _new_slab(self, size: int, taken: int) -> Slab:
        adapter = self._device.adapter
        if size > adapter.allocation_bytes:
            raise OutOfMemoryError(
                f"{size:,} bytes exceed the device's largest allocation of {adapter.allocation_bytes:,}"
            )
        if len(self._slabs) + 2 >= adapter.limits.maxMemoryAllocationCount:  # staging needs two
            raise OutOfMemoryError(f"the device allows no more than {len(self._slabs):,} large buffers")
        slab = Slab(Block(self._device, size, self._preferences, _TRANSFERS | _BINDINGS))
        slab.take(taken)
        self._slabs.add(slab)
        return slab
