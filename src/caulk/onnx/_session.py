"""`InferenceSession`: checks the feeds, and replays a plan made for their shapes."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import numpy as np

from caulk._errors import InputError, InputTypeError
from caulk._graph.tensor import Tensor
from caulk._runtime.array import Array
from caulk._runtime.device import Device
from caulk._runtime.device import device as open_device
from caulk._runtime.driver import OutOfMemoryError
from caulk.onnx._feeds import checked_feeds
from caulk.onnx._model import ModelMetadata, NodeArg, Source, load_model
from caulk.onnx._plans import Plan, Plans
from caulk.onnx._rewrites import specialised
from caulk.onnx._tracing import Trace
from caulk.onnx._values import Coded, Value, leaves, map_leaves
from caulk.onnx._weights import Weights

PRECISIONS = ("tf32", "float16")
_MOST_GRAPHS = 4  # one for each choice of inputs and outputs


class InferenceSession:
    """Runs an ONNX model. The arguments before `device` are onnxruntime's; all but the first are ignored.

    `precision` lets float32 products and convolutions round their operands to "tf32" or "float16".
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        device: Device | str | None = None,
        precision: str | None = None,
    ) -> None:
        if precision is not None and precision not in PRECISIONS:
            raise InputError(f"precision must be 'tf32' or 'float16' if it is given, not {precision!r}")
        with ThreadPoolExecutor(1) as reader:  # a GPU's driver takes as long to start as a model to load
            loading = reader.submit(load_model, path_or_bytes)
            self.device = open_device(device)
        self._model = loading.result()
        self._precision = precision
        self._weights = Weights(self.device)
        self._graph = lru_cache(_MOST_GRAPHS)(partial(specialised, self._model.graph, weights=self._weights))
        self._output_names = tuple(each.name for each in self._model.outputs)
        self._plans = Plans()
        self._read_inputs: set[str] = set()  # those whose data some plan depends on
        self._calls = 0
        self._lock = threading.Lock()

    def get_inputs(self) -> list[NodeArg]:
        return [each for each in self._model.inputs if each.name not in self._model.graph.constants]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [each for each in self._model.inputs if each.name in self._model.graph.constants]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._model.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.metadata

    def get_providers(self) -> list[str]:
        return ["CaulkExecutionProvider"]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all of them, as NumPy arrays. A sequence is a list of arrays."""
        with self._lock:
            outputs = self._start(output_names, input_feed)
            if not any(each.size for each in leaves(outputs)):
                self.device.synchronize()
            return list(map(_download, outputs))

    def run_on_device(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Like `run`, but gives new Caulk arrays, without waiting for the device to finish."""
        with self._lock:
            return list(map(_copy, self._start(output_names, input_feed)))

    def _start(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Value]:
        outputs = self._checked_outputs(output_names)
        feeds = checked_feeds(self._model, self.device, input_feed)
        self._calls += 1
        key = self._key(outputs, feeds)
        if (results := self._replay(self._plans.find(key), feeds)) is not None:
            return results
        self._plans.discard(key)
        try:
            return self._trace(outputs, feeds)
        except OutOfMemoryError:
            self._plans.clear()
        return self._trace(outputs, feeds)

    def _key(self, outputs: tuple[str, ...], feeds: dict[str, Value]) -> Hashable:
        read = [name for name in feeds if name in self._read_inputs]
        data = [(name, np.asarray(each).tobytes()) for name in read for each in leaves(feeds[name])]
        return outputs, *feeds, *map(_signature, feeds.values()), *data

    def _replay(self, plan: Plan | None, feeds: dict[str, Value]) -> list[Value] | None:
        if plan is None:
            return None
        for array, feed in zip(plan.inputs, leaves(list(feeds.values())), strict=True):
            if isinstance(feed, Array):
                array[...] = feed
            else:
                array._upload(feed)
        if plan.draw is not None:
            plan.draw[...] = self._calls
        return plan.outputs if plan.replay() else None

    def _trace(self, outputs: tuple[str, ...], feeds: dict[str, Value]) -> list[Value]:
        graph = self._graph(tuple(feeds), outputs)
        names, given = [name for name in feeds for _ in leaves(feeds[name])], leaves(list(feeds.values()))
        plan = Plan([each.copy() if isinstance(each, Array) else self.device.array(each) for each in given])
        trace = Trace(self._weights, plan, self._precision, self._calls)
        inputs = iter(trace.inputs)
        trace.finish(trace.run(graph, map_leaves(lambda _: next(inputs), list(feeds.values()))))
        self._read_inputs.update(names[position] for position in trace.read_inputs)
        folded = (each.base for each in graph.constants.values() if isinstance(each, Tensor))
        shared = [each.detail for each in (*folded, *self._weights.uploaded()) if each.kind == "array"]
        self._plans.keep(self._key(outputs, feeds), plan, plan.own_bytes(shared))
        return plan.outputs

    def _checked_outputs(self, names: Sequence[str] | None) -> tuple[str, ...]:
        known = self._output_names
        if isinstance(names, str):
            raise InputTypeError(f"output names are given as a list, such as [{names!r}], or as None for all")
        if unknown := [name for name in names or () if name not in known]:
            raise InputError(f"the model has no output {unknown[0]!r}; its outputs are {', '.join(known)}")
        return tuple(names or known)


def _signature(feed: Value) -> Hashable:
    if isinstance(feed, list):
        return tuple(map(_signature, feed))
    return feed.shape, feed.dtype


def _download(output: Value) -> Any:
    if isinstance(output, list):
        return list(map(_download, output))
    if isinstance(output, Coded):
        return output.bytes.numpy().view(output.dtype)
    return None if output is None else output.numpy()


def _copy(output: Value) -> Any:
    if isinstance(output, Coded):
        raise InputTypeError(f"a Caulk array cannot hold {output.dtype}", hint="Use run().")
    return map_leaves(Array.copy, output)
