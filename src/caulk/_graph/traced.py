"""What a function under `jit` or `grad` works on: stand-ins for arrays, and the trace that they belong to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from caulk._graph import ops
from caulk._graph.calls import overwritten
from caulk._graph.execution import overlap
from caulk._graph.tensor import Tensor, from_array
from caulk._lang.dtypes import DType, as_dtype
from caulk._runtime.array import Array
from caulk._runtime.device import Device
from caulk._runtime.device import device as open_device
from caulk._runtime.function_tracing import current_trace
from caulk._runtime.layout import Layout, Sizes
from caulk._runtime.operators import Operators
from caulk._runtime.pool import Allocation


def placeholder(shape: Sizes, dtype: DType) -> Tensor:
    """An array that is supplied later."""
    return Tensor("array", shape, dtype)


def fitted(value: Tensor, shape: Sizes, dtype: DType) -> Tensor:
    """`value` as an assignment would store it."""
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0]
    return ops.broadcast_to(ops.astype(value, dtype), shape)


class Trace:
    """Turns operands into tensors. Assignments to arrays are kept in `writes`, which never overlap."""

    def __init__(self, device: Device | None = None) -> None:
        self.created: set[Allocation] = set()  # by the traced function, so not to be changed by a replay
        self.writes: list[tuple[Array, Tensor]] = []
        self._device = device
        self._reads: dict[Any, Tensor] = {}
        self._constants: list[tuple[Tensor, NDArray[Any]]] = []

    @property
    def device(self) -> Device:
        self._device = self._device or open_device()
        return self._device

    def use(self, device: Device) -> None:
        if self._device not in (None, device):
            raise ValueError(
                f"these arrays are on both {self._device} and {device}; move one with .to(device)"
            )
        self._device = device

    @contextmanager
    def active(self) -> Iterator[None]:
        token = current_trace.set(self)
        try:
            yield
        finally:
            current_trace.reset(token)

    def finish(self) -> Device:
        """Uploads the constants, now that the device is known."""
        for node, data in self._constants:
            node.detail = self.device.array(data)
        self._constants.clear()
        return self.device

    def operand(self, given: Any) -> Any:
        """A tensor, unless it is a Python number, which stays weak."""
        if isinstance(given, int | float) and not isinstance(given, np.generic):
            return (
                bool(given)
                if isinstance(given, bool)
                else int(given)
                if isinstance(given, int)
                else float(given)
            )
        return self.tensor(given)

    def tensor(self, given: Any) -> Tensor:
        if isinstance(given, Traced):
            if given._trace is not self:
                raise TypeError(
                    "this value belongs to a call of ck.jit or ck.grad that has ended; return it instead"
                )
            return given._tensor
        if isinstance(given, Array):
            return self._read(given)
        if isinstance(given, np.generic):
            return ops.full((), given, as_dtype(given.dtype))
        if isinstance(given, int | float):
            return ops.full((), given, ops.result_type(self.operand(given)))
        if not isinstance(given, np.ndarray | list | tuple):
            name = "None" if given is None else type(given).__name__
            raise TypeError(f"an array or a number is needed, not {name}")
        data = np.array(given)
        self._constants.append((placeholder(data.shape, as_dtype(data.dtype)), data))
        return self._constants[-1][0]

    def _read(self, array: Array) -> Tensor:
        self.use(array.device)
        if earlier := [write for write in self.writes if overlap(write[0], array)]:
            if (earlier[0][0]._layout, earlier[0][0].dtype) == (array._layout, array.dtype):
                return earlier[0][1]
            span, contents = _merged(array, earlier)
            return ops.copy(contents).viewed(_within(span, array))
        key = array._allocation, array._layout, array.dtype
        return self._reads.setdefault(key, from_array(array))

    def write(self, array: Array, value: Tensor) -> None:
        self.use(array.device)
        earlier = [write for write in self.writes if overlap(write[0], array)]
        self.writes = [write for write in self.writes if not overlap(write[0], array)]
        if any(other._layout != array._layout for other, _ in earlier):
            array, value = _merged(array, [*earlier, (array, value)])
        self.writes.append((array, value))

    def lasting_writes(self) -> list[tuple[Array, Tensor]]:
        return [write for write in self.writes if write[0]._allocation not in self.created]


def _within(span: Array, part: Array) -> Layout:
    return part._layout._replace(offset=part._offset - span._offset)


def _merged(array: Array, writes: list[tuple[Array, Tensor]]) -> tuple[Array, Tensor]:
    """The stretch of memory that holds the array and the writes, and what it holds after them."""
    firsts, ends = zip(array._layout.extent(), *(part._layout.extent() for part, _ in writes), strict=True)
    span = array._view(Layout((max(ends) - min(firsts),), (1,), min(firsts)))
    contents = from_array(span)
    for part, value in writes:
        contents = overwritten(contents, _within(span, part), value)
    return span, contents


class Traced(Operators):
    """Stands for an array inside `jit` or `grad`. It has an array's operators and shape, but no data yet."""

    __slots__ = ("_owner", "_trace", "_value", "_view")

    def __init__(self, trace: Trace, value: Tensor) -> None:
        self._trace, self._value = trace, value
        # A view is worked out from its owner at each use, so that each sees what is assigned to the other.
        self._owner: Traced | None = None
        self._view: Callable[[Tensor], Tensor] = lambda whole: whole

    @property
    def _tensor(self) -> Tensor:
        return self._value if self._owner is None else self._view(self._owner._value)

    @property
    def shape(self) -> Sizes:
        return self._value.shape

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        return self._trace.device

    @property
    def T(self) -> "Traced":
        return self.transpose()

    @property
    def mT(self) -> "Traced":
        return self._viewed(lambda x: ops.moveaxis(x, -1, -2))

    def __repr__(self) -> str:
        return f"<Traced {self.dtype}{list(self.shape)}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-dimensional array has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "Traced":
        return self._viewed(lambda x: x[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._operate("assign", self[key], value)

    def transpose(self, *axes: Any) -> "Traced":
        order = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes
        return self._viewed(lambda x: ops.permute_dims(x, order or range(x.ndim)[::-1]))

    def reshape(self, *shape: Any) -> "Traced":
        return self._viewed(lambda x: ops.reshape(x, shape[0] if len(shape) == 1 else shape))

    def astype(self, dtype: DTypeLike) -> "Traced":
        return Traced(self._trace, ops.astype(self._tensor, dtype))

    def copy(self) -> "Traced":
        return self.astype(self.dtype)

    def numpy(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "inside ck.jit or ck.grad an array has no values yet; choose with ops.where, or return the array"
        )

    __array__ = __bool__ = __int__ = __float__ = __index__ = numpy

    def _operate(self, name: str, *operands: Any) -> Any:
        return Array._compute(name, *operands)

    def _viewed(self, change: Callable[[Tensor], Tensor]) -> "Traced":
        result, owner, view = (
            Traced(self._trace, change(self._tensor)),
            self if self._owner is None else self._owner,
            self._view,
        )
        whole = placeholder(owner.shape, owner.dtype)
        if change(view(whole)).base is whole:
            result._owner, result._view = owner, lambda x: change(view(x))
        return result

    def _assign(self, value: Tensor) -> None:
        owner = self if self._owner is None else self._owner
        layout = self._view(placeholder(owner.shape, owner.dtype)).layout
        owner._value = overwritten(owner._value, layout, value)
