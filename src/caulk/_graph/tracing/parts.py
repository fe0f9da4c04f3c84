"""The real and imaginary parts of a complex array, as views that can be written through."""

from typing import Any

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.nodes.updates import Selection, overwritten
from caulk._graph.tracing.memory import Memory, Place
from caulk._graph.tracing.traced import Traced
from caulk._lang.dtypes import real_dtype
from caulk._runtime.array.array import Array, TooLargeError
from caulk._runtime.array.function_tracing import current_trace
from caulk._runtime.layout import MOST_ELEMENTS, Layout

_NAMES = "real", "imag"


class Parts(Memory):
    """Complex memory, seen as twice as many floats."""

    def __init__(self, whole: Memory) -> None:
        self._whole, self.history = whole, whole.history
        self.dtype, self.size = real_dtype(whole.dtype), 2 * whole.size

    def read(self, layout: Layout) -> Tensor:
        shape, strides, offset = layout
        if any(stride % 2 and size > 1 for size, stride in zip(shape, strides, strict=True)):
            return self._interleaved().viewed(layout)
        numbers = Layout(shape, tuple(each // 2 for each in strides), offset // 2)
        return ops.apply(_NAMES[offset % 2], self._whole.read(numbers))

    def gather(self, chosen: Selection) -> Tensor:
        return Memory(self._interleaved()).gather(chosen)

    def write(self, place: Place, values: Tensor) -> None:
        pairs = overwritten(self._interleaved(), place, values)
        self._whole.write(Layout.packed((self._whole.size,)), ops.from_parts(pairs[:, 0], pairs[:, 1]))

    def _interleaved(self) -> Tensor:
        numbers = self._whole.read(Layout.packed((self._whole.size, 1)))
        return ops.concat([ops.apply(name, numbers) for name in _NAMES], 1)


def part_of(x: Any, name: str) -> Any:
    shape, strides, offset = x._layout
    layout = Layout(shape, tuple(2 * each for each in strides), 2 * offset + _NAMES.index(name))
    if layout.extent()[1] > MOST_ELEMENTS:
        raise TooLargeError(f"a view of this array's parts would span over {MOST_ELEMENTS:,}; use ops.{name}")
    if (trace := current_trace.get()) is None and isinstance(x, Array):
        return Array(x.device, x._allocation, real_dtype(x.dtype), layout)
    seen = x if trace is None else trace.stand_in(x)
    return Traced(seen._trace, Parts(seen._memory), layout, seen._has_gradient)
