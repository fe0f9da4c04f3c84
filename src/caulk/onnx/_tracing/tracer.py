"""Runs a model's graph on shapes, building a tensor graph, and makes plans of that."""

import random
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from caulk._errors import CaulkError, InputError, UnsupportedError
from caulk._graph.builder import (
    Tensor,
    allocation_of,
    allocations_read,
    evaluate,
    from_array,
    make_plan,
    ops,
    rewritten,
)
from caulk._lang.dtypes import BOOL, INT32, INT64, DType
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Layout, Sizes
from caulk._runtime.submission.queue import Slot
from caulk._system.printable import printable
from caulk.onnx._growth import arithmetic, shapes  # noqa: F401
from caulk.onnx._growth.inputs import Feeds
from caulk.onnx._growth.rules import RULES
from caulk.onnx._lengths import Growth, Length, NotGeneral, Padded, Symbolic, is_growing, sizes_of
from caulk.onnx._limits import check_shape, check_unrolled
from caulk.onnx._operators import FUNCTION, GROWING, OPERATORS
from caulk.onnx._operators.registry import Call
from caulk.onnx._structure import Graph, Node
from caulk.onnx._tracing.mixed_precision import Statistics
from caulk.onnx._tracing.segments import DRAW, FIRST_FEED, LENGTH, Chain, Checkpoint, Segment
from caulk.onnx._tracing.weights import Weights
from caulk.onnx._values import Coded, Host, Value, describe, leaves, map_leaves

_MOST_SEGMENTS = 256  # the rest of a longer run, such as a long loop, is traced each time rather than kept
_Shared = TypeVar("_Shared")


