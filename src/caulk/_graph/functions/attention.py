"""Scaled dot-product attention, and the choice of kernel for it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from caulk._graph.functions.normalisation import softmax
from caulk._graph.nodes import ops
from caulk._graph.nodes.calls import call
from caulk._graph.nodes.ops import widened
from caulk._graph.nodes.origins import differentiated_as, with_gradient
from caulk._graph.nodes.tensor import Tensor
from caulk._integers import ceil_div, power_of_two_below
from caulk._kernels.attention.cooperative import CooperativePlan
from caulk._kernels.attention.split import SplitPlan
from caulk._kernels.attention.walking import OVERWHELMING, Gradients, Inputs, Masking, WalkingPlan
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
_BY_POSITION = (0, 2, 1, 3)
_PLAIN = Masking()


def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    *,
    masking: Masking = _PLAIN,
    scale: float | None = None,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
    grouped: bool = False,
) -> Tensor:
    """softmax(queries @ keys.mT * scale + mask) @ values, for operands of (…, position, depth).

    A mask of bools keeps the pairs that are true, whatever the others' scores are. If the masking is causal,
    query i sees keys 0 to i. The result lies in memory with the axis before the positions after them.

    `lengths` and `starts` are integers that broadcast with the leading axes. Keys past the length are never
    read, and a causal query i sees keys 0 to start + i: by default the queries are the last keys.
    If `grouped`, the axis before the positions counts heads, and neighbouring ones share keys and values.
    """
    shapes = [each.shape for each in (queries, keys, values)]
    if min(map(len, shapes)) < 2 or queries.shape[-1] != keys.shape[-1] or keys.shape[-2] != values.shape[-2]:
        raise ValueError(f"the shapes {shapes} do not fit together as queries, keys and values")
    dtype = dtypes.float_for(ops.result_type(queries, keys, values))
    group = _group_size(queries, keys, values) if grouped else 1
    leading = [(*shape[:-3], shape[-3] * group) if group > 1 else shape[:-2] for shape in shapes[1:]]
    heads = np.broadcast_shapes(queries.shape[:-2], *leading)
    (length, depth), result_shape = queries.shape[-2:], (*heads, queries.shape[-2], values.shape[-1])
    scale = 1 / math.sqrt(max(depth, 1)) if scale is None else float(scale)

    def by_head(x: Tensor, matrix: Sequence[int], sharers: int = 1) -> Tensor:
        count = math.prod(heads[-1:]) // sharers
        whole = ops.broadcast_to(x, (*heads[:-1], *[count] * bool(heads), *matrix))
        return ops.reshape(whole, (math.prod(heads[:-1]), count, *matrix))

    operands = [by_head(ops.astype(queries, dtype), queries.shape[-2:])]
    operands += [by_head(ops.astype(each, dtype), each.shape[-2:], group) for each in (keys, values)]
    if mask is not None:
        if mask.dtype == dtypes.BOOL:
            mask, masking = ops.where(mask, 0.0, -math.inf), replace(masking, fill_limit=OVERWHELMING)
        operands.append(by_head(mask, (length, keys.shape[-2])))
    if not keys.shape[-2] or not math.prod(result_shape):
        return ops.full(result_shape, 0, dtype)
    bounds = []
    if lengths is not None:
        bounds.append(by_head(lengths := _as_positions(lengths, keys.shape[-2]), ()))
        if masking.is_causal:
            bounds.append(by_head(lengths - length if starts is None else starts, ()))
    is_short = length <= _FEWEST_FOR_ROWS or max(length, keys.shape[-2]) <= _LONGEST
    if 0 < depth <= _DEEPEST >= values.shape[-1] and is_short:
        result = _fused(operands, bounds, masking, scale)
    else:
        plain, masking = _spelt_out(operands, bounds, masking)
        result = ops.matmul(_weights(plain, masking, scale), widened(plain[2]), dtype)
    return ops.reshape(result, result_shape)


def _group_size(queries: Tensor, keys: Tensor, values: Tensor) -> int:
    if not keys.shape[-3] or keys.shape[-3] != values.shape[-3] or queries.shape[-3] % keys.shape[-3]:
        raise ValueError(f"{queries.shape[-3]} heads of queries cannot share {keys.shape[-3]} of keys")
    return queries.shape[-3] // keys.shape[-3]


def _as_positions(lengths: Tensor, keys: int) -> Tensor:
    if not dtypes.is_integer(lengths.dtype):
        raise TypeError(f"a key length must be an integer, not {lengths.dtype}")
    if lengths.dtype.itemsize < 4 or lengths.dtype == dtypes.INT32:
        return ops.astype(lengths, dtypes.INT32)
    return ops.astype(ops.apply("minimum", ops.apply("maximum", lengths, 0), keys), dtypes.INT32)


def _spelt_out(
    operands: list[Tensor], bounds: list[Tensor], masking: Masking
) -> tuple[list[Tensor], Masking]:
    """Operands that mean the same with no shared heads, and with the bounds in the mask."""
    queries, keys, values, *mask = operands
    batch, heads, length, _ = queries.shape

    def repeated(x: Tensor) -> Tensor:
        copies = ops.broadcast_to(x[:, :, None], (batch, x.shape[1], heads // x.shape[1], *x.shape[2:]))
        return ops.reshape(copies, (batch, heads, *x.shape[2:]))

    keys, values, at = repeated(keys), repeated(values), ops.arange(keys.shape[2])
    if not bounds:
        return [queries, keys, values, *mask], masking
    counts = at < bounds[0][..., None]
    keys, values = (ops.where(counts[..., None], each, 0) for each in (keys, values))
    is_seen = counts[:, :, None]
    if bounds[1:]:
        is_seen = is_seen & (at <= bounds[1][..., None, None] + ops.arange(length)[:, None])
    additive = ops.where(is_seen, mask[0] if mask else 0.0, -math.inf)
    additive = ops.broadcast_to(additive, (batch, heads, length, at.size))
    return [queries, keys, values, additive], replace(masking, is_causal=False)


def _weights(operands: list[Tensor], masking: Masking, scale: float) -> Tensor:
    queries, keys, _, *mask = operands
    scores = widened(queries) @ ops.moveaxis(widened(keys), -1, -2) * scale
    if mask:
        added = ops.astype(mask[0], scores.dtype)
        scores = (
            scores + added
            if masking.fill_limit is None
            else ops.where(added <= masking.fill_limit, added, scores + added)
        )
    if masking.is_causal:
        is_past = ops.arange(keys.shape[-2]) <= ops.arange(queries.shape[-2])[:, None]
        scores = ops.where(is_past, scores, -math.inf)
    weights = softmax(scores)
    if masking.zeroes == "blind":
        highest = ops.reduce_axes("maximum", scores, -1, keepdims=True)
        return ops.where(ops.apply("equal", highest, -math.inf), 0, weights)
    return weights if masking.zeroes == "nothing" else ops.where(ops.apply("isnan", weights), 0, weights)


def _gradients(operands: list[Tensor], gradient: Tensor, masking: Masking, scale: float) -> list[Tensor]:
    """Of each operand, through the whole matrix of scores."""
    (queries, keys, values), gradient = map(widened, operands[:3]), widened(gradient)
    weights, changes = _weights(operands, masking, scale), gradient @ ops.moveaxis(values, -1, -2)
    by_score = weights * (changes - ops.reduce_axes("add", weights * changes, -1, keepdims=True))
    by_key, by_value = ops.moveaxis(by_score, -1, -2) @ queries, ops.moveaxis(weights, -1, -2) @ gradient
    return [by_score @ keys * scale, by_key * scale, by_value, by_score][: len(operands)]


def _by_position(x: Tensor) -> tuple[tuple[int, ...], Any]:
    return tuple(x.shape[axis] for axis in _BY_POSITION), x.dtype


def _fused(operands: list[Tensor], bounds: list[Tensor], masking: Masking, scale: float) -> Tensor:
    queries, _, values = operands[:3]
    batch, heads, length, _ = queries.shape
    outputs = [
        *[((batch, heads, length), widened(queries).dtype)] * 2,
        ((batch, length, heads, values.shape[-1]), values.dtype),
    ]
    launch = partial(_launch_forward, masking, scale, len(operands))
    *totals, stored = call(launch, [*operands, *bounds], outputs, takes_views=True)
    result = ops.permute_dims(stored, _BY_POSITION)
    if bounds or queries.shape[1] != values.shape[1]:  # which the backward kernels do not take
        operands, masking = _spelt_out(operands, bounds, masking)

    def backward(gradient: Tensor) -> list[Tensor]:
        products = widened(ops.permute_dims(gradient, _BY_POSITION)) * widened(stored)
        alignments = ops.moveaxis(ops.reduce_axes("add", products, -1), 1, 2)
        found = call(
            partial(_launch_backward, masking, scale),
            [*operands, *totals, gradient, alignments],
            [_by_position(each) for each in operands[:3]],
            takes_views=True,
        )
        # The plain forms are computed only for the mask's gradient, and for second derivatives.
        plain = _gradients(operands, gradient, masking, scale)
        fused = (ops.permute_dims(each, _BY_POSITION) for each in found)
        return [*map(differentiated_as, fused, plain), *plain[3:]]

    return with_gradient(result, operands, backward)


def _inputs(operands: Sequence[Array], *others: Array) -> Inputs:
    queries, keys, values, *mask = operands
    return Inputs(queries, keys, values, mask[0] if mask else None, *others)


def _launch_forward(masking: Masking, scale: float, operands: int, *arrays: Array) -> None:
    *given, shifts, log_totals, stored = arrays
    inputs = _inputs(given[:operands], shifts, log_totals, *given[operands:])
    out = stored.transpose(_BY_POSITION)
    plan = (
        _split(inputs, masking)
        or _cooperative(inputs, out, masking)
        or _plan(inputs, [out], masking, is_backward=False)
    )
    plan.forward(inputs, out, scale)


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


def _launch_backward(masking: Masking, scale: float, *arrays: Array) -> None:
    inputs, (gradient, alignments) = _inputs(arrays[:-7], *arrays[-7:-5]), arrays[-5:-3]
    found = [each.transpose(_BY_POSITION) for each in arrays[-3:]]
    plan = _plan(inputs, [gradient, *found], masking, is_backward=True)
    plan.backward(inputs, Gradients(gradient, alignments, *found), scale)


def _plan(
    inputs: Inputs, others: list[Array], masking: Masking, *, is_backward: bool
) -> WalkingPlan | WarpPlan:
    return _on_units(inputs, others, masking) or _walking(inputs, others, masking, is_backward=is_backward)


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
