"""New arrays. Inside `jit` they take no memory unless something needs them there."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.tracing.eager import operate
from caulk._graph.tracing.traced import Traced
from caulk._lang.dtypes import (
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    as_dtype,
    as_element_dtype,
    fits,
    float_for,
    is_complex,
    real_dtype,
)
from caulk._runtime.array import exporting, importing
from caulk._runtime.array.device import device as open_device
from caulk._runtime.array.function_tracing import current_trace
from caulk._runtime.layout import MOST_ELEMENTS, as_shape
from caulk.ops._typing import AnyArray, Array, ArrayLike, DeviceLike, DTypeLike, Shape

__all__ = [
    "arange",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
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
_Number = complex | np.generic | AnyArray
_Real = float | np.integer[Any] | np.floating[Any]


def _create(build: Callable[..., Tensor], device: Any, *operands: Any) -> Array:
    return operate(build, *operands, device=None if device is None else open_device(device))


def _on_host(number: Any) -> Any:
    return number.item() if isinstance(number, Array) else number


def _counting(count: int) -> Tensor:
    if count > MOST_ELEMENTS:
        raise ValueError(f"an array holds at most {MOST_ELEMENTS:,} elements, not {count:,}")
    return ops.arange(count)


def asarray(
    obj: object,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Array:
    """An array on a device. Python's floats become float32, and its integers int32 if they fit.

    `copy=True` always copies, and with `copy=False` the need to is a `ValueError`.
    """
    wanted = None if dtype is None else as_element_dtype(dtype)
    if isinstance(obj, Array | Traced):
        moved = obj.to(device) if device is not None and isinstance(obj, Array) else obj
        found = moved.astype(obj.dtype if wanted is None else wanted, copy=bool(copy) and moved is obj)
        if copy is False and found is not obj:
            raise ValueError("an array cannot change its dtype or its device without a copy")
        return cast(Array, found)
    if copy is False:
        raise ValueError(f"a {type(obj).__name__} cannot go to a device without a copy")
    if inner := list(_arrays_within(obj)):
        is_wide = any(real_dtype(each.dtype) == FLOAT64 for each in inner)
        return _stacked(obj, wanted, device or inner[0].device, is_wide)
    data = np.asarray(obj, wanted)
    if dtype is None and not isinstance(obj, np.ndarray | np.generic):
        if data.dtype in (FLOAT64, COMPLEX128):
            data = data.astype(FLOAT32 if data.dtype == FLOAT64 else COMPLEX64)
        elif data.dtype == INT64 and fits(INT32, int(data.min(initial=0)), int(data.max(initial=0))):
            data = data.astype(INT32)
    if current_trace.get() is None:
        return open_device(device).array(data)
    return _create(lambda x: x, device, data)


def _arrays_within(obj: object) -> Iterator[Array | Traced]:
    if isinstance(obj, Array | Traced):
        yield obj
    elif isinstance(obj, list | tuple) and not set(map(type, obj)) <= {int, float, bool}:
        for each in obj:
            yield from _arrays_within(each)


def _stacked(items: Any, dtype: DTypeLike | None, device: DeviceLike, is_wide: bool) -> Array:
    """Python's floats are float64 if one of the arrays `is_wide`."""

    def build(*tensors: Tensor) -> Tensor:
        if len({each.shape for each in tensors}) > 1:
            raise ValueError(f"the shapes {[each.shape for each in tensors]} do not make one array")
        return ops.concat([each[None] for each in tensors])

    def converted(item: Any) -> Array:
        if isinstance(item, list | tuple) and list(_arrays_within(item)):
            return _stacked(item, dtype, device, is_wide)
        is_kept = isinstance(item, Array | Traced) or not is_wide
        return asarray(item if is_kept else np.asarray(item), dtype=dtype, device=device)

    return _create(build, device, *map(converted, items))


