"""Attention in 16-bit floats on matrix units whose fragments have a known layout (see `warp_blocks`).

Each warp keeps 16 positions of one side in registers, and the other side passes through shared memory a tile
at a time. The scores leave one product laid out as the next one takes them, so they never leave registers.
Scores and totals are tuples of blocks 8 columns wide, and a lane has four numbers of each block.
"""

import math
from dataclasses import dataclass
from operator import add
from typing import Any

from numpy import float32, int32, uint32

from caulk._integers import ceil_div
from caulk._kernels.arithmetic import combined, count_blocks, split
from caulk._kernels.attention.walking import Gradients, Inputs, Masking, Sums, greater, of_head
from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.copy_engines import instruct
from caulk._lang.builtins.memory import as_vectors, shared_barrier, shared_vectors, vector
from caulk._lang.builtins.position import group_id, local_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.groups import reduce_lanes
from caulk._lang.source import func
from caulk._lang.tiles.warp_blocks import WARP, multiply_block, pack_word
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel
from caulk._target import MatrixShape

_ROWS = 64  # of a tile, and of a group's own positions
_ITEMS = _ROWS // 16 * WARP


@func
def _lane() -> Any:
    """The first of this lane's two rows in the group's, and the first of its two columns in a block."""
    warp, lane = split(local_id(0), WARP)
    return warp * 16 + lane // 4, lane % 4 * 2


