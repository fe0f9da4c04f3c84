"""Memory as bytes, and pointers into it."""

from math import prod
from typing import NamedTuple

import numpy as np

from caulk._integers import round_up
from caulk._ir.types import Struct, Type, natural_size, part_of
from caulk._runtime.drivers.check.arithmetic import dtype_of, shape_of, signed
from caulk._runtime.drivers.check.items import Active, Values
from caulk._runtime.drivers.interface import Bytes

_ALIGNMENT = 16
_FILLER = 0xFF  # NaN, or -1


def padded(size: int) -> int:
    return round_up(size, _ALIGNMENT)


def unwritten_bytes(size: int) -> Bytes:
    return np.full(padded(size), _FILLER, np.uint8)


class Buffer:
    """The driver's `Memory`. `written` is 1 for each byte that has been given a value."""

    def __init__(self, size: int) -> None:
        self.data = unwritten_bytes(size)
        self.written = np.zeros(len(self.data), np.uint8)


class Place(NamedTuple):
    """The value of a pointer: a byte offset for each item."""

    data: Bytes
    offsets: Values
    type: Type

    def part(self, index: Values) -> "Place":
        if isinstance(self.type, Struct):
            member = self.type.members[index[0]]
            return Place(self.data, self.offsets + (member.offset or 0), member.type)
        element = part_of(self.type, 0)
        stride = getattr(self.type, "stride", None) or natural_size(element)
        return Place(self.data, self.offsets + signed(index).astype(np.int64) * stride, element)

    def cells(self) -> tuple[Values, Values]:
        """The memory as numbers, and where this place's are among them."""
        numbers = self.data.view(dtype_of(self.type))
        positions = self.offsets >> (numbers.itemsize.bit_length() - 1)
        shape = shape_of(self.type)
        return numbers, positions + np.arange(prod(shape)).reshape(*shape, 1) if shape else positions

    def load(self) -> Values:
        numbers, positions = self.cells()
        return numbers.take(positions, mode="clip")  # only inactive items can point outside

    def store(self, values: Values, active: Active) -> None:
        numbers, positions = self.cells()
        numbers[active.select(positions)] = active.select(values)
