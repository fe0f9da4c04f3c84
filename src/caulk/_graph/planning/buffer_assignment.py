"""The arrays that hold a graph's nodes while its launches are made."""

from collections.abc import Iterable, Sequence

import numpy as np

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Constant, Range, Scalar, Source, Tensor, Update
from caulk._graph.planning.fusion import Cluster
from caulk._graph.planning.launching import launch_cluster
from caulk._graph.planning.schedule import Schedule
from caulk._runtime.array.array import ALIGNMENT, Array
from caulk._runtime.array.device import Device
from caulk._runtime.layout import Layout


class Buffers:
    def __init__(self, device: Device, schedule: Schedule) -> None:
        self._device, self._schedule = device, schedule
        self._arrays: dict[Tensor, Array] = {}
        self._saved: dict[Tensor, Array] = {}  # versions that their own memory no longer holds
        self._readers = schedule.readers.copy()

    def destination(self, node: Tensor) -> Array:
        if node in self._schedule.places:
            place = self._schedule.places[node]
            return _seen_as(self._whole(place.base), place.layout)
        return self._whole(node)

    def view(self, tensor: Tensor) -> Array:
        if not tensor.size:
            return self._device.empty(tensor.shape, tensor.dtype)
        node = tensor.base
        return _seen_as(self._saved[node] if node in self._saved else self._whole(node), tensor.layout)

    def finish_reading(self, nodes: Iterable[Tensor]) -> None:
        """Lets the pool have a node's memory back after its last reader."""
        for node in nodes:
            self._readers[node] -= 1
            if not self._readers[node] and node not in self._schedule.kept:
                self._arrays.pop(node, None)

    def save(self, node: Tensor, layouts: Sequence[Layout]) -> None:
        """Copies as much of a node as the layouts span, for its remaining readers."""
        firsts, ends = zip(*(layout.extent() for layout in layouts), strict=True)
        first, end, whole = min(firsts), max(ends), self._whole(node)
        before = (whole._offset + first) % ALIGNMENT
        copy = self._device.empty(before + end - first, node.dtype)
        copy[before:] = _seen_as(whole, Layout((end - first,), (1,), first))
        self._saved[node] = copy._view(Layout((1,), (1,), before - first))

    def _whole(self, node: Tensor) -> Array:
        """An array that starts where the node's elements do."""
        if isinstance(node, Update):
            node = self._schedule.versions.first_of(node)
        if node not in self._arrays:
            self._arrays[node] = self._provide(node)
        return self._arrays[node]

    def _provide(self, node: Tensor) -> Array:
        device = self._device
        if isinstance(node, Source):
            return Array(device, node.allocation, node.dtype, node.layout._replace(offset=node.offset))
        if isinstance(node, Constant):
            return device.array(node.data)
        if isinstance(node, Range):
            return device.array(np.arange(node.size, dtype=node.dtype))
        if isinstance(node, Scalar) and node.slot is None:
            return device.array(node.value)
        array = device.empty(node.shape, node.dtype)
        if isinstance(node, Scalar):
            copy = ops.copy(node)
            launch_cluster(Cluster.of(copy), {copy: array}, self.view)
        return array


def _seen_as(whole: Array, layout: Layout) -> Array:
    return whole._view(layout._replace(offset=whole._offset + layout.offset))
