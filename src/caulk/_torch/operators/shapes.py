"""Operators that move elements without changing them."""

from collections.abc import Sequence
from typing import Any

import torch

from caulk._graph.builder import Tensor, flip, ops, pad
from caulk._torch.elementwise import as_operand, converted
from caulk._torch.layouts import inverse
from caulk._torch.private import aten
from caulk._torch.rules import NeedsValues, Result, decomposes, lowers
from caulk._torch.tracer import contents_of


@lowers(aten.cat.default)
def _concatenate(result: Result, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if not (pieces := [converted(each, result.dtype) for each in tensors if each.size]):
        return ops.full(result.shape, 0, result.dtype)
    order = result.order
    joined = ops.concat([ops.permute_dims(each, order) for each in pieces], order.index(dim % len(order)))
    return ops.permute_dims(joined, inverse(order))


@lowers(aten.flip)
def _flip(result: Result, x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in dims if x.ndim else ():
        x = flip(x, axis)
    return x


@lowers(aten.constant_pad_nd)
def _pad(result: Result, x: Tensor, amounts: Sequence[int], value: Any = 0) -> Tensor:
    if not (befores := amounts[::2][::-1]):
        return x
    fill = ops.known_value(converted(as_operand(value, x.dtype), x.dtype))
    return pad(x, befores, result.shape[-len(befores) :], value if fill is None else fill)


def _in_own_storage(x: Any) -> Any:
    """An offset into a storage means nothing to an input's stand-in, which has only its own elements."""
    if x.is_meta and (contents := contents_of(x)) and contents.source is not None:
        raise NeedsValues
    whole = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    return whole.clone().as_strided(x.shape, x.stride(), x.storage_offset())


@decomposes(aten.as_strided_scatter)
def _scatter_strided(x: Any, source: Any, size: Any, stride: Any, offset: int | None = None) -> Any:
    if list(source.shape) != list(size):
        raise RuntimeError(f"expected src to have the size {list(size)}, but got {list(source.shape)}")
    found = x.clone(memory_format=torch.contiguous_format) if 0 in x.stride() else _in_own_storage(x)
    found.as_strided(size, stride, offset).copy_(source)
    return found


@decomposes(aten.as_strided_copy)
def _copy_strided(x: Any, size: Any, stride: Any, offset: int | None = None) -> Any:
    if x.is_meta and offset is not None:
        raise NeedsValues
    return x.as_strided(size, stride, offset).clone(memory_format=torch.contiguous_format)
