"""Work on a graph that is done once, whatever the shapes of its inputs."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from caulk._graph.builder import evaluate, from_array
from caulk._lang.dtypes import FLOAT16, FLOAT32, UINT8, UINT32
from caulk.onnx._growth.inputs import Feeds
from caulk.onnx._operators import FUNCTION, RANDOM
from caulk.onnx._operators.packed_weights import CODES_AT
from caulk.onnx._structure import Graph, Node
from caulk.onnx._tracing.batch_norms import with_folded_batch_norms
from caulk.onnx._tracing.spellings import with_recognised_forms
from caulk.onnx._tracing.tracer import ModelTracer, rebased, uncomputed
from caulk.onnx._tracing.weights import Pending, Weights
from caulk.onnx._values import Host, Value, leaves, map_leaves

_SMALLEST_PENDING = 1 << 14  # bytes


def specialised(
    graph: Graph, fed: Collection[str], weights: Weights, precision: str | None, is_decoder: bool
) -> Graph:
    """The graph for the inputs `fed`, with the others at their defaults."""
    constants = dict.fromkeys(graph.inputs) | graph.constants
    graph = Graph(list(fed), graph.outputs, {k: v for k, v in constants.items() if k not in fed}, graph.nodes)
    graph = with_folded_batch_norms(with_recognised_forms(_folded(graph, weights)))
    graph = _with_joined_projections(graph)
    return _with_pending_weights(graph, weights.device.limits.buffer_bytes, precision, is_decoder)


def _with_pending_weights(
    graph: Graph, largest_buffer: int, precision: str | None, is_decoder: bool
) -> Graph:
    """Gives each use of a large weight a constant that lies as that use likes.

    A decoder mostly multiplies single rows, which is fastest with each column of the weights in one piece.
    """

    def pending(node: Node, position: int, value: Host) -> Pending | None:
        if node.op in ("MatMul", "Gemm") and position == 1 and value.ndim == 2:
            dtype = FLOAT16 if value.dtype == FLOAT32 and precision == "float16" else value.dtype
            return Pending(value, dtype, is_decoder != bool(node.attributes.get("transB")))
        if CODES_AT.get(node.op) == position and value.dtype == UINT8 and value.shape[-1] % 4 == 0:
            return Pending(np.ascontiguousarray(value).view(UINT32), UINT32)
        return Pending(value, value.dtype) if (node.op, position) == ("Gather", 0) else None

    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        inputs = list(node.inputs)
        for position, name in enumerate(node.inputs):
            value: Value = graph.constants.get(name)
            is_large = isinstance(value, np.ndarray) and _SMALLEST_PENDING <= value.nbytes <= largest_buffer
            if is_large and FUNCTION not in node.attributes and (found := pending(node, position, value)):
                inputs[position] = f"{name}\0{found.dtype}{found.by_columns}"
                constants[inputs[position]] = found
        nodes.append(node if inputs == node.inputs else replace(node, inputs=inputs))
    return _with_used_constants(graph, constants, nodes)


def _with_used_constants(graph: Graph, constants: dict[str, Value], nodes: list[Node]) -> Graph:
    used = {*graph.outputs, *(name for node in nodes for name in node.reads)}
    return replace(graph, constants={k: v for k, v in constants.items() if k in used}, nodes=nodes)


def _folded(graph: Graph, weights: Weights) -> Graph:
    known, fixed, rest = set(graph.constants), [], []
    for node, _ in graph.steps:
        is_opaque = node.subgraphs or FUNCTION in node.attributes
        if node.op in RANDOM or is_opaque or not known.issuperset(node.reads):
            rest.append(node)
        else:
            fixed.append(node)
            known.update(node.outputs)
    used = dict.fromkeys([*(name for node in rest for name in node.reads), *graph.outputs])
    needed = [name for name in used if name in known]
    trace = ModelTracer(weights, None, Feeds({}), [], [].__getitem__)
    values = trace.run(Graph([], needed, graph.constants, fixed), [])
    computed = uncomputed(leaves(values))
    stored = dict(zip(computed, map(from_array, evaluate(weights.device, computed)), strict=True))
    values = map_leaves(lambda x: rebased(x, stored), values)
    return replace(graph, constants=dict(zip(needed, values, strict=True)), nodes=rest)


class _Projection(NamedTuple):
    nodes: list[Node]  # a product with a constant matrix, and the addition of its bias if it has one
    weight: Host
    bias: Host | None


def _with_joined_projections(graph: Graph) -> Graph:
    """Makes one product of several that share their left side, such as attention's query, key and value."""
    readers = defaultdict(list)
    for node in graph.nodes:
        for name in node.reads:
            readers[name].append(node)
    families, outputs = defaultdict(list), set(graph.outputs)
    for node in graph.nodes:
        if projection := _as_projection(graph, node, readers, outputs):
            kind = projection.weight.shape[0], projection.weight.dtype, projection.bias is None
            families[node.inputs[0], kind].append(projection)
    constants, replacements = dict(graph.constants), dict[Node, list[Node]]()
    for family in families.values():
        if len(family) > 1:
            replacements |= {node: [] for projection in family for node in projection.nodes}
            replacements[family[0].nodes[0]] = _joined(family, constants)
    nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]
    return _with_used_constants(graph, constants, nodes)


def _as_projection(
    graph: Graph, node: Node, readers: dict[str, list[Node]], outputs: set[str]
) -> _Projection | None:
    weight = graph.constants.get(node.inputs[1]) if node.op == "MatMul" else None
    if not isinstance(weight, np.ndarray) or weight.ndim != 2:
        return None
    product = node.outputs[0]
    if len(readers[product]) == 1 and readers[product][0].op == "Add" and product not in outputs:
        addition = readers[product][0]
        bias = graph.constants.get(addition.inputs[addition.inputs[0] == product])
        if isinstance(bias, np.ndarray) and bias.shape == weight.shape[1:]:
            return _Projection([node, addition], weight, bias)
    return _Projection([node], weight, None)


def _joined(family: list[_Projection], constants: dict[str, Host]) -> list[Node]:
    first = family[0].nodes[0]
    weight, bias, product, biased = (f"{first.outputs[0]}\0{each}" for each in range(4))
    constants[weight] = np.concatenate([each.weight for each in family], axis=1)
    nodes = [replace(first, inputs=[first.inputs[0], weight], outputs=[product])]
    if biases := [each.bias for each in family if each.bias is not None]:
        constants[bias] = np.concatenate(biases)
        nodes.append(Node("Add", first.name, first.opset, [product, bias], [biased]))
    outputs = [each.nodes[-1].outputs[0] for each in family]
    parts = {"axis": -1, "split": [each.weight.shape[1] for each in family]}
    return [*nodes, Node("Split", first.name, first.opset, nodes[-1].outputs, outputs, parts)]
