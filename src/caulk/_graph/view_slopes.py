"""Adds up the slopes of a node's views, to give that of the node."""

from functools import reduce
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from caulk._graph import ops
from caulk._graph.tensor import Concat, Tensor
from caulk._graph.updates import overwritten
from caulk._runtime.layout import Layout

Part = tuple[Layout, Tensor]  # a view's layout, and its slope
_MOST_TILES = 64


def slope_of_base(base: Tensor, parts: list[Part]) -> Tensor:
    by_layout: dict[Layout, Tensor] = {}
    for layout, slope in map(_in_memory_order, parts):
        if slope.size == base.size:
            layout, slope = Layout.packed(base.shape), ops.reshape(slope, base.shape)
        by_layout[layout] = by_layout[layout] + slope if layout in by_layout else slope
    terms = [by_layout.pop(layout) for layout in [Layout.packed(base.shape)] if layout in by_layout]
    if _tile(list(by_layout), base.size):
        pieces = tuple(map(ops.copy, by_layout.values()))
        terms.append(Concat(base.shape, base.dtype, pieces, tuple(by_layout)))
    else:
        zeros = ops.full(base.shape, 0, base.dtype)
        terms += [overwritten(zeros, layout, slope) for layout, slope in by_layout.items()]
    return reduce(lambda a, b: a + b, terms)


def _in_memory_order(part: Part) -> Part:
    """The same, with no axis that repeats or runs backwards, and with the longest stride first."""
    layout, slope = part
    repeating = [axis for axis, stride in enumerate(layout.strides) if not stride or layout.shape[axis] == 1]
    if any(layout.shape[axis] > 1 for axis in repeating):
        slope = ops.reduce_axes("add", slope, repeating, keepdims=True)
    key = tuple(
        0 if axis in repeating else slice(None, None, 1 if stride > 0 else -1)
        for axis, stride in enumerate(layout.strides)
    )
    layout, slope = layout.indexed(key), slope[key]
    order = sorted(range(slope.ndim), key=lambda axis: -layout.strides[axis])
    return layout.permuted(order), ops.permute_dims(slope, order)


def _tile(layouts: list[Layout], size: int) -> bool:
    """Whether the layouts have every one of `size` elements once between them."""
    if len(layouts) > _MOST_TILES or sum(int(np.prod(each.shape)) for each in layouts) != size:
        return False
    memory = np.empty(size, np.uint8)  # never touched: NumPy works on the strides alone
    views = [as_strided(memory[each.offset :], each.shape, each.strides) for each in layouts]
    return not any(np.shares_memory(a, b) for a, b in combinations(views, 2))
