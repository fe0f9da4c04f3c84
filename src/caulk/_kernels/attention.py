"""Attention in both directions, without the matrix of scores ever being in memory.

Operands are (batch, head, position, depth). A team of items keeps one position's vectors in registers, each
item a share of the depth, and walks through the other side's positions. The forward pass leaves each query's
log-sum-exp, from which the backward pass works the weights out again.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy import int32

from caulk._kernels.fused_loops import combined, split
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import group_id, local_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.groups import add, reduce_lanes
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number, rebuild_tuple
from caulk._runtime.kernel import kernel


class Inputs(NamedTuple):
    queries: Buffer
    keys: Buffer
    values: Buffer
    mask: Buffer | None  # added to the scores
    log_totals: Buffer  # written by the forward pass


class Slopes(NamedTuple):
    result: Buffer
    alignments: Buffer  # for each query, its result · the result's slope
    queries: Buffer
    keys: Buffer
    values: Buffer


@func
def of_head(arrays: Any, batch: Number, head: Number) -> Any:
    return rebuild_tuple(arrays, tuple(None if each is None else each[batch, head] for each in arrays))


@func
def masked_score(
    inputs: Inputs, score: Number, query: Number, key: Number, is_causal: bool, unit: float
) -> Number:
    """Plus the mask times `unit`; minus infinity for a pair that lies past an end, or in the future."""
    queries, keys = inputs.queries.shape[0], inputs.keys.shape[0]
    if inputs.mask is not None:
        added = score.dtype(inputs.mask[min(query, queries - 1), min(key, keys - 1)])
        # The most negative float is a common mask, and must stay finite.
        score += added if unit == 1 or added < -1e38 else added * unit
    is_seen = (query < queries) & (key < keys) & ((key <= query) if is_causal else True)
    return score if is_seen else -math.inf


@dataclass(frozen=True)
class WalkingPlan:
    dtype: Any  # of the arithmetic
    depths: tuple[int, int]  # of the keys and of the values
    is_causal: bool
    team: int
    lanes: int
    has_vectors: bool
    rows: int  # teams in a group
    unroll: int

    def forward(self, inputs: Inputs, out: Any, scale: float) -> None:
        self._over(_attend, out.shape[:2], self._blocks(out))(inputs, out, scale, self)

    def backward(self, inputs: Inputs, slopes: Slopes, scale: float) -> None:
        blocks = self._blocks(inputs.queries) + self._blocks(inputs.keys)
        self._over(_attend_backward, inputs.keys.shape[:2], blocks)(inputs, slopes, scale, self)

    def _blocks(self, array: Any) -> int:
        return int(-(-array.shape[2] // self.rows))

    def _over(self, launched: Any, heads: tuple[int, int], blocks: int) -> Any:
        return launched.over(math.prod(heads) * blocks * self.rows * self.team, self.rows * self.team)

    def runs(self, side: int) -> int:
        return self.depths[side] // (self.team * self.lanes)

    @func
    def zeros(self, side: int) -> Any:
        return (vector(*(self.dtype(0),) * self.lanes),) * self.runs(side)

    @func
    def read(self, matrix: Buffer, row: Number, side: int) -> Any:
        places = tuple(run * self.team + split(local_id(0), self.team)[1] for run in range(self.runs(side)))
        if self.has_vectors:
            return tuple(self.dtype(as_vectors(matrix, matrix.dtype, self.lanes)[row, at]) for at in places)
        return tuple(
            vector(*(self.dtype(matrix[row, at * self.lanes + lane]) for lane in range(self.lanes)))
            for at in places
        )

    @func
    def write(self, matrix: Buffer, row: Number, runs: Any, factor: Number) -> None:
        for run, values in enumerate(runs):
            at = run * self.team + split(local_id(0), self.team)[1]
            if self.has_vectors:
                as_vectors(matrix, matrix.dtype, self.lanes)[row, at] = matrix.dtype(values * factor)
            else:
                for lane, value in enumerate(self.parts(values * factor)):
                    matrix[row, at * self.lanes + lane] = value

    @func
    def parts(self, values: Number) -> Any:
        return (values,) if self.lanes == 1 else tuple(value for value in values)

    @func
    def dot(self, a: Any, b: Any) -> Number:
        products = a[0] * b[0]
        for run in unrolled(1, len(a)):
            products += a[run] * b[run]
        return reduce_lanes(combined(self.parts(products), add), add, self.team)

    @func
    def score(self, inputs: Inputs, product: Number, query: Number, key: Number) -> Number:
        return masked_score(inputs, product, query, key, self.is_causal, 1)

    @func
    def last_key(self, inputs: Inputs, block: Number, query: Number) -> Number:
        """One past it. Items that exchange values must all go equally far."""
        end = query + 1 if self.team == 1 else (block + 1) * self.rows
        return min(end, inputs.keys.shape[0]) if self.is_causal else int32(inputs.keys.shape[0])


@func
def _add_scaled(totals: Any, factor: Number, runs: Any) -> Any:
    return tuple(total + factor * run for total, run in zip(totals, runs, strict=True))


@kernel
def _attend(inputs: Any, out: Buffer, scale: float, plan: Const) -> None:
    head, block = split(group_id(0), (out.shape[2] + plan.rows - 1) // plan.rows)
    batch, head = split(head, out.shape[1])
    inputs, out = of_head(inputs, batch, head), out[batch, head]
    place, member = split(local_id(0), plan.team)
    row = min(block * plan.rows + place, out.shape[0] - 1)
    query = plan.read(inputs.queries, row, 0)
    highest, total, result = plan.dtype(-math.inf), plan.dtype(0), plan.zeros(1)
    for first in range(0, plan.last_key(inputs, block, row), plan.unroll):
        wanted = tuple(int32(first) + step for step in range(plan.unroll))
        keys = tuple(min(key, inputs.keys.shape[0] - 1) for key in wanted)
        products = tuple(plan.dot(query, plan.read(inputs.keys, key, 0)) * scale for key in keys)
        scores = tuple(plan.score(inputs, products[at], row, wanted[at]) for at in range(plan.unroll))
        before = highest
        for score in scores:
            highest = score if score > highest else highest
        shift = highest if highest > -math.inf else 0
        decay = math.exp(before - shift)
        total, result = total * decay, tuple(run * decay for run in result)
        for key, score in zip(keys, scores, strict=True):
            weight = math.exp(score - shift)
            total, result = total + weight, _add_scaled(result, weight, plan.read(inputs.values, key, 1))
    if block * plan.rows + place < out.shape[0]:
        plan.write(out, row, result, 1 / total if total != 0 else plan.dtype(0))
        if member == 0:
            inputs.log_totals[row] = highest + math.log(total) if total != 0 else math.inf


@kernel
def _attend_backward(inputs: Any, slopes: Any, scale: float, plan: Const) -> None:
    """The first groups of a head work out the queries' slopes, and the rest those of the keys and values."""
    for_queries = (inputs.queries.shape[2] + plan.rows - 1) // plan.rows
    head, block = split(group_id(0), for_queries + (inputs.keys.shape[2] + plan.rows - 1) // plan.rows)
    batch, head = split(head, inputs.keys.shape[1])
    inputs, slopes = of_head(inputs, batch, head), of_head(slopes, batch, head)
    if block < for_queries:
        _slope_of_query(plan, inputs, slopes, block, plan.dtype(scale))
    else:
        _slopes_of_key(plan, inputs, slopes, block - for_queries, plan.dtype(scale))


@func
def _slope_of_query(plan: WalkingPlan, inputs: Inputs, slopes: Slopes, block: Number, scale: Number) -> None:
    wanted = block * plan.rows + split(local_id(0), plan.team)[0]
    row = min(wanted, inputs.queries.shape[0] - 1)
    query, slope = plan.read(inputs.queries, row, 0), plan.read(slopes.result, row, 1)
    log_total, alignment, found = inputs.log_totals[row], slopes.alignments[row], plan.zeros(0)
    for first in range(0, plan.last_key(inputs, block, row), plan.unroll):
        for step in unrolled(plan.unroll):
            at = min(int32(first) + step, inputs.keys.shape[0] - 1)
            key = plan.read(inputs.keys, at, 0)
            score = plan.score(inputs, plan.dot(query, key) * scale, row, int32(first) + step)
            change = plan.dot(slope, plan.read(inputs.values, at, 1)) - alignment
            found = _add_scaled(found, math.exp(score - log_total) * change, key)
    if wanted == row:
        plan.write(slopes.queries, row, found, scale)


@func
def _slopes_of_key(plan: WalkingPlan, inputs: Inputs, slopes: Slopes, block: Number, scale: Number) -> None:
    wanted = block * plan.rows + split(local_id(0), plan.team)[0]
    row = min(wanted, inputs.keys.shape[0] - 1)
    key, value = plan.read(inputs.keys, row, 0), plan.read(inputs.values, row, 1)
    by_key, by_value = plan.zeros(0), plan.zeros(1)
    start = (row if plan.team == 1 else block * plan.rows) if plan.is_causal else 0
    for first in range(start, inputs.queries.shape[0], plan.unroll):
        for step in unrolled(plan.unroll):
            at = min(int32(first) + step, inputs.queries.shape[0] - 1)
            query, slope = plan.read(inputs.queries, at, 0), plan.read(slopes.result, at, 1)
            score = plan.score(inputs, plan.dot(query, key) * scale, int32(first) + step, row)
            weight = math.exp(score - inputs.log_totals[at])
            by_value = _add_scaled(by_value, weight, slope)
            by_key = _add_scaled(by_key, weight * (plan.dot(slope, value) - slopes.alignments[at]), query)
    if wanted == row:
        plan.write(slopes.keys, row, by_key, scale)
        plan.write(slopes.values, row, by_value, plan.dtype(1))
