"""Passes for a GPU. A group orders its tile in shared memory, so that it writes runs of neighbours.

A row's last tile is padded with an element whose digits are all the greatest. Each pass is stable, so the
padding's places are exactly those past the end of the row.
"""

from operator import add
from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._kernels.arithmetic import count_blocks
from caulk._kernels.scan.team import Teams, strand_ballot
from caulk._kernels.sorting.keys import DIGIT_BITS, DIGITS, Ordering
from caulk._lang.builtins.atomics import atomic_add, atomic_xor
from caulk._lang.builtins.bits import clz, popcount
from caulk._lang.builtins.memory import shared, shared_barrier
from caulk._lang.builtins.position import group_id, item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.subgroups import subgroup_lane, subgroup_shuffle
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel


class Tiling(NamedTuple):
    """Each of a group's `strands` has `width` items, and takes `depth` consecutive runs of that length."""

    ordering: Ordering
    strands: int
    width: int
    depth: int
    subgroup: int
    votes: bool  # a strand lies within a subgroup, and finds equal digits by ballots

    @property
    def items(self) -> int:
        return self.strands * self.width

    @property
    def length(self) -> int:
        return self.items * self.depth

    @func
    def own(self) -> Any:
        """Where this item's elements are in the tile."""
        strand, lane = split(item_in_group(), self.width)
        first = strand * self.width * self.depth + lane
        return tuple(first + step * self.width for step in range(self.depth))

    @func
    def read(self, row: Buffer, tile: Number, padding: Number) -> Any:
        first = tile * self.length
        return tuple(
            padding.dtype(row[first + at]) if at < len(row) - first else padding for at in self.own()
        )

    @func
    def read_keys(self, row: Buffer, tile: Number) -> Any:
        return self.read(row, tile, self.ordering.word(self.ordering.last))

    @func
    def own_digits(self) -> Any:
        each = DIGITS // self.items
        return tuple(item_in_group() * each + at for at in range(each))

    @func
    def stage(self, elements: Any, origins: Any, shift: Number) -> Any:
        """Puts the elements and any origins in shared memory, in order of digit.

        It also gives the end of each of `own_digits` there. A barrier must follow. Counting first means that
        an element can go to its place as soon as it is ranked, which saves registers.
        """
        counts, strand = shared((self.strands, DIGITS), int32), split(item_in_group(), self.width)[0]
        marks = None if self.votes else shared((self.strands, DIGITS), uint32)
        for each in unrolled(self.strands):
            for digit in self.own_digits():
                counts[each, digit] = 0
                if marks is not None:
                    marks[each, digit] = 0
        shared_barrier()
        digits = tuple(self.ordering.digit(bits, shift) for bits in elements)
        for digit in digits:
            atomic_add(counts, (strand, digit), 1)
        shared_barrier()
        ends = self._accumulate(counts)
        shared_barrier()
        staged = shared(self.length, self.ordering.word)
        staged_origins: Any = None if origins is None else shared(self.length, int32)
        # Where NVIDIA's compiler knows that this is 1, it tests a bit in three instructions instead of one.
        one = (shift & DIGIT_BITS - 1) + 1
        for step, digit in enumerate(digits):
            if marks is None:
                place = self._place_by_votes(counts[strand], digit, one)
            else:
                place = self._place_by_marks(counts[strand], marks[strand], digit)
            staged[place] = elements[step]
            if origins is not None:
                staged_origins[place] = origins[step]
        return staged, staged_origins, ends

    @func
    def _place_by_votes(self, starts: Buffer, digit: Number, one: Number) -> Number:
        """The next free place for the digit, in order of lane. `starts` advances past all that are taken."""
        lane, others = subgroup_lane() & self.width - 1, ~uint32((1 << self.width) - 1)
        for bit in unrolled(DIGIT_BITS):
            is_set = digit & one << bit != 0
            votes = strand_ballot(is_set, self.subgroup)
            others |= ~votes if is_set else votes
        peers = ~others
        rank, last = popcount(peers & (uint32(1) << uint32(lane)) - 1), 31 - clz(peers)
        start = int32(0)
        if lane == last:
            start = atomic_add(starts, digit, rank + 1)
        return subgroup_shuffle(start, subgroup_lane() - lane + last) + rank

    @func
    def _place_by_marks(self, starts: Buffer, marks: Buffer, digit: Number) -> Number:
        """The same by barriers. Each item sets its bit in its digit's mark, and the first clears all."""
        bit = uint32(1) << uint32(item_in_group() & self.width - 1)
        atomic_xor(marks, digit, bit)
        shared_barrier()
        peers, start = marks[digit], starts[digit]
        shared_barrier()
        if peers & bit - 1 == 0:
            atomic_xor(marks, digit, peers)
            starts[digit] = start + popcount(peers)
        return start + popcount(peers & bit - 1)

    @func
    def sum_before(self, count: Number) -> Number:
        """Over the earlier items of the group."""
        return Teams(add, self.items, min(self.subgroup, self.items)).scan(count, int32(0))[0]

    @func
    def _accumulate(self, counts: Buffer) -> Any:
        """Turns the counts into starts, in order of digit and then of strand."""
        found = tuple(
            tuple(counts[each, digit] for each in range(self.strands)) for digit in self.own_digits()
        )
        start = self.sum_before(sum(sum(each) for each in found))
        ends: Any = ()
        for digit, of_digit in zip(self.own_digits(), found, strict=True):
            for each, count in enumerate(of_digit):
                counts[each, digit] = start
                start += count
            ends = (*ends, start)
        return ends


