"""Finds the inputs that grow from call to call, and keeps the caches in buffers with room to spare.

The present that a call returns is a view of such a buffer. Fed back, it is appended to in place, which leaves
every earlier view as it was. Any other past is first copied to a new buffer.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from caulk._integers import power_of_two_above
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.layout import Layout, Sizes
from caulk._runtime.submission.pool import Allocation
from caulk.onnx._growth.uploads import Uploads
from caulk.onnx._reading.model import NodeArg
from caulk.onnx._structure import Graph, Node
from caulk.onnx._values import Host, Value, is_coded, leaves, map_leaves

_LEAST_CAPACITY = 128
_GROUPED = "com.microsoft.GroupQueryAttention"
_PASTS = {_GROUPED: (3, 4), "com.microsoft.MultiHeadAttention": (6, 7), "Attention": (4, 5)}
_PASSING_ON = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_SOUNDS_GROWING = re.compile("mask|bias|past|total", re.IGNORECASE)


class Feeds(NamedTuple):
    """A call's inputs on the device. Those that grow are padded to the capacity."""

    arrays: dict[str, Value]
    n: int = 0
    capacity: int = 0
    axes: tuple[tuple[str, int, int], ...] = ()  # an input, its growing axis, and by how much that exceeds n
    counts: tuple[tuple[str, int], ...] = ()  # an input that is a number, and by how much it exceeds n
    caches: frozenset[str] = frozenset()  # those that may be appended to in place
    ends_are_checked: bool = False  # whether grouped attention is known to write only past the cache's end

    @property
    def leaves(self) -> list[Array]:
        return leaves(list(self.arrays.values()))


class Held(NamedTuple):
    """Caches that only the caller sees. Their first `n` positions count; `room` is how many soon will."""

    caches: dict[str, Array]
    n: int
    room: int


def _capacity_for(length: int) -> int:
    return max(_LEAST_CAPACITY, power_of_two_above(length))


def _zero_padded(value: Host, shape: Sizes) -> Host:
    whole = np.zeros(shape, value.dtype)
    whole[tuple(map(slice, value.shape))] = value
    return whole


def _nodes_in(graph: Graph) -> Iterator[tuple[Graph, Node]]:
    for node in graph.nodes:
        yield graph, node
        for inner in node.subgraphs:
            yield from _nodes_in(inner)


def cache_axes(graph: Graph, declared: Mapping[str, NodeArg]) -> dict[str, int]:
    """The inputs that the model appends to, each with the axis along which it does."""
    found = {}
    for owner, node in _nodes_in(graph):
        if node.op == "Concat" and node.outputs[0] in owner.outputs:
            found[node.inputs[0]] = node.attributes["axis"]
        found |= {node.inputs[at]: 2 for at in _PASTS.get(node.op, ()) if at < len(node.inputs)}

    def is_free(name: str, axis: int) -> bool:
        each = declared.get(name)
        if each is None or each._is_sequence or each._dtype is None or is_coded(each._dtype):
            return False
        return -len(each.shape) <= axis < len(each.shape) and not isinstance(each.shape[axis], int)

    return {name: axis % len(declared[name].shape) for name, axis in found.items() if is_free(name, axis)}


