"""Turns a graph into launches: those of a plan, or ones that run at once."""

from collections.abc import Sequence
from functools import partial

from caulk._graph.nodes.tensor import Call, Map, Scalar, Scatter, Tensor, in_order
from caulk._graph.planning.buffer_assignment import Buffers
from caulk._graph.planning.fusion import Cluster
from caulk._graph.planning.launching import launch_cluster
from caulk._graph.planning.schedule import Schedule
from caulk._graph.planning.splitting import find_split_roles
from caulk._graph.planning.stale_reads import Read, StaleReads
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.plans.plan import Plan
from caulk._runtime.submission.overlapping import run_independently
from caulk._runtime.submission.queue import Slot
from caulk._runtime.submission.recording import Capture, allocating_in_earnest


def make_plan(
    device: Device,
    inputs: Sequence[Array],
    outputs: list[Tensor],
    writes: Sequence[Tensor] = (),
    *,
    lasting: bool = True,
) -> Plan:
    """A plan that takes arrays like `inputs`, which lie in the slots that the graph's sources name.

    It gives a packed array of its own for each output, and leaves memory as `writes`, its last versions, say.
    """
    for each in inputs:
        if isinstance(each._allocation, Slot):
            each._allocation.queue = device._queue
    with Capture(device._queue) as capture:
        results = evaluate(device, outputs, writes)
    scalars = (each for each in in_order([*outputs, *writes]) if isinstance(each, Scalar))
    numbers = {id(each.value): each.slot for each in scalars if each.slot is not None}
    return Plan(device, capture._steps, inputs, results, numbers, lasting=lasting)


def evaluate(device: Device, outputs: list[Tensor], writes: Sequence[Tensor] = ()) -> list[Array]:
    """Starts the same work without keeping a plan."""
    return _Execution(device, Schedule(device.target, outputs, list(writes))).run()


class _Execution:
    def __init__(self, device: Device, schedule: Schedule) -> None:
        self._device, self._schedule = device, schedule
        self._buffers = Buffers(device, schedule)
        self._stale_reads = StaleReads(schedule.versions, schedule.clusters)
        self._split_roles = find_split_roles(schedule.clusters, schedule.versions, device.target)
        self._turns = {cluster: turn for turn, cluster in enumerate(schedule.clusters)}

    def run(self) -> list[Array]:
        for batch in self._schedule.batches():
            run_independently(self._device._queue, [partial(self._launch, cluster) for cluster in batch])
            for cluster in batch:
                self._buffers.finish_reading(cluster.reads)
        return list(map(self._buffers.view, self._schedule.results))

    def _launch(self, cluster: Cluster) -> None:
        buffers, root = self._buffers, cluster.root
        if isinstance(root, Call):
            self._call(root)
            return
        stored = {node: buffers.destination(node) for node in cluster.stored}
        role = self._split_roles.get(cluster)
        if root not in self._schedule.versions.updates or self._clear_the_way(cluster):
            launch_cluster(cluster, stored, buffers.view, role)
            return
        aside = self._device.empty(root.shape, root.dtype)
        launch_cluster(cluster, stored | {root: aside}, buffers.view, role)
        stored[root][...] = aside

    def _call(self, call: Call) -> None:
        parts, buffers = self._schedule.parts, self._buffers
        inputs = list(map(buffers.view, call.inputs))
        outputs = [
            buffers.destination(parts[call, at]) if (call, at) in parts else self._device.empty(*result)
            for at, result in enumerate(call.results)
        ]
        if call.is_users:
            with allocating_in_earnest(self._device._queue):
                call.launch(*inputs, *outputs)
        else:
            call.launch(*inputs, *outputs)

    def _clear_the_way(self, cluster: Cluster) -> bool:
        """Saves what later launches need of a write's place. Says whether the write can go straight there."""
        update, turn = self._schedule.versions.updates[cluster.root], self._turns[cluster]
        spoilt = self._stale_reads.spoilt_by(update, turn)
        saved = {read.node: None for read in spoilt if read.turn > turn or isinstance(cluster.root, Scatter)}
        for node in saved:
            self._buffers.save(node, [read.layout for read in self._stale_reads.take(node)])
        return all(self._is_replaced_in_place(cluster, read) for read in spoilt if read.node not in saved)

    def _is_replaced_in_place(self, cluster: Cluster, read: Read) -> bool:
        """An element may replace the very one that it was computed from."""
        versions = self._schedule.versions
        update = versions.updates[cluster.root]
        source, place = (
            versions.place_in_memory(read.node, read.layout),
            versions.place_in_memory(update, update.place),
        )
        is_elementwise = all(
            isinstance(node, Map) and node.size == cluster.root.size for node in cluster.nodes
        )
        return is_elementwise and (source.runs(), source.offset) == (place.runs(), place.offset)
