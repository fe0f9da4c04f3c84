"""The operators of a compiled graph that see how their operands lie in memory, such as `as_strided`.

A stand-in has only its own elements, in whichever order saves a copy. That is enough where the operand
fills its storage, since a copy with the strides that the compiler supposed is then just as good.
"""

import operator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from caulk._torch import private
from caulk._torch.layouts import inverse, memory_order
from caulk._torch.private import aten

Node = Any
RESTRIDING = aten.as_strided.default, aten.as_strided_scatter.default


def depends_on_strides(node: Node) -> bool:
    """Whether it may: nothing is known of an operator that is not PyTorch's own."""
    if not private.is_operator(node.target):
        return private.is_higher_order(node.target)
    if node.target in RESTRIDING:
        return _supposed_order(node) is None
    return node.target.namespace not in ("aten", "prims") or "as_strided" in private.name_of(node.target)


def as_supposed(node: Node, operand: Any) -> Any:
    """A copy that is laid out as the node expects, where one will do."""
    if (order := _supposed_order(node)) is None:
        return operand
    return operand.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse(order))


def _supposed_order(node: Node) -> list[int] | None:
    """Of the operand's axes, if it fills a storage that the graph made. An input's is the caller's."""
    owner, example = node.args[0], node.args[0].meta.get("val")
    while owner.target is operator.getitem or getattr(owner.target, "is_view", False):
        owner = owner.args[0]
    if owner.op != "call_function" or example is None:
        return None
    sizes, strides = map(private.typical_values, (example.shape, example.stride()))
    if sizes is None or strides is None:
        return None
    order, span = memory_order(sizes, strides), 1
    for size, stride in ((example.shape[axis], example.stride(axis)) for axis in reversed(order)):
        if not (statically_known_true(size == 1) or statically_known_true(stride == span)):
            return None
        span = span * size
    is_whole = statically_known_true(example.untyped_storage().nbytes() == span * example.element_size())
    return order if is_whole else None
