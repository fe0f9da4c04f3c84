"""The forward pass of attention in 16-bit floats, on cooperative matrices.

Each subgroup has a fragment's height of queries, and the keys and values pass through shared memory a tile at
a time. Fragments hide their coordinates, so the results of both products are stored there too, for a team of
items to each row to read back.
"""

import math
from dataclasses import dataclass
from operator import add
from typing import Any

from numpy import float32, int32, uint32

from caulk._integers import ceil_div
from caulk._kernels.arithmetic import combined, count_blocks, split
from caulk._kernels.attention.walking import Inputs, Masking, Sums, greater
from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.bits import instruction
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import as_vectors, shared_barrier, shared_vectors, vector
from caulk._lang.builtins.position import group_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.subgroups import subgroup_index, subgroup_lane
from caulk._lang.library.groups import reduce_lanes
from caulk._lang.source import func
from caulk._lang.tiles.warp_blocks import pack_word
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel
from caulk._target import MatrixShape


@func
def _rough_exp2(x: Number) -> Number:
    """The device's own, whose error is far below that of rounding the result to 16 bits."""
    return instruction("GLSL.Exp2", float32, x)


@dataclass(frozen=True)
class CooperativePlan:
    """Shared memory holds chunks of 16 bytes. Each row has a spare one, so a column covers every bank."""

    dtype: Any
    depth: int  # of the keys and of the values
    masking: Masking
    shape: MatrixShape
    subgroup_size: int
    subgroups: int
    tile: int  # keys at a time

    @property
    def items(self) -> int:
        return self.subgroups * self.subgroup_size

    @property
    def rows(self) -> int:
        return self.subgroups * self.shape.m

    @property
    def team(self) -> int:
        return self.subgroup_size // self.shape.m

    @property
    def slab(self) -> int:
        """The columns of the queries, or of the result, that pass through shared memory at a time."""
        return math.gcd(self.depth, self.tile)

    @property
    def is_even(self) -> bool:
        units_fit = self.team > 0 and self.team * self.shape.m == self.subgroup_size
        return units_fit and self.slab % math.lcm(self.shape.n, self.shape.k, 8 * self.team) == 0

    @property
    def shared_bytes(self) -> int:
        return 16 * (
            2 * self.tile * (self.depth // 8 + 1) + self.rows * (self.tile // 8 + self.tile // 4 + 2)
        )

    def forward(self, inputs: Inputs, out: Any, scale: float) -> None:
        groups = math.prod(out.shape[:2]) * ceil_div(out.shape[2], self.rows)
        _attend_cooperatively.over(groups * self.items, self.items)(inputs, out, scale, self)

    @func
    def place(self) -> Any:
        """This item's part of its row, and that row among the subgroup's."""
        return split(subgroup_lane(), self.shape.m)

    @func
    def across_row(self, value: Number, combine: Any) -> Number:
        return reduce_lanes(value, combine, self.team, self.shape.m)

    @func
    def chunks_of_tile(self) -> Any:
        """The (row, chunk) of each that this item copies."""
        item, across = subgroup_index() * self.subgroup_size + subgroup_lane(), self.depth // 8
        return tuple(split(first + item, across) for first in range(0, self.tile * across, self.items))

    @func
    def fetch(self, inputs: Inputs, first: Number) -> Any:
        """Past the end, the last row is repeated; its scores are masked."""
        last = max(inputs.keys.shape[0] - 1, 0)
        return tuple(
            tuple(
                as_vectors(each, uint32, 4)[min(first + row, last), at] for row, at in self.chunks_of_tile()
            )
            for each in (inputs.keys, inputs.values)
        )

    @func
    def deposit(self, tiles: Buffer, fetched: Any) -> None:
        for side, chunks in enumerate(fetched):
            for (row, at), chunk in zip(self.chunks_of_tile(), chunks, strict=True):
                if self.tile * self.depth // 8 % self.items == 0 or row < self.tile:
                    tiles[side, row * (self.depth // 8 + 1) + at] = chunk

    @func
    def as_left(self, stage: Buffer, chunks: Any) -> Any:
        """Fragments of a matrix of which each item has its part of a row."""
        (part, row), pitch, (m, _, k) = self.place(), self.tile // 8 + 1, self.shape[:3]
        units.subgroup_barrier()
        for at, chunk in enumerate(chunks):
            stage[row * pitch + part * len(chunks) + at] = chunk
        units.subgroup_barrier()
        return tuple(
            units.load_fragment(stage, at // 8, pitch, self.dtype, (m, k), "a", False)
            for at in range(0, 8 * len(chunks) * self.team, k)
        )

    @func
    def product(self, lefts: Any, tile: Buffer, columns: Any, by_column: bool, scratch: Buffer) -> Any:
        """This item's part of its row of `lefts` times some columns of a tile, as vectors of four."""
        (m, n, k), pitch, (first, count) = self.shape[:3], self.depth // 8 + 1, columns
        totals: Any = (units.zero_fragment(float32, (m, n)),) * (count // n)
        for step, left in enumerate(lefts):
            starts = tuple(
                at * pitch + step * k // 8 if by_column else step * k * pitch + at // 8
                for at in range(first, first + count, n)
            )
            rights = tuple(
                units.load_fragment(tile, at, pitch, self.dtype, (k, n), "b", by_column) for at in starts
            )
            totals = tuple(units.multiply_fragments(left, *each) for each in zip(rights, totals, strict=True))
        (part, row), wide, each = self.place(), self.tile // 4 + 1, count // 4 // self.team
        units.subgroup_barrier()
        for at, total in enumerate(totals):
            units.store_fragment(scratch, at * n // 4, wide, total)
        units.subgroup_barrier()
        return tuple(scratch[row * wide + part * each + at] for at in range(each))

    @func
    def packed(self, values: Any) -> Any:
        words = tuple(
            pack_word((self.dtype(values[at]), self.dtype(values[at + 1]))) for at in range(0, len(values), 2)
        )
        return tuple(vector(*words[at : at + 4]) for at in range(0, len(words), 4))

    @func
    def own_chunks(self) -> Any:
        """For each slab, which chunks of a row are this item's."""
        each = self.slab // 8 // self.team
        return tuple(
            tuple(first + self.place()[0] * each + at for at in range(each))
            for first in range(0, self.depth // 8, self.slab // 8)
        )

    @func
    def masked(self, inputs: Inputs, scores: Any, top: Number, first: Number) -> Any:
        """`top` is the subgroup's first query, and `first` the tile's first key."""
        end = first + self.tile
        is_cut = (end > inputs.keys.shape[0]) | (self.masking.is_causal and end > inputs.position(top) + 1)
        if inputs.mask is not None or is_cut:
            query, key = top + self.place()[1], first + self.place()[0] * len(scores)
            scores = tuple(
                self.masking.score(inputs, score, query, key + at) for at, score in enumerate(scores)
            )
        return scores


@kernel
def _attend_cooperatively(inputs: Any, out: Buffer, scale: float, plan: Const) -> None:
    blocks, height = count_blocks(out.shape[2], plan.rows), plan.shape.m
    # Causal queries take longer the later they are, so the last ones of every head start first.
    block, head = split(group_id(0), out.shape[0] * out.shape[1])
    batch, head = split(head, out.shape[1])
    inputs, out, start = inputs.of_head(batch, head), out[batch, head], (blocks - 1 - block) * plan.rows
    top, end = start + subgroup_index() * height, inputs.last_key(start + plan.rows, plan.masking.is_causal)
    tiles = shared_vectors((2, plan.tile * (plan.depth // 8 + 1)), uint32, 4)
    stage = shared_vectors((plan.subgroups, height * (plan.tile // 8 + 1)), uint32, 4)[subgroup_index()]
    scratch = shared_vectors((plan.subgroups, height * (plan.tile // 4 + 1)), float32, 4)[subgroup_index()]
    row, fetched = top + plan.place()[1], plan.fetch(inputs, int32(0))
    query = as_vectors(inputs.queries, uint32, 4)[min(row, out.shape[0] - 1)]
    queries: Any = ()
    for chunks in plan.own_chunks():
        queries += plan.as_left(stage, tuple(query[at] for at in chunks))
    sums: Any = Sums(
        float32(-math.inf), float32(0), (vector(*(float32(0),) * 4),) * (plan.depth // 4 // plan.team)
    )
    for first in range(0, end, plan.tile):
        shared_barrier()
        plan.deposit(tiles, fetched)
        shared_barrier()
        fetched = plan.fetch(inputs, int32(first) + plan.tile)
        products = plan.product(queries, tiles[0], (0, plan.tile), True, scratch)
        scores = tuple(value * (scale * inputs.unit()) for each in products for value in each)
        scores = plan.masked(inputs, scores, top, int32(first))
        highest = greater(sums.highest, plan.across_row(combined(scores, greater), greater))
        shift = Sums(highest, None, None).shift()
        decay = math.exp2(inputs.exponent(sums.highest - shift))
        weights = tuple(_rough_exp2(inputs.exponent(each - shift)) for each in scores)
        lefts = plan.as_left(stage, plan.packed(weights))
        added: Any = ()
        for column in unrolled(0, plan.depth, plan.slab):
            added += plan.product(lefts, tiles[1], (column, plan.slab), False, scratch)
        result = tuple(fma(decay, old, new) for old, new in zip(sums.result, added, strict=True))
        sums = Sums(highest, sums.total * decay + combined(weights, add), result)
    total = plan.across_row(sums.total, add)
    if row < out.shape[0]:
        chunks = plan.packed(
            tuple(plan.masking.averaged(value, total) for each in sums.result for value in each)
        )
        for at, chunk in zip((at for each in plan.own_chunks() for at in each), chunks, strict=True):
            as_vectors(out, uint32, 4)[row, at] = chunk
        if plan.place()[0] == 0:
            inputs.keep_totals(row, sums.shift() / inputs.unit(), total)
