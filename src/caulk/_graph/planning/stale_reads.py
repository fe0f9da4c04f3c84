"""Which reads a write in place would spoil."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from caulk._graph.nodes.tensor import Tensor, Update
from caulk._graph.planning.fusion import Cluster
from caulk._graph.planning.versions import Versions
from caulk._runtime.layout import Layout


class Read(NamedTuple):
    age: int
    turn: int  # the position of the cluster that reads
    node: Tensor
    layout: Layout  # in the node


class StaleReads:
    """Finds, write by write, the reads still to come that expect what the write replaces."""

    def __init__(self, versions: Versions, clusters: Sequence[Cluster]) -> None:
        self._versions = versions
        self._later: defaultdict[Hashable, list[Read]] = defaultdict(list)  # the oldest version's last
        self._open: defaultdict[Hashable, list[Read]] = defaultdict(list)
        updated = set(map(versions.memory_of, versions.overwritten))
        for turn, cluster in enumerate(clusters if updated else ()):
            for user in cluster.nodes:
                for position, each in enumerate(user.inputs):
                    memory = versions.memory_of(each.base)
                    if memory in updated and each.size and each.base not in cluster.nodes:
                        read = Read(versions.age_of(each.base), turn, each.base, user.reach(position))
                        self._later[memory].append(read)
        for reads in self._later.values():
            reads.sort(key=lambda read: -read.age)

    def spoilt_by(self, update: Update, turn: int) -> list[Read]:
        """Those from this turn on. Updates of one memory must be asked about in order."""
        versions, memory = self._versions, self._versions.memory_of(update)
        later = self._later[memory]
        while later and later[-1].age < versions.age_of(update):
            self._open[memory].append(later.pop())
        self._open[memory] = [read for read in self._open[memory] if read.turn >= turn]
        first, end = versions.place_in_memory(update, update.region).extent()
        extents = (versions.place_in_memory(read.node, read.layout).extent() for read in self._open[memory])
        return [
            read
            for read, (low, high) in zip(self._open[memory], extents, strict=True)
            if low < end and first < high
        ]

    def take(self, node: Tensor) -> Iterator[Read]:
        """All the reads of a node that are still to come, which are then no longer watched."""
        memory = self._versions.memory_of(node)
        reads = self._open[memory]
        self._open[memory] = [read for read in reads if read.node is not node]
        return (read for read in reads if read.node is node)
