"""Runs a graph: one launch a cluster, with each buffer reused once its last reader has started."""

from collections import Counter
from collections.abc import Mapping

from caulk._graph import ops
from caulk._graph.fusion import find_clusters
from caulk._graph.launching import launch_cluster
from caulk._graph.tensor import Tensor, in_order
from caulk._runtime.array import Array
from caulk._runtime.device import Device
from caulk._runtime.layout import Layout
from caulk._runtime.pool import Allocation

_RESERVED_BINDINGS = 2  # the result's, and the one that faults are reported through


class _Buffers:
    """The pool cannot reuse what a recording holds on to, so the graph reuses its buffers itself."""

    def __init__(self, device: Device) -> None:
        self.arrays: dict[Tensor, Array] = {}
        self._device = device
        self._free: list[Allocation] = []

    def allocate(self, node: Tensor) -> Array:
        needed = node.size * node.dtype.itemsize
        fitting = [each for each in self._free if needed <= each.size <= 4 * needed + 256]
        if not fitting:
            return self._device.empty(node.shape, node.dtype)
        best = min(fitting, key=lambda each: each.size)
        self._free.remove(best)
        return Array(self._device, best, node.dtype, Layout.packed(node.shape))

    def release(self, node: Tensor) -> None:
        self._free.append(self.arrays.pop(node)._allocation)

    def view(self, tensor: Tensor) -> Array:
        node = tensor.base
        if node.kind == "scalar" and node not in self.arrays:
            self.arrays[node] = self._device.array(node.detail)
        if not tensor.size:
            return self._device.empty(tensor.shape, tensor.dtype)
        base: Array = node.detail if node.kind == "array" else self.arrays[node]
        if tensor is node:
            return base
        return base._view(tensor.layout._replace(offset=base._offset + tensor.layout.offset))


def evaluate(device: Device, outputs: list[Tensor], into: Mapping[int, Array] | None = None) -> list[Array]:
    """Starts the work, and gives a packed array of its own for each output.

    `into` supplies arrays for some outputs, by position. They may be strided, but overlap no input.
    """
    into = into or {}
    readers = Counter(each.base for node in in_order(outputs) for each in node.inputs)
    buffers, results = _Buffers(device), list[Tensor]()
    for position, output in enumerate(outputs):
        is_own = output.is_reshape and output.base.kind not in ("array", "scalar")
        is_own = is_own and all(output.base is not other.base for other in results)
        if position in into:
            is_own = is_own and not readers[output.base]
            is_own = (
                is_own
                and output.base.kind not in ("concat", "part")
                and bool(into[position]._layout.reshaped(output.base.shape))
            )
        results.append(output if is_own else ops.copy(output))
        node = results[-1].base
        buffers.arrays[node] = (
            into[position].reshape(node.shape) if position in into else device.empty(node.shape, node.dtype)
        )
    _run(device, results, buffers)
    return [
        into[position] if position in into else buffers.view(result)
        for position, result in enumerate(results)
    ]


def _run(device: Device, results: list[Tensor], buffers: _Buffers) -> None:
    clusters = find_clusters(results, device.limits.storage_buffers - _RESERVED_BINDINGS)
    kept = {result.base for result in results}
    readers = Counter(node for cluster in clusters for node in cluster.reads)
    pieces = {
        piece: (cluster.root, place)
        for cluster in clusters
        if cluster.root.kind == "concat"
        for piece, place in zip(cluster.root.inputs, cluster.root.detail, strict=True)
    }
    for cluster in clusters:
        if cluster.root.kind == "concat":  # its pieces were written straight into it
            continue
        if cluster.root.kind == "part":  # its call wrote it
            continue
        if cluster.root.kind == "call":
            parts = cluster.root.detail.outputs
            buffers.arrays |= {part: buffers.allocate(part) for part in parts if part not in buffers.arrays}
            cluster.root.detail.launch(*map(buffers.view, (*cluster.root.inputs, *parts)))
        else:
            whole, place = pieces.get(cluster.root, (cluster.root, cluster.root.layout))
            if whole not in buffers.arrays:
                buffers.arrays[whole] = buffers.allocate(whole)
            launch_cluster(cluster, buffers.view(whole.viewed(place)), buffers.view)
        readers.subtract(cluster.reads)
        for node in cluster.reads - kept:
            if not readers[node] and node.size and node.kind != "array":
                buffers.release(node)
