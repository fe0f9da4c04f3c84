"""Chooses the kernel for attention, and its sizes."""

import math
from collections.abc import Sequence

from caulk._integers import ceil_div, power_of_two_below
from caulk._kernels.attention.backward import Upstream, gradient_of_queries, gradients_of_keys
from caulk._kernels.attention.forward import attend
from caulk._kernels.attention.inputs import Inputs, Masking
from caulk._kernels.attention.sizes import Finds, Work
from caulk._kernels.attention.spans import find_spans
from caulk._kernels.attention.split import SplitPlan
from caulk._kernels.attention.tiling import Tiling
from caulk._kernels.matmul.problem import Operand
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._runtime.array.array import Array

_DEEPEST = 256  # more than this does not fit an item's registers
_LONGEST = 65535  # some drivers end a loop after so many iterations
_FEWEST_FOR_ROWS = 4  # with no more queries than this, the items divide the keys instead
_FEWEST_KEYS_TO_SPLIT = 16
_TEAM_WITHOUT_SUBGROUPS = 16  # an item that has whole rows to itself spills them
_KEYS_IN_PART = 1024  # fewer take a group less time than a second launch would


def has_kernels(key_depth: int, value_depth: int) -> bool:
    return 0 < key_depth <= _DEEPEST >= value_depth


def forward(inputs: Inputs, out: Array, masking: Masking, scale: float) -> None:
    if found := _split(inputs, masking):
        found[0].launch(inputs, out, scale, found[1])
    else:
        tiling = choose_tiling(inputs, masking, scale, "result")
        tiling.over(attend, out)(inputs._replace(spans=find_spans(inputs.mask)[0]), out, scale, tiling)


def backward(
    inputs: Inputs, upstream: Upstream, found: Sequence[Array], masking: Masking, scale: float
) -> None:
    """`found` takes the gradients of the queries, the keys and the values."""
    by_query, by_key = (inputs._replace(spans=each) for each in find_spans(inputs.mask))
    tiling = choose_tiling(inputs, masking, scale, "queries")
    tiling.over(gradient_of_queries, found[0])(by_query, upstream, found[0], scale, tiling)
    together = _work(inputs, "keys and values").suits_one_launch
    tiling = choose_tiling(inputs, masking, scale, "keys and values" if together else "keys")
    for wanted in [found[1:]] if together else [(found[1], None), (None, found[2])]:
        tiling.over(gradients_of_keys, found[1])(by_key, upstream, tuple(wanted), scale, tiling)


def _work(inputs: Inputs, finds: Finds) -> Work:
    keys = inputs.keys
    return Work(keys.device.target, keys.dtype, (keys.shape[-1], inputs.values.shape[-1]), finds)


def choose_tiling(inputs: Inputs, masking: Masking, scale: float, finds: Finds) -> Tiling:
    (queries, keys, _, mask), work = inputs[:4], _work(inputs, finds)
    own, other = (keys, queries) if "keys" in finds else (queries, keys)
    is_grouped, has_key_mask = queries.shape[1] != keys.shape[1], mask is not None and not mask._strides[-2]
    scales_late = mask is None and 1e-30 < scale <= 1
    sizes = work.sizes(own.shape[:3], other.shape[2])
    lags = work.gains_by_lagging(sizes, min(other.shape[2], masking.window or other.shape[2]))
    return Tiling(work.dtype, work.depths, masking, *sizes, is_grouped, has_key_mask, scales_late, lags)


def _split(inputs: Inputs, masking: Masking) -> tuple[SplitPlan, int] | None:
    """Where the queries are too few to fill a tile. It comes with the parts to cut the keys into."""
    target, dtype = inputs.keys.device.target, inputs.log_totals.dtype
    length, keys = inputs.queries.shape[2], inputs.keys.shape[2]
    if length > _FEWEST_FOR_ROWS or keys < _FEWEST_KEYS_TO_SPLIT:
        return None
    keys = min(keys, 2 * masking.window) if masking.window else keys
    depths, policy, subgroup = (
        (inputs.keys.shape[3], inputs.values.shape[3]),
        target._policy,
        usable_subgroup_size(target),
    )
    lanes = math.gcd(*depths, 1 if dtype.itemsize > 4 else 8 if target._has_simd else 4)
    has_vectors = all(Operand.of(each).has_vectors(lanes, target) for each in inputs[:3])
    common, shortest = (dtype, depths, masking, lanes, has_vectors), ceil_div(keys, _LONGEST)
    if not policy.in_lockstep:
        return SplitPlan(*common, team=1, teams=1, unroll=4), shortest
    runs = math.gcd(*depths) // lanes
    shuffles = subgroup > 1 or not policy.has_fast_shared_memory
    widest = subgroup if shuffles else _TEAM_WITHOUT_SUBGROUPS
    team = math.gcd(runs // 2 if runs % 2 == 0 and policy.has_many_registers else runs, widest)
    items = min(
        512 if policy.has_many_registers and team > 1 else 64, power_of_two_below(target.limits.group_items)
    )
    unroll = 4 if policy.has_many_registers and max(depths) <= 16 * team else 1
    cells = depths[1] + 1 + (0 if shuffles else unroll * team)  # of shared memory, for each team
    fitting = target.limits.shared_bytes // 2 // (cells * dtype.itemsize)
    teams = min(max(items, subgroup) // team, power_of_two_below(fitting))
    if team > 1 and teams * team < subgroup:
        return None
    idle = 2 * target._processors // math.prod(inputs.queries.shape[:-1]) if policy.has_many_processors else 1
    plan = SplitPlan(*common, team, teams, unroll, shuffles or team == 1)
    return plan, max(min(idle, keys // _KEYS_IN_PART), shortest)
