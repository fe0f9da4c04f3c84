"""What every multiplier is, and the one that uses plain arithmetic."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from caulk._kernels.matmul.feed import Feed
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import vector
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number


@dataclass(frozen=True)
class Multiplier(ABC):
    """Multiplies a group's (rows, depth) and (depth, columns) tiles.

    Besides what is here, each has the kernel functions `init()`, giving accumulators;
    `issue(feeds, tiles, accumulators)`, giving them again; and
    `output(feeds, accumulators, sink, row, column)`.
    """

    rows: int
    columns: int
    depth: int
    dtype: Any  # of the operands in shared memory

    lag = 0  # how many earlier tiles may still be being read when `issue` returns
    takes_bits = True  # see `Feed.dtype`
    scratch_bytes = 0

    @property
    @abstractmethod
    def items(self) -> int: ...

    def tile_chunks(self, feed: Feed) -> int:
        """The size of one tile in shared memory. A spare chunk in each row spreads a column over the banks."""
        return feed.rows * (feed.chunks_across + 1)

    @func
    def position(self, feed: Feed, row: Number, chunk: Number) -> Number:
        return row * (feed.chunks_across + 1) + chunk

    @func
    def publish(self) -> None:
        """Runs between this item's copies and the barrier that hands them over."""

    @func
    def wait(self, accumulators: Any) -> Any:
        return accumulators


@dataclass(frozen=True)
class ArithmeticMultiplier(Multiplier):
    """Each item keeps blocks of 4×4 results, spread so that neighbouring items read neighbouring vectors."""

    blocks_down: int
    blocks_across: int

    takes_bits = False

    @property
    def items_across(self) -> int:
        return self.columns // (4 * self.blocks_across)

    @property
    def items_down(self) -> int:
        return self.rows // (4 * self.blocks_down)

    @property
    def items(self) -> int:
        return self.items_down * self.items_across

    @func
    def _place(self) -> Any:
        """Where possible 32 neighbouring items cover 4×8 blocks, which makes the fewest distinct reads."""
        if self.items_across % 8 != 0 or self.items_down % 4 != 0:
            return divmod(item_in_group(), self.items_across)
        patch, inside = divmod(item_in_group(), 32)
        down, across = divmod(patch, self.items_across // 8)
        return down * 4 + inside // 8, across * 8 + inside % 8

    @func
    def init(self) -> Any:
        zero = vector(*(self.dtype(0),) * 4)
        return ((zero,) * self.blocks_across,) * (4 * self.blocks_down)

    @func
    def _read(self, feed: Feed, tile: Buffer, place: Number, items: int, k: int) -> Any:
        """For each of four depths from `k`, this item's elements of one operand."""
        count = feed.outer // items
        if feed.by_depth:
            lines = tuple(tile[self.position(feed, place + at * items, k // 4)] for at in range(count))
            return tuple(tuple(line[depth] for line in lines) for depth in range(4))
        return tuple(
            tuple(
                each
                for at in range(count // 4)
                for each in tile[self.position(feed, k + depth, place + at * items)]
            )
            for depth in range(4)
        )

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        down, across = self._place()
        for k in unrolled(0, self.depth, 4):
            lefts = self._read(feeds[0], tiles[0], down, self.items_down, k)
            rights = self._read(feeds[1], tiles[1], across, self.items_across, k)
            for a, b in zip(lefts, rights, strict=True):
                totals = add_outer_product(
                    a, tuple(vector(*b[at : at + 4]) for at in range(0, len(b), 4)), totals
                )
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        down, across = self._place()
        run = 1 if feeds[1].by_depth else 4
        for at, blocks in enumerate(totals):
            line = row + _owned(feeds[0], down, self.items_down, at)
            values = tuple(value for block in blocks for value in block)
            for start in unrolled(0, len(values), run):
                first = column + _owned(feeds[1], across, self.items_across, start)
                sink.write(line, first, values[start : start + run])


@func
def _owned(feed: Feed, place: Number, items: int, index: int) -> Number:
    """Where an item's `index`th row or column is in the tile."""
    return place + index * items if feed.by_depth else (place + index // 4 * items) * 4 + index % 4


@func
def add_outer_product(a: Any, b: Any, totals: Any) -> Any:
    return tuple(
        tuple(fma(x, y, total) for y, total in zip(b, row, strict=True))
        for x, row in zip(a, totals, strict=True)
    )
