"""Nodes that run kernels of their own, rather than fused expressions."""

from collections.abc import Callable, Sequence
from typing import Any

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Call, Part, Tensor
from caulk._lang.dtypes import BOOL, as_dtype
from caulk._runtime.layout import as_shape


def call(
    launch: Callable[..., Any],
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[Sequence[int], Any]],
    *,
    takes_views: bool = False,
    name: str = "this operation",
    is_users: bool = False,
) -> tuple[Tensor, ...]:
    """The results of `launch(*inputs, *outputs)`, which is given arrays when the graph is planned.

    `outputs` has each result's shape and dtype. `launch` must write every element of them, and may allocate
    and launch but not wait, because it may be recorded. It is not called if no element is needed. The arrays
    are packed, unless `takes_views` says that any strides will do, for inputs and outputs alike.
    """
    given = tuple(each if takes_views or each.layout.is_packed else ops.copy(each) for each in inputs)
    results = tuple((as_shape(shape), as_dtype(dtype)) for shape, dtype in outputs)
    node = Call((), BOOL, given, launch, results, takes_views, name, is_users)
    return tuple(Part(shape, dtype, (node,), at) for at, (shape, dtype) in enumerate(results))
