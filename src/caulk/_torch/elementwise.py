"""Elementwise work, done in the order in which its operands lie in memory, and with PyTorch's types."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from caulk._graph.builder import Tensor, ops
from caulk._lang import dtypes
from caulk._lang.builtins.faults import fault
from caulk._lang.dtypes import BOOL, FLOAT32, INT32, INT64, UINT64, DType
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._torch.dtypes import TORCH_DTYPES, caulk_dtype
from caulk._torch.layouts import inverse, memory_order


def order_of(x: Tensor) -> list[int]:
    return memory_order(x.shape, tuple(map(abs, x.layout.strides)))


def in_memory_order(build: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """What `build` makes of the operands, which it gets broadcast together and with their axes in that order.

    Like PyTorch it follows the first operand. Within a graph it keeps what a convolution chose for any.
    """
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    whole = [ops.broadcast_to(each, shape) for each in operands]
    orders, plain = [order_of(each) for each in whole if not each.layout.is_broadcast], [*range(len(shape))]
    if any(each.base.inputs for each in operands):
        orders = [each for each in orders if each != plain]
    order = orders[0] if orders else plain
    return ops.permute_dims(build(*(ops.permute_dims(each, order) for each in whole)), inverse(order))


def converted(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    if dtypes.is_complex(x.dtype) and not (dtypes.is_complex(dtype) or dtype == BOOL):
        return converted(in_memory_order(ops.real, x), dtype)
    known = ops.known_value(x)
    if known is not None and (dtypes.is_inexact(dtype) or np.can_cast(x.dtype, dtype)):
        return ops.full(x.shape, known.item(), dtype)
    wraps = dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtype.itemsize < 4  # as in PyTorch
    return in_memory_order(lambda each: ops.astype(ops.astype(each, INT32) if wraps else each, dtype), x)


def working_dtype(dtype: DType) -> DType:
    return FLOAT32 if dtypes.is_half(dtype) else dtype


def as_operand(given: Any, dtype: DType) -> Tensor:
    """A tensor or a number, in the dtype that work on `dtype` is done in. Too large an integer wraps."""
    if isinstance(given, Tensor):
        return converted(converted(given, dtype) if given.ndim else given, working_dtype(dtype))
    if isinstance(given, complex) and not dtypes.is_complex(dtype):
        if given.imag and dtype != BOOL:
            raise RuntimeError(f"{given} cannot be converted to {dtype} without overflow")
        given = bool(given) if dtype == BOOL else given.real
    if dtypes.is_integer(dtype) and isinstance(given, int) and not dtypes.fits(dtype, given, given):
        return ops.astype(ops.full((), given, INT64 if given < 1 << 63 else UINT64), dtype)
    if isinstance(given, float) and not dtypes.is_inexact(dtype):
        return ops.astype(ops.full((), given, dtypes.FLOAT64), dtype)
    return ops.full((), given, working_dtype(dtype))


def common_dtype(a: Any, b: Any) -> DType:
    """Of tensors or numbers."""

    def like(given: Any) -> Any:
        if not isinstance(given, Tensor):
            return given
        return torch.empty((1,) * bool(given.ndim), dtype=TORCH_DTYPES[given.dtype], device="meta")

    return caulk_dtype(torch.result_type(like(a), like(b)))


def computed(build: Callable[..., Tensor], dtype: DType, *operands: Any) -> Tensor:
    """What `build` makes of tensors or numbers, each of which it gets as an operand for `dtype`."""
    return in_memory_order(build, *(as_operand(each, dtype) for each in operands))


def widened(x: Tensor) -> Tensor:
    return converted(x, working_dtype(x.dtype))


def with_axis(x: Tensor) -> Tensor:
    """PyTorch lets a single number stand for a vector."""
    return x if x.ndim else x[None]


@cache
def _check(message: str) -> Any:
    @func
    def check(x: Number, is_valid: Number) -> Number:
        if not is_valid:
            fault(message)
        return x

    return check


def provided(is_valid: Tensor, x: Tensor, message: str) -> Tensor:
    """`x`, with a `KernelError` at the next wait if any of it is computed where it is not valid."""
    return ops.map_elements(_check(message), x.dtype, x, is_valid)
