"""Rearranging, joining and picking. What strides can express is a view."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from caulk._graph.functions import scans, sorting
from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.tracing.eager import operate, rearrange
from caulk._runtime.layout import as_axis, as_shape

__all__ = [
    "argsort",
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "repeat",
    "reshape",
    "roll",
    "sort",
    "squeeze",
    "stack",
    "take",
    "take_along_axis",
    "tile",
    "top_k",
    "unstack",
]

Axes = int | Sequence[int]


def _listed(axes: Axes) -> list[int]:
    return list(axes) if isinstance(axes, Sequence) else [axes]


def distinct_axes(axis: Axes | None, rank: int) -> list[int]:
    axes = ops.chosen_axes(axis, rank)
    if axis is not None and len(axes) != len(_listed(axis)):
        raise ValueError(f"{axis} names an axis twice")
    return axes


def flattened(x: Tensor) -> Tensor:
    return ops.reshape(x, (x.size,))


def reshape(x: Any, /, shape: Any) -> Any:
    """A view where strides can express the new shape, and otherwise a copy. One size may be -1."""
    return rearrange(lambda each: ops.reshape(each, shape), x)


def permute_dims(x: Any, /, axes: Sequence[int]) -> Any:
    """A view with the axes in the given order."""
    return rearrange(lambda each: ops.permute_dims(each, axes), x)


def matrix_transpose(x: Any, /) -> Any:
    """A view with the last two axes swapped."""
    return moveaxis(x, -1, -2)


def moveaxis(x: Any, source: Axes, destination: Axes, /) -> Any:
    """A view with some axes moved, and the others in their old order."""

    def build(each: Tensor) -> Tensor:
        moved, places = (
            [as_axis(axis, each.ndim) for axis in _listed(axes)] for axes in (source, destination)
        )
        order = [axis for axis in range(each.ndim) if axis not in moved]
        for place, axis in sorted(zip(places, moved, strict=True)):
            order.insert(place, axis)
        return ops.permute_dims(each, order)

    return rearrange(build, x)


def broadcast_to(x: Any, /, shape: Any) -> Any:
    """A view that repeats `x` to fill the shape."""
    return rearrange(lambda each: ops.broadcast_to(each, as_shape(shape)), x)


def broadcast_arrays(*arrays: Any) -> list[Any]:
    """Views of the arrays, broadcast to one shape."""

    def build(*tensors: Tensor) -> list[Tensor]:
        shape = np.broadcast_shapes(*(each.shape for each in tensors))
        return [ops.broadcast_to(each, shape) for each in tensors]

    return list(rearrange(build, *arrays))


def _expanded(x: Tensor, axis: int) -> Tensor:
    return ops.moveaxis(x[None], 0, axis)


def expand_dims(x: Any, /, axis: int = 0) -> Any:
    """A view with a new axis of size 1."""
    return rearrange(lambda each: _expanded(each, axis), x)


def squeeze(x: Any, /, axis: Axes) -> Any:
    """A view without the given axes, which must have size 1."""

    def build(each: Tensor) -> Tensor:
        axes = distinct_axes(axis, each.ndim)
        if any(each.shape[at] != 1 for at in axes):
            raise ValueError(f"only an axis of size 1 can be squeezed; the shape is {each.shape}")
        return each[tuple(0 if at in axes else slice(None) for at in range(each.ndim))]

    return rearrange(build, x)


def flip(x: Any, /, axis: Axes | None = None) -> Any:
    """A view that is reversed along the axes, or all."""
    return rearrange(lambda each: reduce(scans.flip, distinct_axes(axis, each.ndim), each), x)


def unstack(x: Any, /, axis: int = 0) -> Any:
    """A view for each index along an axis."""
    return rearrange(lambda each: [ops.moveaxis(each, axis, 0)[at] for at in range(each.shape[axis])], x)


def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Any:
    """Joins arrays along an axis, or end to end as flat arrays if `axis` is None."""
    if not len(arrays):
        raise ValueError("there are no arrays to join")
    if axis is None:
        return operate(lambda *tensors: ops.concat(list(map(flattened, tensors))), *arrays)
    return operate(lambda *tensors: ops.concat(tensors, axis), *arrays)


def stack(arrays: Sequence[Any], /, axis: int = 0) -> Any:
    """Joins arrays of one shape along a new axis."""
    if not len(arrays):
        raise ValueError("there are no arrays to stack")
    return operate(lambda *tensors: ops.concat([_expanded(each, axis) for each in tensors], axis), *arrays)


def _rolled(x: Tensor, shift: int, axis: int) -> Tensor:
    before = (slice(None),) * as_axis(axis, x.ndim)
    cut = -operator.index(shift) % max(x.shape[axis], 1)
    return ops.concat([x[(*before, slice(cut, None))], x[(*before, slice(cut))]], axis)


def roll(x: Any, /, shift: Axes, *, axis: Axes | None = None) -> Any:
    """Shifts elements cyclically along the axes, or as a flat array if `axis` is None."""

    def build(each: Tensor) -> Tensor:
        if axis is None:
            return ops.reshape(_rolled(flattened(each), sum(_listed(shift)), 0), each.shape)
        for distance, at in zip(*np.broadcast_arrays(_listed(shift), _listed(axis)), strict=True):
            each = _rolled(each, int(distance), int(at))
        return each

    return operate(build, x)


def tile(x: Any, repetitions: Sequence[int], /) -> Any:
    """Repeats the whole of `x`, so many times along each axis."""

    def build(each: Tensor) -> Tensor:
        counts = as_shape(repetitions)
        rank = max(each.ndim, len(counts))
        pairs = list(
            zip(*((1,) * (rank - len(sizes)) + sizes for sizes in (counts, each.shape)), strict=True)
        )
        single = ops.reshape(each, [size for _, own in pairs for size in (1, own)])
        copies = ops.broadcast_to(single, tuple(size for pair in pairs for size in pair))
        return ops.reshape(copies, list(map(math.prod, pairs)))

    return operate(build, x)


def repeat(x: Any, repeats: int, /, axis: int | None = None) -> Any:
    """Repeats each element a fixed number of times."""

    def build(each: Tensor) -> Tensor:
        each, at = (flattened(each), 0) if axis is None else (each, as_axis(axis, each.ndim))
        before, size, after = each.shape[:at], each.shape[at], each.shape[at + 1 :]
        copies = ops.broadcast_to(_expanded(each, at + 1), (*before, size, *as_shape([repeats]), *after))
        return ops.reshape(copies, (*before, size * repeats, *after))

    return operate(build, x)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Any:
    """Picks along an axis. A negative index counts from the end; a bad one is a later `KernelError`."""
    return operate(
        lambda each, at: ops.take(flattened(each) if axis is None else each, at, axis or 0), x, indices
    )


def take_along_axis(x: Any, indices: Any, /, axis: int = -1) -> Any:
    """Picks along an axis, with separate indices for each place on the other axes."""

    def build(each: Tensor, at: Tensor) -> Tensor:
        if each.ndim != at.ndim:
            raise ValueError(f"indexes of shape {at.shape} do not fit an array of shape {each.shape}")
        pair = [ops.moveaxis(tensor, axis, -1) for tensor in (each, at)]
        outer = np.broadcast_shapes(*(tensor.shape[:-1] for tensor in pair))
        each, at = (ops.moveaxis(ops.broadcast_to(t, (*outer, t.shape[-1])), -1, axis) for t in pair)
        return ops.take_along_axis(each, at, axis)

    return operate(build, x, indices)


def argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Any:
    """The int32 positions that sort `x`. The sort is always stable, and NaN is the greatest."""
    return operate(lambda each: sorting.sort(each, axis, descending)[1], x)


def sort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Any:
    """The elements in order along an axis. The sort is always stable, and NaN is the greatest."""
    return operate(lambda each: sorting.sorted_values(each, axis, descending), x)


def top_k(x: Any, k: int, /, axis: int = -1, *, largest: bool = True) -> tuple[Any, Any]:
    """The `k` largest or smallest elements along an axis, in sorted order, and their int32 positions."""
    count = operator.index(k)
    values, positions = operate(lambda each: sorting.top_k(each, count, axis, largest), x)
    return values, positions
