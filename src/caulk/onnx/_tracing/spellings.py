"""Recognises GELU and layer norm where an exporter has spelt them out, since one operator is faster."""

import math
from dataclasses import replace

from caulk.onnx._patterns import is_scalar, matches
from caulk.onnx._structure import Graph, Node
from caulk.onnx._values import Value, on_host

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
    """Replaces the last node of each form. The others then run only if something else needs them.

    The graph's constants have been folded, so what a form works on is never one.
    """
    values: dict[str, Value] = {name: x for name, x in graph.constants.items() if on_host(x)}

    def value_of(name: str) -> Value:
        """A small constant, or else one object for the name, since values are compared by identity."""
        return values.setdefault(name, name)

    origins = {
        name: (node, inputs)
        for node in graph.nodes
        for inputs in [list(map(value_of, node.inputs))]
        if node.op != "ReduceMean" or _is_of_rows(node, *inputs[1:2])
        for name in node.outputs
    }

    def replacement(node: Node) -> Node:
        for approximation, pattern in _GELUS if node.op == "Mul" else ():
            for (x,) in matches(pattern, node.outputs[0], origins):
                return replace(node, op="Gelu", inputs=[x], attributes={"approximate": approximation})
        for norm in _NORMS if node.op == "Div" else ():
            for x, epsilon in matches(norm, node.outputs[0], origins):
                if is_scalar(epsilon):
                    return replace(
                        node, op="LayerNormalization", inputs=[x], attributes={"epsilon": float(epsilon)}
                    )
        return node

    return replace(graph, nodes=list(map(replacement, graph.nodes)))


def _is_of_rows(mean: Node, given: Value = None) -> bool:
    """Whether a mean is along the last axis, and keeps it."""
    axes = given.tolist() if on_host(given) else mean.attributes.get("axes")
    return axes == [-1] and bool(mean.attributes.get("keepdims", 1))
