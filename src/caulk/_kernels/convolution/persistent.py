"""The persistent product, whose copy engine walks through the windows itself.

Each step takes one tap, and a box's width of channels. Past the last channel the box has zeros, so that it
does not matter that B's tile runs on into the next tap.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from numpy import int32

from caulk._integers import ceil_div, round_up
from caulk._kernels.arithmetic import digits, divisors
from caulk._kernels.convolution.problem import Convolution, Geometry
from caulk._kernels.matmul.candidates import candidate_plans
from caulk._kernels.matmul.persistent import PersistentPlan
from caulk._kernels.matmul.problem import Operand
from caulk._lang.builtins.copy_engines import Box, window_copy
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number
from caulk._runtime.array.array import Array
from caulk._target import Target

_CORNER_BITS = {1: 16, 2: 8, 3: 5}  # by the number of axes; a tap's distance has as many, and no sign
_LONGEST_STRIDE = 8
_FEWEST_BYTES = 1 << 17  # smaller images make too few tiles for the engine to pay


class _Windows(NamedTuple):
    images: Buffer
    positions: Any  # the divisors that take a row apart
    taps: Any  # for each axis, the dilation and a window's span
    steps: Number


@dataclass(frozen=True)
class _WindowPlan(PersistentPlan):
    windows: tuple[tuple[int, int, int], ...] = ()  # see `Box`

    @func
    def count_steps(self, a: Any) -> Number:
        return a.steps

    @func
    def open_left(self, a: Any, start: Any) -> Any:
        image, *position = digits(start[0], a.positions)
        corner = (lower + at * stride for at, (lower, _, stride) in zip(position, self.windows, strict=True))
        return int32(0), (image, *corner), (int32(0),) * len(position), int32(0)

    @func
    def fetch_left(self, a: Any, tile: Buffer, mbarrier: Any, cursor: Any) -> Any:
        """It counts rather than divides, since one item has to keep up with all the others."""
        depth, pixel, tap, channel = cursor
        box, left = (
            Box(self.rows_fetched, False, self.rounds_to_tf32, self.windows),
            a.images.shape[-1] - channel,
        )
        window_copy(a.images, box, (*pixel, channel), tap, (tile, 0), mbarrier)
        carries = left <= self.multiplier.depth
        following: Any = ()
        channel = int32(0) if carries else channel + self.multiplier.depth
        for distance, (dilation, span) in reversed(tuple(zip(tap, a.taps, strict=True))):
            moved = distance + dilation if carries else distance
            carries = moved >= span
            following = (int32(0) if carries else moved, *following)
        return depth + min(left, self.multiplier.depth), pixel, following, channel


@dataclass(frozen=True)
class PersistentConvolution:
    product: _WindowPlan
    parts = 1

    def clocks(self, problem: Convolution, target: Target) -> float:
        channels = round_up(problem.images.layout.shape[-1], self.product.multiplier.depth)
        depth = channels * prod(each.taps for each in problem.geometry.axes)
        return self.product.clocks(problem.as_product(depth), target)

    def launch(
        self, images: Array, b: Array, out: Array, geometry: Geometry, epilogue: Any, operands: Any
    ) -> None:
        axes = geometry.axes
        steps = prod(each.taps for each in axes) * ceil_div(images.shape[-1], self.product.multiplier.depth)
        taps = tuple((int32(each.dilation), int32(each.span)) for each in axes)
        windows = _Windows(images[0], divisors((1, *(each.windows for each in axes))), taps, int32(steps))
        self.product.launch(windows, b[0], out[0, 0], epilogue, operands)


def persistent_plans(problem: Convolution, target: Target) -> Iterator[PersistentConvolution]:
    (axes, groups, is_transposed), (dtype, layout) = problem.geometry, problem.images
    images, half = Operand(dtype, layout.indexed(0)), 1 << _CORNER_BITS.get(len(axes), 1) - 1
    windows = tuple(
        (-each.before, (each.windows - 1) * each.stride - each.before - (size - 1), each.stride)
        for each, size in zip(axes, layout.shape[2:], strict=False)
    )
    if (
        groups == 1
        and not is_transposed
        and images.suits_copy_engine(target)
        and not layout.is_broadcast
        and prod(layout.shape) * dtype.itemsize >= _FEWEST_BYTES
        and all(each.span <= 2 * half and each.stride <= _LONGEST_STRIDE for each in axes)
        and all(-half <= corner < half for each in windows for corner in each[:2])
    ):
        for plan in candidate_plans(problem.as_product(), target):
            if type(plan) is PersistentPlan:
                yield PersistentConvolution(_WindowPlan(**vars(plan), windows=windows))
