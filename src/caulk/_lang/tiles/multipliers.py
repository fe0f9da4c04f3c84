"""What every multiplier is, and the one that uses plain arithmetic."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import shared_barrier, shared_vectors, vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.values import Buffer, Number

_LONGEST_RUN = 32  # products of 4×4×4 in one unrolled stretch, which must suit the instruction cache


@dataclass(frozen=True)
class Multiplier(ABC):
    """Multiplies a group's (rows, depth) and (depth, columns) tiles.

    Besides what is here, each has the kernel functions `init()`, giving accumulators;
    `issue(feeds, tiles, accumulators)`, giving them again; and
    `output(feeds, accumulators, sink, row, column)`.

    One whose accumulators have a known layout also has `add_to_blocks(feeds, tiles, blocks)`, for which they
    are lines of blocks, each an item's elements in the unit's order. A may be too, with no feed.
    """

    rows: int
    columns: int
    depth: int
    dtype: Any  # of the operands in shared memory

    needs_swizzle: ClassVar[bool] = False
    lags: ClassVar[bool] = False  # whether `issue` returns while still reading its tiles, until `wait`

    @property
    @abstractmethod
    def items(self) -> int: ...

    @property
    @abstractmethod
    def products_per_clock(self) -> float:
        """Roughly what a processor that is kept busy manages."""

    @property
    def chunk(self) -> tuple[Any, int]:
        """`Feed.dtype` and `Feed.lanes`."""
        return None, 16 // self.dtype.itemsize

    @property
    def scratch_bytes(self) -> int:
        return 0

    @property
    def resident_groups(self) -> int:
        """How many should fit on one processor, for a compiler that can be told."""
        return 1


@dataclass(frozen=True)
class ArithmeticMultiplier(Multiplier):
    """Each item keeps blocks of 4×4 results, spread so that neighbouring items read neighbouring vectors.

    With several `slices`, as many teams of items each take a part of the depth, and add up at the end.
    """

    blocks_down: int
    blocks_across: int
    slices: int = 1

    @property
    def chunk(self) -> tuple[Any, int]:
        return self.dtype, 4

    @property
    def products_per_clock(self) -> float:
        reuse = self.blocks_down * self.blocks_across / (self.blocks_down + self.blocks_across)
        is_starved = self.dtype.itemsize >= 8 and self.blocks_down * self.blocks_across == 1  # of operands
        return float((72 + 14 * reuse) / (self.dtype.itemsize / 4) / (1 + is_starved))

    @property
    def scratch_bytes(self) -> int:
        return 0 if self.slices == 1 else int(self.slices * self.rows * self.columns * self.dtype.itemsize)

    @property
    def resident_groups(self) -> int:
        is_light = self.blocks_down * self.blocks_across * self.dtype.itemsize <= 16
        return 512 // self.items if is_light and self.items >= 128 else 1

    @property
    def items_across(self) -> int:
        return self.columns // (4 * self.blocks_across)

    @property
    def items_down(self) -> int:
        return self.rows // (4 * self.blocks_down)

    @property
    def team(self) -> int:
        return self.items_down * self.items_across

    @property
    def items(self) -> int:
        return self.team * self.slices

    @func
    def _team_place(self) -> Any:
        return (0, item_in_group()) if self.slices == 1 else divmod(item_in_group(), self.team)

    @func
    def _place(self) -> Any:
        """Where possible 32 neighbouring items cover 4×8 blocks, which makes the fewest distinct reads."""
        if self.items_across % 8 != 0 or self.items_down % 4 != 0:
            return divmod(self._team_place()[1], self.items_across)
        patch, inside = divmod(self._team_place()[1], 32)
        down, across = divmod(patch, self.items_across // 8)
        return down * 4 + inside // 8, across * 8 + inside % 8

    @func
    def init(self) -> Any:
        zero = vector(*(self.dtype(0),) * 4)
        return ((zero,) * self.blocks_across,) * (4 * self.blocks_down)

    @func
    def _read(self, feed: Feed, tile: Buffer, place: Number, items: int, quad: Number) -> Any:
        """For each of the four depths from 4 × `quad`, this item's elements of one operand."""
        count = feed.outer // items
        if feed.by_depth:
            lines = tuple(tile[feed.position(place + at * items, quad)] for at in range(count))
            return tuple(tuple(line[depth] for line in lines) for depth in range(4))
        return tuple(
            tuple(
                each
                for at in range(count // 4)
                for each in tile[feed.position(quad * 4 + depth, place + at * items)]
            )
            for depth in range(4)
        )

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        down, across = self._place()
        quads = self.depth // 4 // self.slices
        run = quads if quads * self.blocks_down * self.blocks_across <= _LONGEST_RUN else quads // 2
        for first in (0,) if run == quads else range(0, quads, run):
            for at in unrolled(run):
                quad = self._team_place()[0] * quads + first + at
                lefts = self._read(feeds[0], tiles[0], down, self.items_down, quad)
                rights = self._read(feeds[1], tiles[1], across, self.items_across, quad)
                for a, b in zip(lefts, rights, strict=True):
                    vectors = tuple(vector(*b[at : at + 4]) for at in range(0, len(b), 4))
                    totals = add_outer_product(a, vectors, totals)
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        down, across = self._place()
        run = 1 if feeds[1].by_depth else 4
        for index, total in self._added_up(tuple(total for line in totals for total in line)):
            at, block = divmod(index, self.blocks_across)
            line = row + _owned(feeds[0], down, self.items_down, at)
            for start in unrolled(0, 4, run):
                first = column + _owned(feeds[1], across, self.items_across, block * 4 + start)
                sink.write(line, first, (*total,)[start : start + run])

    @func
    def _added_up(self, totals: Any) -> Any:
        """The (index, vector) pairs that this item is to store."""
        if self.slices == 1:
            return enumerate(totals)
        team, member = self._team_place()
        parts = shared_vectors((self.slices, len(totals), self.team), self.dtype, 4)
        for index, total in enumerate(totals):
            parts[team, index, member] = total
        shared_barrier()
        indexes = tuple(first + team for first in range(0, len(totals), self.slices))
        return tuple((at, sum(parts[each, at, member] for each in range(self.slices))) for at in indexes)


@func
def _owned(feed: Feed, place: Number, items: int, index: Number) -> Number:
    """Where an item's `index`th row or column is in the tile."""
    return place + index * items if feed.by_depth else (place + index // 4 * items) * 4 + index % 4


@func
def add_outer_product(a: Any, b: Any, totals: Any, multiply_add: Any = fma) -> Any:
    return tuple(
        tuple(multiply_add(x, y, total) for y, total in zip(b, row, strict=True))
        for x, row in zip(a, totals, strict=True)
    )
