"""Which elements of a tile each item holds: every pairing of some rows with some columns.

Tiles of one arrangement agree on who holds a row and who a column, and every item holds an axis of size 1. So
they combine and broadcast without moving.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from caulk._integers import round_up
from caulk._lang.builtins.position import item_in_group
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Number


class Block(NamedTuple):
    """What a team holds before the next takes its turn. Each field is (down, across)."""

    shape: tuple[int, int]
    lanes: tuple[int, int]
    runs: tuple[int, int]


BLOCK = 16
WARP_BLOCK = Block((BLOCK, BLOCK), (8, 4), (1, 2))  # two of `mma.sync`'s accumulators, side by side


@dataclass(frozen=True)
class Axis:
    """`teams` take its blocks in turn, and in a block a team's `lanes` take runs in turn."""

    size: int
    lanes: int
    teams: int
    run: int
    block: int

    @property
    def period(self) -> int:
        return self.teams * self.block

    @property
    def padded(self) -> int:
        return round_up(self.size, self.period)

    @cached_property
    def steps(self) -> tuple[int, ...]:
        """An item's indexes, less its first."""
        if self.size == 1:
            return (0,)
        runs = range(0, self.block, self.lanes * self.run)
        return tuple(
            block + run + at
            for block in range(0, self.size, self.period)
            for run in runs
            for at in range(self.run)
        )

    def may_overhang(self, step: int) -> bool:
        return self.size > 1 and round_up(step + 1, self.period) > self.size

    @func
    def step(self, number: Number) -> Number:
        """`steps[number]`, for a number that varies."""
        block, inside = split(number, self.block // self.lanes)
        return block * self.period + inside // self.run * (self.lanes * self.run) + inside % self.run

    @func
    def start(self, lane: Number, team: Number) -> Number:
        return 0 if self.size == 1 else team * self.block + lane * self.run

    @func
    def places(self, start: Number) -> Any:
        """This item's indexes, each with whether it lies in the tile."""
        return tuple(
            (start + at, start + at < self.size if self.may_overhang(at) else True) for at in self.steps
        )

    @func
    def clamped(self, start: Number) -> Any:
        return tuple(
            min(start + at, self.size - 1) if self.may_overhang(at) else start + at for at in self.steps
        )

    @func
    def is_first_holder(self, lane: Number, team: Number) -> Number:
        return self.size > 1 or (lane == 0) & (team == 0)


@dataclass(frozen=True)
class Arrangement:
    """A group as a grid of teams, each a grid of lanes; both are (down, across).

    A team is either a subgroup, holding blocks as its matrix unit does, or the whole group.
    """

    lanes: tuple[int, int]
    teams: tuple[int, int] = (1, 1)
    longest_run: int = 4
    block: Block | None = None

    @staticmethod
    def of_blocks(block: Block, teams: tuple[int, int]) -> "Arrangement":
        return Arrangement(block.lanes, teams, block=block)

    @property
    def items(self) -> int:
        return prod(self.lanes) * prod(self.teams)

    def layout(self, shape: tuple[int, ...]) -> "TileLayout":
        """A vector is held as one row."""
        sizes, (down, across), run = (1, *shape)[-2:], self.lanes, self.longest_run
        while round_up(sizes[1], across * run) > round_up(sizes[1], across):
            run //= 2
        block = self.block or Block((down, across * run), self.lanes, (1, run))
        runs = (each if size > 1 else 1 for each, size in zip(block.runs, sizes, strict=True))
        return TileLayout(self, *map(Axis, sizes, self.lanes, self.teams, runs, block.shape))

    @func
    def seats(self) -> Any:
        """This item's (lane, team) down, and its (lane, team) across."""
        team, lane = (
            (0, item_in_group()) if prod(self.teams) == 1 else split(item_in_group(), prod(self.lanes))
        )
        lanes, teams = _place(lane, self.lanes), _place(team, self.teams)
        return (lanes[0], teams[0]), (lanes[1], teams[1])


@func
def _place(number: Number, grid: Any) -> Any:
    if grid[0] == 1:
        return 0, number
    return (number, 0) if grid[1] == 1 else split(number, grid[1])


@dataclass(frozen=True)
class TileLayout:
    arrangement: Arrangement
    rows: Axis
    columns: Axis

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return self.rows, self.columns

    @property
    def held(self) -> int:
        return len(self.rows.steps) * len(self.columns.steps)

    @property
    def has_copies(self) -> bool:
        """Whether several items hold the same element."""
        return any(axis.size == 1 < axis.lanes * axis.teams for axis in self.axes)

    def by_rows(self, values: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
        width = len(self.columns.steps)
        return tuple(values[at : at + width] for at in range(0, len(values), width))

    @func
    def starts(self) -> Any:
        """This item's first row and column."""
        down, across = self.arrangement.seats()
        return self.rows.start(*down), self.columns.start(*across)

    @func
    def is_owner(self) -> Number:
        """Of several items that hold the same elements, one answers for them."""
        down, across = self.arrangement.seats()
        return self.rows.is_first_holder(*down) & self.columns.is_first_holder(*across)

    @func
    def cells(self, run: int = 1) -> Any:
        """For each element that this item holds, or each run: its row, its column, and whether it exists."""
        row, column = self.starts()
        columns = self.columns.places(column)[::run]
        return tuple(
            (down[0], across[0], down[1] & across[1]) for down in self.rows.places(row) for across in columns
        )


STAND_IN = Arrangement((1, 1)).layout((1, 1))  # of every tile in a survey
