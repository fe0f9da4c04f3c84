"""Attention in both directions, without the matrix of scores ever being in memory.

Operands are (batch, head, position, depth). A team of items keeps one position's vectors in registers, each
item a share of the depth, and walks through the other side's positions. The forward pass leaves each query's
log-sum-exp, from which the backward pass works the weights out again. It is kept in two parts, because a huge
score would absorb the other.
"""

import math
from dataclasses import dataclass
from operator import add
from typing import Any, Literal, NamedTuple

from numpy import int32

from caulk._integers import ceil_div
from caulk._kernels.arithmetic import combined, count_blocks, split
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import as_vectors, shared, shared_barrier, shared_vectors, shortened, vector
from caulk._lang.builtins.position import group_id, local_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.groups import reduce_lanes
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number, rebuild_tuple
from caulk._runtime.launching.kernel import kernel

_WHOLE = 1 << 20  # more positions than there can be
OVERWHELMING = -1e30  # adding an ordinary score to this leaves it as it is
_LOG2_E = math.log2(math.e)


class Inputs(NamedTuple):
    queries: Buffer
    keys: Buffer
    values: Buffer
    mask: Buffer | None  # added to the scores
    # Written by the forward pass: what was subtracted from a query's scores, and the log of the total then.
    shifts: Buffer
    log_totals: Buffer
    # Going forward only, and for each head: the keys that count, and the first query's position among them.
    lengths: Buffer | None = None
    starts: Buffer | None = None

    @func
    def of_head(self, batch: Number, head: Number) -> Any:
        """Going forward, neighbouring heads may share their keys and values."""
        own = of_head(self._replace(keys=None, values=None), batch, head)
        shared_head = split(head, self.queries.shape[1] // self.keys.shape[1])[0]
        keys, values = self.keys[batch, shared_head], self.values[batch, shared_head]
        if own.lengths is not None:
            length = min(max(own.lengths, 0), keys.shape[0])
            keys, values = shortened(keys, length), shortened(values, length)
        return own._replace(keys=keys, values=values)

    @func
    def keep_totals(self, query: Number, shift: Number, total: Number) -> None:
        self.shifts[query], self.log_totals[query] = shift, math.log(total) if total != 0 else math.inf

    @func
    def unit(self) -> Any:
        """The scores' factor for `exp2`. With a mask it is applied later, or rounding would move the mask."""
        return _LOG2_E if self.mask is None else 1

    @func
    def exponent(self, difference: Number) -> Number:
        """Of 2, for a difference of scores in that unit."""
        return difference if self.mask is None else difference * _LOG2_E

    @func
    def position(self, query: Number) -> Number:
        return query if self.starts is None else query + self.starts

    @func
    def last_key(self, end_of_queries: Number, is_causal: bool) -> Number:
        """One past it."""
        keys = int32(self.keys.shape[0])
        return min(self.position(end_of_queries), keys) if is_causal else keys


class Gradients(NamedTuple):
    result: Buffer
    alignments: Buffer  # for each query, its result · the result's gradient
    queries: Buffer
    keys: Buffer
    values: Buffer


class Passing(NamedTuple):
    """The positions of the other side from `start` to `end`."""

    arrays: tuple[Buffer, ...]
    start: Number
    end: Number
    last: Number  # of all, which stands in for any that lies beyond


@func
def of_head(arrays: Any, batch: Number, head: Number) -> Any:
    return rebuild_tuple(arrays, tuple(None if each is None else each[batch, head] for each in arrays))


@func
def greater(a: Number, b: Number) -> Number:
    """Cheaper than `max`, which also looks for NaN."""
    return a if a > b else b


@dataclass(frozen=True)
class Masking:
    """Which pairs count, and what a query with no usable score gives."""

    is_causal: bool = False
    fill_limit: float | None = None  # a mask of at most this stands for the score, whatever that is
    zeroes: Literal["nothing", "blind", "undefined"] = "blind"  # those with no key; or with NaN weights too

    @func
    def masked(self, score: Number, added: Number) -> Number:
        return added if self.fill_limit is not None and added <= self.fill_limit else score + added

    @func
    def score(self, inputs: Inputs, score: Number, query: Number, key: Number) -> Number:
        """With the mask; minus infinity for a pair that lies past an end, or in the future."""
        queries, keys = inputs.queries.shape[0], inputs.keys.shape[0]
        if inputs.mask is not None:
            score = self.masked(score, score.dtype(inputs.mask[min(query, queries - 1), min(key, keys - 1)]))
        is_past = (key <= inputs.position(query)) if self.is_causal else True
        return score if (query < queries) & (key < keys) & is_past else -math.inf

    @func
    def averaged(self, weighted: Number, total: Number) -> Number:
        if self.zeroes == "nothing":
            return weighted * (1 / total)
        is_usable = total != 0 if self.zeroes == "blind" else total > 0
        return weighted * (1 / total) if is_usable else total.dtype(0)


@dataclass(frozen=True)
class WalkingPlan:
    dtype: Any  # of the arithmetic
    depths: tuple[int, int]  # of the keys and of the values
    masking: Masking
    team: int
    lanes: int
    has_vectors: bool
    rows: int  # of a group
    together: int  # rows whose teams exchange values in one subgroup
    unroll: int  # it divides `rows` and `tile`
    tile: int  # positions of the other side in shared memory at a time, if any
    each: int = 1  # rows for a team, going forward; with two, whatever it reads is used twice
    has_key_mask: bool = False  # going forward: whether the mask is the same for every query

    @property
    def items(self) -> int:
        return self.rows // self.each * self.team

    def forward(self, inputs: Inputs, out: Any, scale: float) -> None:
        self._over(_attend, out.shape[:2], self._blocks(out))(inputs, out, scale, self)

    def backward(self, inputs: Inputs, gradients: Gradients, scale: float) -> None:
        blocks = self._blocks(inputs.queries) + self._blocks(inputs.keys)
        self._over(_attend_backward, inputs.keys.shape[:2], blocks)(inputs, gradients, scale, self)

    def _blocks(self, array: Any) -> int:
        return int(ceil_div(array.shape[2], self.rows))

    def _over(self, launched: Any, heads: tuple[int, int], blocks: int) -> Any:
        return launched.over(math.prod(heads) * blocks * self.items, self.items)

    def runs(self, side: int) -> int:
        return self.depths[side] // (self.team * self.lanes)

    @func
    def zeros(self, side: int) -> Any:
        return (vector(*(self.dtype(0),) * self.lanes),) * self.runs(side)

    @func
    def places(self, side: int) -> Any:
        """Which of a row's runs are this item's."""
        return tuple(run * self.team + split(local_id(0), self.team)[1] for run in range(self.runs(side)))

    @func
    def run_of(self, matrix: Buffer, row: Number, at: Number) -> Number:
        if self.has_vectors:
            return self.dtype(as_vectors(matrix, matrix.dtype, self.lanes)[row, at])
        return vector(*(self.dtype(matrix[row, at * self.lanes + lane]) for lane in range(self.lanes)))

    @func
    def read(self, matrix: Buffer, row: Number, side: int) -> Any:
        return tuple(self.run_of(matrix, row, at) for at in self.places(side))

    @func
    def write(self, matrix: Buffer, row: Number, runs: Any) -> None:
        for run, values in enumerate(runs):
            at = run * self.team + split(local_id(0), self.team)[1]
            if self.has_vectors:
                as_vectors(matrix, matrix.dtype, self.lanes)[row, at] = matrix.dtype(values)
            else:
                for lane, value in enumerate(self.parts(values)):
                    matrix[row, at * self.lanes + lane] = value

    @func
    def parts(self, values: Number) -> Any:
        return (values,) if self.lanes == 1 else tuple(value for value in values)

    @func
    def dot(self, a: Any, b: Any) -> Number:
        products = a[0] * b[0]
        for run in unrolled(1, len(a)):
            products = fma(a[run], b[run], products)
        return reduce_lanes(combined(self.parts(products), add), add, self.team)

    @func
    def own_row(self, block: Number) -> Any:
        """The team's first row; and the first and the end of the rows that must all take the same steps."""
        row = block * self.rows + split(local_id(0), self.team)[0] * self.each
        first = row - split(row, self.together)[1]
        return row, first, first + self.together

    @func
    def last_key(self, inputs: Inputs, end_of_queries: Number) -> Number:
        return inputs.last_key(end_of_queries, self.masking.is_causal)

    @func
    def new_tiles(self, vectors: int) -> Any:
        if not self.tile:
            return None
        pair = (
            shared_vectors((self.tile, depth // self.lanes), self.dtype, self.lanes) for depth in self.depths
        )
        return (*pair, *(shared(self.tile, self.dtype) for _ in range(vectors)))

    @func
    def passing(self, tiles: Any, sources: Any, start: Number) -> Any:
        """The part of the other side that begins at `start`: two matrices, and perhaps some vectors."""
        if not self.tile:
            return Passing(sources, start, _WHOLE, sources[0].shape[0] - 1)
        last, items = sources[0].shape[0] - 1, self.items
        copies: Any = ()
        for side, source in enumerate(sources):
            across = self.depths[side] // self.lanes if side < 2 else 1
            for first in unrolled(0, self.tile * across, items):
                row, at = split(min(first + local_id(0), self.tile * across - 1), across)
                taken = min(start + row, last)
                value = self.run_of(source, taken, at) if side < 2 else source[taken]
                is_own = first + items <= self.tile * across or first + local_id(0) < self.tile * across
                copies += ((tiles[side], (row, at) if side < 2 else row, value, is_own),)
        shared_barrier()
        for tile, index, value, is_own in copies:
            if is_own:
                tile[index] = value
        shared_barrier()
        return Passing(tiles, start, start + self.tile, last)

    @func
    def passing_number(self, passing: Passing, side: int, position: Number) -> Number:
        return passing.arrays[side][position - passing.start if self.tile else min(position, passing.last)]

    @func
    def passing_row(self, passing: Passing, side: int, position: Number) -> Any:
        if not self.tile:
            return self.read(passing.arrays[side], min(position, passing.last), side)
        return tuple(passing.arrays[side][position - passing.start, at] for at in self.places(side))


@func
def _add_scaled(totals: Any, factor: Number, runs: Any) -> Any:
    return tuple(fma(factor, run, total) for total, run in zip(totals, runs, strict=True))


class Sums(NamedTuple):
    """One query's weights, and weighted values, so far: each divided by exp(highest)."""

    highest: Number
    total: Number
    result: Any

    @func
    def shift(self) -> Number:
        return self.highest if self.highest > -math.inf else 0

    @func
    def expecting(self, scores: Any) -> Any:
        highest = self.highest
        for score in scores:
            highest = score if score > highest else highest
        decay = math.exp(self.highest - Sums(highest, None, None).shift())
        return Sums(highest, self.total * decay, _scaled(self.result, decay))

    @func
    def adding(self, score: Number, value: Any) -> Any:
        return self.weighing(math.exp(score - self.shift()), value)

    @func
    def weighing(self, weight: Number, value: Any) -> Any:
        return Sums(self.highest, self.total + weight, _add_scaled(self.result, weight, value))


@func
def _scores(
    plan: WalkingPlan, inputs: Inputs, passing: Passing, queries: Any, rows: Any, at: Number, scale: Number
) -> Any:
    """Each is scaled last, as it is going backward, so that both directions round it alike."""
    key = plan.passing_row(passing, 0, at)
    scores = tuple(plan.dot(query, key) * scale for query in queries)
    if plan.has_key_mask:
        added = plan.dtype(plan.passing_number(passing, 2, at))
        scores = tuple(plan.masking.masked(each, added) for each in scores)
    return tuple(plan.masking.score(inputs, each, row, at) for each, row in zip(scores, rows, strict=True))


@func
def _scaled(runs: Any, factor: Number) -> Any:
    return tuple(run * factor for run in runs)


@kernel
def _attend(inputs: Any, out: Buffer, scale: float, plan: Const) -> None:
    head, block = split(group_id(0), count_blocks(out.shape[2], plan.rows))
    batch, head = split(head, out.shape[1])
    inputs, out, tiles = inputs.of_head(batch, head), out[batch, head], plan.new_tiles(1)
    wanted, _, below = plan.own_row(block)
    rows = tuple(min(wanted + at, out.shape[0] - 1) for at in range(plan.each))
    queries = tuple(plan.read(inputs.queries, row, 0) for row in rows)
    sums: Any = (Sums(plan.dtype(-math.inf), plan.dtype(0), plan.zeros(1)),) * plan.each
    sources: Any = inputs.keys, inputs.values
    if plan.has_key_mask:
        sources = (*sources, inputs.mask[0])
        inputs = inputs._replace(mask=None)
    for start in range(0, plan.last_key(inputs, (block + 1) * plan.rows), plan.tile or _WHOLE):
        passing = plan.passing(tiles, sources, int32(start))
        for first in range(passing.start, min(plan.last_key(inputs, below), passing.end), plan.unroll):
            steps = tuple(int32(first) + step for step in range(plan.unroll))
            scores = tuple(
                _scores(plan, inputs, passing, queries, rows, at, plan.dtype(scale)) for at in steps
            )
            sums = tuple(sums[row].expecting(tuple(each[row] for each in scores)) for row in range(plan.each))
            for at, of_key in zip(steps, scores, strict=True):
                value = plan.passing_row(passing, 1, at)
                sums = tuple(sums[row].adding(of_key[row], value) for row in range(plan.each))
    for row, own in enumerate(sums):
        if wanted + row < out.shape[0]:
            averages = tuple(
                vector(*(plan.masking.averaged(each, own.total) for each in plan.parts(run)))
                for run in own.result
            )
            plan.write(out, rows[row], averages)
            if split(local_id(0), plan.team)[1] == 0:
                inputs.keep_totals(rows[row], own.shift(), own.total)


@kernel
def _attend_backward(inputs: Any, gradients: Any, scale: float, plan: Const) -> None:
    """The first groups of a head find the queries' gradients, and the rest those of the keys and values."""
    for_queries = count_blocks(inputs.queries.shape[2], plan.rows)
    head, block = split(group_id(0), for_queries + count_blocks(inputs.keys.shape[2], plan.rows))
    batch, head = split(head, inputs.keys.shape[1])
    inputs, gradients, tiles = (
        of_head(inputs, batch, head),
        of_head(gradients, batch, head),
        plan.new_tiles(3),
    )
    if block < for_queries:
        _gradient_of_query(plan, inputs, gradients, tiles, block, plan.dtype(scale))
    else:
        _gradients_of_key(plan, inputs, gradients, tiles, block - for_queries, plan.dtype(scale))


@func
def _gradient_of_query(
    plan: WalkingPlan, inputs: Inputs, gradients: Gradients, tiles: Any, block: Number, scale: Number
) -> None:
    wanted, _, below = plan.own_row(block)
    row = min(wanted, inputs.queries.shape[0] - 1)
    query, gradient = plan.read(inputs.queries, row, 0), plan.read(gradients.result, row, 1)
    shift, log_total = inputs.shifts[row], inputs.log_totals[row]
    alignment, found = gradients.alignments[row], plan.zeros(0)
    for start in range(0, plan.last_key(inputs, (block + 1) * plan.rows), plan.tile or _WHOLE):
        passing = plan.passing(tiles, (inputs.keys, inputs.values), int32(start))
        for first in range(passing.start, min(plan.last_key(inputs, below), passing.end), plan.unroll):
            for at in tuple(int32(first) + step for step in range(plan.unroll)):
                key = plan.passing_row(passing, 0, at)
                score = plan.masking.score(inputs, plan.dot(query, key) * scale, row, at)
                change = plan.dot(gradient, plan.passing_row(passing, 1, at)) - alignment
                found = _add_scaled(found, math.exp(score - shift - log_total) * change, key)
    if wanted == row:
        plan.write(gradients.queries, row, _scaled(found, scale))


@func
def _gradients_of_key(
    plan: WalkingPlan, inputs: Inputs, gradients: Gradients, tiles: Any, block: Number, scale: Number
) -> None:
    wanted, top, _ = plan.own_row(block)
    row, end = min(wanted, inputs.keys.shape[0] - 1), int32(inputs.queries.shape[0])
    key, value = plan.read(inputs.keys, row, 0), plan.read(inputs.values, row, 1)
    by_key, by_value = plan.zeros(0), plan.zeros(1)
    sources = inputs.queries, gradients.result, inputs.shifts, inputs.log_totals, gradients.alignments
    earliest = top - split(top, plan.unroll)[1] if plan.masking.is_causal else 0
    for start in range(block * plan.rows if plan.masking.is_causal else 0, end, plan.tile or _WHOLE):
        passing = plan.passing(tiles, sources, int32(start))
        for first in range(max(passing.start, earliest), min(end, passing.end), plan.unroll):
            for at in tuple(int32(first) + step for step in range(plan.unroll)):
                query, gradient = plan.passing_row(passing, 0, at), plan.passing_row(passing, 1, at)
                score = plan.masking.score(inputs, plan.dot(query, key) * scale, at, row)
                shift, log_total, alignment = (plan.passing_number(passing, side, at) for side in (2, 3, 4))
                weight, change = math.exp(score - shift - log_total), plan.dot(gradient, value) - alignment
                by_value, by_key = (
                    _add_scaled(by_value, weight, gradient),
                    _add_scaled(by_key, weight * change, query),
                )
    if wanted == row:
        plan.write(gradients.keys, row, _scaled(by_key, scale))
        plan.write(gradients.values, row, by_value)
