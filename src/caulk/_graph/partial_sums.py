"""Speeds up joining many small results of long sums, such as a small model's gradients.

On a large GPU each such sum is cut into parts, and takes a second launch to add them. Here the parts are
joined instead, so that one launch adds them all.
"""

from collections import Counter

from caulk._graph import elementwise, ops
from caulk._graph.tensor import Tensor, in_order
from caulk._runtime.layout import Layout

_PARTS = 16
_FEWEST_PIECES = 8
_MOST_ELEMENTS = 1 << 20


def join_before_adding(outputs: list[Tensor]) -> None:
    """Changes nodes in place, to others of the same value."""
    nodes = in_order(outputs)
    joins = [node for node in nodes if node.kind == "concat" and len(node.inputs) >= _FEWEST_PIECES]
    if not joins:
        return
    uses = Counter(each.base for each in (*outputs, *(each for node in nodes for each in node.inputs)))
    for node in joins:
        sources = [piece.inputs[0] for piece in node.inputs]
        is_simple = all(each.is_reshape and uses[each.base] == 1 for each in sources)
        parts = [_parts_of(each.base) for each in sources] if is_simple else [None]
        if 1 < node.size <= _MOST_ELEMENTS and all(parts):
            pieces = tuple(
                ops.copy(ops.reshape(each, (_PARTS, *source.shape)))
                for each, source in zip(parts, sources, strict=True)
                if each
            )
            places = tuple(
                Layout((_PARTS, *shape), (node.size, *strides), offset)
                for shape, strides, offset in node.detail
            )
            joined = Tensor("concat", (1, _PARTS, node.size), node.dtype, pieces, places)
            node.kind, node.inputs, node.detail = (
                "fold",
                (joined, ops.neutral("add", node.dtype)),
                elementwise.add,
            )


def _parts_of(node: Tensor) -> Tensor | None:
    """Sums over equal parts of the node's axis, along a new first axis."""
    if node.kind == "fold" and node.detail is elementwise.add:
        outer, length, inner = node.inputs[0].shape
        if outer == 1 and length % _PARTS == 0:
            terms = ops.reshape(node.inputs[0], (_PARTS, length // _PARTS, inner))
            return Tensor("fold", (_PARTS, inner), node.dtype, (terms, node.inputs[1]), node.detail)
    if node.kind == "matmul" and node.size and node.ndim == 2 and node.dtype == node.detail[0]:
        (a, b), (rows, columns) = node.inputs, node.shape
        if a.shape[1] % (16 * _PARTS) == 0:
            operands = (
                ops.moveaxis(ops.reshape(a, (rows, _PARTS, -1)), 1, 0),
                ops.reshape(b, (_PARTS, -1, columns)),
            )
            return Tensor("matmul", (_PARTS, rows, columns), node.dtype, operands, node.detail)
    return None
