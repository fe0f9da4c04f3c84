"""The staged product, with a feed that finds each chunk of the windows in the images."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._integers import ceil_div, round_up
from caulk._kernels.convolution.problem import (
    Convolution,
    Geometry,
    Odometer,
    count_matrices,
    open_part,
    window_axes,
)
from caulk._kernels.matmul.mainloop import StagedPlan, multiply_tile, tile_corner
from caulk._kernels.matmul.problem import count_tiles
from caulk._kernels.windows import windows_of
from caulk._lang import operators
from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import as_flat
from caulk._lang.builtins.position import group_id
from caulk._lang.context import Builtin, Context
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.values import ArrayRef, Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._runtime.layout import Layout
from caulk._target import Target

_INSTRUCTIONS_PER_CLOCK = 128  # of a processor's items


class _Side(NamedTuple):
    """The windows or their taps. One of each add up to a chunk's position and its pixel's coordinates."""

    odometer: Odometer
    steps: Any  # of each coordinate
    count: Number

    @func
    def locate(self, number: Number, first_axis: int) -> Any:
        position, index = self.odometer.locate(number)
        return position, *(index[first_axis + axis] * step for axis, step in enumerate(self.steps))


class Windows(NamedTuple):
    """The matrix that is never stored. Its positions count chunks, as does its axis of taps and channels."""

    images: Buffer
    sizes: Any
    start: Any  # the position and the coordinates of the first window's first tap
    group_stride: Number
    outer: _Side
    depth: _Side


class _Lines(NamedTuple):
    """What an item needs to read its chunks of each tile, for one part of the depth."""

    windows: Windows
    starts: Any  # for each chunk, its position and coordinates at no depth
    first: Number
    shape: Any


@dataclass(frozen=True)
class WindowFeed(Feed):
    """Past the outer edge it repeats the last line, whose results are then dropped."""

    @func
    def open(self, windows: Windows, group: Number, origin: Number, first: Number, depth: Number) -> Any:
        start, outer = (windows.start[0] + group * windows.group_stride, *windows.start[1:]), windows.outer
        numbers = tuple(
            origin + row if self.by_depth else origin // self.lanes + chunk for row, chunk in self.places()
        )
        starts = tuple(
            _sum(start, outer.locate(min(at, outer.count - 1), int(self.by_depth))) for at in numbers
        )
        return _Lines(windows, starts, first // self.lanes if self.by_depth else first, (0, depth))

    @func
    def _chunks(self, lines: _Lines, step: Number) -> Any:
        """For each of this item's chunks, its position and whether it is in the images."""
        windows, first = (
            lines.windows,
            lines.first + int32(step) * (self.chunks_across if self.by_depth else self.rows),
        )
        found: Any = ()
        for at, (row, chunk) in enumerate(self.places()):
            if at == 0 or not self.by_depth:  # else they all have the same tap
                number = first + (chunk if self.by_depth else row)
                move = windows.depth.locate(number, int(not self.by_depth))
            position, *pixel = _sum(lines.starts[at], move)
            inside = number < windows.depth.count
            for coordinate, size in zip(pixel, windows.sizes, strict=True):
                inside &= uint32(coordinate) < size
            found += ((position, inside),)
        return found

    @func
    def fetch(self, operand: Any, origin: Number, step: Number) -> Any:
        return tuple(
            self._chunk(as_flat(operand.windows.images), *each) for each in self._chunks(operand, step)
        )

    @func
    def _chunk(self, images: Buffer, position: Number, inside: Number) -> Number:
        dtype = self.chunk[0]
        if self.aligned:
            return dtype(self._vectors(images)[position]) if inside else dtype(0)
        values = tuple(
            images[position * self.lanes + at] if inside else images.dtype(0) for at in range(self.lanes)
        )
        return self.as_chunk(values if self.dtype is None else tuple(dtype(each) for each in values))

    @func
    def start_copy(self, tile: Buffer, operand: Any, origin: Number, step: Number) -> None:
        images = as_flat(operand.windows.images)
        if not self.aligned or (self.dtype is not None and self.dtype != images.dtype):
            self.deposit(tile, self.fetch(operand, origin, step))
            return
        for place, (position, inside) in zip(self.places(), self._chunks(operand, step), strict=True):
            source = self._vectors(images), position
            instruct("AsyncCopy", (tile, self.position(*place)), source, 16 if inside else 0)


