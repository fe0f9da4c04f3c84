"""Runs a graph: one launch a cluster, with each buffer reused once its last reader has started."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from caulk._graph import ops
from caulk._graph.fusion import Cluster, find_clusters
from caulk._graph.launching import launch_cluster
from caulk._graph.partial_sums import join_before_adding
from caulk._graph.tensor import Tensor
from caulk._runtime.array import Array
from caulk._runtime.compiler import is_debugging
from caulk._runtime.device import Device
from caulk._runtime.layout import Layout
from caulk._runtime.overlapping import run_independently
from caulk._runtime.pool import Allocation
from caulk._target import Feature

_RESERVED_BINDINGS = 1  # the one that faults are reported through


def overlap(a: Array, b: Array) -> bool:
    """Whether the stretches of memory that the two span have anything in common."""
    if a._allocation is not b._allocation or not a.size or not b.size:
        return False
    first, end = zip(
        *([at * each.dtype.itemsize for at in each._layout.extent()] for each in (a, b)), strict=True
    )
    return bool(max(first) < min(end))


class _Buffers:
    """The pool cannot reuse what a recording holds on to, so the graph reuses its buffers itself."""

    def __init__(
        self, device: Device, given: Mapping[Tensor, Array], places: Mapping[Tensor, Tensor]
    ) -> None:
        self.arrays = dict(given)
        self._places = places
        self._device = device
        self._own: set[Tensor] = set()
        self._free: list[Allocation] = []

    def destination(self, node: Tensor) -> Array:
        if node in self._places:
            self.destination(self._places[node].base)
            return self.view(self._places[node])
        if node not in self.arrays:
            self.arrays[node] = self._allocate(node)
            self._own.add(node)
        return self.arrays[node]

    def _allocate(self, node: Tensor) -> Array:
        needed = node.size * node.dtype.itemsize
        fitting = [each for each in self._free if needed <= each.size <= 4 * needed + 256]
        if not fitting:
            return self._device.empty(node.shape, node.dtype)
        best = min(reversed(fitting), key=lambda each: each.size)  # the newest is likeliest to be in cache
        self._free.remove(best)
        return Array(self._device, best, node.dtype, Layout.packed(node.shape))

    def release(self, node: Tensor) -> None:
        if node in self._own:
            self._own.remove(node)
            self._free.append(self.arrays.pop(node)._allocation)

    def view(self, tensor: Tensor) -> Array:
        node = tensor.base
        if not tensor.size:
            return self._device.empty(tensor.shape, tensor.dtype)
        if node.kind in ("scalar", "range") and node not in self.arrays:
            data = node.detail if node.kind == "scalar" else np.arange(node.size, dtype=node.dtype)
            self.arrays[node] = self._device.array(data)
        base: Array = self.arrays.get(node, node.detail)
        if tensor is node:
            return base
        return base._view(tensor.layout._replace(offset=base._offset + tensor.layout.offset))


class Schedule:
    """The clusters that compute some outputs on one device, ready to run any number of times."""

    def __init__(self, device: Device, outputs: list[Tensor]) -> None:
        self._device, target = device, device.target
        if target.schedule == "large":
            join_before_adding(outputs)
        self._results: list[Tensor] = []  # each is all of a node of its own
        self._kept: set[Tensor] = set()
        for output in outputs:
            is_own = output.is_reshape and output.base.kind not in ("array", "scalar", "range")
            self._results.append(output if is_own and output.base not in self._kept else ops.copy(output))
            self._kept.add(self._results[-1].base)
        clusters = find_clusters(
            self._results,
            target.limits.storage_buffers - _RESERVED_BINDINGS,
            Feature.WARP_MATRIX in target.features,
        )
        self._readers = Counter(node for cluster in clusters for node in cluster.reads)
        self._inputs = [node for node in self._readers if node.kind == "array"]
        self._places: dict[Tensor, Tensor] = {}  # nodes that are written straight into a concatenation
        needless = set(self._place_pieces(clusters))
        self.clusters = [
            each
            for each in clusters
            if each.root.kind not in ("concat", "part") and each.root not in needless
        ]

    def _place_pieces(self, clusters: list[Cluster]) -> list[Tensor]:
        """Gives the pieces that need not be copied, because their source can be written in their place."""
        alone = {cluster.root for cluster in clusters if len(cluster.nodes) == 1}
        needless = []
        for whole in (cluster.root for cluster in clusters if cluster.root.kind == "concat"):
            for piece, layout in zip(whole.inputs, whole.detail, strict=True):
                source = piece.inputs[0].base
                takes_views = source.kind == "fold" or (
                    source.kind == "part" and source.inputs[0].detail.takes_views
                )
                is_only_copied = self._readers[source] == 1 and source not in self._kept and piece in alone
                direct = layout.reshaped(source.shape) if piece.inputs[0].is_reshape else None
                if takes_views and is_only_copied and direct is not None:
                    self._places[source] = whole.viewed(direct)
                    needless.append(piece)
                else:
                    self._places[piece] = whole.viewed(layout)
        return needless

    def run(
        self, into: Mapping[int, Array] | None = None, inputs: Mapping[Tensor, Array] | None = None
    ) -> list[Array]:
        """`inputs` has packed arrays to read in place of those that some nodes were traced with."""
        into, buffers = into or {}, _Buffers(self._device, inputs or {}, self._places)
        copied = []
        for position, result in enumerate(self._results):
            node = result.base
            if position in into and self._can_write(node, into[position], buffers):
                buffers.arrays[node] = into[position].reshape(node.shape)
            else:
                buffers.arrays[node] = self._device.empty(node.shape, node.dtype)
                copied += [position] * (position in into)
        readers = self._readers.copy()
        replacing = {self._results[position].base for position in into if position not in copied}
        for batch in self._independent_batches(replacing):
            run_independently(self._device._queue, [partial(_launch, cluster, buffers) for cluster in batch])
            for node in (node for cluster in batch for node in cluster.reads):
                readers[node] -= 1
                if not readers[node]:
                    buffers.release(node)
        for position in copied:
            into[position][...] = buffers.view(self._results[position])
        return [into[at] if at in into else buffers.view(result) for at, result in enumerate(self._results)]

    def _independent_batches(self, replacing: set[Tensor]) -> Iterator[list[Cluster]]:
        """The clusters in order, in runs that may overlap. `replacing` nodes may overwrite inputs."""
        # With few bindings, a launch may copy whole buffers to and fro. And a validation layer takes two
        # writes to different parts of one buffer for a race.
        target = self._device.target
        may_overlap = (
            target.schedule == "large" and target.limits.storage_buffers >= 16 and not is_debugging()
        )
        batch: list[Cluster] = []
        written: set[Tensor] = set()
        for cluster in self.clusters:
            own = cluster.root.detail.outputs if cluster.root.kind == "call" else cluster.stored
            writes = {self._places[node].base if node in self._places else node for node in own}
            is_apart = may_overlap and written.isdisjoint(cluster.reads) and replacing.isdisjoint(writes)
            if batch and not is_apart:
                yield batch
                batch, written = [], set()
            batch.append(cluster)
            written |= writes
        yield batch

    def _can_write(self, node: Tensor, array: Array, buffers: _Buffers) -> bool:
        """Whether `node` can go straight into `array`, which the graph may also read."""
        if not array._layout.is_packed and (self._readers[node] or node.kind in ("concat", "part")):
            return False
        if array._layout.reshaped(node.shape) is None:
            return False
        aliases = {each for each in self._inputs if overlap(buffers.view(each), array)}
        is_written = node.kind in ("concat", "part")  # at some time that the list of clusters does not show
        for cluster in self.clusters:
            is_writer = node in cluster.nodes
            is_written |= is_writer
            if is_written and not aliases.isdisjoint(cluster.reads):
                views = (each for user in cluster.nodes for each in user.inputs if each.base in aliases)
                clashes = [view for each in views if each.size and overlap(view := buffers.view(each), array)]
                if clashes and not (is_writer and _replaces_in_place(cluster, clashes, array)):
                    return False
        return True


def _launch(cluster: Cluster, buffers: _Buffers) -> None:
    if cluster.root.kind == "call":
        call = cluster.root.detail
        call.launch(*map(buffers.view, cluster.root.inputs), *map(buffers.destination, call.outputs))
    else:
        launch_cluster(cluster, {node: buffers.destination(node) for node in cluster.stored}, buffers.view)


def _replaces_in_place(cluster: Cluster, read: list[Array], written: Array) -> bool:
    """An element may replace the very one that it was computed from."""
    return all(node.kind == "map" and node.size == written.size for node in cluster.nodes) and all(
        (each._layout.runs(), each._offset, each.dtype)
        == (written._layout.runs(), written._offset, written.dtype)
        for each in read
    )


def evaluate(device: Device, outputs: list[Tensor], into: Mapping[int, Array] | None = None) -> list[Array]:
    """Starts the work, and gives a packed array of its own for each output.

    `into` supplies arrays for some outputs, by position. They may be strided, and may overlap what the graph
    reads: every output is computed from the data as it was before.
    """
    return Schedule(device, outputs).run(into)
