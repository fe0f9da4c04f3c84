"""Writing new positions into a key-value cache."""

from caulk._graph.builder import Tensor, coordinate, ops, put_along_axis
from caulk.onnx._lengths import Length, NotGeneral, Padded
from caulk.onnx._operators.registry import Call


def written(cache: Tensor, new: Tensor, axis: int, starts: Tensor) -> Tensor:
    """The cache with `new` along an axis from `starts` on, which broadcast with it."""
    if (new.shape[:axis], new.shape[axis + 1 :]) != (cache.shape[:axis], cache.shape[axis + 1 :]):
        raise ValueError(f"a cache of the shape {list(cache.shape)} cannot take {list(new.shape)}")
    return put_along_axis(cache, coordinate(new.shape, axis) + starts, ops.astype(new, cache.dtype), axis)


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