@kernel
def count_tiles(keys: Buffer, table: Buffer, shift: int32, tiling: Const) -> None:
    """`table` is of (row, tile, digit)."""
    row, tile = split(group_id(0), count_blocks(keys.shape[1], tiling.length))
    counts, elements = shared(DIGITS, int32), tiling.read_keys(keys[row], tile)
    for digit in tiling.own_digits():
        counts[digit] = 0
    shared_barrier()
    for bits in elements:
        atomic_add(counts, tiling.ordering.digit(bits, shift), 1)
    shared_barrier()
    for digit in tiling.own_digits():
        table[row, tile, digit] = counts[digit]


@kernel
def move_tiles(
    keys: Buffer, order: Any, out_keys: Buffer, out_order: Any, table: Buffer, shift: int32, tiling: Const
) -> None:
    """`table` has running totals over the tiles. The first pass does not read `order`."""
    row, tile = split(group_id(0), count_blocks(keys.shape[1], tiling.length))
    first = tile * tiling.length
    elements = tiling.read_keys(keys[row], tile)
    origins = None if order is None else tuple(first + at for at in tiling.own())
    if origins is not None and shift > 0:
        origins = tiling.read(order[row], tile, int32(0))
    totals, so_far = (tuple(table[row, at, digit] for digit in tiling.own_digits()) for at in (-1, tile))
    offsets, start = shared(DIGITS, int32), tiling.sum_before(sum(totals))
    for digit, total, count in zip(tiling.own_digits(), totals, so_far, strict=True):
        offsets[digit], start = start + count, start + total
    staged, staged_order, ends = tiling.stage(elements, origins, shift)
    for digit, end in zip(tiling.own_digits(), ends, strict=True):
        offsets[digit] -= end
    shared_barrier()
    for at in range(item_in_group(), min(tiling.length, keys.shape[1] - first), tiling.items):
        bits = staged[at]
        place = offsets[tiling.ordering.digit(bits, shift)] + at
        out_keys[row, place] = bits
        if order is not None:
            out_order[row, place] = staged_order[at]


@kernel
def sort_tiles(keys: Buffer, out_keys: Buffer, out_order: Any, tiling: Const) -> None:
    """Every pass, for rows of one tile."""
    row = group_id(0)
    elements, origins = tiling.read_keys(keys[row], 0), None if out_order is None else tiling.own()
    for shift in range(0, 8 * tiling.ordering.itemsize, DIGIT_BITS):
        staged, staged_origins, _ = tiling.stage(elements, origins, int32(shift))
        shared_barrier()
        elements = tuple(staged[at] for at in tiling.own())
        if origins is not None:
            origins = tuple(staged_origins[at] for at in tiling.own())
    for step, at in enumerate(tiling.own()):
        if at < keys.shape[1]:
            out_keys[row, at] = elements[step]
            if origins is not None:
                out_order[row, at] = origins[step]
