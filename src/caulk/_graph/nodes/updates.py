"""Writing into part of a tensor, at a fixed place or at indexes that are themselves a tensor."""

from typing import Any, NamedTuple

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Scatter, Tensor, Update
from caulk._runtime.layout import Layout


class Selection(NamedTuple):
    """Elements of which one axis is chosen by indexes. `start` has them as if each index were 0."""

    start: Layout
    indexes: Tensor  # of that shape
    length: int
    stride: int


def overwritten(x: Tensor, place: Layout | Selection, values: Tensor) -> Tensor:
    """`x`, except for `values` in a place that counts x's elements in order."""
    if isinstance(place, Layout) and place.is_packed and values.size == x.size:
        return ops.reshape(values, x.shape)
    return ops.reshape(update(ops.contiguous(x), place, values), x.shape)


def put_along_axis(x: Tensor, indexes: Tensor, values: Tensor, axis: int) -> Tensor:
    """`x`, except for `values` at the places that `take_along_axis` would read."""
    strides, length = Layout.packed(x.shape).strides, x.shape[axis]
    start = Layout(indexes.shape, tuple(0 if at == axis else stride for at, stride in enumerate(strides)))
    return overwritten(x, Selection(start, ops.as_indexes(indexes, length), length, strides[axis]), values)


def update(x: Tensor, place: Layout | Selection, values: Tensor) -> Tensor:
    """The same as a node that writes in the memory of `x`, which has all of its base's elements in order."""
    if not values.size:
        return x
    if isinstance(place, Layout):
        return Update(x.shape, x.dtype, (x, ops.copy(values)), place)
    piece = Scatter(values.shape, x.dtype, (values, place.indexes), place.length, place.stride)
    return Update(x.shape, x.dtype, (x, piece), place.start)


class IndexKey(NamedTuple):
    """A NumPy key that has one array of indexes, which is left out: it stood at `position`."""

    items: tuple[Any, ...]
    position: int

    def select(self, layout: Layout, indexes: Tensor) -> Selection:
        items, position = list(self.items), self.position
        items.insert(position, slice(None))
        # NumPy counts integers among the index arrays, and puts their axes first if anything parts them.
        picks = [at for at, item in enumerate(items) if at == position or _is_integer(item)]
        sliced, axes_after = layout.indexed(tuple(items)), _axes_made(items[position + 1 :])
        is_after_ellipsis = any(item is ... for item in items[:position])
        axis = len(sliced.shape) - 1 - axes_after if is_after_ellipsis else _axes_made(items[:position])
        (shape, strides), length, stride = (
            (list(each) for each in sliced[:2]),
            sliced.shape[axis],
            sliced.strides[axis],
        )
        del shape[axis], strides[axis]
        first = axis if picks[-1] - picks[0] == len(picks) - 1 else 0
        shape[first:first], strides[first:first] = indexes.shape, [0] * indexes.ndim
        trailing = (None,) * (len(shape) - first - indexes.ndim)
        spread = ops.broadcast_to(ops.as_indexes(indexes, length)[(..., *trailing)], tuple(shape))
        return Selection(Layout(tuple(shape), tuple(strides), sliced.offset), spread, length, stride)


def _is_integer(item: Any) -> bool:
    return item is not None and item is not ... and not isinstance(item, slice)


def _axes_made(items: list[Any]) -> int:
    return sum(item is None or isinstance(item, slice) for item in items)
