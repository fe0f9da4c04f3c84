"""Gives arrays to other libraries: shared on CUDA, and copied through the host elsewhere."""

from typing import Any
from weakref import WeakSet

from numpy.typing import NDArray

from caulk._runtime.array import dlpack
from caulk._runtime.array.dlpack import Foreign
from caulk._runtime.array.strided import Strided
from caulk._runtime.layout import Layout
from caulk._runtime.submission.pool import Allocation

DEFAULT_STREAM, _NO_STREAM = 1, -1

shared: WeakSet[Allocation] = WeakSet()  # memory that another library knows too


def sharing_of(device: Any) -> Any:
    return getattr(device._queue.driver, "sharing", None)


class Exportable(Strided):
    __slots__ = ()
    device: Any
    _allocation: Allocation

    def numpy(self) -> NDArray[Any]:
        raise NotImplementedError

    def _lend(self) -> int:
        """The first element's address."""
        queue = self.device._queue
        queue.refuse_while_recording("sharing an array")
        if self._allocation not in shared:
            queue._pool.withdraw(self._allocation)
            shared.add(self._allocation)
        return int(self._allocation.memory + self._layout.offset * self.dtype.itemsize)

    def __dlpack_device__(self) -> tuple[int, int]:
        sharing = sharing_of(self.device)
        return (dlpack.CUDA, sharing.ordinal) if sharing else (dlpack.CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """The memory itself on CUDA, and a copy on the host elsewhere."""
        array, own = self, self.__dlpack_device__()
        place = own if dl_device is None else (int(dl_device[0]), dl_device[1])
        if place not in (own, (dlpack.CPU, 0)):
            raise BufferError(f"an array on {self.device.spec} cannot be exported to DLPack's device {place}")
        if place[0] == dlpack.CPU or min(self._layout.strides, default=0) < 0 or copy:
            if copy is False:
                raise BufferError("this array cannot be exported without a copy")
            if place[0] == dlpack.CPU:
                host = self.numpy()
                exported = Foreign(host.ctypes.data, host.dtype, Layout.packed(host.shape), place, host)
                return dlpack.make_capsule(exported, max_version)
            array = self.copy()
        exported = Foreign(array._lend(), array.dtype, array._layout, place, array)
        if stream != _NO_STREAM:
            with self.device._queue.lock:
                sharing_of(self.device).precede(stream or DEFAULT_STREAM)
        return dlpack.make_capsule(exported, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not (sharing := sharing_of(self.device)):
            raise AttributeError(f"an array on {self.device.spec} has no __cuda_array_interface__")
        strides = tuple(stride * self.dtype.itemsize for stride in self._layout.strides)
        return {
            "version": 3,
            "data": (self._lend() if self.size else 0, False),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": None if self._layout.is_packed else strides,
            "stream": sharing.stream,
        }
