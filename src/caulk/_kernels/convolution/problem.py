"""A convolution, seen as a matrix product for each group of channels."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, Protocol

from numpy import int32

from caulk._kernels.arithmetic import digits, divisors
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.sink import Sink
from caulk._kernels.windows import Axis
from caulk._lang.builtins.position import group_id
from caulk._lang.dtypes import DType
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Layout
from caulk._target import Target


def chunk_channels(dtype: DType) -> int:
    """A group's channels, and the images' strides, are multiples of this, so no chunk spans two pixels."""
    return max(16 // dtype.itemsize, 4)


class Geometry(NamedTuple):
    axes: tuple[Axis, ...]
    groups: int = 1
    is_transposed: bool = False  # whether the windows are summed over, as for the weights' gradient


class Convolution(NamedTuple):
    """Each operand has the groups for its first axis."""

    images: Operand
    b: Operand
    out: Operand
    geometry: Geometry
    accumulator: DType
    precision: str | None

    def as_product(self, depth: int | None = None, parts: int = 1) -> Problem:
        """What it would be with the windows in memory, as `parts` products that each have that depth."""
        (groups, rows, columns), depth = self.out.layout.shape, depth or self.b.layout.shape[1]
        a = Layout.packed((parts, groups, rows, depth))
        if self.geometry.is_transposed:
            a = Layout.packed((parts, groups, depth, rows)).swapped()
        b = self.b.layout._replace(shape=(groups, depth, columns)).broadcast((parts, groups, depth, columns))
        out = Operand(self.out.dtype, self.out.layout.broadcast((1, groups, rows, columns)))
        if parts > 1:
            out = Operand(self.accumulator, Layout.packed((parts, groups, rows, columns)))
        operands = Operand(self.images.dtype, a), Operand(self.b.dtype, b), out
        return Problem(*operands, self.accumulator, self.precision)


class Plan(Protocol):
    """Plans are frozen data, whose `repr` identifies them to the tuner."""

    @property
    def parts(self) -> int: ...

    def clocks(self, problem: Convolution, target: Target) -> float: ...

    def launch(
        self, images: Array, b: Array, out: Array, geometry: Geometry, epilogue: Any, operands: Any
    ) -> None:
        """`out` is (parts, groups, rows, columns). The parts share the depth."""


class Odometer(NamedTuple):
    """Several axes of an array, counted through as one."""

    radixes: Any
    strides: Any

    @staticmethod
    def of(axes: Sequence[tuple[int, int]]) -> "Odometer":
        """Given each one's size and stride."""
        sizes = [size for size, _ in axes]
        return Odometer(divisors(sizes), tuple(int32(step * (size > 1)) for size, step in axes or [(1, 0)]))

    @func
    def locate(self, count: Number) -> Any:
        """The distance from the first element, and the index."""
        index = digits(count, self.radixes)
        return sum(at * stride for at, stride in zip(index, self.strides, strict=True)), index


def window_axes(windows: Layout, geometry: Geometry) -> tuple[Layout, Layout]:
    """Of a (groups, batch, *positions, *taps, channels) layout, the product's rows and its depth."""
    cut = 2 + len(geometry.axes)
    pixels, taps = (
        Layout(windows.shape[at], windows.strides[at]) for at in (slice(1, cut), slice(cut, None))
    )
    return (taps, pixels) if geometry.is_transposed else (pixels, taps)


@func
def open_part(out: Buffer, epilogue: Any, operands: Any, lanes: int) -> Any:
    """This group's part, group of channels, and sink. The launch's first axis counts through the two."""
    part, group = split(group_id(0), out.shape[1])
    return part, group, Sink(out[part, group], group, epilogue, operands, lanes, out.shape[1])


def count_matrices(out: Array) -> int:
    return prod(out.shape[:2])