class GrowingInputs:
    def __init__(self, graph: Graph, inputs: list[NodeArg], device: Device) -> None:
        self._device, self._declared = device, {each.name: each for each in inputs}
        self.caches, self.uploads = cache_axes(graph, self._declared), Uploads(device)
        free = (each for each in inputs if each.shape and not isinstance(each.shape[-1], int))
        self._others = [each.name for each in free if each.name not in self.caches and not each._is_sequence]
        self._companions = {
            name
            for name in self._others
            if _SOUNDS_GROWING.search(f"{name} {self._declared[name].shape[-1]}")
        }
        self._last: tuple[int, dict[str, int]] = 0, {}
        self._tips: WeakKeyDictionary[Allocation, tuple[Layout, Layout]] = WeakKeyDictionary()
        self._find_grouped_attention(graph)

    def _find_grouped_attention(self, graph: Graph) -> None:
        """Where it is told each text's last position, and the total length."""
        producers = {name: node for node in graph.nodes for name in node.outputs}

        def source(name: str) -> Any:
            while name in producers and producers[name].op in _PASSING_ON:
                name = producers[name].inputs[0]
            return producers.get(name, name)

        def summed_mask(ends: Any) -> Any:
            if not isinstance(ends, Node) or ends.op != "Sub":
                return None
            total, one = source(ends.inputs[0]), graph.constants.get(ends.inputs[1])
            if (
                not isinstance(total, Node)
                or total.op != "ReduceSum"
                or np.asarray(one).ravel().tolist() != [1]
            ):
                return None
            axes = graph.constants.get(total.inputs[1]) if total.inputs[1:] else total.attributes.get("axes")
            return source(total.inputs[0]) if np.asarray(axes).ravel().tolist() in ([1], [-1]) else None

        nodes = [node for _, node in _nodes_in(graph) if node.op == _GROUPED and len(node.inputs) > 6]
        pairs = {(source(node.inputs[5]), source(node.inputs[6])) for node in nodes}
        ends, total = pairs.pop() if len(pairs) == 1 else (None, None)
        self.summed_mask: str | None = mask if (mask := summed_mask(ends)) in self._declared else None
        self.ends: str | None = ends if ends in self._declared else None
        self.total: str | None = total if total in self._declared else None

    def on_device(self, feeds: dict[str, Value], held: Held | None = None) -> Feeds:
        """Caches that are `held` take the place of their feeds."""
        n = held.n if held is not None else self._cache_length(feeds) if self.caches else None
        if n is None:
            return Feeds({name: self._whole(name, value) for name, value in feeds.items()})
        caches, total = self.caches, self._total_in(feeds)
        if total is not None and total <= n:  # the caller keeps a buffer of the greatest length itself
            caches, n = {}, total
        sizes = {name: feeds[name].shape[-1] for name in self._others if name in feeds}
        self._learn(n, sizes)
        excess = {name: size - n for name, size in sizes.items() if name in self._companions and size >= n}
        counts = {self.total: total - n} if self.total and total is not None else {}
        added = max((*excess.values(), *counts.values()), default=0) or self._new_positions(feeds)
        capacity = _capacity_for(max(n + added, held.room if held else 0))
        axes = {name: (axis, 0) for name, axis in caches.items()} | {
            name: (-1, by) for name, by in excess.items()
        }
        arrays = {}
        for name, value in feeds.items():
            if name in caches and held is not None:
                cache, axis = held.caches[name], caches[name]
                fits = cache.shape[axis] == capacity
                arrays[name] = (
                    cache if fits else self.padded(cache[(*[slice(None)] * axis, slice(n))], axis, capacity)
                )
            elif name in caches:
                arrays[name] = self._buffer_for(value, caches[name], capacity)
            elif name in excess and isinstance(value, np.ndarray):
                arrays[name] = self.uploads.array(name, _zero_padded(value, (*value.shape[:-1], capacity)))
            elif name in excess:
                arrays[name] = self.padded(value, -1, capacity)
            else:
                arrays[name] = self._whole(name, value)
        return Feeds(
            arrays,
            n,
            capacity,
            tuple((name, axis, by) for name, (axis, by) in axes.items()),
            tuple(counts.items()),
            frozenset(caches),
            held is not None or self._ends_are_whole(feeds, total),
        )

    def _cache_length(self, feeds: dict[str, Value]) -> int | None:
        lengths = {feeds[name].shape[axis] if name in feeds else None for name, axis in self.caches.items()}
        return lengths.pop() if len(lengths) == 1 else None

    def _total_in(self, feeds: dict[str, Value]) -> int | None:
        if self.total in feeds and isinstance(feeds[self.total], np.ndarray) and feeds[self.total].size == 1:
            return int(feeds[self.total].item())
        return feeds[self.summed_mask].shape[-1] if self.summed_mask in feeds else None

    def _ends_are_whole(self, feeds: dict[str, Value], total: int | None) -> bool:
        """Whether every text has the total length. Only feeds on the host can show that without a wait."""
        given = feeds.get(self.summed_mask or self.ends or "")
        if total is None or not isinstance(given, np.ndarray):
            return False
        return bool(np.all((given.sum(-1) if self.summed_mask else given + 1) >= total))

    def _learn(self, n: int, sizes: dict[str, int]) -> None:
        """An input grows if it has kept its distance from n, and not if it has kept its size.

        A wrong guess costs only speed.
        """
        (before, earlier), self._last = self._last, (n, sizes)
        if 0 < before != n:
            self._companions -= {x for x, size in sizes.items() if size == earlier.get(x)}
            self._companions.update(
                x for x, size in sizes.items() if 0 <= size - n == earlier.get(x, -1) - before
            )

    def _new_positions(self, feeds: dict[str, Value]) -> int:
        """A guess at how many are appended: any axis of another input but its batch."""
        shapes = (getattr(value, "shape", ()) for name, value in feeds.items() if name not in self.caches)
        axes = set(self.caches.values())
        return max([1, *(size for shape in shapes for at, size in enumerate(shape) if at == 1 or at in axes)])

    def _whole(self, name: str, value: Value) -> Value:
        return (
            self.uploads.array(name, value)
            if isinstance(value, np.ndarray)
            else map_leaves(self._packed, value)
        )

    def _packed(self, value: Any) -> Array:
        if not isinstance(value, Array):
            return self._device.array(value)
        is_plain = value._type.layout == "packed" and not value._offset
        return value._view(Layout.packed(value.shape)) if is_plain else value.copy()

    def padded(self, value: Any, axis: int, capacity: int) -> Array:
        """A new buffer, with zeros after the value."""
        axis %= value.ndim
        shape = (*value.shape[:axis], capacity, *value.shape[axis + 1 :])
        part = (*[slice(None)] * axis, slice(value.shape[axis]))
        if isinstance(value, np.ndarray) and value.size:
            return self._device.array(_zero_padded(value, shape))
        buffer = self._device.zeros(shape, value.dtype)
        if value.size:
            buffer[part] = value
        return buffer

    def _buffer_for(self, past: Any, axis: int, capacity: int) -> Array:
        if isinstance(past, Array):
            tip, whole = self._tips.get(past._allocation, (None, None))
            if tip == past._layout and whole is not None and whole.shape[axis] == capacity:
                del self._tips[past._allocation]
                return past._view(whole)
        return self.padded(past, axis, capacity)

    def offer(self, buffer: Array, view: Array) -> None:
        """Notes that nothing sees more of a buffer than this view, so that it can be appended to."""
        self._tips[buffer._allocation] = view._layout, buffer._layout
