"""Attention for a few queries and many keys, as in decoding: the keys are what the items divide.

A group takes one query, and each of its teams every so-manyth key. Long keys are also cut into `parts` for
several groups, whose results a second kernel weighs together.
"""

import math
from dataclasses import dataclass, replace
from operator import add
from typing import Any

from numpy import int32

from caulk._kernels.arithmetic import combined, split
from caulk._kernels.attention.walking import Inputs, Sums, WalkingPlan, greater
from caulk._lang.builtins.memory import shared, shared_barrier
from caulk._lang.builtins.position import global_id, group_id, local_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.groups import reduce_group
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel


@dataclass(frozen=True)
class SplitPlan:
    walk: WalkingPlan  # whose `rows` are the teams of a group
    parts: int

    def forward(self, inputs: Inputs, out: Any, scale: float) -> None:
        batch, heads, length, depth = out.shape
        walk = self.walk
        launch = _attend_in_parts.over(batch * heads * length * self.parts * walk.items, walk.items)
        if self.parts == 1:
            launch(inputs, out[None], inputs.shifts[None], inputs.log_totals[None], scale, walk)
            return
        results = out.device.empty((self.parts, *out.shape), walk.dtype)
        totals = [out.device.empty((self.parts, batch, heads, length), walk.dtype) for _ in range(2)]
        launch(inputs, results, *totals, scale, replace(walk, masking=replace(walk.masking, zeroes="blind")))
        _join_parts.over(batch * heads * length * depth)(inputs, results, *totals, out, walk.masking)


@kernel
def _attend_in_parts(
    inputs: Any, out: Buffer, shifts: Buffer, log_totals: Buffer, scale: float, plan: Const
) -> None:
    rest, part = split(group_id(0), out.shape[0])
    rest, row = split(rest, out.shape[3])
    batch, head = split(rest, out.shape[2])
    inputs, team = inputs.of_head(batch, head), split(local_id(0), plan.team)[0]
    keys, step = plan.last_key(inputs, row + 1), plan.rows * plan.unroll
    share = (keys + out.shape[0] * step - 1) // (out.shape[0] * step) * step
    query = plan.read(inputs.queries, row, 0)
    sums: Any = Sums(plan.dtype(-math.inf), plan.dtype(0), plan.zeros(1))
    for first in range(part * share, min((part + 1) * share, keys), step):
        wanted = tuple(int32(first) + turn * plan.rows + team for turn in range(plan.unroll))
        read = tuple(
            tuple(plan.read(each, min(at, keys - 1), side) for at in wanted)
            for side, each in enumerate((inputs.keys, inputs.values))
        )
        scores = tuple(
            plan.masking.score(inputs, plan.dot(query, read[0][turn]) * plan.dtype(scale), row, at)
            for turn, at in enumerate(wanted)
        )
        sums = sums.expecting(scores)
        for score, value in zip(scores, read[1], strict=True):
            sums = sums.adding(score, value)
    shift = Sums(reduce_group(sums.highest, greater), None, None).shift()
    total = _store(plan, out[part, batch, head, row], sums, math.exp(sums.highest - shift))
    if local_id(0) == 0:
        own = inputs._replace(shifts=shifts[part, batch, head], log_totals=log_totals[part, batch, head])
        own.keep_totals(row, shift, total)


@func
def _store(plan: Any, out: Buffer, sums: Sums, weight: Number) -> Number:
    """Adds up the teams' weighted results, and divides by the total of the weights, which it also gives."""
    depth, (team, member) = plan.depths[1], split(local_id(0), plan.team)
    results = shared((plan.rows, depth + 1), plan.dtype)
    for run, at in zip(sums.result, plan.places(1), strict=True):
        for lane, value in enumerate(plan.parts(run * weight)):
            results[team, at * plan.lanes + lane] = value
    if member == 0:
        results[team, depth] = sums.total * weight
    shared_barrier()
    total = plan.dtype(0)
    for first in unrolled(0, depth, plan.items):
        if (at := first + local_id(0)) < depth:
            total = combined(tuple(results[each, depth] for each in range(plan.rows)), add)
            weighted = combined(tuple(results[each, at] for each in range(plan.rows)), add)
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
            weight = math.exp(shift - sums.shift() + log_total)
            sums = sums.weighing(weight, (results[part, batch, head, row, at],))
    out[batch, head, row, at] = masking.averaged(sums.result[0], sums.total)
    if at == 0:
        inputs.of_head(batch, head).keep_totals(row, sums.shift(), sums.total)
