"""Attention for a few queries and many keys, as in decoding: the keys are what the items divide.

A group takes one query, and each of its teams every so-manyth key. Long keys are also cut into `parts` for
several groups, whose results a second kernel weighs together.
"""

import math
from dataclasses import dataclass, replace
from operator import add
from typing import Any, NamedTuple

from numpy import int32

from caulk._kernels.attention.inputs import Inputs, Masking, log_of_total, shift_for
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.memory import as_vectors, shared, shared_barrier, vector
from caulk._lang.builtins.position import global_id, group_id, local_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.arithmetic import combined, split
from caulk._lang.library.groups import reduce_group, reduce_lanes
from caulk._lang.source import func
from caulk._lang.tiles.reductions import greater_number
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel


@dataclass(frozen=True)
class SplitPlan:
    """A team of items keeps the query in registers, each item a share of the depth."""

    dtype: Any  # of the arithmetic
    depths: tuple[int, int]  # of the keys and of the values
    masking: Masking
    lanes: int
    has_vectors: bool
    team: int
    teams: int
    unroll: int  # the keys that a team takes at once
    shuffles: bool = True  # a team is within a subgroup; otherwise it adds up through shared memory

    @property
    def items(self) -> int:
        return self.teams * self.team

    def launch(self, inputs: Inputs, out: Any, scale: float, parts: int) -> None:
        batch, heads, length, depth = out.shape
        launch = _attend_in_parts.over_groups(batch * heads * length * parts, self.items)
        if parts == 1:
            launch(inputs, out[None], inputs.shifts[None], inputs.log_totals[None], scale, self)
            return
        results = out.device.empty((parts, *out.shape), self.dtype)
        shape = parts, batch, heads, length
        totals = out.device.empty(shape, self.dtype), out.device.empty(shape, self.dtype)
        launch(inputs, results, *totals, scale, replace(self, masking=replace(self.masking, zeroes="blind")))
        _join_parts.over(batch * heads * length * depth)(inputs, results, *totals, out, self.masking)

    def runs(self, side: int) -> int:
        return self.depths[side] // (self.team * self.lanes)

    @func
    def zeros(self, side: int) -> Any:
        return (vector(*(self.dtype(0),) * self.lanes),) * self.runs(side)

    @func
    def member(self) -> Any:
        """This item's team, and its place there."""
        return split(local_id(0), self.team)

    @func
    def places(self, side: int) -> Any:
        """Which of a row's runs are this item's."""
        return tuple(run * self.team + self.member()[1] for run in range(self.runs(side)))

    @func
    def run_of(self, matrix: Buffer, row: Number, at: Number) -> Number:
        if self.has_vectors:
            return self.dtype(as_vectors(matrix, matrix.dtype, self.lanes)[row, at])
        return vector(*(self.dtype(matrix[row, at * self.lanes + lane]) for lane in range(self.lanes)))

    @func
    def read(self, matrix: Buffer, row: Number, side: int) -> Any:
        return tuple(self.run_of(matrix, row, at) for at in self.places(side))

    @func
    def parts(self, values: Number) -> Any:
        return (values,) if self.lanes == 1 else tuple(value for value in values)

    @func
    def share_of_dot(self, a: Any, b: Any) -> Number:
        products = a[0] * b[0]
        for run in unrolled(1, len(a)):
            products = fma(a[run], b[run], products)
        return combined(self.parts(products), add)

    @func
    def dots(self, query: Any, keys: Any) -> Any:
        """Every item of the group must come here."""
        if self.shuffles:
            return tuple(reduce_lanes(self.share_of_dot(query, key), add, self.team) for key in keys)
        shares, (team, member) = shared((len(keys), self.teams, self.team), self.dtype), self.member()
        for turn, key in enumerate(keys):
            shares[turn, team, member] = self.share_of_dot(query, key)
        shared_barrier()
        dots = tuple(
            combined(tuple(shares[turn, team, each] for each in range(self.team)), add)
            for turn in range(len(keys))
        )
        shared_barrier()
        return dots

    @func
    def score(self, inputs: Inputs, score: Number, query: Number, key: Number, end: Number) -> Number:
        if inputs.mask is not None:
            score = self.masking.masked(score, self.dtype(inputs.mask[query, min(key, end - 1)]))
        return score if key < end else -math.inf


