"""Turns a model, and the shapes of its inputs, into a tensor graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError, UnsupportedError
from caulk._graph import ops
from caulk._graph.execution import evaluate
from caulk._graph.tensor import Tensor, from_array, in_order
from caulk._lang.dtypes import as_dtype
from caulk._runtime.array import Array
from caulk._runtime.device import Device
from caulk.onnx._model import Model
from caulk.onnx._operators import OPERATORS
from caulk.onnx._operators.registry import Call, Node, Value


class Weights:
    """A model's constants on the device, each uploaded when a trace first needs it."""

    def __init__(self, model: Model, device: Device) -> None:
        self.device = device
        constants = [
            value
            for node in model.nodes
            for value in node.attributes.values()
            if isinstance(value, np.ndarray)
        ]
        self._uploaded: dict[int, Tensor | None] = dict.fromkeys(
            map(id, [*model.initializers.values(), *constants])
        )

    def tensor(self, value: NDArray[Any]) -> Tensor:
        if value.size == 1:
            return ops.full(value.shape, value.flat[0], as_dtype(value.dtype))
        found = self._uploaded.get(id(value)) or from_array(self.device.array(value))
        if id(value) in self._uploaded:
            self._uploaded[id(value)] = found
        return found


class Trace:
    """`inputs` already hold this call's data, because a shape may depend on it.

    Afterwards `read_inputs` names those whose data, and not only whose shape, the graph depends on.
    """

    def __init__(
        self, model: Model, weights: Weights, inputs: dict[str, Array], outputs: tuple[str, ...]
    ) -> None:
        self.read_inputs: set[str] = set()
        self._weights = weights
        traced = {name: from_array(array) for name, array in inputs.items()}
        self._input_names = {tensor: name for name, tensor in traced.items()}
        values: dict[str, Value] = {"": None, **model.initializers, **traced}
        for node in _needed(model.nodes, outputs):
            results = self._call(node, [values[name] for name in node.inputs])
            values.update((name, result) for name, result in zip(node.outputs, results, strict=False) if name)
        self.outputs = [self.tensor(values[name]) for name in outputs]

    def _call(self, node: Node, inputs: list[Value]) -> tuple[Value, ...]:
        subject = f"the {node.op} node {node.name or node.outputs[0]!r}"
        try:
            results = OPERATORS[node.op](Call(node, self), *inputs)
        except UnsupportedError as error:
            raise UnsupportedError(f"{subject}: {error.message}", hint=error.hint) from None
        except (ValueError, TypeError, IndexError) as error:
            shapes = ", ".join(f"{each.dtype}{list(each.shape)}" for each in inputs if each is not None)
            raise InputError(f"{subject} cannot take {shapes}: {error}") from error
        results = results if isinstance(results, tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise InputError(
                f"{subject} has {len(node.outputs)} outputs, but the operator gives {len(results)}"
            )
        return results

    def tensor(self, value: Value) -> Tensor:
        return value if isinstance(value, Tensor) else self._weights.tensor(value)

    def host(self, value: Value) -> NDArray[Any]:
        if not isinstance(value, Tensor):
            return np.asarray(value)
        self.read_inputs.update(
            self._input_names[node] for node in in_order([value]) if node in self._input_names
        )
        return evaluate(self._weights.device, [value])[0].numpy()


def _needed(nodes: list[Node], outputs: tuple[str, ...]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(filter(None, node.outputs)):
            wanted.update(node.inputs)
            kept.append(node)
    return kept[::-1]