@func
def _zeros(columns: int) -> Any:
    return ((float32(0),) * 4,) * (columns // 8)


@func
def _by_row(blocks: Any, factors: Any) -> Any:
    return tuple(tuple(block[at] * factors[at // 2] for at in range(4)) for block in blocks)


@func
def _of_row(blocks: Any, half: int) -> Any:
    return tuple(value for block in blocks for value in block[2 * half : 2 * half + 2])


@dataclass(frozen=True)
class WarpPlan:
    dtype: Any
    depth: int  # a multiple of 16, of the keys and of the values
    masking: Masking
    shape: MatrixShape

    @property
    def shared_bytes(self) -> int:
        return 4 * _ROWS * self.pitch * 16

    @property
    def pitch(self) -> int:
        """The chunks of 16 bytes from one row of a tile to the next: odd, so a column covers every bank."""
        return self.depth // 8 + 1

    def forward(self, inputs: Inputs, out: Any, scale: float) -> None:
        groups = math.prod(out.shape[:2]) * ceil_div(out.shape[2], _ROWS)
        _attend_on_units.over(groups * _ITEMS, _ITEMS)(inputs, out, scale, self)

    def backward(self, inputs: Inputs, gradients: Gradients, scale: float) -> None:
        blocks = sum(ceil_div(each.shape[2], _ROWS) for each in inputs[:2])
        groups = math.prod(inputs.keys.shape[:2]) * blocks
        _attend_backward_on_units.over(groups * _ITEMS, _ITEMS)(inputs, gradients, scale, self)

    @func
    def copy(self, tile: Buffer, place: Number, matrix: Buffer, index: Any) -> None:
        instruct("AsyncCopy", (tile, place), (matrix, index), 16)

    @func
    def limit_registers(self) -> None:
        if self.depth <= 64:
            instruct("WarpResidency", literals=(3,))

    @func
    def await_copies(self) -> None:
        instruct("AsyncCommit")
        instruct("AsyncWait", literals=(0,))

    @func
    def load(self, tile: Buffer, place: Number, transposed: bool) -> Any:
        return (*units.warp_load(tile, place, transposed),)

    @func
    def multiply(self, a: Any, b: Any, total: Any) -> Any:
        return (*multiply_block(self.shape, a, b, vector(*total)),)

    @func
    def across_row(self, value: Number, combine: Any) -> Number:
        return reduce_lanes(value, combine, 4)

    @func
    def new_tiles(self) -> Buffer:
        return shared_vectors((2, 2, _ROWS * self.pitch), uint32, 4)

    @func
    def start_tiles(self, tiles: Buffer, matrices: Any, first: Number) -> None:
        """Past the end, the last row is repeated; its scores are masked."""
        chunks = self.depth // 8
        for start in unrolled(0, _ROWS * chunks, _ITEMS):
            row, chunk = split(start + local_id(0), chunks)
            for side, matrix in enumerate(matrices):
                source = as_vectors(matrix, uint32, 4), (min(first + row, matrix.shape[0] - 1), chunk)
                self.copy(tiles[first // _ROWS % 2, side], row * self.pitch + chunk, *source)

    @func
    def next_tiles(self, tiles: Buffer, matrices: Any, first: Number, end: Number) -> Buffer:
        """Waits for the pair of tiles from row `first`, and starts to copy the pair after."""
        self.await_copies()
        shared_barrier()
        if first + _ROWS < end:
            self.start_tiles(tiles, matrices, first + _ROWS)
        return tiles[first // _ROWS % 2]

    @func
    def held(self, matrix: Buffer, row: Number) -> Any:
        """The warp's 16 rows, as the left operand of a product."""
        words, column = as_vectors(matrix, uint32, 1), _lane()[1] // 2
        rows = tuple(min(row + down, matrix.shape[0] - 1) for down in (0, 8))
        return tuple(
            tuple(words[each, start + across + column] for across in (0, 4) for each in rows)
            for start in range(0, self.depth // 2, 8)
        )

    @func
    def write(self, matrix: Buffer, row: Number, blocks: Any) -> None:
        words = as_vectors(matrix, uint32, 1)
        for half in unrolled(2):
            if row + 8 * half < matrix.shape[0]:
                for at, block in enumerate(blocks):
                    words[row + 8 * half, at * 4 + _lane()[1] // 2] = self.packed(block, half)

    @func
    def packed(self, block: Any, half: int) -> Number:
        return pack_word((self.dtype(block[2 * half]), self.dtype(block[2 * half + 1])))

    @func
    def against(self, held: Any, tile: Buffer, first: Number, count: int) -> Any:
        """held @ tile[first : first + count].T"""
        quarter, line = split(local_id(0) % WARP, 8)
        blocks: Any = ()
        for start in unrolled(0, count, 16):
            left, right = _zeros(16)
            for step, a in enumerate(held):
                row = first + start + quarter // 2 * 8 + line
                words = self.load(tile, row * self.pitch + 2 * step + quarter % 2, False)
                left, right = self.multiply(a, words[:2], left), self.multiply(a, words[2:], right)
            blocks += (left, right)
        return blocks

    @func
    def add_weighted(self, totals: Any, weights: Any, tile: Buffer, first: Number) -> Any:
        """totals + weights @ tile[first:]"""
        quarter, line = split(local_id(0) % WARP, 8)
        for step in unrolled(0, len(weights), 2):
            a = tuple(self.packed(block, half) for block in weights[step : step + 2] for half in range(2))
            row = first + step * 8 + quarter % 2 * 8 + line
            sums: Any = ()
            for at in unrolled(0, len(totals), 2):
                words = self.load(tile, row * self.pitch + at + quarter // 2, True)
                sums += (self.multiply(a, words[:2], totals[at]), self.multiply(a, words[2:], totals[at + 1]))
            totals = sums
        return totals

    @func
    def scores(self, inputs: Inputs, products: Any, scale: Number, corner: Any, by_key: bool) -> Any:
        """In the inputs' unit. `corner` is the group's first row and the products' first column."""
        scores = _by_row(products, (scale * inputs.unit(),) * 2)
        (query, key), spans = corner[::-1] if by_key else corner, (_ROWS, 8 * len(products))
        query_end, key_end = query + spans[by_key], key + spans[not by_key]
        is_cut = (query_end > inputs.queries.shape[0]) | (key_end > inputs.keys.shape[0])
        if inputs.mask is not None or is_cut | (
            self.masking.is_causal and key_end > inputs.position(query) + 1
        ):
            row, column = corner[0] + _lane()[0], corner[1] + _lane()[1]
            scores = tuple(
                tuple(
                    self.masked(inputs, block[at], (row + at // 2 * 8, column + number * 8 + at % 2), by_key)
                    for at in range(4)
                )
                for number, block in enumerate(scores)
            )
        return scores

    @func
    def masked(self, inputs: Inputs, score: Number, place: Any, by_key: bool) -> Number:
        query, key = place[::-1] if by_key else place
        return self.masking.score(inputs, score, query, key)

    @func
    def last_key(self, inputs: Inputs, top: Number) -> Number:
        return inputs.last_key(top + _ROWS, self.masking.is_causal)


@kernel
def _attend_on_units(inputs: Any, out: Buffer, scale: float, plan: Const) -> None:
    blocks = count_blocks(out.shape[2], _ROWS)
    head, block = split(group_id(0), blocks)
    batch, head = split(head, out.shape[1])
    inputs, out, top = inputs.of_head(batch, head), out[batch, head], (blocks - 1 - block) * _ROWS
    tiles, others, end = plan.new_tiles(), (inputs.keys, inputs.values), plan.last_key(inputs, top)
    if inputs.lengths is None or end > 0:
        plan.start_tiles(tiles, others, int32(0))
    row = top + _lane()[0]
    queries, result = plan.held(inputs.queries, row), _zeros(plan.depth)
    highest: Any = (float32(-math.inf),) * 2
    totals: Any = (float32(0),) * 2
    for first in range(0, end, _ROWS):
        pair = plan.next_tiles(tiles, others, int32(first), end)
        products = plan.against(queries, pair[0], 0, _ROWS)
        scores, before = plan.scores(inputs, products, float32(scale), (top, int32(first)), False), highest
        highest = tuple(
            plan.across_row(combined((before[half], *_of_row(scores, half)), greater), greater)
            for half in range(2)
        )
        shifts = tuple(Sums(each, None, None).shift() for each in highest)
        decays = tuple(math.exp2(inputs.exponent(before[half] - shifts[half])) for half in range(2))
        weights = tuple(
            tuple(math.exp2(inputs.exponent(each[at] - shifts[at // 2])) for at in range(4))
            for each in scores
        )
        totals = tuple(
            totals[half] * decays[half] + combined(_of_row(weights, half), add) for half in range(2)
        )
        result = plan.add_weighted(_by_row(result, decays), weights, pair[1], 0)
    totals = tuple(plan.across_row(each, add) for each in totals)
    averages = tuple(
        tuple(plan.masking.averaged(block[at], totals[at // 2]) for at in range(4)) for block in result
    )
    plan.write(out, row, averages)
    for half, total in enumerate(totals):
        if (_lane()[1] == 0) & (row + 8 * half < out.shape[0]):
            inputs.keep_totals(row + 8 * half, Sums(highest[half], None, None).shift() / inputs.unit(), total)


@kernel
def _attend_backward_on_units(inputs: Any, gradients: Any, scale: float, plan: Const) -> None:
    """The first groups of a head work out the gradients of the keys and values, and the rest the queries'."""
    for_keys = count_blocks(inputs.keys.shape[2], _ROWS)
    blocks = for_keys + count_blocks(inputs.queries.shape[2], _ROWS)
    head, block = split(group_id(0), blocks)
    batch, head = split(head, inputs.keys.shape[1])
    inputs, gradients, tiles = of_head(inputs, batch, head), of_head(gradients, batch, head), plan.new_tiles()
    plan.limit_registers()
    if block < for_keys:
        _gradients_of_keys(plan, inputs, gradients, tiles, block * _ROWS, float32(scale))
    else:
        _gradients_of_queries(plan, inputs, gradients, tiles, (blocks - 1 - block) * _ROWS, float32(scale))


@func
def _of_query(inputs: Inputs, gradients: Gradients, query: Number) -> Any:
    """Its shift, alignment and log total. With no mask the shift includes that, which saves registers."""
    query = min(query, inputs.queries.shape[0] - 1)
    shift, alignment, log_total = inputs.shifts[query], gradients.alignments[query], inputs.log_totals[query]
    if inputs.mask is None:
        return (shift + log_total) * inputs.unit(), alignment, None
    return shift, alignment, log_total


@func
def _weight(inputs: Inputs, score: Number, query: Any) -> Number:
    shift, _, log_total = query
    return math.exp2(inputs.exponent(score - shift if log_total is None else score - shift - log_total))


@func
def _weights_and_gradients(inputs: Inputs, scores: Any, changes: Any, by_query: Any) -> Any:
    """`by_query` is laid out as the scores are."""
    weights = tuple(
        tuple(_weight(inputs, score, query) for score, query in zip(*pair, strict=True))
        for pair in zip(scores, by_query, strict=True)
    )
    return weights, tuple(
        tuple(weight * (change - query[1]) for weight, change, query in zip(*three, strict=True))
        for three in zip(weights, changes, by_query, strict=True)
    )


@func
def _gradients_of_queries(
    plan: WarpPlan, inputs: Inputs, gradients: Gradients, tiles: Buffer, top: Number, scale: Number
) -> None:
    others, end, row = (inputs.keys, inputs.values), plan.last_key(inputs, top), top + _lane()[0]
    plan.start_tiles(tiles, others, int32(0))
    queries, gradient, found = (
        plan.held(inputs.queries, row),
        plan.held(gradients.result, row),
        _zeros(plan.depth),
    )
    upper, lower = _of_query(inputs, gradients, row), _of_query(inputs, gradients, row + 8)
    for first in range(0, end, _ROWS):
        pair = plan.next_tiles(tiles, others, int32(first), end)
        for part in unrolled(0, _ROWS, 32):
            products = plan.against(queries, pair[0], part, 32)
            scores = plan.scores(inputs, products, scale, (top, int32(first) + part), False)
            changes = plan.against(gradient, pair[1], part, 32)
            by_score = _weights_and_gradients(inputs, scores, changes, ((upper, upper, lower, lower),) * 4)[1]
            found = plan.add_weighted(found, by_score, pair[0], part)
    plan.write(gradients.queries, row, _by_row(found, (scale, scale)))


@func
def _gradients_of_keys(
    plan: WarpPlan, inputs: Inputs, gradients: Gradients, tiles: Buffer, top: Number, scale: Number
) -> None:
    others, end, row = (inputs.queries, gradients.result), int32(inputs.queries.shape[0]), top + _lane()[0]
    start = top if plan.masking.is_causal else int32(0)
    if start < end:
        plan.start_tiles(tiles, others, start)
    keys, values = plan.held(inputs.keys, row), plan.held(inputs.values, row)
    by_key, by_value = _zeros(plan.depth), _zeros(plan.depth)
    for first in range(start, end, _ROWS):
        pair = plan.next_tiles(tiles, others, int32(first), end)
        for part in unrolled(0, _ROWS, 32):
            column = int32(first) + part
            by_query = tuple(
                tuple(_of_query(inputs, gradients, column + across + _lane()[1] + at) for at in range(2)) * 2
                for across in range(0, 32, 8)
            )
            scores = plan.scores(inputs, plan.against(keys, pair[0], part, 32), scale, (top, column), True)
            weights, by_score = _weights_and_gradients(
                inputs, scores, plan.against(values, pair[1], part, 32), by_query
            )
            by_value = plan.add_weighted(by_value, weights, pair[1], part)
            by_key = plan.add_weighted(by_key, by_score, pair[0], part)
    plan.write(gradients.keys, row, _by_row(by_key, (scale, scale)))
    plan.write(gradients.values, row, by_value)