@func
def _sum(a: Any, b: Any) -> Any:
    return tuple(x + y for x, y in zip(a, b, strict=True))


@Builtin
def _some_rows(context: Context, matrix: ArrayRef, first: Any, count: Any) -> ArrayRef:
    move = operators.binary(context, "*", first, matrix.strides[0])
    return replace(
        matrix, shape=(count, matrix.shape[1]), offset=operators.binary(context, "+", matrix.offset, move)
    )


@kernel
def staged_convolution(
    windows: Any, b: Buffer, out: Buffer, operands: Any, piece: Number, plan: Const, epilogue: Const
) -> None:
    part, group, sink = open_part(out, epilogue, operands, plan.store_lanes)
    corner = tile_corner(group_id(1), plan.multiplier.rows, plan.multiplier.columns, sink.out.shape)
    first = part * piece
    depth = min(piece, b.shape[1] - first)
    lines = plan.feeds[0].open(windows, group, corner[0], first, depth)
    multiply_tile(plan, lines, _some_rows(b[group], first, depth), corner, sink)


@dataclass(frozen=True)
class StagedConvolution:
    product: StagedPlan
    parts: int

    @staticmethod
    def of(plan: StagedPlan, parts: int, problem: Convolution, target: Target) -> "StagedConvolution":
        left, right = plan.feeds
        aligned = problem.images.has_vectors(left.lanes, target)
        if (depth := problem.b.layout.shape[1]) % right.depth:  # then the last part is ragged
            is_ragged = right.by_depth and depth % right.lanes > 0
            right = replace(right, aligned=right.aligned and not is_ragged, whole=False)
        feeds = WindowFeed(**vars(left) | {"aligned": aligned, "whole": False}), right
        return StagedConvolution(replace(plan, feeds=feeds), parts)

    def piece(self, depth: int) -> int:
        return round_up(ceil_div(depth, self.parts), self.product.multiplier.depth)

    def clocks(self, problem: Convolution, target: Target) -> float:
        """Each item takes some twenty instructions to find a step's tap, and six more for each chunk."""
        feed, multiplier = self.product.feeds[0], self.product.multiplier
        product = problem.as_product(self.piece(problem.b.layout.shape[1]), self.parts)
        rounds = ceil_div(product.count_tiles(multiplier.rows, multiplier.columns), target._processors)
        finding = (20 * feed.items + 6 * feed.rows * feed.chunks_across) / _INSTRUCTIONS_PER_CLOCK
        return self.product.clocks(product, target) + rounds * product.depth // feed.depth * finding

    def launch(
        self, images: Array, b: Array, out: Array, geometry: Geometry, epilogue: Any, operands: Any
    ) -> None:
        multiplier, windows = self.product.multiplier, _windows(images, geometry, self.product.feeds[0].lanes)
        tiles = count_tiles(out.shape[-2:], multiplier.rows, multiplier.columns)
        launch = staged_convolution.over(
            (count_matrices(out), tiles * multiplier.items), (1, multiplier.items)
        )
        launch(windows, b, out, operands, int32(self.piece(b.shape[1])), self.product, epilogue)


def _windows(images: Array, geometry: Geometry, lanes: int) -> Windows:
    (*shape, channels), axes = images.shape, geometry.axes
    chunks = Layout((*shape, channels // lanes), (*(each // lanes for each in images._strides[:-1]), 1))
    layout = windows_of(chunks, axes)
    steps = [tuple(int32(each.stride) for each in axes), tuple(int32(each.dilation) for each in axes)]
    outer, depth = (
        _Side(Odometer.of(list(zip(side.shape, side.strides, strict=True))), own, int32(prod(side.shape)))
        for side, own in zip(
            window_axes(layout, geometry), steps[:: -1 if geometry.is_transposed else 1], strict=True
        )
    )
    start = tuple(map(int32, (layout.offset, *(-each.before for each in axes))))
    return Windows(
        images._anchor(), tuple(map(uint32, shape[2:])), start, int32(layout.strides[0]), outer, depth
    )
