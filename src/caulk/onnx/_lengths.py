"""Sizes that depend on the cache's length, and the range of lengths for which a trace holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._graph.builder import Tensor, coordinate, ops
from caulk._lang.dtypes import INT32, DType


class NotGeneral(Exception):
    """What is being traced can be done only for the present length."""


@dataclass(frozen=True)
class Length:
    """slope * n + offset"""

    slope: int
    offset: int

    def __add__(self, other: "Length | int") -> "Length":
        other = as_length(other)
        return Length(self.slope + other.slope, self.offset + other.offset)

    def __sub__(self, other: "Length | int") -> "Length":
        return self + as_length(other) * -1

    def __mul__(self, factor: int) -> "Length":
        return Length(self.slope * factor, self.offset * factor)

    def at(self, n: int) -> int:
        return self.slope * n + self.offset


def as_length(size: Length | int) -> Length:
    return size if isinstance(size, Length) else Length(0, int(size))


@dataclass(eq=False)
class Symbolic:
    """A small tensor of integers that the host knows as functions of n, such as a shape."""

    slopes: NDArray[Any]
    offsets: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offsets.shape

    @property
    def dtype(self) -> DType:
        return self.offsets.dtype


def symbolic(slopes: Any, offsets: Any) -> Any:
    """A plain array where nothing depends on n."""
    slopes, offsets = np.broadcast_arrays(slopes, offsets)
    return Symbolic(slopes.astype(offsets.dtype), offsets) if slopes.any() else offsets


def lengths_in(value: Any) -> list[Length]:
    """The elements of a tensor of integers that is known on the host."""
    if isinstance(value, Symbolic):
        return list(map(Length, value.slopes.ravel().tolist(), value.offsets.ravel().tolist()))
    if not isinstance(value, np.ndarray):
        raise NotGeneral
    return list(map(as_length, value.ravel().tolist()))


@dataclass(eq=False)
class Padded:
    """A tensor of which some axes are shorter than in `tensor`. What lies beyond them is arbitrary.

    Such an axis of `tensor` has the capacity times the slope of its length.
    """

    tensor: Any
    sizes: tuple[Length, ...]

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(None if each.slope else each.offset for each in self.sizes)

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype  # type: ignore[no-any-return]

    def cut(self, n: int) -> Any:
        return self.tensor[tuple(slice(each.at(n)) for each in self.sizes)]


def padded(tensor: Tensor, sizes: Any) -> Any:
    return Padded(tensor, tuple(sizes)) if any(each.slope for each in sizes) else tensor


def with_padding(value: Any) -> Any:
    return value.tensor if isinstance(value, Padded) else value


def sizes_of(value: Any) -> tuple[Length, ...]:
    return value.sizes if isinstance(value, Padded) else tuple(map(as_length, value.shape))


def is_growing(value: Any) -> bool:
    return isinstance(value, Padded | Symbolic)


class Growth:
    """n in this call, and the range from `least` to `most` for which all that was assumed of it holds."""

    def __init__(self, n: int, capacity: int, on_device: Tensor) -> None:
        self.n, self.capacity, self._on_device = n, capacity, on_device
        self.least, self.most = min(n, 1), capacity
        self._tensors: dict[Length, Tensor] = {}

    def pin(self) -> int:
        self.least = self.most = self.n
        return self.n

    def is_at_least(self, a: Length, b: Length | int) -> bool:
        """Now, and so throughout the range, which this narrows."""
        difference = a - b
        holds = difference.at(self.n) >= 0
        kept = difference if holds else difference * -1 - 1
        if kept.slope > 0:
            self.least = max(self.least, -(kept.offset // kept.slope))
        elif kept.slope < 0:
            self.most = min(self.most, kept.offset // -kept.slope)
        return holds

    def assume_at_least(self, a: Length, b: Length | int) -> None:
        if not self.is_at_least(a, b):
            raise NotGeneral

    def clamped(self, value: Length, least: Length, most: Length) -> Length:
        if not self.is_at_least(value, least):
            return least
        return value if self.is_at_least(most, value) else most

    def room_for(self, size: Length) -> int:
        """The size that such an axis has in memory."""
        if not size.slope:
            return size.offset
        room = size.slope * self.capacity
        self.assume_at_least(size, 0)
        self.assume_at_least(as_length(room), size)
        return room

    def tensor(self, size: Length) -> Tensor:
        """As an int32 with no axes."""
        if size not in self._tensors:
            scaled = self._on_device if size.slope == 1 else self._on_device * size.slope
            whole = scaled + size.offset if size.offset else scaled
            self._tensors[size] = whole if size.slope else ops.full((), size.offset, INT32)
        return self._tensors[size]

    def filled(self, value: Padded, axes: Any, fill: Any) -> Tensor:
        """The tensor, with `fill` beyond the end of those axes."""
        x: Tensor = value.tensor
        for axis in axes:
            if value.sizes[axis].slope:
                x = ops.where(coordinate(x.shape, axis) < self.tensor(value.sizes[axis]), x, fill)
        return x

    def exact(self, value: Any) -> Any:
        """What a value is in this call. If that depends on n, no other length can use the plan."""
        if isinstance(value, Symbolic):
            return np.asarray(value.slopes * self.pin() + value.offsets, value.dtype)
        return value.cut(self.pin()) if isinstance(value, Padded) else value
