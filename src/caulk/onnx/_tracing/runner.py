"""Runs a model on feeds that are on the device: by the plans that suit them, tracing what has none."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._system.lru import LruCache
from caulk.onnx._growth.inputs import Feeds, GrowingInputs, cache_axes
from caulk.onnx._reading.model import Model
from caulk.onnx._structure import Graph
from caulk.onnx._tracing.rewrites import specialised
from caulk.onnx._tracing.segments import FIRST_FEED, LENGTH, Chain
from caulk.onnx._tracing.tracer import ModelTracer
from caulk.onnx._tracing.weights import Weights
from caulk.onnx._values import Value, leaves, map_leaves

_MOST_CHAINS = 64
_MOST_RANGES = 4  # of n, for feeds that are otherwise alike
_MOST_GRAPHS = 4  # one for each choice of inputs, and for each of outputs


class Runner:
    """The caller makes calls take turns."""

    def __init__(self, model: Model, device: Device, precision: str | None) -> None:
        self._model, self._device, self._precision = model, device, precision
        self._weights = Weights(device)
        self._has_caches = bool(cache_axes(model.graph, {each.name: each for each in model.inputs}))
        self._graphs: LruCache[Graph] = LruCache(_MOST_GRAPHS)
        self._pruned: LruCache[Graph] = LruCache(_MOST_GRAPHS)
        self._chains: LruCache[list[Chain]] = LruCache(_MOST_CHAINS)
        self._read_feeds: set[str] = set()  # those whose data some plan depends on
        self._calls = self.trace_count = self.resume_count = 0

    @cached_property
    def inputs(self) -> GrowingInputs:
        fed = tuple(each.name for each in self._model.inputs if each.name not in self._model.defaults)
        graph = self._specialised(fed) if self._has_caches else self._model.graph
        return GrowingInputs(graph, self._model.inputs, self._device)

    def run(self, outputs: tuple[str, ...], feeds: Feeds, given: Mapping[str, Value]) -> list[Value]:
        """Arrays, of which those that grow are padded. `given` has the feeds as the caller had them."""
        self._calls += 1
        arrays: list[Any] = [None, None, *feeds.leaves]

        def fetch(place: int) -> Array:
            if arrays[place] is None:
                number = np.asarray(np.int32(feeds.n) if place == LENGTH else np.int64(self._calls))
                arrays[place] = self.inputs.uploads.array(place, number)
            return arrays[place]  # type: ignore[no-any-return]

        places, checkpoint = self._replay(self._key(outputs, feeds, given), feeds.n, arrays, fetch)
        if places is None:
            trace = ModelTracer(self._weights, self._precision, feeds, arrays, fetch)
            graph = self._graph(tuple(feeds.arrays), outputs)
            if checkpoint is None:
                self.trace_count += 1
                del arrays[FIRST_FEED + len(feeds.leaves) :]
                trace.start(graph)
            else:
                self.resume_count += 1
                segment, answer = checkpoint
                assert segment.checkpoint is not None
                del arrays[len(segment.checkpoint.stand_ins) :]
                trace.resume(graph, segment, answer)
            places = trace.outputs
            self._keep(trace, checkpoint, outputs, feeds, given)
        return map_leaves(arrays.__getitem__, places)  # type: ignore[no-any-return]

    def _keep(
        self,
        trace: ModelTracer,
        checkpoint: Any,
        outputs: tuple[str, ...],
        feeds: Feeds,
        given: Mapping[str, Value],
    ) -> None:
        names = [name for name, value in feeds.arrays.items() for _ in leaves(value)]
        read = {names[at] for at in trace.read_feeds} - self._read_feeds
        self._read_feeds |= read
        if checkpoint is None:
            key = self._key(outputs, feeds, given)
        elif read:  # the segments before it were kept under a key that lacks these
            return
        else:
            key = checkpoint[0], checkpoint[1].tobytes()
        self._chains.keep(key, [trace.chain, *(self._chains.find(key) or ())][:_MOST_RANGES])

    def _key(self, outputs: tuple[str, ...], feeds: Feeds, given: Mapping[str, Value]) -> Hashable:
        read = (name for name in feeds.arrays if name in self._read_feeds) if self._read_feeds else ()
        data = [
            (name, np.asarray(x).tobytes())
            for name in read
            for x in leaves(given.get(name, feeds.arrays[name]))
        ]
        return outputs, *feeds.arrays, *map(_signature, feeds.arrays.values()), *feeds[2:], *data

    def _replay(self, key: Hashable, n: int, arrays: list[Any], fetch: Any) -> tuple[Any, Any]:
        """The places of the outputs, or else the last checkpoint passed, with what its witness held."""
        chain, at, checkpoint = self._chain_for(key, n), 0, None
        while chain is not None and at < len(chain.segments):
            segment = chain.segments[at]
            if not segment.least <= n <= segment.most:
                break
            arrays += segment.plan.run(list(map(fetch, segment.inputs)))
            if segment.witness is None:
                return chain.outputs, checkpoint
            answer = fetch(segment.witness).numpy()
            checkpoint = (segment, answer) if segment.checkpoint else checkpoint
            if (branch := self._chain_for((segment, answer.tobytes()), n)) is not None:
                chain, at = branch, 0
            elif answer.tobytes() == segment.expected:
                at += 1
            else:
                break
        return None, checkpoint

    def _chain_for(self, key: Hashable, n: int) -> Chain | None:
        firsts = ((chain, chain.segments[0]) for chain in self._chains.find(key) or ())
        return next((chain for chain, first in firsts if first.least <= n <= first.most), None)

    def _graph(self, fed: tuple[str, ...], outputs: tuple[str, ...]) -> Graph:
        whole = self._specialised(fed)
        self._weights.upload_pending(whole.constants)
        return self._pruned.find((fed, outputs)) or self._pruned.keep((fed, outputs), whole.giving(outputs))

    def _specialised(self, fed: tuple[str, ...]) -> Graph:
        if (graph := self._graphs.find(fed)) is None:
            model = self._model
            graph = specialised(model.graph, fed, self._weights, self._precision, self._has_caches)
            self._graphs.keep(fed, graph)
            if not model.defaults and not any(each._is_optional for each in model.inputs):
                model.graph = graph  # no other can be asked for, so the weights need not stay on the host
        return graph


def _signature(feed: Value) -> Hashable:
    if isinstance(feed, Array):
        return feed._kind
    return tuple(map(_signature, feed)) if isinstance(feed, list) else (feed.shape, feed.dtype)
