"""Speeds up joining many small results of long sums, such as a small model's gradients.

On a large GPU each such sum is cut into parts, and takes a second launch to add them. Here the parts are
joined instead, so that one launch adds them all.
"""

import operator
from collections import Counter

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import ColumnReduce, Concat, Product, Tensor, in_order, rewritten
from caulk._runtime.layout import Layout

_PARTS = 16
_FEWEST_PIECES = 8
_MOST_ELEMENTS = 1 << 20


def join_before_adding(outputs: list[Tensor]) -> list[Tensor]:
    nodes = in_order(outputs)
    joins = [node for node in nodes if isinstance(node, Concat) and len(node.inputs) >= _FEWEST_PIECES]
    if not joins:
        return outputs
    uses = Counter(each.base for each in (*outputs, *(each for node in nodes for each in node.inputs)))
    simple = {
        node
        for node in joins
        if 1 < node.size <= _MOST_ELEMENTS
        and all(piece.inputs[0].is_reshape and uses[piece.inputs[0].base] == 1 for piece in node.inputs)
    }
    return rewritten(
        outputs, lambda old, new: _joined(new) if old in simple and isinstance(new, Concat) else new
    )


def _joined(node: Concat) -> Tensor:
    pieces = []
    for piece in node.inputs:
        if (parts := _parts_of(piece.inputs[0].base)) is None:
            return node
        pieces.append(ops.copy(ops.reshape(parts, (_PARTS, *piece.shape))))
    places = tuple(
        Layout((_PARTS, *shape), (node.size, *strides), offset) for shape, strides, offset in node.places
    )
    joined = Concat((1, _PARTS, node.size), node.dtype, tuple(pieces), places)
    return ColumnReduce.of(joined, ops.neutral("add", node.dtype), operator.add)


def _parts_of(node: Tensor) -> Tensor | None:
    """Sums over equal parts of the node's axis, along a new first axis."""
    if isinstance(node, ColumnReduce) and node.combine is operator.add:
        outer, length, inner = node.inputs[0].shape
        if outer == 1 and length % _PARTS == 0:
            terms = ops.reshape(node.inputs[0], (_PARTS, length // _PARTS, inner))
            return ColumnReduce.of(terms, node.inputs[1], node.combine)
    if type(node) is Product and not node.packing and node.dtype == node.accumulator and node.ndim == 2:
        (a, b), (rows, columns) = node.inputs, node.shape
        if node.size and a.shape[1] % (16 * _PARTS) == 0:
            left = ops.moveaxis(ops.reshape(a, (rows, _PARTS, -1)), 1, 0)
            right = ops.reshape(b, (_PARTS, -1, columns))
            return Product.of(left, right, node.dtype, node.accumulator, node.precision)
    return None
