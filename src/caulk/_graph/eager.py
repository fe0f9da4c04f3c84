"""Array operators and `matmul`: each traces a small graph and runs it at once."""

from typing import Any

import numpy as np

from caulk._graph import ops
from caulk._graph.execution import evaluate
from caulk._graph.tensor import Tensor, from_array, in_order
from caulk._lang.dtypes import as_dtype
from caulk._runtime.array import Array
from caulk._runtime.device import Device
from caulk._runtime.device import device as open_device

_PRECISIONS = (None, "tf32")


def _device_of(operands: tuple[Any, ...]) -> Device:
    devices = list(dict.fromkeys(each.device for each in operands if isinstance(each, Array)))
    if len(devices) > 1:
        raise ValueError(f"these arrays are on both {devices[0]} and {devices[1]}; move one with .to(device)")
    return devices[0] if devices else open_device()


def _traced(device: Device, operand: Any) -> Any:
    if isinstance(operand, np.ndarray | list | tuple):
        operand = device.array(operand)
    return from_array(operand) if isinstance(operand, Array) else operand


def _store(destination: Array, value: Tensor) -> None:
    while value.ndim > destination.ndim and value.shape[0] == 1:
        value = value[0]
    value = ops.broadcast_to(ops.astype(value, destination.dtype), destination.shape)
    nodes = in_order([value])
    aliases = {
        node for node in nodes if node.kind == "array" and node.detail._allocation is destination._allocation
    }
    reads = [(node, each) for node in nodes for each in node.inputs if each.base in aliases]
    # An element may replace the very one that it was computed from; any other overlap needs a copy first.
    in_place = value.kind == "map" and all(
        node.kind == "map" and node.shape == destination.shape and _lies_on(each, destination)
        for node, each in reads
    )
    if aliases and not (in_place and all(node.kind != "matmul" for node in nodes)):
        value = from_array(evaluate(destination.device, [value])[0])
    evaluate(destination.device, [value], {0: destination})


def _lies_on(view: Tensor, array: Array) -> bool:
    return (
        view.layout.runs() == array._layout.runs()
        and view.base.detail._offset + view.layout.offset == array._offset
    )


def _operation(name: str, *operands: Any) -> Tensor:
    if name != "matmul":
        return ops.apply(name, *operands)
    if not all(isinstance(each, Tensor) for each in operands):
        raise ValueError("a number cannot be multiplied as a matrix; use *")
    return ops.matmul(*operands)


def compute(name: str, *operands: Any) -> Any:
    """What `Array`'s operators call. "assign" and "update" write to their first operand."""
    if name == "update":
        destination, name, other = operands
        operands = (destination, other)
    else:
        destination = None
    if not all(
        isinstance(each, Array | np.ndarray | np.generic | int | float | list | tuple) for each in operands
    ):
        return NotImplemented
    device = _device_of(operands)
    if name == "assign":
        return _store(operands[0], from_array(operands[1]))
    result = _operation(name, *(_traced(device, operand) for operand in operands))
    if destination is None:
        return evaluate(device, [result])[0]
    if result.shape != destination.shape:
        raise ValueError(f"a result of shape {result.shape} cannot be stored in place in {destination.shape}")
    if _rank(result.dtype) > _rank(destination.dtype):
        raise TypeError(
            f"a result of {result.dtype} cannot be stored in place in an array of {destination.dtype}"
        )
    _store(destination, result)
    return destination


def _rank(dtype: np.dtype[Any]) -> int:
    return {"b": 0, "u": 1, "i": 1}.get(dtype.kind, 2)


def matmul(a: Any, b: Any, out: Any = None, precision: str | None = None) -> Any:
    """The matrix product, batched and broadcast as in NumPy, and summed in at least float32 or int32.

    Operands are Caulk or NumPy arrays. The result is `out` if that is given, and otherwise a new Caulk array
    with NumPy's dtype. `precision="tf32"` allows, but does not require, float32 operands to be rounded.
    """
    if precision not in _PRECISIONS:
        raise ValueError(f"precision must be None or 'tf32', not {precision!r}")
    for name, given in (("a", a), ("b", b), ("out", a if out is None else out)):
        if not isinstance(given, Array | np.ndarray):
            raise TypeError(f"{name} must be an array, not {type(given).__name__}")
    device = _device_of((a, b, out))
    product = ops.matmul(_traced(device, a), _traced(device, b), None if out is None else as_dtype(out.dtype))
    if out is None:
        return evaluate(device, [product])[0]
    if out.shape != product.shape:
        raise ValueError(f"the product has shape {product.shape}, but out has {out.shape}")
    if isinstance(out, Array):
        _store(out, product)
    else:
        out[...] = evaluate(device, [product])[0].numpy()
    return out


Array._compute = staticmethod(compute)
