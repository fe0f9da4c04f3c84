"""Unsigned keys that are in the same order as numbers."""

from math import inf
from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._lang import dtypes
from caulk._lang.builtins.bits import bitcast
from caulk._lang.dtypes import DType
from caulk._lang.source import func
from caulk._lang.values import Number

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS


class Ordering(NamedTuple):
    """NaN is the greatest, and the two zeros are equal."""

    itemsize: int
    sign: int  # the bit, if there is one
    infinity: int  # the bits, for a float
    descending: bool

    @classmethod
    def of(cls, dtype: DType, descending: bool) -> "Ordering":
        is_float = dtypes.is_float(dtype)
        sign = (is_float or dtypes.is_signed(dtype)) << 8 * dtype.itemsize - 1
        infinity = dtypes.float_bits(inf, dtype) if is_float else 0
        return cls(dtype.itemsize, sign, infinity, descending)

    @property
    def stored(self) -> DType:
        return dtypes.as_dtype(f"u{self.itemsize}")

    @property
    def word(self) -> Any:
        return dtypes.UINT64 if self.itemsize == 8 else dtypes.UINT32

    @property
    def ones(self) -> int:
        return (1 << 8 * self.itemsize) - 1

    @property
    def last(self) -> int:
        """The bits of an element whose key is all ones."""
        if self.descending:
            return self.sign | self.infinity
        return self.ones ^ self.sign

    @func
    def key(self, bits: Number) -> Number:
        """Of an element's bits, in a word. Masking 64 bits would crash lavapipe in subgroups of 16."""
        if self.infinity:  # numbers fall from 0 to twice infinity's bits; a negative NaN wraps above them
            key = self.infinity + bits if bits < self.sign else self.sign + self.infinity - bits
            key = self.word(self.ones) if key > 2 * self.infinity else key
        else:
            key = bits + self.sign if self.itemsize >= 4 else bits ^ self.sign
        return self.ones - key if self.descending else key

    @func
    def digit(self, bits: Number, shift: Number) -> Number:
        return int32(self.key(bits) >> (uint32(shift) & 8 * self.word.itemsize - 1)) & DIGITS - 1


@func
def ascending_key(x: Number) -> Number:
    ordering = Ordering.of(x.dtype, False)
    return ordering.key(ordering.word(x if x.dtype == dtypes.BOOL else bitcast(x, ordering.stored)))
