"""Moves data between the host and device memory through two small mapped buffers."""

import ctypes as c

from caulk._integers import round_up
from caulk._runtime.drivers.interface import Bytes
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.device import Device
from caulk._runtime.drivers.vulkan.memory import Block, Span
from caulk._runtime.drivers.vulkan.queue import Queue

_CHUNK_BYTES = 4 << 20
_CHUNKS = 2  # the host works on one while the device works on the other
_RIDER_PLACE, _RIDER_BYTES = _CHUNKS * _CHUNK_BYTES, 1024
_LARGEST_DEFERRED = 1 << 18  # a larger copy takes longer than a submission, so it starts at once
_COHERENT = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_CACHED_BIT
_BEFORE_HOST_READS = c.byref(
    vk.MemoryBarrier(srcAccessMask=vk.ACCESS_TRANSFER_WRITE_BIT, dstAccessMask=vk.ACCESS_HOST_READ_BIT)
)


class Uploader:
    """Packs uploads one after another, so that small ones seldom wait for the device."""

    def __init__(self, device: Device, queue: Queue) -> None:
        self._queue = queue
        self._block = Block(device, _CHUNKS * _CHUNK_BYTES, [_COHERENT])
        self._address = self._block.map()
        self._last_reader = [0] * _CHUNKS
        self._chunk = self._used = 0

    def upload(self, span: Span, offset: int, data: Bytes) -> None:
        source = data.ctypes.data
        for done in range(0, data.size, _CHUNK_BYTES):
            size = min(_CHUNK_BYTES, data.size - done)
            place = self._reserve(size)
            c.memmove(self._address + place, source + done, size)
            region = vk.BufferCopy(place, span.offset + offset + done, size)
            self._last_reader[self._chunk] = self._queue.defer_copy(self._block.buffer, span.buffer, region)
            if size > _LARGEST_DEFERRED:
                self._queue.flush()

    def _reserve(self, size: int) -> int:
        if self._used + size > _CHUNK_BYTES:
            following = (self._chunk + 1) % _CHUNKS
            self._queue.wait(self._last_reader[following])
            self._chunk, self._used = following, 0
        place = self._chunk * _CHUNK_BYTES + self._used
        self._used += round_up(size, 256)
        return place


class Downloader:
    def __init__(self, device: Device, queue: Queue) -> None:
        self._device, self._queue = device, queue
        # Reading uncached memory is many times slower.
        self._block = Block(device, _RIDER_PLACE + _RIDER_BYTES, [_CACHED | _COHERENT, _CACHED, _COHERENT])
        self._address = self._block.map()

    def download(self, span: Span, offset: int, into: Bytes, rider: tuple[Span, Bytes] | None = None) -> None:
        """The start of the rider's span travels with the first chunk."""
        destination, pending = into.ctypes.data, None
        for done in range(0, into.size, _CHUNK_BYTES):
            size, place = min(_CHUNK_BYTES, into.size - done), done % _RIDER_PLACE
            copies = [(span.buffer, vk.BufferCopy(span.offset + offset + done, place, size))]
            if rider and not done:
                copies.append((rider[0].buffer, vk.BufferCopy(rider[0].offset, _RIDER_PLACE, rider[1].size)))
            submission = self._fetch(copies)
            if pending:
                self._deliver(*pending)
            pending = submission, place, destination + done, size
        if pending:
            self._deliver(*pending)
            if rider:
                self._deliver(pending[0], _RIDER_PLACE, rider[1].ctypes.data, rider[1].size)
        elif rider:
            self.download(rider[0], 0, rider[1])

    def _fetch(self, copies: list[tuple[int, vk.BufferCopy]]) -> int:
        calls, commands = self._device.calls, self._queue.begin()
        for buffer, region in copies:
            calls.vkCmdCopyBuffer(commands, buffer, self._block.buffer, 1, c.byref(region))
        stages = vk.PIPELINE_STAGE_TRANSFER_BIT, vk.PIPELINE_STAGE_HOST_BIT
        calls.vkCmdPipelineBarrier(commands, *stages, 0, 1, _BEFORE_HOST_READS, 0, None, 0, None)
        return self._queue.finish()

    def _deliver(self, submission: int, place: int, destination: int, size: int) -> None:
        self._queue.wait(submission)
        if not self._block.properties & vk.MEMORY_PROPERTY_HOST_COHERENT_BIT:
            extent = min(_CHUNK_BYTES, self._block.size - place)
            chunk = vk.MappedMemoryRange(memory=self._block.allocation, offset=place, size=extent)
            self._device.calls.vkInvalidateMappedMemoryRanges(self._device.handle, 1, c.byref(chunk))
        c.memmove(destination, self._address + place, size)
