"""Convolution, its transpose, and its weights' gradient, each of which has the others for its own gradients.

Images are (batch, channels, *sizes), and weights are (outputs, channels / groups, *taps). A result has its
channels last in memory. It is a product, so whatever follows it elementwise becomes its epilogue.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from caulk._graph.functions.windows import pad, slide
from caulk._graph.nodes import ops
from caulk._graph.nodes.origins import with_gradient
from caulk._graph.nodes.tensor import Concat, Convolution, Stencil, Tensor
from caulk._graph.nodes.updates import overwritten
from caulk._integers import round_up
from caulk._kernels.convolution.problem import Geometry, chunk_channels
from caulk._kernels.convolution.stencil import MOST_TAPS
from caulk._kernels.windows import Axis
from caulk._lang.dtypes import DType, at_least_32_bits
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._runtime.layout import Layout, Sizes

_NARROW = 96  # a group with no more weights than this for each tap would leave a product's tiles mostly empty


class Arithmetic(NamedTuple):
    dtype: DType  # of the result. Sums are kept in at least 32 bits.
    precision: str | None = None
    pack: Callable[[Tensor], Tensor] = (
        ops.contiguous
    )  # gives a view of the weights packed, in the images' dtype


def convolve(x: Tensor, weights: Tensor, axes: Sequence[Axis], groups: int, arithmetic: Arithmetic) -> Tensor:
    if x.shape[1] != weights.shape[1] * groups or weights.shape[0] % groups:
        raise ValueError(f"weights {weights.shape} do not suit {x.shape[1]} channels in {groups} group(s)")
    by_group = ops.reshape(weights, (groups, weights.shape[0] // groups, *weights.shape[1:]))
    filters = ops.permute_dims(by_group, [*range(3, by_group.ndim), 2, 0, 1])
    result = ops.channels_second(_convolved(x, filters, axes, arithmetic))

    def backward(gradient: Tensor) -> list[Tensor]:
        given, own = ops.astype(gradient, x.dtype), Arithmetic(x.dtype, arithmetic.precision)
        by_x = convolve_transposed(given, weights, axes, x.shape[2:], groups, own)
        return [by_x, _correlate(x, given, axes, groups, own)]

    return with_gradient(result, [x, weights], backward)


def _convolved(x: Tensor, filters: Tensor, axes: Sequence[Axis], arithmetic: Arithmetic) -> Tensor:
    """`filters` is (*taps, a group's channels, groups, …), where the rest count a group's outputs.

    The result is packed, with its channels last.
    """
    (dtype, precision, pack), rank, accumulator = arithmetic, len(axes), at_least_32_bits(x.dtype)
    (channels, groups), outputs = filters.shape[rank : rank + 2], prod(filters.shape[rank + 1 :])
    shape, taps = (x.shape[0], *(each.windows for each in axes), outputs), prod(filters.shape[:rank])
    if not x.size or not filters.size or 0 in shape:
        return ops.full(shape, 0, dtype)
    rows, lanes, is_plain = prod(shape[:-1]), chunk_channels(x.dtype), _are_a_matrix(x, axes, groups)
    if not is_plain and _is_narrow(channels, outputs // groups) and taps * channels <= MOST_TAPS:
        images = ops.channels_last(x) if groups == 1 else _with_channels_last(x, 1)
        inputs = images, ops.reshape(pack(filters), (taps * channels, outputs))
        return ops.reshape(
            Stencil((rows, outputs), dtype, inputs, accumulator, precision, axes=tuple(axes)), shape
        )
    whole = channels if is_plain else round_up(channels, lanes)
    if outputs // groups % lanes or precision == "tf32" or x.dtype.itemsize == 1:
        lying = pack(ops.permute_dims(filters, [*range(rank + 1, filters.ndim), *range(rank + 1)]))
        b = ops.reshape(pad(ops.reshape(lying, (outputs, taps, channels)), [0], [whole]), (outputs, -1)).mT
    else:
        lying = ops.reshape(pack(filters), (taps, channels, outputs))
        b = ops.reshape(pad(lying, [0, 0], [whole, outputs]), (-1, outputs))
    if is_plain:
        return ops.reshape(ops.matmul(_as_matrices(x, axes), b, dtype, precision), shape)
    inputs, geometry = (_in_chunks(x, groups), b), Geometry(tuple(axes), groups)
    result = Convolution(
        (rows * groups, outputs // groups), dtype, inputs, accumulator, precision, geometry=geometry
    )
    return ops.reshape(result, shape)


def _is_narrow(channels: int, outputs: int) -> bool:
    return channels == 1 or channels * outputs <= _NARROW


def _are_a_matrix(x: Tensor, axes: Sequence[Axis], groups: int) -> bool:
    """Whether the windows are the pixels themselves, or cheaper to rearrange than to pad with channels."""
    if groups > 1 or list(axes) == list(map(Axis, x.shape[2:])):
        return groups == 1
    are_apart = all(
        each.span <= each.stride and each.is_inside(n) for each, n in zip(axes, x.shape[2:], strict=True)
    )
    return are_apart and x.shape[1] % chunk_channels(x.dtype) > 0


def _as_matrices(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    windows = ops.channels_last(slide(x, axes))
    return ops.reshape(windows, (x.shape[0], prod(each.windows for each in axes), -1))


def _with_channels_last(x: Tensor, lanes: int) -> Tensor:
    """(batch, *sizes, channels), in which each pixel starts at a multiple of `lanes`."""
    images = ops.channels_last(x)
    (*sizes, channels), (*strides, step), offset = images.layout
    steps = (stride for size, stride in zip(sizes, strides, strict=True) if size > 1)
    is_fit = (step == 1 or channels == 1) and not any(each % lanes for each in (offset, *steps))
    return images if is_fit else ops.copy(images)


def _in_chunks(x: Tensor, groups: int) -> Tensor:
    """With its channels last, and zeros after each group's to make whole chunks."""
    lanes, channels = chunk_channels(x.dtype), x.shape[1] // groups
    if channels % lanes == 0:
        return _with_channels_last(x, lanes)
    images = ops.channels_last(x)
    padded = pad(
        ops.reshape(images, (*images.shape[:-1], groups, channels)), [0], [round_up(channels, lanes)]
    )
    return ops.reshape(padded, (*images.shape[:-1], -1))


def _correlate(x: Tensor, y: Tensor, axes: Sequence[Axis], groups: int, arithmetic: Arithmetic) -> Tensor:
    """The weights' gradient, where `y` is that of the convolution of `x`."""
    (dtype, precision, _), taps = arithmetic, [each.taps for each in axes]
    channels, outputs, rows = x.shape[1] // groups, y.shape[1], prod((y.shape[0], *y.shape[2:]))
    if not x.size or not y.size:
        found = ops.full((*taps, channels, outputs), 0, dtype)
    elif groups > 1 and _is_narrow(channels, outputs // groups):
        windows = ops.channels_last(slide(ops.channels_second(ops.copy(ops.channels_last(x))), axes))
        left = ops.reshape(windows, (*windows.shape[:-1], groups, channels)).mT[..., None]
        right = ops.reshape(
            _with_channels_last(y, 1), (y.shape[0], *y.shape[2:], *[1] * len(axes), 1, groups, -1)
        )
        terms = ops.reshape(ops.map_elements(_wide_product, at_least_32_bits(dtype), left, right), (rows, -1))
        found = ops.astype(ops.reshape(ops.reduce_axes("add", terms, 0), (*taps, channels, outputs)), dtype)
    else:
        images, geometry = _in_chunks(x, groups), Geometry(tuple(axes), groups, is_transposed=True)
        inputs = images, ops.reshape(_with_channels_last(y, 1), (rows, outputs))
        shape = prod(taps) * images.shape[-1], outputs // groups
        found = Convolution(shape, dtype, inputs, at_least_32_bits(x.dtype), precision, geometry=geometry)
        found = ops.reshape(found, (*taps, -1, outputs))[..., :channels, :]

    def backward(gradient: Tensor) -> list[Tensor]:
        by_x = convolve_transposed(y, gradient, axes, x.shape[2:], groups, arithmetic)
        return [by_x, convolve(x, gradient, axes, groups, arithmetic)]

    return with_gradient(ops.permute_dims(found, [-1, -2, *range(len(axes))]), [x, y], backward)


@func
def _wide_product(a: Number, b: Number) -> Number:
    wide = at_least_32_bits(a.dtype).type
    return wide(a) * wide(b)


class _Phases(NamedTuple):
    """Along one axis of a transposed convolution, a `number` of neighbouring phases with as many taps each.

    A phase is the taps, a `period` apart, whose results lie a stride apart: so it is a plain convolution.
    """

    first: int
    number: int
    period: int
    axis: Axis  # of that convolution


def _phases(axis: Axis, size: int) -> Iterator[_Phases]:
    """With a stride of 1 the result has `size` elements; otherwise it has the windows' whole extent."""
    common = gcd(axis.stride, axis.dilation)
    period, dilation = axis.stride // common, axis.dilation // common
    fewest, longer = divmod(axis.taps, period)
    for first, count, taps in ((0, longer, fewest + 1), (longer, period - longer, fewest)):
        reach = (taps - 1) * dilation
        windows, before = (size, reach - axis.before) if axis.stride == 1 else (axis.windows + reach, reach)
        if count and taps:
            yield _Phases(first, count, period, Axis(windows, taps, 1, dilation, before))


def convolve_transposed(
    x: Tensor, weights: Tensor, axes: Sequence[Axis], sizes: Sizes, groups: int, arithmetic: Arithmetic
) -> Tensor:
    """`weights` is (channels, outputs / groups, *taps); `axes` are windows over the result, of `sizes`."""
    if x.shape[1] != weights.shape[0] or x.shape[1] % groups:
        raise ValueError(f"weights {weights.shape} do not suit {x.shape[1]} channels in {groups} group(s)")
    batch, outputs = x.shape[0], weights.shape[1] * groups
    if not x.size or not weights.size or 0 in sizes:
        result = ops.full((batch, outputs, *sizes), 0, arithmetic.dtype)
    else:
        extents = [size if each.stride == 1 else each.extent for each, size in zip(axes, sizes, strict=True)]
        whole = Layout.packed((batch, *extents, outputs))
        pieces = [
            _transposed_piece(x, weights, axes, groups, phases, whole, arithmetic)
            for phases in product(*map(_phases, axes, sizes))
        ]
        befores = [0 if each.stride == 1 else -each.before for each in axes]
        cropped = pad(_assembled(pieces, whole.shape), [*befores, 0], [*sizes, outputs])
        result = ops.channels_second(ops.contiguous(cropped))

    def backward(gradient: Tensor) -> list[Tensor]:
        given, own = ops.astype(gradient, x.dtype), Arithmetic(x.dtype, arithmetic.precision)
        return [convolve(given, weights, axes, groups, own), _correlate(given, x, axes, groups, own)]

    return with_gradient(result, [x, weights], backward)


def _transposed_piece(
    x: Tensor,
    weights: Tensor,
    axes: Sequence[Axis],
    groups: int,
    phases: Sequence[_Phases],
    whole: Layout,
    arithmetic: Arithmetic,
) -> tuple[Layout, Tensor]:
    """One convolution, whose outputs are those of all the phases, and its place in the whole."""
    (channels, outputs, *_), (by_channel, by_output, *by_tap), offset = weights.layout
    along, counts = (
        list(zip(axes, phases, by_tap, whole.strides[1:], strict=False)),
        [p.number for p in phases],
    )
    filters = Layout(
        (*(each.axis.taps for each in phases), channels // groups, groups, *counts, outputs),
        (
            *(-p.period * step for _, p, step, _ in along),
            by_channel,
            channels // groups * by_channel,
            *by_tap,
            by_output,
        ),
        offset + sum((p.first + (p.axis.taps - 1) * p.period) * step for _, p, step, _ in along),
    )
    place = Layout(
        (x.shape[0], *(each.axis.windows for each in phases), groups, *counts, outputs),
        (
            whole.strides[0],
            *(a.stride * step for a, _, _, step in along),
            outputs,
            *(a.dilation * step for a, _, _, step in along),
            1,
        ),
        sum(p.first * a.dilation * step for a, p, _, step in along),
    )
    piece = _convolved(x, weights.viewed(filters), [each.axis for each in phases], arithmetic)
    return place, ops.reshape(piece, place.shape)


def _assembled(pieces: list[tuple[Layout, Tensor]], shape: Sizes) -> Tensor:
    """Pieces that do not overlap, with zeros in any gaps."""
    places, values = zip(*pieces, strict=True)
    if sum(each.size for each in values) == prod(shape) and (len(pieces) > 1 or not places[0].is_packed):
        return Concat(shape, values[0].dtype, tuple(map(ops.copy, values)), places)
    whole = ops.full(shape, 0, values[0].dtype)
    for place, piece in pieces:
        whole = overwritten(whole, place, piece)
    return whole
