"""The argument that `grad` differentiates: the caller's own memory, seen with a gradient."""

from caulk._graph.nodes import ops
from caulk._graph.nodes.origins import differentiated_as, variable
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.nodes.updates import Selection
from caulk._graph.tracing.memory import Memory, Place
from caulk._graph.tracing.traced import Traced
from caulk._runtime.layout import Layout


class Variable(Memory):
    """Values are read from, and written to, the memory that it stands for, whatever else shares that.

    Only gradients differ. They go to `leaf`, the elements' first values, past any later writes.
    """

    def __init__(self, given: Traced) -> None:
        self._memory, self._layout = given._memory, given._layout
        self.dtype, self.size, self.history = given.dtype, given._memory.size, given._memory.history
        self._followed = len(self.history)
        self._shadow: Memory | None = None  # it takes the same writes; its values are never computed
        first, end = self._layout.extent()
        self._span = self._layout if self._layout.is_packed else Layout((end - first,), (1,), first)
        self.leaf = variable(given._view(self._span)._tensor)
        self._unwritten = Memory(self.leaf)

    def read(self, layout: Layout) -> Tensor:
        if not self._is_written():
            return self._unwritten.read(self._in_span(layout))
        return differentiated_as(self._memory.read(layout), self._up_to_date().read(layout))

    def gather(self, chosen: Selection) -> Tensor:
        if not self._is_written():
            return self._unwritten.gather(chosen._replace(start=self._in_span(chosen.start)))
        return differentiated_as(self._memory.gather(chosen), self._up_to_date().gather(chosen))

    def write(self, place: Place, values: Tensor) -> None:
        self._memory.write(place, values)

    def gradient(self, gradient_of_leaf: Tensor) -> Tensor:
        return Memory(gradient_of_leaf).read(self._in_span(self._layout))

    def _in_span(self, layout: Layout) -> Layout:
        return layout._replace(offset=layout.offset - self._span.offset)

    def _is_written(self) -> bool:
        return self._shadow is not None or len(self.history) > self._followed

    def _up_to_date(self) -> Memory:
        if self._shadow is None:
            self._shadow = Memory(ops.full((self.size,), 0, self.dtype))
            self._shadow.write(self._span, self.leaf)
        for place, values in self.history[self._followed :]:
            self._shadow.write(place, values)
        self._followed = len(self.history)
        return self._shadow
