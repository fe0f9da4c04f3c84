"""Padding, sliding windows and convolution, over any number of axes.

Images are (batch, channels, *sizes). A convolution is a matrix product of its weights with the windows, so
whatever follows it elementwise becomes that product's epilogue.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from caulk._graph.nodes import ops
from caulk._graph.nodes.calls import call
from caulk._graph.nodes.tensor import Tensor
from caulk._integers import ceil_div
from caulk._kernels import windows as kernels
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Layout, Sizes

Multiply = Callable[[Tensor, Tensor], Tensor]
_MOST_UNFOLDED = 1 << 24  # elements at a time; a larger convolution is done in parts
_RUN_ON_A_CPU = 128


class Axis(NamedTuple):
    """So many `windows` of `taps` elements each, of which the first starts `before` the image does."""

    windows: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def extent(self) -> int:
        return (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1 if self.windows else 0


def _slides(axes: Sequence[Axis]) -> tuple[kernels.Slide, ...]:
    return tuple(kernels.Slide(*map(np.int32, (each.stride, each.dilation, each.before))) for each in axes)


def _window_shape(axes: Sequence[Axis]) -> Sizes:
    return *(each.taps for each in axes), *(each.windows for each in axes)


def _is_inside(x: Tensor, axes: Sequence[Axis]) -> bool:
    sizes = x.shape[x.ndim - len(axes) :]
    return all(0 <= -each.before <= size - each.extent for each, size in zip(axes, sizes, strict=True))


def unfold(x: Tensor, axes: Sequence[Axis], fill: Any = 0) -> Tensor:
    """The windows over the last axes, as (…, *taps, *counts), in memory of their own."""
    planes, sizes = x.shape[: -len(axes)], x.shape[-len(axes) :]
    shape, value = _window_shape(axes), np.array(fill, x.dtype)[()]
    if not x.size:
        return ops.full((*planes, *shape), value, x.dtype)

    def launch(images: Array, out: Array) -> None:
        run = 1 if out.device.target._policy.in_lockstep else _RUN_ON_A_CPU
        items = prod(out.shape[:-1]) * ceil_div(out.shape[-1], run)
        kernels.unfold.over(items)(images, out, _slides(axes), value, run)

    (result,) = call(launch, [ops.reshape(x, (prod(planes), *sizes))], [((prod(planes), *shape), x.dtype)])
    return ops.reshape(result, (*planes, *shape))


def fold(windows: Tensor, axes: Sequence[Axis], sizes: Sizes) -> Tensor:
    """Adds windows, given as (planes, *taps, *counts), into images (planes, *sizes)."""
    shape = windows.shape[0], *sizes
    if not windows.size:
        return ops.full(shape, 0, windows.dtype)

    def launch(source: Array, out: Array) -> None:
        kernels.fold.over(out.size)(source, out, _slides(axes), prod(each.taps for each in axes))

    return call(launch, [windows], [(shape, windows.dtype)])[0]


def pad(x: Tensor, befores: Sequence[int], sizes: Sequence[int], fill: Any = 0) -> Tensor:
    """Gives the last axes new sizes, with so much `fill` before each. A negative amount crops."""
    axes = [Axis(size, before=before) for size, before in zip(sizes, befores, strict=True)]
    shape = *x.shape[: x.ndim - len(axes)], *sizes
    if _is_inside(x, axes):
        return x[(..., *(slice(-each.before, each.windows - each.before) for each in axes))]
    while axes[0] == Axis(x.shape[-len(axes)]):
        del axes[0]
    return ops.reshape(unfold(x, axes, fill), shape)


def slide(x: Tensor, axes: Sequence[Axis], fill: Any = 0) -> Tensor:
    """The windows over the last axes, as (…, *counts, *taps): a view, of a padded copy if need be."""
    padded = pad(x, [each.before for each in axes], [each.extent for each in axes], fill)
    (shape, strides, offset), rank = padded.layout, len(axes)
    steps = list(zip(axes, strides[-rank:], strict=True))
    shape = *shape[:-rank], *(each.windows for each in axes), *(each.taps for each in axes)
    strides = (
        *strides[:-rank],
        *(a.stride * step for a, step in steps),
        *(a.dilation * step for a, step in steps),
    )
    return padded.viewed(Layout(shape, strides, offset))


def convolve(x: Tensor, weights: Tensor, axes: Sequence[Axis], groups: int, multiply: Multiply) -> Tensor:
    """`weights` is (outputs, channels / groups, *taps)."""
    (batch, channels), outputs = x.shape[:2], weights.shape[0]
    if channels != weights.shape[1] * groups or outputs % groups:
        raise ValueError(f"weights {weights.shape} do not suit {channels} channels in {groups} group(s)")
    counts, depth = [each.windows for each in axes], prod(weights.shape[1:])
    if groups > 1 and channels == groups:
        return _depthwise(x, weights, axes)
    if (
        batch * groups * depth * prod(counts) > _MOST_UNFOLDED
        and batch * counts[0] > 1
        and depth > channels // groups
    ):
        return _in_halves(x, axes, lambda part, within: convolve(part, weights, within, groups, multiply))
    is_pointwise = list(axes) == [Axis(size) for size in x.shape[2:]]
    columns = ops.reshape(x if is_pointwise else unfold(x, axes), (batch, groups, depth, prod(counts)))
    product = multiply(ops.reshape(weights, (groups, outputs // groups, depth)), columns)
    return ops.reshape(product, (batch, outputs, *counts))


def _in_halves(x: Tensor, axes: Sequence[Axis], work: Callable[[Tensor, Sequence[Axis]], Tensor]) -> Tensor:
    if x.shape[0] > 1:
        return ops.concat([work(x[: x.shape[0] // 2], axes), work(x[x.shape[0] // 2 :], axes)])
    first, half = axes[0], axes[0].windows // 2
    second = first._replace(windows=first.windows - half, before=first.before - half * first.stride)
    return ops.concat([work(x, [each, *axes[1:]]) for each in (first._replace(windows=half), second)], 2)


def _depthwise(x: Tensor, weights: Tensor, axes: Sequence[Axis]) -> Tensor:
    """Its products are too shallow to pay for unfolding."""
    (batch, channels), outputs, rank = x.shape[:2], weights.shape[0], len(axes)
    taps = ops.reshape(weights, (channels, outputs // channels, *(1,) * rank, *weights.shape[2:]))
    total = ops.reduce_axes("add", ops.widened(slide(x, axes)[:, :, None]) * taps, range(-rank, 0))
    return ops.reshape(total, (batch, outputs, *total.shape[3:]))


def convolve_transposed(
    x: Tensor, weights: Tensor, axes: Sequence[Axis], sizes: Sizes, groups: int, multiply: Multiply
) -> Tensor:
    """`weights` is (channels, outputs / groups, *taps); `axes` are windows over the result, of `sizes`."""
    (batch, channels), outputs = x.shape[:2], weights.shape[1] * groups
    if channels != weights.shape[0] or channels % groups:
        raise ValueError(f"weights {weights.shape} do not suit {channels} channels in {groups} group(s)")
    matrices = ops.reshape(weights, (groups, channels // groups, prod(weights.shape[1:])))
    columns = ops.reshape(x, (batch, groups, channels // groups, prod(x.shape[2:])))
    product = multiply(ops.moveaxis(matrices, 1, 2), columns)
    images = fold(ops.reshape(product, (batch * outputs, *_window_shape(axes))), axes, sizes)
    return ops.reshape(images, (batch, outputs, *sizes))
