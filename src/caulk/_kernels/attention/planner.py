"""Chooses the kernel for attention, and its sizes."""

import math
from dataclasses import replace

from caulk._integers import ceil_div, power_of_two_below
from caulk._kernels.attention.cooperative import CooperativePlan
from caulk._kernels.attention.split import SplitPlan
from caulk._kernels.attention.walking import Inputs, Masking, WalkingPlan
from caulk._kernels.attention.warps import WarpPlan
from caulk._kernels.matmul.problem import Operand
from caulk._lang import dtypes
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._lang.tiles.warp_blocks import best_shape
from caulk._runtime.array.array import Array
from caulk._target import Feature

_DEEPEST = 256  # more than this does not fit an item's registers
_DEEPEST_ON_UNITS = 128
_LONGEST = 65535  # some drivers end a loop after so many iterations
_ENOUGH_ITEMS = 1 << 16  # to fill a large GPU
_FEWEST_FOR_ROWS = 4  # with no more queries than this, the items divide the keys instead
_FEWEST_KEYS_TO_SPLIT = 16
_KEYS_IN_PART = 1024  # fewer take a group less time than a second launch would
_TILE_BYTES = 16384


def has_plan(queries: int, keys: int, key_depth: int, value_depth: int) -> bool:
    is_short = queries <= _FEWEST_FOR_ROWS or max(queries, keys) <= _LONGEST
    return is_short and 0 < key_depth <= _DEEPEST >= value_depth


def forward_plan(
    inputs: Inputs, out: Array, masking: Masking
) -> SplitPlan | CooperativePlan | WarpPlan | WalkingPlan:
    special = (
        _split(inputs, masking) or _cooperative(inputs, out, masking) or _on_units(inputs, [out], masking)
    )
    return special or _walking(inputs, [out], masking, is_backward=False)


def backward_plan(inputs: Inputs, others: list[Array], masking: Masking) -> WarpPlan | WalkingPlan:
    return _on_units(inputs, others, masking) or _walking(inputs, others, masking, is_backward=True)


