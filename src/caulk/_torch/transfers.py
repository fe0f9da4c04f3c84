"""Moves tensors' elements to and from other kinds of device."""

from typing import Any

import torch
from numpy.typing import NDArray

from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._torch.dtypes import TORCH_DTYPES, caulk_dtype
from caulk._torch.layouts import changes_signs, densified, layout_of, memory_order
from caulk._torch.private import aten


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its bytes are its elements, in order."""
    return bool(tensor.is_contiguous() and not changes_signs(tensor))


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """Itself, unless it is a view that stands for the negative or the conjugate of its memory."""
    if tensor.is_neg():
        return -resolved(aten._neg_view(tensor))
    return aten._conj_physical(tensor.conj()) if tensor.is_conj() else tensor


def _bytes_of(packed: torch.Tensor) -> NDArray[Any]:
    return packed.as_strided((packed.numel(),), (1,)).view(torch.uint8).numpy()  # type: ignore[no-any-return]


def as_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """Packed, and shared if the tensor is so on the CPU already. NumPy itself lacks bfloat16."""
    packed = tensor if tensor.is_cpu and is_plain(tensor) else resolved(tensor.detach()).cpu().contiguous()
    return _bytes_of(packed).view(caulk_dtype(tensor.dtype)).reshape(tensor.shape)


def uploaded(tensor: torch.Tensor, device: Device) -> Array:
    """A copy, whose axes lie in the same order."""
    in_order = tensor.detach().permute(memory_order(tensor.shape, tensor.stride()))
    return device.array(as_numpy(in_order))._view(densified(layout_of(tensor)))


def downloaded(array: Array) -> torch.Tensor:
    """Likewise, on the CPU."""
    order = memory_order(array.shape, array._strides)
    result = torch.empty_permuted(array.shape, order, dtype=TORCH_DTYPES[array.dtype], device="cpu")
    download(array._view(array._layout.permuted(order)), result)
    return result


def download(array: Array, into: torch.Tensor) -> None:
    """Fills a tensor on the CPU that has no gaps, in the order of its memory."""
    if array.size:
        source = array if array._layout.is_packed else array.copy()
        array.device._queue.download(
            source._allocation, source._offset * array.dtype.itemsize, _bytes_of(into)
        )
