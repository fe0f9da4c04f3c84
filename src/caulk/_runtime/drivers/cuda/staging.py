"""Moves data between the host and device memory through pinned chunks.

CUDA's own staging of pageable memory may wait for the stream, and it reads the caller's memory late if that
happens to be pinned.
"""

import ctypes as c
import mmap
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from caulk._integers import power_of_two_above, round_up
from caulk._runtime.drivers.cuda.calls import checked, untimed_event, wait_for
from caulk._runtime.drivers.interface import Bytes

_CHUNK_BYTES = 4 << 20
_LEAST_PINNED, _MOST_PINNED = 256 << 10, 128 << 20


class _Chunk:
    def __init__(self) -> None:
        self.address = int(checked(cu.cuMemHostAlloc(_CHUNK_BYTES, 0)))
        self.last_use = untimed_event()


class Uploader:
    """Packs uploads one after another, so that small ones seldom wait for the device."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._filling, self._draining = _Chunk(), _Chunk()
        self._used = 0

    def upload(self, destination: int, data: Bytes) -> None:
        source = data.ctypes.data
        for done in range(0, data.size, _CHUNK_BYTES):
            size = min(_CHUNK_BYTES, data.size - done)
            staged = self._reserve(size)
            c.memmove(staged, source + done, size)
            checked(cu.cuMemcpyHtoDAsync(destination + done, staged, size, self._stream))

    def _reserve(self, size: int) -> int:
        if self._used + size > _CHUNK_BYTES:
            checked(cu.cuEventRecord(self._filling.last_use, self._stream))
            wait_for(cu.cuEventQuery, self._draining.last_use)
            self._filling, self._draining, self._used = self._draining, self._filling, 0
        address = self._filling.address + self._used
        self._used += round_up(size, 256)
        return address


class Downloader:
    """The host empties one chunk while the device fills the other."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._chunks = _Chunk(), _Chunk()

    def download(self, source: int, into: Bytes) -> None:
        destination = into.ctypes.data
        pending = None
        for turn, done in enumerate(range(0, into.size, _CHUNK_BYTES)):
            chunk, size = self._chunks[turn % 2], min(_CHUNK_BYTES, into.size - done)
            checked(cu.cuMemcpyDtoHAsync(chunk.address, source + done, size, self._stream))
            checked(cu.cuEventRecord(chunk.last_use, self._stream))
            if pending:
                _deliver(*pending)
            pending = chunk, destination + done, size
        if pending:
            _deliver(*pending)


class PinnedResults:
    """Memory for NumPy arrays that the device can write directly. Pinning is slow, so blocks are reused."""

    def __init__(self) -> None:
        self._blocks: dict[int, mmap.mmap] = {}  # by address
        self._free: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, size: int) -> Bytes:
        """Ordinary memory where the size is too small to gain, or the allowance is spent."""
        rounded = power_of_two_above(size)
        free = self._free[rounded]
        if size >= _LEAST_PINNED and not free:
            free += self._pin(rounded)
        if size < _LEAST_PINNED or not free:
            return np.empty(size, np.uint8)
        lent = (c.c_uint8 * rounded).from_buffer(self._blocks[address := free.pop()])
        weakref.finalize(lent, free.append, address)
        return np.frombuffer(memoryview(lent), np.uint8, size)

    def _pin(self, size: int) -> list[int]:
        """The memory is the process's own rather than CUDA's, so that a forked child gets a copy of it."""
        if sum(map(len, self._blocks.values())) + size > _MOST_PINNED:
            return []
        block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        address = c.addressof(c.c_uint8.from_buffer(block))
        if cu.cuMemHostRegister(address, size, 0)[0]:
            return []
        if hasattr(mmap, "MADV_DOFORK"):
            block.madvise(mmap.MADV_DOFORK)
        self._blocks[address] = block
        return [address]

    def holds(self, data: Bytes) -> bool:
        return data.size > 0 and data.ctypes.data in self._blocks


def _deliver(chunk: _Chunk, destination: int, size: int) -> None:
    wait_for(cu.cuEventQuery, chunk.last_use)
    c.memmove(destination, chunk.address, size)
