"""Non-maximum suppression."""

from caulk._graph.builder import Tensor, coordinate, ops, scan, sort, take_at, unsuppressed
from caulk._lang.dtypes import INT32, INT64
from caulk.onnx._operators.indexing import positions_of
from caulk.onnx._operators.registry import Call, Ints, operator
from caulk.onnx._values import Host


@operator("NonMaxSuppression")
def suppress(
    call: Call,
    boxes: Tensor,
    scores: Tensor,
    most: Ints | None,
    overlap: Host | None,
    least: Tensor | None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    (batch, classes, count), nothing = scores.shape, ops.full((0, 3), 0, INT64)
    if boxes.shape != (batch, count, 4):
        raise ValueError("each score needs a box of four numbers")
    if not most or most[0] < 1 or not scores.size:
        return nothing
    ranked, order = sort(scores, descending=True)
    passes = (
        ops.full(scores.shape, 1, INT32)
        if least is None
        else ops.astype(ranked > ops.reshape(least, ()), INT32)
    )
    if least is not None:
        count = call.integers(ops.reduce_axes("maximum", passes * (ops.arange(count) + 1)))[0]
    if not count:
        return nothing
    a, b, order = boxes[..., :2], boxes[..., 2:], order[..., :count]
    corners = (
        [a - b / 2, a + b / 2] if center_point_box else [ops.apply(n, a, b) for n in ("minimum", "maximum")]
    )
    in_order = take_at(ops.concat(corners, -1), [coordinate(order.shape, 0), order])
    shape = batch * classes, count
    inputs = ops.reshape(in_order, (*shape, 4)), ops.reshape(passes[..., :count], shape)
    alive = unsuppressed(*inputs, 0.0 if overlap is None else overlap.item())
    places = positions_of(call, (alive > 0) & (scan("add", alive, 1) <= most[0]))
    columns = (
        places // (classes * count),
        places // count % classes,
        ops.take(ops.reshape(order, (-1,)), places, 0),
    )
    return ops.concat([ops.astype(each, INT64)[:, None] for each in columns], 1)