class Sums(NamedTuple):
    """One query's weights, and weighted values, so far: each divided by exp(highest)."""

    highest: Number
    total: Number
    result: Any

    @func
    def expecting(self, scores: Any) -> Any:
        highest = combined((self.highest, *scores), greater_number)
        decay = math.exp(self.highest - shift_for(highest))
        return Sums(highest, self.total * decay, tuple(run * decay for run in self.result))

    @func
    def weighing(self, weight: Number, value: Any) -> Any:
        result = tuple(fma(weight, run, total) for total, run in zip(self.result, value, strict=True))
        return Sums(self.highest, self.total + weight, result)


@kernel
def _attend_in_parts(
    inputs: Any, out: Buffer, shifts: Buffer, log_totals: Buffer, scale: float, plan: Const
) -> None:
    rest, part = split(group_id(0), out.shape[0])
    rest, row = split(rest, out.shape[3])
    batch, head = split(rest, out.shape[2])
    inputs, team = inputs.of_head(batch, head), plan.member()[0]
    (start, keys), step = plan.masking.keys_of(inputs, row), plan.teams * plan.unroll
    share = (max(keys - start, 0) + out.shape[0] * step - 1) // (out.shape[0] * step) * step
    query = plan.read(inputs.queries, row, 0)
    sums: Any = Sums(plan.dtype(-math.inf), plan.dtype(0), plan.zeros(1))
    for first in range(start + part * share, min(start + (part + 1) * share, keys), step):
        wanted = tuple(int32(first) + turn * plan.teams + team for turn in range(plan.unroll))
        read = tuple(
            tuple(plan.read(each, min(at, keys - 1), side) for at in wanted)
            for side, each in enumerate((inputs.keys, inputs.values))
        )
        scores = tuple(
            plan.score(inputs, dot * plan.dtype(scale), row, at, keys)
            for dot, at in zip(plan.dots(query, read[0]), wanted, strict=True)
        )
        sums = sums.expecting(scores)
        for score, value in zip(scores, read[1], strict=True):
            sums = sums.weighing(math.exp(score - shift_for(sums.highest)), value)
    shift = shift_for(reduce_group(sums.highest, greater_number))
    total = _store(plan, out[part, batch, head, row], sums, math.exp(sums.highest - shift))
    if local_id(0) == 0:
        shifts[part, batch, head, row], log_totals[part, batch, head, row] = shift, log_of_total(total)


@func
def _store(plan: Any, out: Buffer, sums: Sums, weight: Number) -> Number:
    """Adds up the teams' weighted results, and divides by the total of the weights, which it also gives."""
    depth, (team, member) = plan.depths[1], plan.member()
    results = shared((plan.teams, depth + 1), plan.dtype)
    for run, at in zip(sums.result, plan.places(1), strict=True):
        for lane, value in enumerate(plan.parts(run * weight)):
            results[team, at * plan.lanes + lane] = value
    if member == 0:
        results[team, depth] = sums.total * weight
    shared_barrier()
    total = plan.dtype(0)
    for first in unrolled(0, depth, plan.items):
        if (at := first + local_id(0)) < depth:
            total = combined(tuple(results[each, depth] for each in range(plan.teams)), add)
            weighted = combined(tuple(results[each, at] for each in range(plan.teams)), add)
            out[at] = plan.masking.averaged(weighted, total)
    return total


@kernel
def _join_parts(
    inputs: Any, results: Buffer, shifts: Buffer, log_totals: Buffer, out: Buffer, masking: Const
) -> None:
    """A part that saw no key has a log total of +∞."""
    rest, at = split(global_id(0), out.shape[3])
    rest, row = split(rest, out.shape[2])
    batch, head = split(rest, out.shape[1])
    sums: Any = Sums(results.dtype(-math.inf), results.dtype(0), (results.dtype(0),))
    for part in range(results.shape[0]):
        shift, log_total = shifts[part, batch, head, row], log_totals[part, batch, head, row]
        if log_total != math.inf:
            sums = sums.expecting((shift,))
            weight = math.exp(shift - shift_for(sums.highest) + log_total)
            sums = sums.weighing(weight, (results[part, batch, head, row, at],))
    out[batch, head, row, at] = masking.averaged(sums.result[0], sums.total)
    if at == 0:
        inputs.shifts[batch, head, row] = shift_for(sums.highest)
        inputs.log_totals[batch, head, row] = log_of_total(sums.total)
