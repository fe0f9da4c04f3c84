"""Depthwise convolution, other convolutions of few channels, and pooling.

An item keeps a vector of channels for each of a few neighbouring windows, which share what they read.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

from numpy import int32, uint32

from caulk._integers import ceil_div
from caulk._kernels.arithmetic import Divisor, digits, divisors
from caulk._kernels.matmul.problem import Operand
from caulk._kernels.matmul.sink import Plain, Sink
from caulk._kernels.windows import Axis, Slide
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import global_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.dtypes import DType
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel

MOST_TAPS = 16384  # times a group's channels; some drivers end a loop after 65,535 iterations
_LANES, _WINDOWS = 4, 4
_WIDEST = 11  # taps that are unrolled
_ENOUGH_ITEMS = 1 << 15  # to fill a large GPU


@dataclass(frozen=True)
class StencilPlan:
    dtype: Any  # of the accumulators
    combine: Any  # None for a convolution
    lanes: int
    reads: tuple[tuple[int, ...], ...]  # for each of an item's windows, where its unrolled taps lie
    source: str  # what a vector of outputs reads: a "vector" of channels, one "element", or "several"
    has_weight_vectors: bool
    store_lanes: int

    @property
    def moves(self) -> tuple[int, ...]:
        return tuple(sorted({at for window in self.reads for at in window}))

    @func
    def read(self, images: Buffer, pixel: Any, channels: Any, inside: Number, fill: Number) -> Number:
        if self.source == "vector":
            values = as_vectors(images, images.dtype, self.lanes)[(*pixel, channels[0])] if inside else fill
        else:
            values = vector(*(images[(*pixel, channel)] if inside else fill for channel in channels))
        return self.dtype(values)

    @func
    def weigh(self, weights: Buffer, row: Number, run: Number) -> Number:
        if self.has_weight_vectors:
            return self.dtype(as_vectors(weights, weights.dtype, self.lanes)[row, run])
        return self.dtype(vector(*(weights[row, run * self.lanes + lane] for lane in range(self.lanes))))


@kernel
def stencil(
    images: Buffer,
    weights: Any,
    out: Buffer,
    operands: Any,
    counts: Any,
    slides: Any,
    taps: Any,
    fill: Any,
    plan: Const,
    epilogue: Const,
) -> None:
    """The loop is over all the taps but the unrolled ones, and over a group's channels."""
    (radixes, length), (steps, tap_radixes, outputs) = counts, taps
    image, *position, run = digits(global_id(0), radixes)
    position, width, members = (
        (*position[:-1], position[-1] * len(plan.reads)),
        len(plan.reads[0]),
        tap_radixes[-1].value,
    )
    corner = tuple(at * slide.stride - slide.before for at, slide in zip(position, slides, strict=True))
    firsts: Any = (run,)
    if outputs is not None:
        lanes = plan.lanes if plan.source == "several" else 1
        firsts = tuple(outputs.divide(run * plan.lanes + lane)[0] * members for lane in range(lanes))
    totals = (vector(*(plan.dtype(fill),) * plan.lanes),) * len(plan.reads)
    for step in range(steps):
        *tap, member = digits(step, tap_radixes)
        *line, first = (at + k * slide.dilation for at, k, slide in zip(corner, tap, slides, strict=True))
        has_line, channels = True, tuple(each + member for each in firsts)
        for at, size in zip(line, images.shape[1:], strict=False):
            has_line &= uint32(at) < size
        values = tuple(
            plan.read(
                images,
                (image, *line, first + at),
                channels,
                has_line & (uint32(first + at) < images.shape[-2]),
                fill,
            )
            for at in plan.moves
        )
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
    width = last.taps if last.taps <= (_WIDEST if policy.has_many_registers or target._has_simd else 3) else 1
    windows = min(_WINDOWS if policy.has_many_registers or target._has_simd else 1, last.windows)
    while policy.has_many_processors and windows > 1 and out.size // lanes // windows < _ENOUGH_ITEMS:
        windows //= 2
    plan = StencilPlan(
        accumulator,
        combine,
        lanes,
        tuple(tuple(at * last.stride + k * last.dilation for k in range(width)) for at in range(windows)),
        "vector" if is_depthwise else "several" if share % lanes else "element",
        weights is not None and Operand.of(weights).has_vectors(lanes, target),
        Operand.of(out).store_lanes(target, lanes),
    )
    shape = len(images), *(each.windows for each in outer), ceil_div(last.windows, windows), outputs // lanes
    loops = *(each.taps for each in outer), last.taps // width, members
    taps = prod(loops), divisors(loops), None if is_depthwise else Divisor.of(share)
    geometry = (divisors(shape), int32(last.windows)), tuple(map(Slide.of, axes)), taps
    launch = stencil.over(prod(shape), min(policy.tile_items, target.limits.group_items))
    launch(images, weights, out, operands, *geometry, images.dtype.type(fill), plan, epilogue or Plain())
