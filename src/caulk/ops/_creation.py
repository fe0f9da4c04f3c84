"""New arrays. Inside `jit` they take no memory unless something needs them there."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.tracing.eager import operate
from caulk._graph.tracing.traced import Traced
from caulk._lang.dtypes import FLOAT32, FLOAT64, INT32, INT64, as_dtype, fits, is_float
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import device as open_device
from caulk._runtime.array.function_tracing import current_trace
from caulk._runtime.layout import MOST_ELEMENTS, as_shape

__all__ = [
    "arange",
    "asarray",
    "eye",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "random",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


def _create(build: Callable[..., Tensor], device: Any, *operands: Any) -> Any:
    return operate(build, *operands, device=None if device is None else open_device(device))


def _counting(count: int) -> Tensor:
    if count > MOST_ELEMENTS:
        raise ValueError(f"an array holds at most {MOST_ELEMENTS:,} elements, not {count:,}")
    return ops.arange(count)


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    """An array on a device. Python's floats become float32, and its integers int32 if they fit."""
    if isinstance(obj, Array | Traced):
        moved = obj.to(device) if device is not None and isinstance(obj, Array) else obj
        return moved if dtype is None or as_dtype(dtype) == obj.dtype else moved.astype(dtype)
    data = np.asarray(obj, None if dtype is None else as_dtype(dtype))
    if dtype is None and not isinstance(obj, np.ndarray | np.generic):
        if data.dtype == FLOAT64:
            data = data.astype(FLOAT32)
        elif data.dtype == INT64 and fits(INT32, int(data.min()), int(data.max())):
            data = data.astype(INT32)
    if current_trace.get() is None:
        return open_device(device).array(data)
    return _create(lambda x: x, device, data)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """An array of one value, whose dtype is by default the value's."""
    chosen = ops.result_type(fill_value) if dtype is None else as_dtype(dtype)
    sizes, value = as_shape(shape), ops.known_value(ops.full((), fill_value, chosen))
    return _create(lambda number: ops.broadcast_to(number, sizes), device, value)


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """An array of zeros, float32 by default."""
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """An array of ones, float32 by default."""
    return full(shape, 1.0, dtype=dtype, device=device)


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """`full`, with the shape of `x`, and by default its dtype and device."""
    if device is None and isinstance(x, Array):
        device = x.device
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    """`zeros`, with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    """`ones`, with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype=dtype, device=device)


def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Any:
    """The numbers from `start`, `step` apart, that come before `stop`."""
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ValueError("the step of a range cannot be 0")
    are_whole = all(isinstance(each, int | np.integer) for each in (start, stop, step))
    if are_whole:
        start, stop, step = int(start), int(stop), int(step)
        count = len(range(start, stop, step))
        working = INT32 if fits(INT32, min(start, stop, step), max(start, stop, step)) else INT64
    else:
        count = max(math.ceil((stop - start) / step), 0)
        working = FLOAT64 if dtype is not None and not np.can_cast(as_dtype(dtype), FLOAT32) else FLOAT32

    def build() -> Tensor:
        values = ops.astype(_counting(count), working)
        values = values if (start, step) == (0, 1) else values * working.type(step) + working.type(start)
        return ops.astype(values, working if dtype is None else dtype)

    return _create(build, device)


def linspace(
    start: float, stop: float, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Any:
    """`num` numbers evenly spaced from `start` to `stop`."""
    chosen = FLOAT32 if dtype is None else as_dtype(dtype)
    if not is_float(chosen):
        raise TypeError(f"linspace gives floats, not {chosen}")

    def build() -> Tensor:
        positions, gaps = _counting(as_shape(num)[0]), max(num - endpoint, 1)
        values = ops.widened(ops.astype(positions, FLOAT64 if chosen == FLOAT64 else FLOAT32))
        values = values * (float(stop - start) / gaps) + float(start)
        return ops.astype(ops.where(positions < gaps, values, float(stop)), chosen)

    return _create(build, device)


def _diagonals(rows: int, columns: int) -> Tensor:
    return ops.arange(columns) - ops.arange(rows)[:, None]


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Any:
    """Ones on the diagonal that is `k` above the main one."""
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    chosen = FLOAT32 if dtype is None else dtype
    return _create(lambda: ops.astype(ops.apply("equal", _diagonals(*shape), k), chosen), device)


def _triangle(x: Any, comparison: str, k: int) -> Any:
    def build(matrices: Tensor) -> Tensor:
        if matrices.ndim < 2:
            raise ValueError(f"a triangle is taken of matrices, not of the shape {matrices.shape}")
        return ops.where(ops.apply(comparison, _diagonals(*matrices.shape[-2:]), k), matrices, False)

    return operate(build, x)


def tril(x: Any, /, *, k: int = 0) -> Any:
    """Each matrix, with zeros above the diagonal that is `k` above the main one."""
    return _triangle(x, "less_equal", k)


def triu(x: Any, /, *, k: int = 0) -> Any:
    """Each matrix, with zeros below the diagonal that is `k` above the main one."""
    return _triangle(x, "greater_equal", k)


def random(seed: Any, shape: Any, *, start: int = 0, device: Any = None) -> Any:
    """Uniform float32 in [0, 1): element i is what `ck.random(seed, start + i)` gives in a kernel."""
    sizes, first = as_shape(shape), operator.index(start)

    def build(key: Tensor) -> Tensor:
        counters = _counting(math.prod(sizes))
        counters = counters if fits(INT32, first, first + counters.size) else ops.astype(counters, INT64)
        return ops.uniform(ops.broadcast_to(key, sizes), ops.reshape(counters + first, sizes))

    is_wide = isinstance(seed, int) and not fits(INT32, seed, seed)
    return _create(build, device, np.uint64(seed % 2**64) if is_wide else seed)
