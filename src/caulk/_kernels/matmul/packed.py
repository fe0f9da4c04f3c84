"""A right operand whose elements are codes of a few bits. They are unpacked only in registers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy import float32, int32, uint32

from caulk._lang.builtins.bits import bitcast, instruction
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.values import Buffer, Number

_FRACTION_BITS, _EXPONENT_BIAS = 23, 127  # of a float32


class PackedMatrix(NamedTuple):
    """Each array has a row for each of the matrix's columns, whose element is (code - zero) * scale."""

    codes: Buffer  # uint32, with the first code in the lowest bits
    scales: Buffer  # one for each block
    zeros: Buffer | None  # likewise; without them, the middle of the codes' range

    @property
    def T(self) -> "PackedMatrix":
        """What reads it does so by columns anyway."""
        return self


class Run(NamedTuple):
    """Neighbouring codes of one block, as they were read."""

    words: Any
    scale: Number
    zero: Number | None


@dataclass(frozen=True)
class Packing:
    bits: int  # 2, 4 or 8
    block: int  # a power of two from 16: the elements along the depth that share a scale

    @property
    def longest_run(self) -> int:
        """That one instruction can read."""
        return min(128 // self.bits, self.block)

    @func
    def read(self, matrix: PackedMatrix, column: Number, at: Number, length: int) -> Any:
        """The run of `length` codes that is number `at` in a column."""
        count = length * self.bits // 32
        if count > 1:
            words = (*as_vectors(matrix.codes, uint32, count)[column, at],)
        else:
            runs = 32 // (length * self.bits)
            words = (matrix.codes[column, at // runs] >> uint32(at % runs * length * self.bits),)
        block = at // (self.block // length)
        zero = None if matrix.zeros is None else matrix.zeros[column, block]
        return Run(words, matrix.scales[column, block], zero)

    @func
    def centred(self, run: Run, first: int, lanes: int) -> Number:
        """A vector of code - zero. Setting the codes into a float's bits is cheaper than converting them."""
        starts = tuple(at * self.bits for at in range(first, first + lanes))
        words = vector(*(run.words[at // 32] for at in starts))
        halves = instruction("ShiftRightLogical", uint32, words, vector(*(uint32(at & 16) for at in starts)))
        masks = vector(*(uint32((1 << self.bits) - 1 << at % 16) for at in starts))
        # Each code stays where it is in its half, under an exponent that makes its lowest bit count in ones.
        powers = tuple(_FRACTION_BITS - at % 16 for at in starts)
        exponents = vector(*(uint32(_EXPONENT_BIAS + each << _FRACTION_BITS) for each in powers))
        middle = 1 << self.bits - 1 if run.zero is None else 0
        leading = vector(*(float32((1 << each) + middle) for each in powers))
        centred = bitcast(halves & masks | exponents, float32) - leading
        return centred if run.zero is None else centred - float32(run.zero)


@dataclass(frozen=True)
class PackedFeed(Feed):
    """Past an edge it repeats the last codes, which meet the other operand's zeros or are dropped."""

    packing: Packing
    element: Any  # the dtype that the multiplier takes

    @property
    def run_chunks(self) -> int:
        each = self.rows * self.chunks_across // self.items
        return min(each & -each, self.chunks_across, self.packing.longest_run // self.lanes)

    @func
    def places(self) -> Any:
        """The (row, run) of each run that this item unpacks."""
        across = self.chunks_across // self.run_chunks
        row, run = divmod(item_in_group(), across)
        return tuple((row + down, run) for down in range(0, self.rows, self.items // across))

    @func
    def fetch(self, operand: Any, origin: Number, step: Number) -> Any:
        length, (columns, blocks) = self.run_chunks * self.lanes, operand.scales.shape
        first, last = int32(step) * (self.depth // length), blocks * (self.packing.block // length) - 1
        return tuple(
            self.packing.read(operand, min(origin + row, columns - 1), min(first + run, last), length)
            for row, run in self.places()
        )

    @func
    def deposit(self, tile: Buffer, chunks: Any) -> None:
        for (row, at), run in zip(self.places(), chunks, strict=True):
            for chunk in unrolled(self.run_chunks):
                tile[self.position(row, at * self.run_chunks + chunk)] = self._chunk(run, chunk * self.lanes)

    @func
    def _chunk(self, run: Run, first: int) -> Number:
        scale = float32(run.scale)
        values = tuple(
            self.element(self.packing.centred(run, first + at, 1) * scale) for at in range(self.lanes)
        )
        return self.as_chunk(values)
