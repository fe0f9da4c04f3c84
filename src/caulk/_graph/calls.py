"""Nodes that run kernels of their own, rather than fused expressions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from caulk._graph import ops
from caulk._graph.origins import with_gradient
from caulk._graph.tensor import Tensor
from caulk._lang.dtypes import BOOL, as_dtype
from caulk._runtime.array import Array
from caulk._runtime.layout import Layout, as_shape


class Call(NamedTuple):
    launch: Callable[..., Any]
    outputs: list[Tensor]
    takes_views: bool
    name: str  # for messages


def call(
    launch: Callable[..., Any],
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[Sequence[int], Any]],
    *,
    takes_views: bool = False,
    name: str = "this operation",
) -> tuple[Tensor, ...]:
    """The results of `launch(*inputs, *outputs)`, which is given arrays when the graph runs.

    `outputs` has each result's shape and dtype. `launch` must write every element of them, and may allocate
    and launch but not wait, because it may be recorded. It is not called if no element is needed. The arrays
    are packed, unless `takes_views` says that any strides will do, for inputs and outputs alike.
    """
    given = tuple(each if takes_views or each.layout.is_packed else ops.copy(each) for each in inputs)
    node = Tensor("call", (), BOOL, given, Call(launch, [], takes_views, name))
    parts = tuple(Tensor("part", as_shape(shape), as_dtype(dtype), (node,)) for shape, dtype in outputs)
    node.detail.outputs.extend(parts)
    return parts


def overwritten(x: Tensor, layout: Layout, values: Tensor) -> Tensor:
    """`x`, except for `values` where the layout says, counting x's elements in order."""
    if layout.is_packed and values.size == x.size:
        return ops.reshape(values, x.shape)

    def launch(old: Array, new: Array, flat: Array) -> None:
        flat[...] = old.reshape(-1)
        step = flat._strides[0]
        strides = tuple(stride * step for stride in layout.strides)
        flat._view(Layout(layout.shape, strides, flat._offset + layout.offset * step))[...] = new

    def backward(slope: Tensor) -> list[Tensor]:
        return [
            overwritten(slope, layout, ops.full(values.shape, 0, x.dtype)),
            ops.copy(slope).viewed(layout),
        ]

    (flat,) = call(launch, [x, values], [((x.size,), x.dtype)], takes_views=True)
    return with_gradient(ops.reshape(flat, x.shape), [x, values], backward)
