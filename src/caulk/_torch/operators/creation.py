"""Tensors made from numbers, and plain copies."""

from typing import Any

from caulk._graph.builder import Tensor, ops
from caulk._lang import dtypes
from caulk._lang.dtypes import FLOAT64, INT64
from caulk._torch.elementwise import as_operand
from caulk._torch.private import aten, prims
from caulk._torch.rules import Result, lowers


@lowers(aten.clone, aten._to_copy, aten.lift_fresh_copy)
def _same(result: Result, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x


@lowers(aten.copy.default)
def _copy(result: Result, x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return ops.broadcast_to(source, result.shape)


@lowers(aten.full.default, aten.full_like, aten.new_full, aten.fill, aten.scalar_tensor, binds=True)
def _full(result: Result, *args: Any, **_: Any) -> Tensor:
    return as_operand(args[-1], result.dtype)


@lowers(aten.zeros.default, aten.zeros_like, aten.new_zeros, aten.zero, aten._efficientzerotensor)
def _zeros(result: Result, *_: Any, **__: Any) -> Tensor:
    return ops.full((), 0, result.dtype)


@lowers(aten.ones.default, aten.ones_like, aten.new_ones)
def _ones(result: Result, *_: Any, **__: Any) -> Tensor:
    return ops.full((), 1, result.dtype)


@lowers(aten.arange)
def _arange(result: Result, *bounds: Any, **_: Any) -> Tensor:
    """Floats are worked out in float64 as on the CPU, unless they are small whole numbers."""
    start, step = bounds[0] if bounds[1:] else 0, bounds[2] if bounds[2:] else 1
    counts, reach = ops.arange(*result.shape), abs(start) + abs(step) * result.shape[0]
    if dtypes.is_float(result.dtype) and not (float(start).is_integer() and float(step).is_integer()):
        return ops.astype(counts, FLOAT64) * float(step) + float(start)
    counts = counts if reach < 1 << 31 else ops.astype(counts, INT64 if reach < 1 << 63 else FLOAT64)
    return counts if (start, step) == (0, 1) else counts * int(step) + int(start)


@lowers(prims.iota)
def _iota(result: Result, length: int, *, start: int, step: int, **_: Any) -> Tensor:
    return _arange(result, start, None, step)
