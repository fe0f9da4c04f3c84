"""Writing new positions into a key-value cache."""

from caulk._graph.functions.indexing import coordinate
from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.nodes.updates import Selection, overwritten
from caulk._runtime.layout import Layout
from caulk.onnx._lengths import Length, NotGeneral, Padded
from caulk.onnx._operators.registry import Call


def written(cache: Tensor, new: Tensor, axis: int, starts: Tensor) -> Tensor:
    """The cache with `new` along an axis from `starts` on, which broadcast with it."""
    if (new.shape[:axis], new.shape[axis + 1 :]) != (cache.shape[:axis], cache.shape[axis + 1 :]):
        raise ValueError(f"a cache of the shape {list(cache.shape)} cannot take {list(new.shape)}")
    place = Selection.along(Layout.packed(cache.shape), axis, coordinate(new.shape, axis) + starts)
    return overwritten(cache, place, ops.astype(new, cache.dtype))


def appended(
    call: Call,
    past: Padded,
    new: Tensor,
    axis: int,
    starts: Tensor | None = None,
    length: Length | None = None,
) -> Padded:
    """By default `new` goes at the end. Where `past` is an input, none of it may land before that."""
    growth, sizes = call.growth, list(past.sizes)
    starts = growth.tensor(sizes[axis]) if starts is None else starts
    sizes[axis] = sizes[axis] + new.shape[axis] if length is None else length
    if growth.room_for(sizes[axis]) != past.tensor.shape[axis]:
        raise NotGeneral
    present = written(past.tensor, new, axis, starts)
    if new.size:
        call.trace.write_in_place(past.tensor, present)
    return Padded(present, tuple(sizes))
