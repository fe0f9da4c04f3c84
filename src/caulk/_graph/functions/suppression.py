"""Non-maximum suppression."""

from functools import partial

from caulk._graph.nodes.calls import call
from caulk._graph.nodes.tensor import Tensor
from caulk._lang.builtins.position import global_id
from caulk._lang.dtypes import INT32
from caulk._lang.source import func
from caulk._lang.values import Buffer, Int32, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel

_BLOCK = 64  # boxes that are settled one after another, before they suppress all later ones at once


@func
def _is_suppressed(
    boxes: Buffer, alive: Buffer, box: Number, first: Number, end: Number, limit: Number
) -> Number:
    """By a living box from `first` to `end`. A box is its two low coordinates and then its two high ones."""
    own, found = tuple(boxes[box, at] for at in range(4)), False
    for other in range(first, end):
        if alive[other] != 0:
            rival = tuple(boxes[other, at] for at in range(4))
            sides = tuple(
                max(min(own[at + 2], rival[at + 2]) - max(own[at], rival[at]), 0) for at in range(2)
            )
            areas = sum((each[2] - each[0]) * (each[3] - each[1]) for each in (own, rival))
            common = sides[0] * sides[1]
            found = found | ((common > 0) & (common / (areas - common) > limit))
    return found


@kernel
def _settle_block(boxes: Buffer, alive: Buffer, first: Int32, limit: float) -> None:
    row = global_id(0)
    for box in range(first + 1, min(first + _BLOCK, alive.shape[1])):
        if _is_suppressed(boxes[row], alive[row], box, first, box, limit):
            alive[row, box] = 0


@kernel
def _suppress_rest(boxes: Buffer, alive: Buffer, first: Int32, limit: float) -> None:
    row, box = global_id(0), first + _BLOCK + global_id(1)
    if alive[row, box] != 0 and _is_suppressed(boxes[row], alive[row], box, first, first + _BLOCK, limit):
        alive[row, box] = 0


def _launch(limit: float, boxes: Array, candidates: Array, alive: Array) -> None:
    alive[...] = candidates
    rows, count = alive.shape
    for first in range(0, count, _BLOCK):
        _settle_block.over(rows)(boxes, alive, first, limit)
        if first + _BLOCK < count:
            _suppress_rest.over((rows, count - first - _BLOCK), (1, _BLOCK))(boxes, alive, first, limit)


def unsuppressed(boxes: Tensor, candidates: Tensor, limit: float) -> Tensor:
    """Along each row, 1 for a candidate that overlaps no earlier survivor by more than `limit`; else 0."""
    return call(partial(_launch, limit), [boxes, candidates], [(candidates.shape, INT32)])[0]
