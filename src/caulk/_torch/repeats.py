"""Merges the nodes of a compiled graph that repeat each other, as each layer's work on a shared mask does.

PyTorch does so for a graph with gradients. Its pass imports much of Inductor, which takes half a second.
"""

import operator
from typing import Any

import torch

from caulk._torch import private, rules

Node = Any


def merge_repeats(graph: Any) -> None:
    returned: set[Node] = set()  # which keep memory of their own, since the caller may write to it
    for node in reversed(graph.nodes):
        if node.op == "output" or (node in returned and _may_share_memory(node)):
            returned.update(node.all_input_nodes)
    first: dict[tuple[Any, str], Node] = {}
    for node in list(graph.nodes):
        if private.is_operator(node.target) and rules.is_mutating(node.target):
            first.clear()
        elif _is_repeatable(node):
            earlier = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if earlier is not node and node not in returned:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)


def _may_share_memory(node: Node) -> bool:
    return not private.is_operator(node.target) or rules.is_view(node.target)


def _is_repeatable(node: Node) -> bool:
    if not private.is_operator(op := node.target):
        return op is operator.getitem
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace in ("aten", "prims") and not is_random and not rules.is_uninitialised(op)