def _split(inputs: Inputs, masking: Masking) -> SplitPlan | None:
    """Where the queries alone are too few to occupy the device, or to fill the rows of its groups."""
    target, dtype = inputs.keys.device.target, inputs.log_totals.dtype
    (*_, length, _), keys = inputs.queries.shape, inputs.keys.shape[2]
    if length > _FEWEST_FOR_ROWS or keys < _FEWEST_KEYS_TO_SPLIT:
        return None
    walk, subgroup = _walking(inputs, [], masking, is_backward=False), usable_subgroup_size(target)
    shortest = ceil_div(keys, _LONGEST)
    policy = target._policy
    if not policy.in_lockstep:
        return SplitPlan(replace(walk, rows=1, each=1, tile=0, unroll=4, has_key_mask=False), shortest)
    runs = math.gcd(*walk.depths) // walk.lanes
    team = math.gcd(runs // 2 if runs % 2 == 0 and policy.has_many_registers else runs, subgroup)
    items = min(
        512 if policy.has_many_registers and team > 1 else 64, power_of_two_below(target.limits.group_items)
    )
    fitting = target.limits.shared_bytes // 2 // ((walk.depths[1] + 1) * dtype.itemsize)
    teams = min(max(items, subgroup) // team, power_of_two_below(fitting))
    if team > 1 and teams * team < subgroup:
        return None
    unroll = 4 if policy.has_many_registers and max(walk.depths) <= 16 * team else 1
    walk = replace(walk, team=team, rows=teams, each=1, tile=0, unroll=unroll, has_key_mask=False)
    idle = 2 * target._processors // math.prod(inputs.queries.shape[:-1]) if policy.has_many_processors else 1
    return SplitPlan(walk, max(min(idle, keys // _KEYS_IN_PART), shortest))


def _cooperative(inputs: Inputs, out: Array, masking: Masking) -> CooperativePlan | None:
    target, dtype, depth = out.device.target, out.dtype, inputs.keys.shape[-1]
    shape, subgroup = best_shape(target, dtype, dtypes.FLOAT32, None), usable_subgroup_size(target)
    if Feature.COOPERATIVE_MATRIX not in target.features or not dtypes.is_half(dtype) or shape is None:
        return None
    is_aligned = all(Operand(dtype, each._layout).has_vectors(8, target) for each in (*inputs[:3], out))
    # A software driver takes minutes to compile so many fragments.
    if (
        not target._policy.has_matrix_units
        or not is_aligned
        or not depth == out.shape[-1] <= _DEEPEST_ON_UNITS
    ):
        return None
    plans = (CooperativePlan(dtype, depth, masking, shape, subgroup, 4, tile) for tile in (64, 32))
    fitting = (
        each
        for each in plans
        if each.is_even and each.tile <= 32 * each.team and each.items <= target.limits.group_items
    )
    return next((each for each in fitting if each.shared_bytes <= target.limits.shared_bytes), None)


def _on_units(inputs: Inputs, others: list[Array], masking: Masking) -> WarpPlan | None:
    target, dtype, depth = inputs.keys.device.target, inputs.keys.dtype, inputs.keys.shape[-1]
    shape = best_shape(target, dtype, dtypes.FLOAT32, None)
    has_units = {Feature.WARP_MATRIX, Feature.ASYNC_COPY} <= target.features and dtypes.is_half(dtype)
    if (
        not has_units
        or shape is None
        or depth % 16
        or not depth == inputs.values.shape[-1] <= _DEEPEST_ON_UNITS
    ):
        return None
    plan = WarpPlan(dtype, depth, masking, shape)
    is_aligned = all(Operand(dtype, each._layout).has_vectors(8, target) for each in (*inputs[:3], *others))
    return plan if is_aligned and plan.shared_bytes <= target.limits.shared_bytes else None


def _walking(inputs: Inputs, others: list[Array], masking: Masking, *, is_backward: bool) -> WalkingPlan:
    target, dtype = inputs.keys.device.target, inputs.log_totals.dtype
    depths = inputs.keys.shape[-1], inputs.values.shape[-1]
    common, policy, subgroup = math.gcd(*depths), target._policy, usable_subgroup_size(target)
    widest = 1 if dtype.itemsize > 4 else 8 if target._has_simd else 4
    lanes = math.gcd(common, widest)
    has_vectors = all(
        Operand(each.dtype, each._layout).has_vectors(lanes, target) for each in (*inputs[:3], *others)
    )
    # A larger team needs fewer registers and fills the device sooner, but repeats the work on each score.
    largest = math.gcd(common // lanes, subgroup) if policy.in_lockstep else 1
    share, unroll = policy.attention_depths[is_backward], policy.attention_unrolls[is_backward]
    team, positions = 1, math.prod(inputs.queries.shape[:-1]) * (1 + is_backward)
    wanted = _ENOUGH_ITEMS if policy.has_many_processors else 0
    while team < largest and (max(depths) > share * team or positions * team < wanted):
        team *= 2
    items = min(max(policy.tile_items, subgroup), target.limits.group_items) if policy.in_lockstep else 16
    unroll = min(2 if is_backward and max(depths) > 8 * team else unroll, unroll, items // team)
    fitting = min(_TILE_BYTES, target.limits.shared_bytes // 2) // (sum(depths) * dtype.itemsize)
    tile = min(power_of_two_below(fitting), 64) if policy.has_fast_shared_memory and fitting >= unroll else 0
    together = subgroup // team if team > 1 else 1
    plan = WalkingPlan(
        dtype, depths, masking, team, lanes, has_vectors, items // team, together, unroll, tile
    )
    if is_backward:
        return plan
    is_plentiful = 8 * team < max(depths) <= share * team and positions * team >= _ENOUGH_ITEMS
    each = 2 if tile and lanes == 4 and is_plentiful else 1
    has_key_mask = inputs.mask is not None and not inputs.mask._strides[-2]
    return replace(
        plan, rows=plan.rows * each, together=together * each, each=each, has_key_mask=has_key_mask
    )
