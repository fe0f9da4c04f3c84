"""Operators that read images at computed, fractional coordinates."""

import math
from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import and_, mul
from typing import NamedTuple

from caulk._graph.builder import Tensor, checked, coordinate, flat_positions, ops
from caulk._lang.dtypes import INT32, float_for
from caulk.onnx._operators.convolution import biased, padded_axes
from caulk.onnx._operators.products import multiply
from caulk.onnx._operators.registry import Call, Ints, chosen, operator
from caulk.onnx._operators.resizing import cubic


class _Taps(NamedTuple):
    """The elements that are mixed along one axis. Both have one more axis than the coordinates."""

    positions: Tensor
    weights: Tensor


def _taps(coordinates: Tensor, count: int) -> _Taps:
    """One tap is the nearest element, two are linear, and four are cubic."""
    at = ops.broadcast_to(coordinates[..., None], (*coordinates.shape, count))
    if count == 1:
        return _Taps(ops.apply("round", at), ops.full(at.shape, 1, at.dtype))
    positions = ops.apply("floor", at) + (coordinate(at.shape, -1) - (count // 2 - 1))
    distances = ops.apply("abs", positions - at)
    return _Taps(
        positions, 1 - distances if count == 2 else ops.where(distances <= 1, *cubic(distances, -0.75))
    )


def _weighted(x: Tensor, planes: Tensor, taps: Sequence[_Taps]) -> Tensor:
    """Each neighbour times its weight, along a new last axis. `planes` counts through batch and channels.

    A neighbour outside the image gives 0, whatever lies at the edge that is read in its place.
    """
    rank, places, weights, insides = len(taps), [], [], []
    for axis, (size, each) in enumerate(zip(x.shape[2:], taps, strict=True)):
        spread = (..., *(None,) * axis, slice(None), *(None,) * (rank - axis - 1))
        place = ops.astype(each.positions, INT32)
        places.append(ops.clip(place, 0, size - 1)[spread])
        weights.append(each.weights[spread])
        insides.append(((place >= 0) & (place < size))[spread])
    weight, is_inside = reduce(mul, weights), reduce(and_, insides)
    shape = *weight.shape[:-rank], prod(weight.shape[-rank:])
    flat = ops.reshape(flat_positions(places, x.shape[2:]), shape)
    values = ops.take(ops.reshape(x, (x.size,)), planes[..., None] * prod(x.shape[2:]) + flat, 0)
    return ops.where(ops.reshape(is_inside, shape), values * ops.reshape(weight, shape), 0)


def _plane_numbers(shape: Sequence[int], trailing: int) -> Tensor:
    return ops.reshape(ops.arange(prod(shape)), (*shape, *(1,) * trailing))


def _reflected(x: Tensor, low: float, high: float) -> Tensor:
    span = high - low
    return high - ops.apply("abs", (x - low) % (2 * span) - span) if span else x * 0


@operator("GridSample")
def grid_sample(
    call: Call,
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    count = chosen(mode, nearest=1, linear=2, bilinear=2, cubic=4, bicubic=4)
    chosen(padding_mode, zeros=0, border=0, reflection=0)
    margin, taps = 0 if align_corners else 0.5, []

    def folded(at: Tensor, size: int) -> Tensor:
        at = _reflected(at, -margin, size - 1 + margin) if padding_mode == "reflection" else at
        return at if padding_mode == "zeros" else ops.clip(at, 0, size - 1)

    for axis, size in enumerate(x.shape[2:]):
        at = (ops.widened(grid)[:, None, ..., -1 - axis] + 1) * ((size - 1) / 2 + margin) - margin
        positions, weights = _taps(at if count == 4 else folded(at, size), count)
        taps.append(_Taps(ops.apply("round", folded(positions, size)) if count == 4 else positions, weights))
    values = _weighted(x, _plane_numbers(x.shape[:2], x.ndim - 2), taps)
    return ops.astype(ops.reduce_axes("add", values, -1), x.dtype)


@operator("DeformConv")
def deformable_convolution(
    call: Call,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    group: int = 1,
    offset_group: int = 1,
) -> Tensor:
    axes, _ = padded_axes(call, x.shape[2:], weights.shape[2:])
    batch, rank, counts = x.shape[0], len(axes), [each.windows for each in axes]
    shape = batch, offset_group, 1, *weights.shape[2:], *counts
    shifts = ops.moveaxis(ops.reshape(ops.widened(offsets), (*shape[:-rank], rank, *counts)), -rank - 1, 0)
    taps = []
    for at, axis in enumerate(axes):
        regular = coordinate(shape, at - rank) * axis.stride + coordinate(shape, 3 + at) * axis.dilation
        taps.append(_taps(shifts[at] + (regular - axis.before), 2))
    planes = _plane_numbers((batch, offset_group, x.shape[1] // offset_group), 2 * rank)
    columns = ops.reduce_axes("add", _weighted(x, planes, taps), -1)
    columns = columns if mask is None else columns * ops.reshape(mask, shape)
    depth = prod(weights.shape[1:])
    product = multiply(
        call,
        ops.reshape(weights, (group, -1, depth)),
        ops.reshape(columns, (batch, group, depth, prod(counts))),
    )
    return ops.astype(biased(ops.reshape(product, (batch, weights.shape[0], *counts)), bias), x.dtype)


@operator("MaxRoiPool")
def pool_regions(
    call: Call, x: Tensor, regions: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Tensor:
    """An axis at a time, each bin is the largest of the elements that it covers, or 0 if there are none."""
    scaled = ops.widened(regions[:, 1:]) * spatial_scale
    corners = ops.apply("trunc", scaled + ops.apply("sign", scaled) * 0.5)[(..., *(None,) * 4)]
    result = ops.take(x, ops.astype(regions[:, 0], INT32), 0)
    for axis, bins in enumerate(pooled_shape):  # each round pools the first of the two axes, and puts it last
        start = corners[:, 1 - axis]
        step = ops.apply("maximum", corners[:, 3 - axis] - start + 1, 1) / bins
        own = ops.arange(bins)[:, None]
        at = ops.arange(result.shape[2]) - start
        covers = (at >= ops.apply("floor", own * step)) & (at < ops.apply("ceil", (own + 1) * step))
        result = ops.reduce_axes(
            "maximum", ops.where(covers, ops.moveaxis(result, 2, 3)[..., None, :], -math.inf), -1
        )
    return ops.where(ops.apply("equal", result, -math.inf), 0, result)


@operator("RoiAlign")
def align_regions(
    call: Call,
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Works on (regions, channels, height, width, samples down, samples across)."""
    if not regions.size:
        return ops.full((0, x.shape[1], output_height, output_width), 0, x.dtype)
    shift = chosen(coordinate_transformation_mode, half_pixel=0.5, output_half_pixel=0) * (
        call.node.opset >= 16
    )
    corners = ops.astype(regions, float_for(ops.widened(regions).dtype)) * spatial_scale - shift
    corners, taps, counts, used = corners[(..., *(None,) * 5)], [], [], []
    for axis, (bins, size) in enumerate(zip((output_height, output_width), x.shape[2:], strict=True)):
        start, extent = corners[:, 1 - axis], corners[:, 3 - axis] - corners[:, 1 - axis]
        step = (extent if shift else ops.apply("maximum", extent, 1)) / bins
        count = (
            ops.full(step.shape, sampling_ratio, step.dtype) if sampling_ratio else ops.apply("ceil", step)
        )
        most = sampling_ratio or max(call.integers(ops.reduce_axes("maximum", count))[0], 1)
        own, sample = (ops.arange(n)[(..., *(None,) * (last - axis))] for n, last in ((bins, 3), (most, 1)))
        at = start + own * step + (sample + 0.5) * step / ops.apply("maximum", count, 1)
        positions, weights = _taps(ops.clip(at, 0, size - 1), 2)
        is_inside = ((at >= -1) & (at <= size))[..., None]
        taps.append(_Taps(ops.where(is_inside, ops.apply("minimum", positions, size - 1), -1), weights))
        counts.append(ops.apply("maximum", count, 1))
        used.append(sample < count)
    planes = (checked(images, x.shape[0])[:, None] * x.shape[1] + ops.arange(x.shape[1]))[(..., *(None,) * 4)]
    values, is_used = _weighted(x, planes, taps), (used[0] & used[1])[..., None]
    if chosen(mode, avg=True, max=False):
        result = (
            ops.reduce_axes("add", ops.where(is_used, values, 0), (4, 5, 6))
            / (counts[0] * counts[1])[..., 0, 0]
        )
    else:
        largest = ops.reduce_axes("maximum", ops.where(is_used, values, -math.inf), (4, 5, 6))
        result = ops.where(is_used[..., 0, 0, 0], largest, 0)
    return ops.astype(result, x.dtype)
