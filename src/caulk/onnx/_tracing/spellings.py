"""Recognises GELU and layer norm where an exporter has spelt them out, since one operator is faster.

A pattern is a tuple of an operator and the patterns of its inputs. A string stands for any value, the same
one wherever it appears, and a number for a constant.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from caulk._lang.dtypes import is_float, is_half
from caulk.onnx._structure import Graph, Node
from caulk.onnx._values import Value, on_host

Bindings = dict[str, str]

_CUBES = ("Pow", "x", 3), ("Mul", "x", ("Mul", "x", "x"))
_GATES = [
    ("none", ("Erf", ("Div", "x", math.sqrt(2)))),
    ("none", ("Erf", ("Mul", "x", math.sqrt(0.5)))),
    *(
        ("tanh", ("Tanh", ("Mul", ("Add", "x", ("Mul", cube, 0.044715)), math.sqrt(2 / math.pi))))
        for cube in _CUBES
    ),
]
_GELUS = [
    (approximation, ("Mul", ("Mul", first, second), third))
    for approximation, gate in _GATES
    for factors in [("x", ("Add", gate, 1), 0.5)]
    for first, second, third in (factors[at:] + factors[:at] for at in range(3))
]
_CENTRED = "Sub", "x", ("ReduceMean", "x")
_NORMS = [
    ("Div", _CENTRED, ("Sqrt", ("Add", ("ReduceMean", square), "epsilon")))
    for square in (("Pow", _CENTRED, 2), ("Mul", _CENTRED, _CENTRED))
]


def with_recognised_forms(graph: Graph) -> Graph:
    """Replaces the last node of each form. The others then run only if something else needs them."""
    matcher = _Matcher(graph)
    return replace(graph, nodes=[matcher.replacement(node) for node in graph.nodes])


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self._constants = graph.constants
        self._producers = {name: node for node in graph.nodes for name in node.outputs}

    def replacement(self, node: Node) -> Node:
        for approximation, pattern in _GELUS if node.op == "Mul" else ():
            for found in self._matches(pattern, node.outputs[0], {}):
                return replace(
                    node, op="Gelu", inputs=[found["x"]], attributes={"approximate": approximation}
                )
        for norm in _NORMS if node.op == "Div" else ():
            for found in self._matches(norm, node.outputs[0], {}):
                if (epsilon := self._number(found["epsilon"])) is not None:
                    return replace(
                        node, op="LayerNormalization", inputs=[found["x"]], attributes={"epsilon": epsilon}
                    )
        return node

    def _number(self, name: str) -> float | None:
        """Only one with no axes, which cannot change the rank of what it meets."""
        value: Value = self._constants.get(name)
        return float(value) if on_host(value) and value.ndim == 0 else None

    def _is_number(self, name: str, number: float) -> bool:
        """As nearly as its type allows. An exporter may be a few bits out, but not in an exponent."""
        if (found := self._number(name)) is None:
            return False
        dtype = self._constants[name].dtype
        if isinstance(number, int) or not is_float(dtype):
            return found == number
        slack = 0 if is_half(dtype) else 4 * float(np.finfo(dtype).eps)
        return math.isclose(found, float(dtype.type(number)), rel_tol=slack)

    def _matches(self, pattern: Any, name: str, bound: Bindings) -> Iterator[Bindings]:
        if isinstance(pattern, str):
            if bound.get(pattern, name) == name:
                yield bound | {pattern: name}
        elif not isinstance(pattern, tuple):
            if self._is_number(name, pattern):
                yield bound
        elif (node := self._producers.get(name)) and node.op == pattern[0] and self._is_usual(node):
            for inputs in (node.inputs, node.inputs[::-1]) if node.op in ("Add", "Mul") else (node.inputs,):
                for found in self._matches(pattern[1], inputs[0], bound):
                    yield from self._matches(pattern[2], inputs[1], found) if pattern[2:] else [found]

    def _is_usual(self, node: Node) -> bool:
        """A mean must be along the last axis, and keep it."""
        if node.op != "ReduceMean":
            return True
        given: Value = self._constants.get(node.inputs[1]) if node.inputs[1:] else None
        axes = given.tolist() if on_host(given) else node.attributes.get("axes")
        return axes == [-1] and bool(node.attributes.get("keepdims", 1))
