"""Which nodes are versions of the same memory."""

from collections.abc import Hashable, Sequence

from caulk._graph.nodes.tensor import Source, Tensor, Update
from caulk._runtime.layout import Layout


class Versions:
    """Each `Update` among the nodes is the only one that takes over its input's memory."""

    def __init__(self, nodes: Sequence[Tensor]) -> None:
        self.updates: dict[Tensor, Update] = {}  # by piece
        self.overwritten: set[Tensor] = set()
        self._firsts: dict[Tensor, Tensor] = {}
        self._ages: dict[Tensor, int] = {}
        for update in (each for each in nodes if isinstance(each, Update)):
            earlier = update.inputs[0].base
            self.updates[update.inputs[1]] = update
            self.overwritten.add(earlier)
            self._firsts[update], self._ages[update] = self.first_of(earlier), self.age_of(earlier) + 1

    def first_of(self, node: Tensor) -> Tensor:
        return self._firsts.get(node, node)

    def age_of(self, node: Tensor) -> int:
        """How many writes lie between its memory's first version and it."""
        return self._ages.get(node, 0)

    def memory_of(self, node: Tensor) -> Hashable:
        first = self.first_of(node)
        return first.allocation if isinstance(first, Source) else first

    def is_own(self, node: Tensor) -> bool:
        """Whether the graph computes it, into memory where it stays."""
        return bool(self.first_of(node).inputs) and node not in self.overwritten

    def place_in_memory(self, node: Tensor, layout: Layout) -> Layout:
        first = self.first_of(node)
        return layout._replace(offset=layout.offset + first.offset) if isinstance(first, Source) else layout
