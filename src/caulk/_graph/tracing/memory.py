"""Memory as a trace sees it: a succession of versions, which every view of it reads and writes."""

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Gather, Source, Tensor, Update
from caulk._graph.nodes.updates import Selection, overwritten, update
from caulk._lang.dtypes import DType
from caulk._runtime.layout import Layout
from caulk._runtime.submission.pool import Allocation

Place = Layout | Selection


class Memory:
    """That of a computed value. A layout counts the value's elements in order."""

    def __init__(self, value: Tensor) -> None:
        self.version, self.dtype, self.size = value, value.dtype, value.size
        self.history: list[tuple[Place, Tensor]] = []

    def read(self, layout: Layout) -> Tensor:
        if self.version.shape == layout.shape and layout.is_packed:
            return self.version
        if (direct := self.version.layout.through(layout)) is not None:
            return self.version.viewed(direct)
        return self._in_order().viewed(layout)

    def gather(self, chosen: Selection) -> Tensor:
        start, indexes, length, stride = chosen
        return Gather(start.shape, self.dtype, (self._in_order().viewed(start), indexes), length, stride)

    def write(self, place: Place, values: Tensor) -> None:
        self.history.append((place, values))
        self.version = overwritten(self.version, place, values)

    def _in_order(self) -> Tensor:
        self.version = self.version if self.version.is_reshape else ops.copy(self.version)
        return self.version


class Buffer(Memory):
    """Memory that outlasts the trace, so that writes to it must really happen."""

    def __init__(self, allocation: Allocation, dtype: DType, size: int) -> None:
        super().__init__(Source((size,), dtype, (), allocation, 0))
        self._allocation = allocation
        self._sources: dict[Layout, Tensor] = {}
        self._is_read = False  # since the last write

    @property
    def is_written(self) -> bool:
        return isinstance(self.version, Update)

    def read(self, layout: Layout) -> Tensor:
        if not self.is_written:  # a node for just these elements, which need not be seen as a view
            if layout not in self._sources:
                self._sources[layout] = Source.of(self._allocation, self.dtype, layout)
            return self._sources[layout]
        if self._was_last_written(layout):
            return self.version.inputs[1].inputs[0]
        return self._in_order().viewed(layout)

    def write(self, place: Place, values: Tensor) -> None:
        self.history.append((place, values))
        replaces = isinstance(place, Layout) and self._was_last_written(place) and not self._is_read
        self.version = update(self.version.inputs[0] if replaces else self.version, place, values)
        self._is_read = self._is_read and not values.size

    def _was_last_written(self, layout: Layout) -> bool:
        last = self.version
        return isinstance(last, Update) and last.inputs[1].is_copy and last.place == layout

    def _in_order(self) -> Tensor:
        self._is_read = True
        return self.version
