"""What a function under `jit` or `grad` works on: stand-ins for arrays, and the trace that they belong to."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from caulk._errors import UnsupportedError
from caulk._graph.nodes import ops, origins
from caulk._graph.nodes.tensor import Source, Tensor
from caulk._graph.tracing.memory import Buffer, Memory
from caulk._lang.dtypes import DType, as_dtype
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.array.device import device as open_device
from caulk._runtime.array.function_tracing import current_trace, refuse_while_tracing
from caulk._runtime.array.strided import Strided
from caulk._runtime.layout import MOST_ELEMENTS, Layout
from caulk._runtime.submission.pool import Allocation
from caulk._system.scopes import VariableScope


class Trace:
    """Turns operands into tensors, and follows what is written to the memory behind them."""

    def __init__(self, device: Device | None = None) -> None:
        self.created: dict[Allocation, int] = {}  # with their bytes; a replay must not change these
        self._device = device
        self._memories: dict[tuple[Allocation, DType], Memory] = {}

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

    def active(self) -> VariableScope:
        return VariableScope(current_trace, self)

    def launch(self, kernel: Any, size: Any, group: Any, args: tuple[Any, ...]) -> None:
        refuse_while_tracing("launching a kernel directly", "launch it through caulk.ops.call")

    def operand(self, given: Any) -> Any:
        """A tensor, unless it is a Python number, which stays weak."""
        if isinstance(given, int | float | complex) and not isinstance(given, np.generic):
            return ops.as_weak(given)
        return self.tensor(given)

    def tensor(self, given: Any) -> Tensor:
        if isinstance(given, Tensor):
            return given
        if isinstance(given, Traced | Array):
            return self.stand_in(given)._tensor
        if isinstance(given, np.generic):
            return ops.full((), given, as_dtype(given.dtype))
        if isinstance(given, int | float | complex):
            return ops.full((), given, ops.result_type(self.operand(given)))
        return ops.constant(as_data(given))

    def stand_in(self, given: Any) -> "Traced":
        if isinstance(given, Array):
            if given.dtype.names:
                raise TypeError("an array of records cannot be computed with; take a field, as in a['name']")
            self.use(given.device)
            return self.view_of(given._allocation, given.dtype, given._layout)
        if not isinstance(given, Traced):
            return self.result(self.tensor(given))
        if given._trace is not self:
            raise TypeError(
                "this value belongs to a call of ck.jit or ck.grad that has ended, so return it instead; "
                "or the launch function of ops.call encloses it, so make it one of the inputs"
            )
        return given

    def result(self, value: Tensor) -> "Traced":
        return Traced(self, Memory(value), Layout.packed(value.shape))

    def view_of(self, allocation: Allocation, dtype: DType, layout: Layout) -> "Traced":
        return Traced(self, self.memory_of(allocation, dtype), layout)

    def memory_of(self, allocation: Allocation, dtype: DType) -> Memory:
        if (allocation, dtype) not in self._memories:
            size = min(self.created.get(allocation, allocation.size) // dtype.itemsize, MOST_ELEMENTS)
            self._memories[allocation, dtype] = (
                Memory(Source((size,), dtype, (), allocation, 0))
                if allocation in self.created
                else Buffer(allocation, dtype, size)
            )
        return self._memories[allocation, dtype]

    @property
    def touched(self) -> set[Allocation]:
        return {allocation for allocation, _ in self._memories}

    def writes(self) -> dict[Allocation, Tensor]:
        """The last version of each buffer that was written."""
        found = {
            allocation: memory.version
            for (allocation, _), memory in self._memories.items()
            if isinstance(memory, Buffer) and memory.is_written
        }
        if sum(allocation in found for allocation, _ in self._memories) > len(found):
            raise UnsupportedError(
                "memory that is written here is also seen with another dtype",
                hint="For the fields of records, pass a copy of those that are only read.",
            )
        return found


def as_data(given: Any) -> np.ndarray[Any, Any]:
    if not isinstance(given, np.ndarray | list | tuple):
        raise TypeError(
            f"an array or a number is needed, not {'None' if given is None else type(given).__name__}"
        )
    return np.asarray(given)


class Traced(Strided):
    """Stands for an array inside `jit` or `grad`. It has an array's operators and shape, but no data yet."""

    __slots__ = ("_has_gradient", "_layout", "_memory", "_trace", "dtype", "shape")

    def __init__(self, trace: Trace, memory: Memory, layout: Layout, has_gradient: bool = True) -> None:
        self._trace, self._memory, self._layout, self._has_gradient = trace, memory, layout, has_gradient
        self.shape, self.dtype = layout.shape, memory.dtype

    @property
    def _tensor(self) -> Tensor:
        return self._seen(self._memory.read(self._layout))

    def _seen(self, value: Tensor) -> Tensor:
        return value if self._has_gradient else origins.constant(value)

    def _view(self, layout: Layout) -> "Traced":
        return Traced(self._trace, self._memory, layout, self._has_gradient)

    @property
    def device(self) -> Device:
        return self._trace.device

    def __repr__(self) -> str:
        return f"<Traced {self.dtype}{list(self.shape)}>"

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> "Traced":
        if not copy and as_dtype(dtype) == self.dtype:
            return self
        return self._trace.result(ops.astype(self._tensor, dtype))

    def numpy(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "inside ck.jit or ck.grad an array has no values yet; choose with ops.where, or return the array"
        )

    __array__ = __bool__ = __int__ = __float__ = __complex__ = __index__ = numpy
