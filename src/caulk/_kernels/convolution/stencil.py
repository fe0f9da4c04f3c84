"""Depthwise convolution, other convolutions of few channels, and pooling.

An item keeps a vector of channels for each of a few neighbouring windows, which share what they read.
"""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._integers import ceil_div
from caulk._kernels.arithmetic import Divisor, digits, divisors, unravel
from caulk._kernels.matmul.problem import Operand
from caulk._kernels.matmul.sink import Plain, Sink
from caulk._kernels.windows import Axis, Slide
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import as_flat, as_vectors, vector
from caulk._lang.builtins.position import global_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.dtypes import DType
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel

MOST_TAPS = 16384  # times a group's channels; some drivers end a loop after 65,535 iterations
_LANES, _WINDOWS = 4, 4  # the most that an item of a large GPU takes
_WIDEST = 11  # taps that are unrolled
_ENOUGH_ITEMS = 1 << 15  # to fill a large GPU


@dataclass(frozen=True)
class StencilPlan:
    dtype: Any  # of the accumulators
    combine: Any  # None for a convolution
    lanes: int
    loops: tuple[int, ...]  # each axis's taps that are not unrolled, and a group's channels
    reads: tuple[tuple[int, ...], ...]  # for each of an item's windows, where its unrolled taps lie
    source: str  # what a vector of outputs reads: a "vector" of channels, one "element", or "several"
    has_weight_vectors: bool
    store_lanes: int

    @property
    def moves(self) -> tuple[int, ...]:
        return tuple(sorted({at for window in self.reads for at in window}))

    @func
    def read(self, images: Buffer, starts: Any, move: Number) -> Number:
        if self.source == "vector":
            return self.dtype(as_vectors(as_flat(images), images.dtype, self.lanes)[starts[0] + move])
        return self.dtype(vector(*(as_flat(images)[start + move] for start in starts)))

    @func
    def weigh(self, weights: Buffer, row: Number, run: Number) -> Number:
        if self.has_weight_vectors:
            return self.dtype(as_vectors(weights, weights.dtype, self.lanes)[row, run])
        return self.dtype(vector(*(weights[row, run * self.lanes + lane] for lane in range(self.lanes))))


class _Edge(NamedTuple):
    """An axis of the images. Its `step` counts what one read takes."""

    slide: Slide
    size: Number
    step: Number

    @func
    def locate(self, window: Number, move: Number) -> Any:
        """The distance of a pixel, or of one that can be read instead, and whether it is in the images."""
        at = uint32(window * self.slide.stride - self.slide.before + move)
        return int32(min(at, self.size - 1)) * self.step, at < self.size


@kernel
def stencil(
    images: Buffer,
    weights: Any,
    out: Buffer,
    operands: Any,
    grid: Any,
    edges: Any,
    fill: Any,
    plan: Const,
    epilogue: Const,
) -> None:
    radixes, length, image_step, channel_step, share = grid
    image, *position, run = digits(global_id(0), radixes)
    position, width, members = (
        (*position[:-1], position[-1] * len(plan.reads)),
        len(plan.reads[0]),
        plan.loops[-1],
    )
    starts: Any = (image * image_step + run,)
    if plan.source != "vector":
        groups = (
            share.divide(run * plan.lanes + at)[0]
            for at in range(plan.lanes if plan.source == "several" else 1)
        )
        starts = tuple(image * image_step + group * members * channel_step for group in groups)
    totals = (vector(*(fill,) * plan.lanes),) * len(plan.reads)
    for step in range(prod(plan.loops)):
        *tap, member = unravel(step, plan.loops)
        line, has_line = member * channel_step, True
        for edge, window, k in zip(edges[:-1], position, tap, strict=False):
            distance, inside = edge.locate(window, k * edge.slide.dilation)
            line, has_line = line + distance, has_line & inside
        values: Any = ()
        for at in plan.moves:  # no read is under a test, so that all of them are in flight together
            distance, inside = edges[-1].locate(position[-1], tap[-1] * edges[-1].slide.dilation + at)
            value = plan.read(images, starts, line + distance)
            values += (value if has_line & inside else fill,)
        for k in unrolled(width):
            seen = zip((values[plan.moves.index(window[k])] for window in plan.reads), totals, strict=True)
            if weights is None:
                totals = tuple(plan.combine(total, value) for value, total in seen)
            else:
                weight = plan.weigh(weights, (int32(step) - member) * width + k * members + member, run)
                totals = tuple(fma(value, weight, total) for value, total in seen)
    row = image
    for at, count in zip(position, (*(each.value for each in radixes[:-2]), length), strict=True):
        row = row * count + at
    sink = Sink(out, 0, epilogue, operands, plan.store_lanes)
    for at, total in enumerate(totals):
        own = row + at if position[-1] + at < length else out.shape[0]
        sink.write(own, run * plan.lanes, (total,) if plan.lanes == 1 else (*total,))


def apply_stencil(
    images: Array,
    weights: Array | None,
    out: Array,
    axes: tuple[Axis, ...],
    accumulator: DType,
    pooling: tuple[Any, Any] | None = None,
    epilogue: Any = None,
    operands: Any = (),
) -> None:
    """`weights` is (taps × a group's channels, outputs), and `out` has a row for each window.

    Without weights, `pooling` has the function that combines the taps, and the element that changes nothing.
    """
    target, (*outer, last), (combine, fill) = out.device.target, axes, pooling or (None, 0)
    channels, outputs, policy = images.shape[-1], out.shape[-1], target._policy
    members = 1 if weights is None else len(weights) // prod(each.taps for each in axes)
    share = outputs * members // channels  # a group's outputs
    most = 1 if accumulator.itemsize > 4 else 8 if target._has_simd else _LANES
    lanes = next(each for each in (8, 4, 2, 1) if each <= most and outputs % each == 0)
    is_depthwise = members == share == 1 and Operand.of(images).has_vectors(lanes, target)
    is_roomy = policy.has_many_registers or target._has_simd
    width = last.taps if is_roomy and last.taps <= _WIDEST else 1
    windows = min(_WINDOWS if is_roomy else 1, last.windows)
    while policy.has_many_processors and windows > 1 and out.size // lanes // windows < _ENOUGH_ITEMS:
        windows //= 2
    plan = StencilPlan(
        accumulator,
        combine,
        lanes,
        (*(each.taps for each in outer), last.taps // width, members),
        tuple(tuple(at * last.stride + k * last.dilation for k in range(width)) for at in range(windows)),
        "vector" if is_depthwise else "several" if share % lanes else "element",
        weights is not None and Operand.of(weights).has_vectors(lanes, target),
        Operand.of(out).store_lanes(target, lanes),
    )
    shape = len(images), *(each.windows for each in outer), ceil_div(last.windows, windows), outputs // lanes
    image_step, *steps, channel_step = (
        int32(each // (lanes if is_depthwise else 1)) for each in images._strides
    )
    grid = divisors(shape), int32(last.windows), image_step, channel_step, Divisor.of(share)
    edges = tuple(map(_Edge, map(Slide.of, axes), map(uint32, images.shape[1:]), steps))
    launch = stencil.over(prod(shape), min(policy.tile_items, target.limits.group_items))
    launch(
        images._anchor(),
        weights,
        out,
        operands,
        grid,
        edges,
        accumulator.type(fill),
        plan,
        epilogue or Plain(),
    )
