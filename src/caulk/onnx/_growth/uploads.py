"""Brings small values to the same buffers at every call, so that a plan keeps running from one recording."""

from collections.abc import Hashable

from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._system.lru import LruCache
from caulk.onnx._values import Host

_MOST_BUFFERS = 64
_LARGEST_KEPT = 1 << 20  # bytes


class Uploads:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._buffers: LruCache[Array] = LruCache(_MOST_BUFFERS)

    def array(self, name: Hashable, value: Host) -> Array:
        """It holds the value until the next one of that name."""
        if value.nbytes > _LARGEST_KEPT or self._device._queue.recording is not None:
            return self._device.array(value)
        key = name, value.shape, value.dtype
        if (buffer := self._buffers.find(key)) is None:
            return self._buffers.keep(key, self._device.array(value))
        buffer._upload(value)
        return buffer
