"""Convolution and pooling."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from caulk._graph.builder import (
    Arithmetic,
    Axis,
    Tensor,
    arg_extreme,
    average_pool,
    checked,
    convolve,
    convolve_transposed,
    coordinate,
    flat_positions,
    fold,
    max_pool,
    ops,
    slide,
    sum_pool,
)
from caulk._lang.dtypes import INT64, at_least_32_bits
from caulk._runtime.layout import Sizes, as_shape
from caulk.onnx._operators.indexing import scattered
from caulk.onnx._operators.normalisation import by_channel
from caulk.onnx._operators.products import operand_dtype, precision_for
from caulk.onnx._operators.reductions import norm
from caulk.onnx._operators.registry import Call, Ints, chosen, operator
from caulk.onnx._values import Value


def _settings(call: Call, rank: int) -> list[Any]:
    """Each axis's stride, dilation, padding before and padding after."""
    given = call.node.attributes
    pads = given.get("pads") or [0] * 2 * rank
    strides, dilations = (given.get(name) or [1] * rank for name in ("strides", "dilations"))
    if min(*strides, *dilations) < 1 or {len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ValueError(f"the strides, dilations and pads do not suit {rank} axes")
    return list(zip(strides, dilations, pads[:rank], pads[rank:], strict=True))


def _auto_pad(call: Call) -> str | None:
    mode = call.node.attributes.get("auto_pad") or "NOTSET"
    return chosen(mode, NOTSET=None, VALID="none", SAME_UPPER="after", SAME_LOWER="before")


def padded_axes(call: Call, sizes: Sizes, taps: Sequence[int]) -> tuple[list[Axis], Ints]:
    """The windows that the node's attributes describe, and the padding after each axis."""
    axes, afters, automatic = [], [], _auto_pad(call)
    for size, width, (stride, dilation, before, after) in zip(
        sizes, taps, _settings(call, len(sizes)), strict=True
    ):
        span = (width - 1) * dilation + 1
        if automatic:
            total = 0 if automatic == "none" else max((size - 1) // stride * stride + span - size, 0)
            before = total // 2 if automatic == "after" else total - total // 2
            after = total - before
        room = size + before + after - span
        count = room // stride + 1
        if call.node.attributes.get("ceil_mode") and room % stride and count * stride < size + before:
            count += 1
        if count < 0:
            raise ValueError(f"a window of {span} does not fit an axis of size {size}")
        axes.append(Axis(count, width, stride, dilation, before))
        afters.append(after)
    return axes, afters


def _arithmetic(call: Call, x: Tensor, weights: Value) -> tuple[Tensor, Tensor, Arithmetic]:
    """The images at the session's precision, and a stand-in for the weights, which `pack` then fetches."""
    dtype = operand_dtype(call, x.dtype)
    pack = partial(call.trace.rearranged, weights, dtype)
    arithmetic = Arithmetic(
        at_least_32_bits(dtype), precision_for(call, x.dtype), lambda view: pack(view.layout)
    )
    return ops.astype(x, dtype), ops.reshape(ops.arange(prod(weights.shape)), weights.shape), arithmetic


def convolved(call: Call, x: Tensor, weights: Value) -> Tensor:
    axes, _ = padded_axes(call, x.shape[2:], weights.shape[2:])
    images, filters, arithmetic = _arithmetic(call, x, weights)
    return convolve(images, filters, axes, call.node.attributes.get("group", 1), arithmetic)


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + by_channel(bias, x.ndim)


@operator("Conv")
def convolution(call: Call, x: Tensor, weights: Value, bias: Tensor | None) -> Tensor:
    return ops.astype(biased(convolved(call, x, weights), bias), x.dtype)


@operator("ConvTranspose")
def transposed_convolution(
    call: Call,
    x: Tensor,
    weights: Value,
    bias: Tensor | None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Tensor:
    axes, sizes, automatic = [], [], _auto_pad(call)
    for at, (stride, dilation, before, after) in enumerate(_settings(call, x.ndim - 2)):
        axis = Axis(x.shape[2 + at], weights.shape[2 + at], stride, dilation)
        whole = axis.extent + (output_padding[at] if output_padding else 0)
        if output_shape or automatic in ("before", "after"):
            total = whole - (output_shape[at + 2 - x.ndim] if output_shape else axis.windows * stride)
            before = max(total // 2 if automatic == "after" else total - total // 2, 0)
            after = total - before
        axes.append(axis._replace(before=before))
        sizes.append(whole - before - after)
    images, filters, arithmetic = _arithmetic(call, x, weights)
    result = convolve_transposed(images, filters, axes, as_shape(sizes), group, arithmetic)
    return ops.astype(biased(result, bias), x.dtype)


@operator("Col2Im")
def columns_to_image(call: Call, x: Tensor, image_shape: Ints, block_shape: Ints) -> Tensor:
    axes, _ = padded_axes(call, as_shape(image_shape), block_shape)
    batch, channels = x.shape[0], x.shape[1] // prod(block_shape)
    blocks = ops.reshape(x, (batch * channels, prod(block_shape), prod(each.windows for each in axes))).mT
    windows = ops.reshape(blocks, (batch * channels, *(each.windows for each in axes), *block_shape, 1))
    return ops.reshape(fold(windows, axes, tuple(image_shape)), (batch, channels, *image_shape))


@operator("MaxPool")
def pool_largest(call: Call, x: Tensor, *, kernel_shape: Ints, storage_order: int = 0) -> tuple[Tensor, ...]:
    axes, _ = padded_axes(call, x.shape[2:], kernel_shape)
    largest = max_pool(x, axes)
    if not call.wants(1):
        return (largest,)
    order = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    numbers = flat_positions([coordinate(x.shape, at) for at in order], tuple(x.shape[at] for at in order))
    places = ops.reshape(slide(numbers, axes, -1), (*largest.shape, prod(kernel_shape)))
    values = ops.reshape(slide(x, axes), places.shape)
    is_largest = ops.apply("equal", values, largest[..., None]) | ops.apply("not_equal", values, values)
    first = arg_extreme("maximum", is_largest & (places >= 0), -1, keepdims=True)
    return largest, ops.astype(ops.take_along_axis(places, first, -1)[..., 0], INT64)


@operator("AveragePool")
def pool_average(call: Call, x: Tensor, *, kernel_shape: Ints, count_include_pad: int = 0) -> Tensor:
    axes, afters = padded_axes(call, x.shape[2:], kernel_shape)
    return average_pool(x, axes, afters if count_include_pad else None)


@operator("LpPool")
def norm_pool(call: Call, x: Tensor, *, kernel_shape: Ints, p: int = 2) -> Tensor:
    axes, _ = padded_axes(call, x.shape[2:], kernel_shape)
    return ops.astype(norm(ops.widened(x), axes, p, sum_pool), x.dtype)


@operator("MaxUnpool")
def max_unpool(
    call: Call, x: Tensor, indexes: Tensor, output_shape: Ints | None, *, kernel_shape: Ints
) -> Tensor:
    settings = zip(x.shape[2:], kernel_shape, _settings(call, x.ndim - 2), strict=True)
    sizes = (
        (count - 1) * stride + taps - before - after for count, taps, (stride, _, before, after) in settings
    )
    shape = as_shape(output_shape or (*x.shape[:2], *sizes))
    return ops.reshape(
        scattered(ops.full((prod(shape),), 0, x.dtype), [checked(indexes, prod(shape))], x), shape
    )