def from_dlpack(x: object, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Array:
    """`ck.from_dlpack`. `copy=True` always copies, and with `copy=False` the need to is a `BufferError`."""
    found = importing.from_dlpack(x, device=device)
    is_shared = found is x or (not isinstance(x, Array) and found._allocation in exporting.shared)
    if copy is False and not is_shared and found.size:
        raise BufferError(f"this array cannot go to {found.device.spec} without a copy")
    return found.copy() if copy and is_shared else found


def full(
    shape: Shape, fill_value: _Number, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Array:
    """An array of one value, whose dtype is by default the value's."""
    if isinstance(fill_value, Array | Traced | np.ndarray):
        filler, sizes = asarray(fill_value, dtype=dtype, device=device), as_shape(shape)
        return _create(lambda each: ops.broadcast_to(each, sizes), device, filler)
    chosen = ops.result_type(fill_value) if dtype is None else as_dtype(dtype)
    sizes, value = as_shape(shape), ops.known_value(ops.full((), fill_value, chosen))
    return _create(lambda number: ops.broadcast_to(number, sizes), device, value)


def empty(shape: Shape, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """An array whose contents are arbitrary, float32 by default."""
    if current_trace.get() is not None:
        return zeros(shape, dtype=dtype, device=device)
    return open_device(device).empty(shape, FLOAT32 if dtype is None else dtype)


def zeros(shape: Shape, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """An array of zeros, float32 by default."""
    if dtype is not None and as_element_dtype(dtype).names and current_trace.get() is None:
        return open_device(device).zeros(shape, dtype)
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """An array of ones, float32 by default."""
    return full(shape, 1.0, dtype=dtype, device=device)


def _like(x: AnyArray, dtype: DTypeLike | None, device: DeviceLike | None) -> dict[str, Any]:
    return {
        "dtype": x.dtype if dtype is None else dtype,
        "device": x.device if device is None and isinstance(x, Array) else device,
    }


def full_like(
    x: AnyArray, /, fill_value: _Number, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Array:
    """`full`, with the shape of `x`, and by default its dtype and device."""
    return full(x.shape, fill_value, **_like(x, dtype, device))


def empty_like(x: AnyArray, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """`empty`, with the shape of `x`, and by default its dtype and device."""
    return empty(x.shape, **_like(x, dtype, device))


def zeros_like(x: AnyArray, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """`zeros`, with the shape of `x`, and by default its dtype and device."""
    return zeros(x.shape, **_like(x, dtype, device))


def ones_like(x: AnyArray, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Array:
    """`ones`, with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype=dtype, device=device)


def arange(
    start: _Real,
    /,
    stop: _Real | None = None,
    step: _Real = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """The numbers from `start`, `step` apart, that come before `stop`."""
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(_on_host, (start, stop, step))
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
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` numbers evenly spaced from `start` to `stop`."""
    start, stop = _on_host(start), _on_host(stop)
    is_real = not np.iscomplexobj(start - stop)
    chosen = (FLOAT32 if is_real else COMPLEX64) if dtype is None else as_dtype(dtype)
    if float_for(chosen) != chosen or not (is_real or is_complex(chosen)):
        raise TypeError(f"linspace gives {'floats' if is_real else 'complex numbers here'}, not {chosen}")
    first, last = (float(each.real) if is_real else complex(each) for each in (start, stop))

    def build() -> Tensor:
        positions, gaps = _counting(as_shape(num)[0]), max(num - endpoint, 1)
        values = ops.widened(ops.astype(positions, FLOAT64 if real_dtype(chosen) == FLOAT64 else FLOAT32))
        return ops.astype(ops.where(positions < gaps, values * ((last - first) / gaps) + first, last), chosen)

    return _create(build, device)


def _diagonals(rows: int, columns: int) -> Tensor:
    return ops.arange(columns) - ops.arange(rows)[:, None]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Array:
    """Ones on the diagonal that is `k` above the main one."""
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    chosen = FLOAT32 if dtype is None else dtype
    return _create(lambda: ops.astype(ops.apply("equal", _diagonals(*shape), k), chosen), device)


def _triangle(x: Any, comparison: str, k: int) -> Array:
    def build(matrices: Tensor) -> Tensor:
        if matrices.ndim < 2:
            raise ValueError(f"a triangle is taken of matrices, not of the shape {matrices.shape}")
        return ops.where(ops.apply(comparison, _diagonals(*matrices.shape[-2:]), k), matrices, False)

    return operate(build, x)


def tril(x: ArrayLike, /, *, k: int = 0) -> Array:
    """Each matrix, with zeros above the diagonal that is `k` above the main one."""
    return _triangle(x, "less_equal", k)


def triu(x: ArrayLike, /, *, k: int = 0) -> Array:
    """Each matrix, with zeros below the diagonal that is `k` above the main one."""
    return _triangle(x, "greater_equal", k)


def random(
    seed: int | np.integer[Any] | AnyArray, shape: Shape, *, start: int = 0, device: DeviceLike | None = None
) -> Array:
    """Uniform float32 in [0, 1): element i is what `ck.random(seed, start + i)` gives in a kernel."""
    sizes, first = as_shape(shape), operator.index(start)

    def build(key: Tensor) -> Tensor:
        counters = _counting(math.prod(sizes))
        counters = counters if fits(INT32, first, first + counters.size) else ops.astype(counters, INT64)
        return ops.uniform(ops.broadcast_to(key, sizes), ops.reshape(counters + first, sizes))

    is_wide = isinstance(seed, int) and not fits(INT32, seed, seed)
    return _create(build, device, np.uint64(seed % 2**64) if is_wide else seed)
