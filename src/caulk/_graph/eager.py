"""Operations on arrays: each builds a small graph, and runs it at once unless a function is being traced."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from caulk._graph import ops
from caulk._graph.execution import evaluate, overlap
from caulk._graph.tensor import Tensor
from caulk._graph.traced import Trace, Traced, fitted
from caulk._kernels.matmul.problem import check_precision
from caulk._lang.dtypes import as_dtype
from caulk._runtime.array import Array
from caulk._runtime.device import Device
from caulk._runtime.driver import Copy
from caulk._runtime.function_tracing import current_trace

_MOST_BYTES_BY_DRIVER = 1 << 20  # a GPU's copy engine can be several times slower than a kernel
_OPERANDS = (Array, Traced, np.ndarray, np.generic, int, float, list, tuple)


def operate(
    build: Callable[..., Any],
    *operands: Any,
    weak: bool = False,
    optional: int = 0,
    as_view: bool = False,
    device: Device | None = None,
) -> Any:
    """What `build` makes of the operands as tensors: an array, or a tuple of them.

    An operand of None stays so if it is among the last `optional`; with `weak`, so does a Python number.
    With `as_view`, a result that only rearranges an array shares its memory.
    """
    trace = current_trace.get() or Trace()
    if device is not None:
        trace.use(device)
    lift = trace.operand if weak else trace.tensor
    required = len(operands) - optional
    built = build(
        *(None if each is None and at >= required else lift(each) for at, each in enumerate(operands))
    )
    tensors = [built] if isinstance(built, Tensor) else list(built)
    if current_trace.get():
        results: list[Any] = [Traced(trace, each) for each in tensors]
    elif as_view and all(each.base.kind == "array" for each in tensors):
        trace.finish()
        results = [_as_array(each) for each in tensors]
    else:
        results = evaluate(trace.finish(), tensors)
    return results[0] if isinstance(built, Tensor) else tuple(results)


def _as_array(view: Tensor) -> Array:
    whole: Array = view.base.detail
    return whole._view(view.layout._replace(offset=whole._offset + view.layout.offset))


def _store(destination: Any, build: Callable[..., Tensor], *operands: Any) -> None:
    trace = current_trace.get() or Trace()
    trace.tensor(destination)
    if (
        isinstance(destination, Array)
        and destination.size
        and any(not step for _, step in destination._layout.runs())
    ):
        raise ValueError("a broadcast array cannot be assigned to, because its elements share memory")
    value = fitted(build(*map(trace.operand, operands)), destination.shape, destination.dtype)
    if isinstance(destination, Traced):
        destination._assign(value)
    elif current_trace.get():
        trace.write(destination, value)
    else:
        evaluate(trace.finish(), [value], {0: destination})


def _assign(destination: Any, value: Any) -> None:
    if isinstance(value, Array) and not current_trace.get() and _is_plain_copy(destination, value):
        to, source, width = destination._allocation, value._allocation, value.dtype.itemsize
        command = Copy(
            to.memory, destination._offset * width, source.memory, value._offset * width, value.nbytes
        )
        value.device._queue.submit(command, (to, source))
    else:
        is_on_device = isinstance(value, Array | Traced)
        _store(destination, lambda x: x, value if is_on_device else np.asarray(value, destination.dtype)[()])


def _converted(array: Array, dtype: Any) -> Any:
    if current_trace.get():
        return operate(lambda x: ops.astype(x, dtype), array)
    result = array.device.empty(array.shape, as_dtype(dtype))
    _assign(result, array)
    return result


def _is_plain_copy(a: Any, b: Array) -> bool:
    is_alike = isinstance(a, Array) and (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
    is_quick = b.device.target.schedule == "cpu" or b.nbytes <= _MOST_BYTES_BY_DRIVER
    return (
        is_alike
        and is_quick
        and b.size > 0
        and a._layout.is_packed
        and b._layout.is_packed
        and not overlap(a, b)
    )


def _in_place(name: str, destination: Tensor, other: Any) -> Tensor:
    result = ops.apply(name, destination, other)
    if result.shape != destination.shape:
        raise ValueError(f"a result of shape {result.shape} cannot be stored in place in {destination.shape}")
    if _rank(result.dtype) > _rank(destination.dtype):
        raise TypeError(
            f"a result of {result.dtype} cannot be stored in place in an array of {destination.dtype}"
        )
    return result


def _rank(dtype: np.dtype[Any]) -> int:
    return {"b": 0, "u": 1, "i": 1}.get(dtype.kind, 2)


def compute(name: str, *operands: Any) -> Any:
    """What `Array`'s operators call. "assign" and "update" write to their first operand."""
    if name == "assign":
        return _assign(*operands)
    if name == "astype":
        return _converted(*operands)
    if not all(isinstance(each, _OPERANDS) for each in (operands[0], operands[-1])):
        return NotImplemented
    if name != "update":
        return operate(partial(ops.apply, name), *operands, weak=True)
    destination, name, other = operands
    _store(destination, partial(_in_place, name), destination, other)
    return destination


def matmul(a: Any, b: Any, out: Any = None, precision: str | None = None) -> Any:
    """The matrix product, batched and broadcast as in NumPy, and summed in at least float32 or int32.

    Operands are Caulk or NumPy arrays. The result is `out` if that is given, and otherwise a new Caulk array
    with NumPy's dtype. `precision="tf32"` allows, but does not require, float32 operands to be rounded.
    """
    check_precision(precision)
    for name, given in (("a", a), ("b", b), ("out", a if out is None else out)):
        if not isinstance(given, Array | Traced | np.ndarray):
            raise TypeError(f"{name} must be an array, not {type(given).__name__}")

    def build(left: Tensor, right: Tensor) -> Tensor:
        product = ops.matmul(left, right, None if out is None else as_dtype(out.dtype), precision)
        if out is not None and out.shape != product.shape:
            raise ValueError(f"the product has shape {product.shape}, but out has {out.shape}")
        return product

    if out is None:
        return operate(build, a, b)
    if isinstance(out, np.ndarray):
        out[...] = operate(build, a, b).numpy()
    else:
        _store(out, build, a, b)
    return out


Array._compute = staticmethod(compute)