class ModelTracer:
    """One run, in earnest, because a shape may depend on the data. It leaves its plans in `chain`.

    `arrays` are the run's (see `segments`), and `fetch` gives one of them. Afterwards `read_feeds` has the
    places of the feeds whose data, and not only shape, the plans depend on.
    """

    def __init__(
        self,
        weights: Weights,
        precision: str | None,
        feeds: Feeds,
        arrays: list[Any],
        fetch: Callable[[int], Array],
    ) -> None:
        self.precision, self.ends_are_checked = precision, feeds.ends_are_checked
        self.target = weights.device.target
        self.origins: dict[Tensor, tuple[Node, Sequence[Value]]] = {}
        self.read_feeds: set[int] = set()
        self.chain = Chain()
        self.outputs: list[Value] = []  # with places in the run's arrays for leaves
        self._weights, self._feeds, self._arrays, self._fetch = weights, feeds, arrays, fetch
        self._stand_ins: list[Array] = []
        self._places: dict[Any, int] = {}  # of the stand-ins, by slot
        self._caches: set[Tensor] = set()
        self._writes: dict[Tensor, Tensor] = {}  # the cache that each pending update is of
        self._settled: WeakKeyDictionary[Tensor, Tensor] = WeakKeyDictionary()
        self._scopes: list[dict[Any, Value]] = []
        self._shared: dict[Hashable, Any] = {}
        self._statistics = Statistics()
        self._entropy, self._streams = random.random(), 0
        self._step: tuple[int, int] | None = None  # with its streams, until it has had a checkpoint
        self._answer: Host | None = None  # to the first question of a step that is resumed
        self._unplanned = 0  # the nodes that have been traced since the last plan
        self._add_stand_in((), INT32)
        self._add_stand_in((), INT64)
        self.growth = Growth(feeds.n, feeds.capacity, from_array(self._stand_ins[LENGTH]))

    def start(self, graph: Graph) -> None:
        feeds = self._feeds
        values = {
            name: map_leaves(lambda x: self._add_stand_in(x.shape, x.dtype), x)
            for name, x in feeds.arrays.items()
        }
        self._caches = {values[name] for name in feeds.caches}
        for name, axis, excess in feeds.axes:
            sizes = list(sizes_of(values[name]))
            sizes[axis] = Length(1, excess)
            self.growth.room_for(sizes[axis])
            values[name] = Padded(values[name], tuple(sizes))
        for name, excess in feeds.counts:
            values[name] = Symbolic(
                *(np.full(values[name].shape, x, values[name].dtype) for x in (1, excess))
            )
        self._finish(graph, dict.fromkeys(graph.inputs) | graph.constants | values, 0)

    def resume(self, graph: Graph, segment: Segment, answer: Host) -> None:
        """Goes on from a segment's checkpoint, where the witness now holds `answer`."""
        assert segment.checkpoint is not None
        step, scope, stand_ins, caches, self._entropy, self._streams = segment.checkpoint
        self._stand_ins, self._caches, self._answer = list(stand_ins), set(caches), answer
        self._places = {each._allocation: at for at, each in enumerate(stand_ins)}
        self.growth = Growth(self._feeds.n, self._feeds.capacity, from_array(stand_ins[LENGTH]))
        self.growth.least, self.growth.most = segment.least, segment.most
        self._finish(graph, dict(scope), step)

    def _finish(self, graph: Graph, scope: dict[Any, Value], first: int) -> None:
        results = [self._on_device(each) for each in self._run_steps(graph, scope, first)]
        places = iter(self._plan(leaves(results))[1])
        self.outputs = map_leaves(lambda _: next(places), results)
        self.chain.outputs = self.outputs if len(self.chain.segments) < _MOST_SEGMENTS else None

    def _on_device(self, value: Value) -> Value:
        return value if isinstance(value, Padded) else map_leaves(self.tensor, value)

    def run(self, graph: Graph, inputs: Sequence[Value], *, keeps_growth: bool = False) -> list[Value]:
        scope: dict[Any, Value] = {name: self._scopes[-1][name] for name in graph.captured}
        given = (map_leaves(self._as_settled, each) for each in inputs) if self._settled else inputs
        scope |= dict.fromkeys(graph.inputs) | graph.constants | dict(zip(graph.inputs, given, strict=False))
        results = self._run_steps(graph, scope, 0)
        return results if keeps_growth else list(map(self.growth.exact, results))

    def rehearse(self, graph: Graph, inputs: Sequence[Value]) -> list[Value] | None:
        """Values with the types and shapes that `run` would give, if those can be found. Nothing is computed.

        A loop mostly has no rounds because what it indexes is empty, so that is tried with an element too.
        """
        captured = [self._scopes[-1][name] for name in graph.captured]
        given = [self.growth.exact(each) for each in (*captured, *inputs)]
        closed = replace(graph, inputs=[*graph.captured, *graph.inputs])
        for values in (given, map_leaves(_not_empty, given)):
            with suppress(InputError, UnsupportedError):
                return _Rehearsal(self._weights, self.precision, Feeds({}), [], self._fetch).run(
                    closed, values
                )
        return None

    def _run_steps(self, graph: Graph, scope: dict[Any, Value], first: int) -> list[Value]:
        is_main = not self._scopes
        self._unplanned += len(graph.steps) + 1
        check_unrolled(self._unplanned)
        self._scopes.append(scope)
        for step, (node, finished) in enumerate(graph.steps[first:], first):
            if is_main:
                self._step = step, self._streams
            arguments = [scope[name] if name else None for name in node.inputs]
            scope.update(zip(node.outputs, self._call(node, arguments), strict=False))
            scope.pop(Call, None)
            for name in finished:
                scope.pop(name, None)
        self._scopes.pop()
        return [scope[name] for name in graph.outputs]

    def _call(self, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
        op = FUNCTION if FUNCTION in node.attributes else node.op
        if self._feeds.capacity and op not in GROWING and any(map(is_growing, inputs)):
            # A mistake is left for the ordinary operator to report.
            with suppress(NotGeneral, InputError, UnsupportedError, ValueError, LookupError, ArithmeticError):
                results = RULES[op](Call(node, self), *inputs)
                return results if isinstance(results, tuple) else (results,)
            inputs = list(map(self.growth.exact, inputs))
        return self.apply(node, inputs)

    def apply(self, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
        op, call = FUNCTION if FUNCTION in node.attributes else node.op, Call(node, self)
        try:
            is_wide = self._statistics.involves(op, inputs)
            results = self._statistics.apply(call, inputs) if is_wide else OPERATORS[op](call, inputs)
        except UnsupportedError as error:
            raise UnsupportedError(f"{node}: {error.message}", hint=error.hint) from None
        except InputError as error:
            raise InputError(f"{node}: {error.message}", hint=error.hint) from None
        except CaulkError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            given = ", ".join(describe(self.growth.exact(each)) for each in inputs if each is not None)
            raise InputError(f"{node} cannot take {given}: {printable(str(error))}") from error
        results = results if isinstance(results, tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise InputError(f"{node} has {len(node.outputs)} outputs, but the operator gives {len(results)}")
        for each in results:
            if isinstance(each, Tensor):
                check_shape(f"the output of {node}", each.shape)
        if isinstance(results[0], Tensor) and not any(results[0] is each for each in inputs):
            self.origins.setdefault(results[0], (node, inputs))
        return results

    def tensor(self, value: Value, dtype: DType | None = None) -> Tensor:
        if isinstance(value, Symbolic):
            n = ops.astype(self.growth.tensor(Length(1, 0)), value.dtype)
            value = n * self.tensor(value.slopes) + self.tensor(value.offsets)
        value = self.growth.exact(value)
        if isinstance(value, Tensor):
            return value if dtype is None else ops.astype(value, dtype)
        if isinstance(value, Coded):
            raise UnsupportedError(f"{value.dtype} can only be moved, cast, quantised and dequantised")
        if not isinstance(value, np.ndarray):
            raise TypeError(f"it needs a tensor, not {'nothing' if value is None else describe(value)}")
        return self._weights.tensor(value, dtype)

    def rearranged(self, value: Value, dtype: DType, layout: Layout) -> Tensor:
        """The elements that `layout` picks, packed. For a constant that is done once, for all the plans."""
        if isinstance(value, np.ndarray) and value.flags.c_contiguous:
            size, memory = value.itemsize, value.reshape(-1).view(np.uint8)
            strides = [stride * size for stride in layout.strides]
            return self.tensor(
                np.ndarray(layout.shape, value.dtype, memory, layout.offset * size, strides), dtype
            )
        whole = self.tensor(value)
        view = ops.contiguous(whole).viewed(layout)
        packed = ops.contiguous(ops.astype(view, dtype))
        is_constant = allocation_of(whole) is not None and allocation_of(whole) not in self._places
        return self._weights.derived(whole, layout, packed) if is_constant else packed

    def keep(self, values: list[Value]) -> None:
        """Declares a list that the running operator fills between runs of a subgraph, and uses after."""
        self._scopes[-1][Call] = values

    def shared(self, key: Hashable, make: Callable[[], _Shared]) -> _Shared:
        """What several nodes would each work out alike."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]  # type: ignore[no-any-return]

    def write_in_place(self, cache: Tensor, updated: Tensor) -> None:
        """Lets an update take over its input's memory, if that is a cache which no other has."""
        if cache in self._caches:
            self._caches.remove(cache)
            self._writes[updated] = cache

    def random_seed(self, seed: float | None) -> Tensor:
        """A seed for one operator's numbers, which is different in each call."""
        self._streams += 1
        stream = zlib.crc32(repr((self._entropy if seed is None else seed, self._streams)).encode())
        return from_array(self._stand_ins[DRAW]) + (stream << 30)

    def host(self, value: Value) -> Host:
        value = self.growth.exact(value)
        if not isinstance(value, Tensor):
            return np.asarray(value)
        holders = [(scope, name) for scope in self._scopes for name, x in scope.items() if x is value]
        data = self._read(value) if value.size else np.zeros(value.shape, value.dtype)
        for scope, name in holders:  # so that later nodes need not ask again
            scope[name] = data
        return data

    def _read(self, value: Tensor) -> Host:
        place = self._places.get(allocation_of(value))
        if place is not None and FIRST_FEED <= place < FIRST_FEED + len(self._feeds.leaves):
            self.read_feeds.add(place - FIRST_FEED)
            return self._fetch(place)._view(value.layout).numpy()
        if not self._inputs_of([value]):
            return evaluate(self._weights.device, [value])[0].numpy()
        if self._answer is not None:
            answer, self._answer, self._step = self._answer, None, None
            return answer.reshape(value.shape)
        return self._cut(value if value.is_reshape else ops.copy(value)).reshape(value.shape)

    def _cut(self, witness: Tensor) -> Host:
        """Ends a segment. All that is still needed is computed now, so that nothing is computed twice."""
        alive = leaves([witness, *(value for scope in self._scopes for value in scope.values())])
        nodes = uncomputed(map(self._as_settled, alive))
        segment, places = self._plan(nodes)
        for node, place in zip(nodes, places, strict=True):
            self._settled[node] = from_array(self._stand_ins[place])
        for scope in self._scopes:
            scope.update(
                {name: map_leaves(self._as_settled, x) for name, x in scope.items() if name is not Call}
            )
        self.origins.clear()
        self._shared.clear()
        self._statistics = Statistics()
        segment.witness = self._places[allocation_of(self._as_settled(witness))]
        data: Host = self._fetch(segment.witness).numpy()
        segment.expected = data.tobytes()
        if self._step is not None:
            (step, streams), self._step = self._step, None
            scope = {name: value for name, value in self._scopes[0].items() if name is not Call}
            segment.checkpoint = Checkpoint(
                step, scope, self._stand_ins[:], set(self._caches), self._entropy, streams
            )
        return data

    def _as_settled(self, value: Value) -> Value:
        return rebased(value, self._settled)

    def _inputs_of(self, tensors: Iterable[Tensor]) -> list[int]:
        return sorted(self._places[each] for each in allocations_read(tensors) if each in self._places)

    def _plan(self, tensors: list[Tensor]) -> tuple[Segment, list[int]]:
        """Plans and starts the work, and gives the places of the tensors among the run's arrays."""
        writes, self._writes, self._unplanned = self._writes, {}, 0
        caches = {x: self._places[allocation_of(cache)] for x, cache in writes.items()}
        fresh = [each for each in tensors if each not in caches]
        wanted = [*fresh, *writes]
        if self._settled:
            wanted = rewritten(wanted, lambda old, new: self._settled.get(old, new), self._settled)
        inputs = self._inputs_of(wanted)
        stand_ins, device = [self._stand_ins[at] for at in inputs], self._weights.device
        plan = make_plan(device, stand_ins, wanted[: len(fresh)], wanted[len(fresh) :])
        places = iter(range(len(self._arrays), len(self._arrays) + len(fresh)))
        self._arrays += plan.run(list(map(self._fetch, inputs)))
        for each in fresh:
            self._add_stand_in(each.shape, each.dtype)
        self._settled.update(writes)
        segment = Segment(plan, inputs, self.growth.least, self.growth.most)
        if len(self.chain.segments) < _MOST_SEGMENTS:
            self.chain.segments.append(segment)
        return segment, [caches[each] if each in caches else next(places) for each in tensors]

    def _add_stand_in(self, shape: Sizes, dtype: DType) -> Tensor:
        layout = Layout.packed(shape)
        array = Array(self._weights.device, Slot(int(np.prod(shape)) * dtype.itemsize), dtype, layout)
        self._places[array._allocation] = len(self._stand_ins)
        self._stand_ins.append(array)
        return from_array(array)


class _Rehearsal(ModelTracer):
    def _read(self, value: Tensor) -> Host:
        """A guess, at which a loop ends and a size or a step is valid."""
        return np.full(value.shape, value.dtype != BOOL, value.dtype)


def uncomputed(values: Iterable[Value]) -> list[Tensor]:
    """The bases that work must be done for, before these values are in memory."""
    bases = dict.fromkeys(each.base for each in values if isinstance(each, Tensor))
    return [each for each in bases if each.inputs and each.size]


def rebased(value: Value, bases: Mapping[Tensor, Tensor]) -> Value:
    """The same view of what has taken the place of its base, if anything has."""
    return (
        bases[value.base].viewed(value.layout) if isinstance(value, Tensor) and value.base in bases else value
    )


def _not_empty(x: Value) -> Value:
    return x if x.size else ops.full(tuple(size or 1 for size in x.shape), 0, x.dtype)
