"""Adds up the gradients of a node's views, to give that of the node."""

from functools import reduce
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Concat, Tensor
from caulk._graph.nodes.updates import overwritten
from caulk._runtime.layout import Layout

Part = tuple[Layout, Tensor]  # a view's layout, and its gradient
_MOST_TILES = 64


def gradient_of_base(base: Tensor, parts: list[Part]) -> Tensor:
    by_layout: dict[Layout, Tensor] = {}
    for layout, gradient in map(_in_memory_order, parts):
        if gradient.size == base.size:
            layout, gradient = Layout.packed(base.shape), ops.reshape(gradient, base.shape)
        by_layout[layout] = by_layout[layout] + gradient if layout in by_layout else gradient
    terms = [by_layout.pop(layout) for layout in [Layout.packed(base.shape)] if layout in by_layout]
    if _tile(list(by_layout), base.size):
        pieces = tuple(map(ops.copy, by_layout.values()))
        terms.append(Concat(base.shape, base.dtype, pieces, tuple(by_layout)))
    else:
        zeros = ops.full(base.shape, 0, base.dtype)
        terms += [overwritten(zeros, layout, gradient) for layout, gradient in by_layout.items()]
    return reduce(lambda a, b: a + b, terms)


def _in_memory_order(part: Part) -> Part:
    """The same, with no axis that repeats or runs backwards, and with the longest stride first."""
    layout, gradient = part
    repeating = [axis for axis, stride in enumerate(layout.strides) if not stride or layout.shape[axis] == 1]
    if any(layout.shape[axis] > 1 for axis in repeating):
        gradient = ops.reduce_axes("add", gradient, repeating, keepdims=True)
    key = tuple(
        0 if axis in repeating else slice(None, None, 1 if stride > 0 else -1)
        for axis, stride in enumerate(layout.strides)
    )
    layout, gradient = layout.indexed(key), gradient[key]
    order = sorted(range(gradient.ndim), key=lambda axis: -layout.strides[axis])
    return layout.permuted(order), ops.permute_dims(gradient, order)


def _tile(layouts: list[Layout], size: int) -> bool:
    """Whether the layouts have every one of `size` elements once between them."""
    if len(layouts) > _MOST_TILES or sum(int(np.prod(each.shape)) for each in layouts) != size:
        return False
    memory = np.empty(size, np.uint8)  # never touched: NumPy works on the strides alone
    views = [as_strided(memory[each.offset :], each.shape, each.strides) for each in layouts]
    return not any(np.shares_memory(a, b) for a, b in combinations(views, 2))
