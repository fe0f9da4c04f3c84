"""The norms of `linalg`."""

import math
from collections.abc import Sequence
from typing import Literal

from caulk._graph.functions.linalg import spectra
from caulk._graph.functions.linalg.matrices import lengths
from caulk._graph.nodes import ops
from caulk._graph.nodes.origins import constant
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.tracing.eager import operate
from caulk._lang.dtypes import float_for, real_dtype
from caulk.ops._matrices import UNCONVERGED, inexact, rectangular, unless_failed
from caulk.ops._shapes import distinct_axes
from caulk.ops._typing import Array, ArrayLike, Axes


def _norm(x: Tensor, axes: tuple[int, ...], order: float) -> Tensor:
    """The axes stay, with size 1."""
    if order == 2:
        return lengths(x, axes)
    sizes = ops.apply("abs", x)
    if order in (0, 1):
        terms = sizes if order else ops.astype(ops.apply("not_equal", x, 0), sizes.dtype)
        return ops.reduce_axes("add", terms, axes, keepdims=True)
    if not math.prod(x.shape[axis] for axis in axes):
        if order == -math.inf:
            raise ValueError("an axis of size 0 has no least element")
        zeros = ops.reduce_axes("add", sizes, axes, keepdims=True)
        return zeros if order > 0 else zeros + math.inf
    extreme = ops.reduce_axes("maximum" if order > 0 else "minimum", sizes, axes, keepdims=True)
    if math.isinf(order):
        return extreme
    scale = constant(ops.where(ops.apply("isfinite", extreme) & (extreme > 0), extreme, 1))
    total = ops.reduce_axes("add", ops.apply("pow", sizes / scale, float(order)), axes, keepdims=True)
    return ops.apply("pow", total, 1 / order) * scale


def _finished(found: Tensor, x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    shape = [1 if at in axes else size for at, size in enumerate(x.shape) if keepdims or at not in axes]
    return ops.astype(ops.reshape(found, shape), real_dtype(float_for(x.dtype)))


def vector_norm(
    x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """The norm of order `ord` over the axes, or all. Order 0 counts the elements that are not zero."""
    if isinstance(ord, str) or math.isnan(ord):
        raise ValueError(f"a vector's norm has a number as its order, not {ord!r}")

    def build(each: Tensor) -> Tensor:
        axes = tuple(distinct_axes(axis, each.ndim))
        return _finished(_norm(inexact(each), axes, ord), each, axes, keepdims)

    return operate(build, x)


def matrix_norm(
    x: ArrayLike, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro"
) -> Array:
    """Of order ±1 or ±inf, an extreme sum of a column or a row; of ±2, an extreme singular value."""
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"a matrix's norm has the order 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    outer = math.copysign(math.inf, ord) if not isinstance(ord, str) else 1 if ord == "nuc" else 2

    def of_elements(each: Tensor) -> Tensor:
        first, second = (-2, -1) if ord in (1, -1) else (-1, -2)
        lines = _norm(rectangular(each), (first,), 2 if ord == "fro" else 1)
        return _finished(_norm(lines, (second,), outer), each, range(each.ndim)[-2:], keepdims)

    def of_singular_values(each: Tensor) -> Sequence[Tensor]:
        values, failed = spectra.singular_values(rectangular(each))
        return _finished(_norm(values, (-1,), outer), each, range(each.ndim)[-2:], keepdims), failed

    if ord in ("nuc", 2, -2):
        return unless_failed(UNCONVERGED, of_singular_values, x)[0]
    return operate(of_elements, x)
