"""Tensors whose storage is Caulk's memory, and the arrays that share it."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import count

import numpy as np
import torch

from caulk._lang.dtypes import UINT32, DType
from caulk._runtime.array.array import Array, TooLargeError, bytes_needed
from caulk._runtime.array.device import Device
from caulk._runtime.layout import MOST_ELEMENTS, Layout, Sizes
from caulk._runtime.submission.pool import Allocation
from caulk._torch import devices, private
from caulk._torch.dtypes import TORCH_DTYPES, caulk_dtype
from caulk._torch.layouts import changes_signs

# PyTorch tells storages apart by their addresses, which not every driver has. These are never dereferenced.
_SPAN_BITS = 36
_addresses = count(1)


class Usage:
    """The bytes that one device's tensors hold."""

    def __init__(self) -> None:
        self._held = self.peak = 0
        self._freed: list[int] = []

    def held(self) -> int:
        while self._freed:
            self._held -= self._freed.pop()
        return self._held

    def take(self, size: int) -> Callable[[], None]:
        """Gives the function that counts them as free again."""
        self._held = self.held() + size
        self.peak = max(self.peak, self._held)
        return partial(self._freed.append, size)


@cache
def usage_of(device: Device) -> Usage:
    return Usage()


class Backing:
    """An attribute of a storage, which PyTorch keeps for as long as any tensor uses that."""

    __slots__ = ("__del__", "allocation", "device")  # as in `Allocation`

    def __init__(self, device: Device, allocation: Allocation, size: int) -> None:
        self.device, self.allocation = device, allocation
        self.__del__ = usage_of(device).take(size)


def backing_of(tensor: torch.Tensor) -> Backing | None:
    """None if the tensor is on some other kind of device."""
    return getattr(tensor.untyped_storage(), "backing", None)


def new_storage(device: Device, allocation: Allocation, size: int) -> torch.UntypedStorage:
    address = (next(_addresses) % (1 << 62 - _SPAN_BITS) + 1) << _SPAN_BITS
    storage = private.new_storage(address, devices.torch_device(device), size)
    storage.backing = Backing(device, allocation, size)
    return storage


def empty_storage(device: Device, size: int) -> torch.UntypedStorage:
    """Counted in words, since an array of bytes could not span the largest tensors."""
    return new_storage(device, device.empty((size + 3) // 4, np.uint32)._allocation, size)


def enlarged(storage: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    """PyTorch cannot change a storage's size from Python. So this is another, with the same backing."""
    old = storage.backing
    larger = empty_storage(old.device, size)
    new, words = larger.backing, Layout.packed(((storage.nbytes() + 3) // 4,))
    source, destination = (Array(old.device, each.allocation, UINT32, words) for each in (old, new))
    destination[...] = source
    old.allocation, old.__del__, new.__del__, larger.backing = new.allocation, new.__del__, old.__del__, old
    return larger


class Form:
    """All that describes a tensor but its storage, from which tensors are made quickly."""

    def __init__(self, device: Device, dtype: DType, layout: Layout) -> None:
        self.device, self.dtype, self.layout = device, dtype, layout
        self.nbytes = 0 if 0 in layout.shape else layout.extent()[1] * dtype.itemsize
        self._blanks = private.blank_tensors(devices.torch_device(device), TORCH_DTYPES[dtype])

    def on(self, storage: torch.UntypedStorage) -> torch.Tensor:
        shape, strides, offset = self.layout
        return private.new_tensor(self._blanks, storage, offset, shape, strides)

    def owning(self, allocation: Allocation) -> torch.Tensor:
        return self.on(new_storage(self.device, allocation, self.nbytes))


form_of = lru_cache(4096)(Form)


def allocator(device: Device, dtype: DType, layout: Layout) -> Callable[[], torch.Tensor]:
    """A function that makes such tensors, with arbitrary contents."""
    form, allocate = form_of(device, dtype, layout), device._queue.allocate
    size = bytes_needed(device, (form.nbytes // dtype.itemsize,), dtype)
    return lambda: form.owning(allocate(size))


@lru_cache(4096)
def _like(device: Device, dtype: torch.dtype, shape: Sizes, strides: Sizes, offset: int) -> Array:
    layout = Layout.packed(tuple(shape)) if 0 in shape else Layout(tuple(shape), strides, offset)
    if max(layout.extent()[1], np.prod(shape, dtype=float)) > MOST_ELEMENTS:
        raise TooLargeError(f"a tensor on a caulk device spans at most {MOST_ELEMENTS:,} elements")
    return Array(device, None, caulk_dtype(dtype), layout)  # type: ignore[arg-type]


def shared_array(tensor: torch.Tensor) -> Array | None:
    """None on another kind of device, and for a view that negates or conjugates its memory."""
    if (backing := backing_of(tensor)) is None or changes_signs(tensor):
        return None
    like = _like(backing.device, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())
    return like._on(backing.allocation)


def own_array(tensor: torch.Tensor) -> Array | None:
    """The same for any tensor that a user may have."""
    if tensor.device.type != private.NAME:
        return None
    if changes_signs(tensor):
        raise ValueError("this view's memory has other signs than its elements; use its .clone()")
    if (array := shared_array(tensor) if private.has_memory(tensor) else None) is None:
        raise ValueError(
            "this tensor has no memory of its own, as within torch.vmap or while being compiled; "
            "make the code that needs it an operator, with torch.library.custom_op"
        )
    return array


def as_array(tensor: torch.Tensor) -> Array:
    """An array that shares the memory of a tensor on a `caulk` device. Autograd does not see its changes."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"as_array takes a tensor, not {type(tensor).__name__}")
    if (array := own_array(tensor)) is None:
        raise ValueError(f"this tensor is on {tensor.device}; move it with .to('caulk')")
    return array


def as_tensor(array: Array) -> torch.Tensor:
    """A tensor that shares an array's memory."""
    if not isinstance(array, Array):
        raise TypeError(f"as_tensor takes a Caulk array, not {type(array).__name__}")
    if array.dtype not in TORCH_DTYPES:
        raise NotImplementedError(f"Caulk has no {array.dtype} tensors")
    shape, strides, offset = array._layout
    if any(stride < 0 and size > 1 for size, stride in zip(shape, strides, strict=True)):
        raise ValueError("a tensor cannot run backwards through memory; give as_tensor a .copy()")
    layout = Layout(shape, tuple(map(abs, strides)), offset)
    return form_of(array.device, array.dtype, layout).owning(array._allocation)
