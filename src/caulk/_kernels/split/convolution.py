"""Convolution by a split product for each group of channels, of windows copied to memory a part at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from numpy import int32

from caulk._kernels.arithmetic import Divisor
from caulk._kernels.convolution import planner as ordinary
from caulk._kernels.convolution.direct import padded_images
from caulk._kernels.convolution.problem import Convolution
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.reshaping import clocks_to_move
from caulk._kernels.split import panels, planner
from caulk._kernels.split.method import Method, Pieces
from caulk._kernels.split.panels import Factor, Panels
from caulk._kernels.windows import windows_of
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Layout
from caulk._target import Target


def method_for_convolution(problem: Convolution, target: Target) -> Method | None:
    """Windows that are summed over are left to the ordinary kernels, unless they all fit."""
    a, b, out = (Operand(x.dtype, x.layout.indexed(0)) for x in problem.as_product()[:3])
    size = prod(a.layout.shape) * a.dtype.itemsize
    if problem.geometry.is_transposed and size > panels.largest_array(target):
        return None

    def clocks_to_beat() -> float:
        best = ordinary.ranked_plans(problem, target)[0]
        return ordinary.clocks(best, problem, target) - clocks_to_move(2 * size, target)

    return planner.method_for(
        Problem(a, b, out, problem.accumulator, problem.precision), target, clocks_to_beat
    )


@dataclass(frozen=True)
class _Interleaved:
    """Shows another epilogue the rows of each group's matrix in turn, from some row of the whole."""

    inner: Any

    @func
    def apply_run(
        self, values: Any, operands: Any, row: Number, column: Number, is_inside: Any = None
    ) -> Any:
        top, height, groups, own = operands
        group, row = height.divide(row)
        return self.inner.apply_run(values, own, (top + row) * groups + group, column, is_inside)


def convolve_split(
    whole: Panels, problem: Convolution, arrays: tuple[Array, Array, Array], kept: dict[Any, Pieces] | None
) -> None:
    """As `convolve` does, given its images, `b` and `out`. `kept` is as for the `Factor` of `b`."""
    images, b, out = (array._view(each.layout) for array, each in zip(arrays, problem[:3], strict=True))
    (groups, depth, _), right = b.shape, Factor(b.mT, True, kept)
    images, axes = padded_images(images, problem.geometry.axes)
    windows, cut = windows_of(images._layout, axes), len(axes) + 2
    windows = windows.permuted([*range(1, cut), 0, *range(cut, len(windows.shape))])

    def copied(part: Layout, pixels: int) -> Array:
        """(group, pixel, tap and channel)."""
        copy: Array = images._view(part).copy().reshape(pixels, groups, -1)
        return copy._view(copy._layout.permuted((1, 0, 2)))

    def multiply(left: Array, top: int) -> None:
        rows, step = left.shape[1], whole
        if whole.epilogue is not None and (groups > 1 or rows < out.shape[1]):
            operands = int32(top), Divisor.of(rows), int32(groups), whole.operands
            step = replace(whole, epilogue=_Interleaved(whole.epilogue), operands=operands)
        step.multiply(Factor(left, False), right, out[:, top : top + rows])

    if problem.geometry.is_transposed:
        multiply(copied(windows, depth).mT, 0)
        return
    top, right = 0, right.split(whole.method) if whole.fits(right.lines.shape) else right
    for part in _parts(windows, groups * depth, whole.most_bytes // images.dtype.itemsize):
        pixels = prod(part.shape) // (groups * depth)
        multiply(copied(part, pixels), top)
        top += pixels


def _parts(windows: Layout, each_pixel: int, most: int) -> Iterator[Layout]:
    """Runs of whole pixels' windows, in order."""
    if prod(windows.shape) <= max(most, each_pixel):
        yield windows
    elif windows.shape[0] == 1:
        yield from _parts(windows.indexed(0), each_pixel, most)
    else:
        half = windows.shape[0] // 2
        for part in (slice(half), slice(half, None)):
            yield from _parts(windows.indexed(part), each_pixel, most)
