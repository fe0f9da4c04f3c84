"""Runs a model's graph on shapes, building a tensor graph, and records that as a plan."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from caulk._errors import CaulkError, InputError, UnsupportedError
from caulk._graph import ops
from caulk._graph.execution import evaluate
from caulk._graph.tensor import Tensor, from_array, in_order
from caulk._lang.dtypes import DType
from caulk._runtime.array import Array
from caulk._runtime.queue import Recording
from caulk.onnx._operators import FUNCTION, OPERATORS
from caulk.onnx._operators.registry import Call
from caulk.onnx._plans import Plan, Segment
from caulk.onnx._structure import Graph, Node
from caulk.onnx._values import Coded, Host, Value, describe, leaves, map_leaves
from caulk.onnx._weights import Weights


class Trace:
    """One run, in earnest: `plan.inputs` hold this call's data, because a shape may depend on it.

    Afterwards `read_inputs` has the positions of those whose data, and not only shape, the plan depends on.
    """

    def __init__(self, weights: Weights, plan: Plan, precision: str | None = None, draw: int = 0) -> None:
        self.precision = precision
        self.largest_buffer = weights.device.limits.buffer_bytes
        self.inputs = [from_array(array) for array in plan.inputs]
        self.read_inputs: set[int] = set()
        self.origins: dict[Tensor, tuple[Node, Sequence[Value]]] = {}
        self._weights, self._plan, self._draw = weights, plan, draw
        self._varying = set(self.inputs)  # arrays whose data differ from call to call
        self._scopes: list[dict[Any, Value]] = []
        self._known: dict[Tensor, Host] = {}
        self._streams = 0

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        scope: dict[Any, Value] = {name: self._scopes[-1][name] for name in graph.captured}
        scope |= dict.fromkeys(graph.inputs) | graph.constants | dict(zip(graph.inputs, inputs, strict=False))
        self._scopes.append(scope)
        for node, finished in graph.steps:
            arguments = [scope[name] if name else None for name in node.inputs]
            scope.update(zip(node.outputs, self._call(node, arguments), strict=False))
            scope.pop(Call, None)
            for name in finished:
                scope.pop(name, None)
        self._scopes.pop()
        return [scope[name] for name in graph.outputs]

    def finish(self, results: list[Value]) -> None:
        """Starts the rest of the work."""
        recording, arrays = self._start([self.tensor(each) for each in leaves(results)])
        self._plan.add(Segment(recording))
        remaining = iter(arrays)
        self._plan.outputs = map_leaves(lambda _: next(remaining), results)

    def _call(self, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
        try:
            results = OPERATORS[FUNCTION if FUNCTION in node.attributes else node.op](
                Call(node, self), inputs
            )
        except UnsupportedError as error:
            raise UnsupportedError(f"{node}: {error.message}", hint=error.hint) from None
        except InputError as error:
            raise InputError(f"{node}: {error.message}", hint=error.hint) from None
        except CaulkError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            given = ", ".join(describe(each) for each in inputs if each is not None)
            raise InputError(f"{node} cannot take {given}: {error}") from error
        results = results if isinstance(results, tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise InputError(f"{node} has {len(node.outputs)} outputs, but the operator gives {len(results)}")
        if isinstance(results[0], Tensor) and not any(results[0] is each for each in inputs):
            self.origins.setdefault(results[0], (node, inputs))
        return results

    def tensor(self, value: Value, dtype: DType | None = None) -> Tensor:
        if isinstance(value, Tensor):
            return value if dtype is None else ops.astype(value, dtype)
        if isinstance(value, Coded):
            raise UnsupportedError(f"{value.dtype} can only be moved, cast, quantised and dequantised")
        if not isinstance(value, np.ndarray):
            raise TypeError(f"it needs a tensor, not {'nothing' if value is None else describe(value)}")
        return self._weights.tensor(value, dtype)

    def keep(self, values: list[Value]) -> None:
        """Declares a list that the running operator fills between runs of a subgraph, and uses after."""
        self._scopes[-1][Call] = values

    def random_seed(self, seed: float | None) -> Tensor:
        """A seed for one operator's numbers, which is different in each call."""
        if self._plan.draw is None:
            self._plan.draw = self._weights.device.array(np.int64(self._draw))
        self._varying.add(draw := from_array(self._plan.draw))
        self._streams += 1
        entropy = np.random.default_rng().random() if seed is None else seed
        return draw + (zlib.crc32(repr((entropy, self._streams)).encode()) << 30)

    def host(self, value: Value) -> Host:
        if not isinstance(value, Tensor):
            return np.asarray(value)
        if value not in self._known:
            self._known[value] = self._read(value) if value.size else np.zeros(value.shape, value.dtype)
        return self._known[value]

    def _read(self, value: Tensor) -> Host:
        if value.base in self.inputs:
            self.read_inputs.add(self.inputs.index(value.base))
            return value.base.detail._view(value.layout).numpy()  # type: ignore[no-any-return]
        if self._varying.isdisjoint(in_order([value])):
            return evaluate(self._weights.device, [value])[0].numpy()
        witness = (value if value.is_reshape else ops.copy(value)).base
        recording = self.settle([witness, *leaves([v for scope in self._scopes for v in scope.values()])])
        data: Host = witness.detail.numpy()
        self._plan.add(Segment(recording, witness.detail, data.tobytes()))
        return data.reshape(value.shape)

    def settle(self, values: Iterable[Value]) -> Recording:
        """Computes the values, and turns their nodes into arrays, so that nothing is computed twice."""
        bases = dict.fromkeys(each.base for each in values if isinstance(each, Tensor))
        nodes = [each for each in bases if each.inputs and each.size]
        recording, arrays = self._start(nodes)
        for node, array in zip(nodes, arrays, strict=True):
            node.kind, node.inputs, node.detail = "array", (), array
        self._varying.update(nodes)
        self.origins.clear()
        return recording

    def _start(self, tensors: list[Tensor]) -> tuple[Recording, list[Array]]:
        with self._weights.device.record() as recording:
            arrays = evaluate(self._weights.device, tensors)
        recording.replay()
        return recording, arrays
