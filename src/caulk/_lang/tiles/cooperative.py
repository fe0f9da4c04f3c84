"""The multiplier for cooperative matrices."""

from dataclasses import dataclass
from typing import Any

from numpy import float32

from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.memory import shared
from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.subgroups import subgroup_index, subgroup_lane
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.tiles.multipliers import Multiplier, add_outer_product
from caulk._lang.values import Buffer, Number
from caulk._target import MatrixShape


@dataclass(frozen=True)
class CooperativeMultiplier(Multiplier):
    """Fragments hide their coordinates, so results pass through shared memory."""

    subgroup_rows: int
    subgroup_columns: int
    shape: MatrixShape
    subgroup_size: int

    @property
    def subgroups(self) -> int:
        return self.rows // self.subgroup_rows * (self.columns // self.subgroup_columns)

    @property
    def items(self) -> int:
        return self.subgroups * self.subgroup_size

    @property
    def products_per_clock(self) -> float:
        return 32 / (1 / self.subgroup_rows + 1 / self.subgroup_columns)

    @property
    def scratch_bytes(self) -> int:
        return self.subgroups * self.shape.m * self.shape.n * 4

    @func
    def _corner(self) -> Any:
        down, across = divmod(subgroup_index(), self.columns // self.subgroup_columns)
        return down * self.subgroup_rows, across * self.subgroup_columns

    @func
    def _load(self, feed: Feed, tile: Buffer, outer: Number, k: int, use: str) -> Any:
        start = feed.position(outer, k // 8) if feed.by_depth else feed.position(k, outer // 8)
        m, n, depth = self.shape[:3]
        shape = (m, depth) if use == "a" else (depth, n)
        by_column = feed.by_depth == (use == "b")
        return units.load_fragment(tile, start, feed.chunks_across + 1, self.dtype, shape, use, by_column)

    @func
    def init(self) -> Any:
        m, n = self.shape[:2]
        return ((units.zero_fragment(float32, (m, n)),) * (self.subgroup_columns // n),) * (
            self.subgroup_rows // m
        )

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        (row, column), (m, n, depth) = self._corner(), self.shape[:3]
        for k in unrolled(0, self.depth, depth):
            a = tuple(
                self._load(feeds[0], tiles[0], row + at, k, "a") for at in range(0, self.subgroup_rows, m)
            )
            b = tuple(
                self._load(feeds[1], tiles[1], column + at, k, "b")
                for at in range(0, self.subgroup_columns, n)
            )
            totals = add_outer_product(a, b, totals, units.multiply_fragments)
        return totals

    @func
    def output(self, feeds: Any, totals: Any, sink: Any, row: Number, column: Number) -> None:
        corner, (m, n) = self._corner(), self.shape[:2]
        scratch = shared((self.subgroups, m * n), float32)[subgroup_index()]
        for down, line in enumerate(totals):
            for across, total in enumerate(line):
                units.store_fragment(scratch, 0, n, total)
                units.subgroup_barrier()
                for start in range(subgroup_lane() * 4, m * n, self.subgroup_size * 4):
                    place = (
                        row + corner[0] + down * m + start // n,
                        column + corner[1] + across * n + start % n,
                    )
                    sink.write(*place, tuple(scratch[start + lane] for lane in range(4)))
                units.subgroup_barrier()
