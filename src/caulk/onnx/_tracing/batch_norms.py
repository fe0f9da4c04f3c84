"""Folds a batch norm into the weights and the bias of the convolution before it."""

from collections import Counter
from dataclasses import replace

import numpy as np

from caulk._lang.dtypes import is_float
from caulk.onnx._structure import Graph, Node
from caulk.onnx._values import Host, Value


def with_folded_batch_norms(graph: Graph) -> Graph:
    readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.reads)])
    convolutions = {node.outputs[0]: node for node in graph.nodes if node.op in ("Conv", "ConvTranspose")}
    constants, nodes = dict(graph.constants), {node: node for node in graph.nodes}
    for norm in (node for node in graph.nodes if node.op == "BatchNormalization"):
        first = convolutions.get(norm.inputs[0])
        if first and readers[norm.inputs[0]] == 1 and (folded := _folded(first, norm, constants)):
            names = [f"{norm.outputs[0]}\0{each}" for each in ("weights", "bias")]
            constants.update(zip(names, folded, strict=True))
            nodes[norm] = replace(first, inputs=[first.inputs[0], *names], outputs=norm.outputs[:1])
            del nodes[first]
    return replace(graph, constants=constants, nodes=list(nodes.values()))


def _folded(first: Node, norm: Node, constants: dict[str, Value]) -> tuple[Host, Host] | None:
    """None where the operators themselves have to work, or to report a mistake."""
    given = [constants.get(name) for name in (*norm.inputs[1:], *filter(None, first.inputs[1:]))]
    is_training = norm.attributes.get("training_mode") or any(norm.outputs[1:])
    if (
        is_training
        or len(given) < 5
        or not all(isinstance(x, np.ndarray) and is_float(x.dtype) for x in given)
    ):
        return None
    scale, shift, centre, variance, weights, *bias = (np.asarray(each) for each in given)
    groups, is_transposed = first.attributes.get("group", 1), first.op == "ConvTranspose"
    if weights.ndim < 3 or not weights.size or groups < 1 or len(weights) % groups:
        return None
    outputs = weights.shape[1] * groups if is_transposed else len(weights)
    if {each.shape for each in (scale, shift, centre, variance, *bias)} != {(outputs,)}:
        return None
    with np.errstate(all="ignore"):
        gain = scale.astype(float) / np.sqrt(variance.astype(float) + norm.attributes.get("epsilon", 1e-5))
        offset = (sum(each.astype(float) for each in bias) - centre.astype(float)) * gain + shift.astype(
            float
        )
        by_group = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        gains = gain.reshape((groups, 1, -1, 1) if is_transposed else (groups, -1, 1, 1))
        results = (
            (by_group * gains).astype(weights.dtype).reshape(weights.shape),
            offset.astype(weights.dtype),
        )
    return results if all(np.isfinite(each).all() for each in results) else None
