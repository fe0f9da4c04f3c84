"""The device's kernels that no graph can express: allocating, resizing, and crossing to other devices."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch

from caulk._runtime.array.device import Device
from caulk._runtime.layout import Layout, Sizes
from caulk._torch import devices, eager, private, storage, transfers
from caulk._torch.dtypes import caulk_dtype
from caulk._torch.layouts import densified, layout_of
from caulk._torch.private import NAME, Operator, aten
from caulk._torch.storage import as_array, as_tensor
from caulk._torch.transfers import resolved

KERNELS: dict[Operator, Callable[..., Any]] = {}
_KEEPING = None, torch.preserve_format
_set = private.borrowed(aten.set_.source_Storage_storage_offset)
_copy_here, _convert_here = (eager.kernel_for(op.default) for op in (aten.copy_, aten._to_copy))


def _kernel(*operators: Operator) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        private.refuse_to_compile(function)
        KERNELS.update(dict.fromkeys(operators, function))
        return function

    return register


def _layout(size: Sequence[int], memory_format: Any = None) -> Layout:
    return layout_of(torch.empty(size, device="meta", memory_format=memory_format))


@lru_cache(4096)
def _allocator(device: Device, dtype: Any, layout: Any, size: Sizes, order: Any) -> Callable[[], Any]:
    """The order is strides, or a memory format."""
    if layout not in (None, torch.strided):
        raise NotImplementedError(f"Caulk has no {layout} tensors")
    with private.plain_dispatch():
        is_strided = isinstance(order, tuple)
        wanted = (
            layout_of(torch.empty_strided(size, order, device="meta")) if is_strided else _layout(size, order)
        )
    return storage.allocator(device, caulk_dtype(dtype), wanted)


@_kernel(aten.empty.memory_format, aten.empty_strided.default)
def _empty(size: Any, stride: Any = None, *, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    order = options.get("memory_format") if stride is None else tuple(stride)
    home, dtype = devices.caulk_device(device), dtype or torch.get_default_dtype()
    return _allocator(home, dtype, options.get("layout"), tuple(size), order)()


@_kernel(aten.set_.source_Storage_storage_offset)
def _set_storage(x: torch.Tensor, source: Any, offset: int, size: Any, stride: Any = ()) -> torch.Tensor:
    layout = Layout(tuple(size), tuple(stride) or _layout(size).strides, offset)
    needed = 0 if 0 in layout.shape else layout.extent()[1] * x.element_size()
    if needed > source.nbytes() and source.device == x.device:
        source = storage.enlarged(source, needed)
    return _set(x, source, offset, *layout[:2])


@_kernel(aten.set_.source_Storage)
def _set_whole(x: torch.Tensor, source: Any) -> torch.Tensor:
    return _set_storage(x, source, 0, (source.nbytes() // x.element_size(),))


@_kernel(aten.set_.source_Tensor, aten.set_.default)
def _set_like(x: torch.Tensor, source: torch.Tensor | None = None) -> torch.Tensor:
    like = x.new_empty(0) if source is None else source
    return _set_storage(x, like.untyped_storage(), like.storage_offset(), like.shape, like.stride())


@_kernel(aten.resize_.default)
def _resize(x: torch.Tensor, size: Any, *, memory_format: Any = None) -> torch.Tensor:
    if tuple(size) == x.shape and memory_format is None:
        return x
    return _set_storage(x, x.untyped_storage(), x.storage_offset(), *_layout(size, memory_format)[:2])


@_kernel(aten.resize_as_.default)
def _resize_as(x: torch.Tensor, like: torch.Tensor, *, memory_format: Any = None) -> torch.Tensor:
    if memory_format is not torch.preserve_format:
        return _resize(x, like.shape, memory_format=memory_format)
    return _set_storage(x, x.untyped_storage(), x.storage_offset(), *densified(layout_of(like))[:2])


@_kernel(aten._local_scalar_dense.default)
def _item(x: torch.Tensor) -> Any:
    if not x.numel():
        raise RuntimeError("an empty tensor has no item")
    array = as_array(resolved(x))
    return (array if array.size == 1 else array[(0,) * x.ndim]).item()


def _moved(x: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Between two devices of which at least one is Caulk's. The axes keep their order."""
    host = transfers.downloaded(as_array(resolved(x))) if x.device.type == NAME else x
    if device.type != NAME:
        return host.to(device)
    return as_tensor(transfers.uploaded(host, devices.caulk_device(device)))


def _are_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(a.shape == b.shape and a.dtype == b.dtype)


@_kernel(aten.record_stream.default)
def _record_stream(x: torch.Tensor, stream: Any) -> None:
    """Every stream is the device's one queue, so no memory is reused too early."""


@_kernel(aten.copy_.default)
def _copy(destination: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    if not isinstance(source, torch.Tensor):
        source = torch.tensor(source, dtype=destination.dtype, device="cpu")
    if destination.is_neg():
        aten._neg_view(destination).copy_(-source.to(destination.dtype))
        return destination
    if destination.is_conj():
        destination.conj().copy_(source.conj())
        return destination
    if source.device == destination.device or (source.is_cpu and not source.ndim):
        return _copy_here(destination, source)
    if source.is_meta:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    if (
        source.is_cpu
        and not destination.is_meta
        and transfers.is_plain(destination)
        and source.shape == destination.shape
    ):
        as_array(destination)._upload(
            transfers.as_numpy(source if _are_alike(source, destination) else source.to(destination.dtype))
        )
        return destination
    if destination.is_cpu and transfers.is_plain(destination) and _are_alike(source, destination):
        transfers.download(as_array(resolved(source)), destination)
        return destination
    return destination if destination.is_meta else destination.copy_(_moved(source, destination.device))


@_kernel(aten._copy_from.default)
def _copy_from(source: torch.Tensor, destination: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    return _copy(destination, source)


@_kernel(aten._to_copy.default)
def _to_copy(x: Any, *, device: Any = None, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    if not isinstance(x, torch.Tensor):
        x = torch.tensor(x, dtype=options.get("dtype"), device="cpu")
    options.pop("pin_memory", None)
    if device is None or device == x.device:
        return _convert_here(x, **options)
    if x.is_meta and device.type != "meta":
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    is_direct = device.type == NAME and x.is_contiguous() and options.get("memory_format") in _KEEPING
    if is_direct:
        made = _empty(
            x.shape, x.stride(), device=device, **options | {"dtype": options.get("dtype") or x.dtype}
        )
    else:
        made = torch.empty_like(x, device=device, **options)
    return _copy(made, x)


@_kernel(aten._has_compatible_shallow_copy_type.default)
def _can_replace(x: torch.Tensor, other: torch.Tensor) -> bool:
    """So that moving a module keeps its parameters' identities, and tied weights stay tied."""
    return all(
        each.layout == torch.strided and not (each.is_meta or each.is_nested or each.is_quantized)
        for each in (x, other)
    )
