"""Chooses the kernel for attention, and its sizes."""

import math
from collections.abc import Sequence

from caulk._integers import ceil_div, power_of_two_above, power_of_two_below
from caulk._kernels.attention.backward import Upstream, gradient_of_queries, gradients_of_keys
from caulk._kernels.attention.forward import attend
from caulk._kernels.attention.inputs import Inputs, Masking
from caulk._kernels.attention.split import SplitPlan
from caulk._kernels.attention.tiling import Tiling
from caulk._kernels.matmul.problem import Operand
from caulk._lang import dtypes
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._runtime.array.array import Array
from caulk._target import Feature, Target

_DEEPEST = 256  # more than this does not fit an item's registers
_LONGEST = 65535  # some drivers end a loop after so many iterations
_FEWEST_FOR_ROWS = 4  # with no more queries than this, the items divide the keys instead
_FEWEST_KEYS_TO_SPLIT = 16
_KEYS_IN_PART = 1024  # fewer take a group less time than a second launch would
# Rows and steps for matrix units, best first, with the accumulators that an item can hold.
_FOR_WARPGROUPS = ((192, 128), (128, 128), (128, 64), (64, 128), (64, 64), (64, 32))
_FOR_WARPS = ((128, 64), (64, 64), (64, 32), (32, 32), (32, 16))


def has_kernels(key_depth: int, value_depth: int) -> bool:
    return 0 < key_depth <= _DEEPEST >= value_depth


def forward(inputs: Inputs, out: Array, masking: Masking, scale: float) -> None:
    if found := _split(inputs, masking):
        found[0].launch(inputs, out, scale, found[1])
    else:
        tiling = choose_tiling(inputs, masking, scale, "forward")
        tiling.over(attend, out)(inputs, out, scale, tiling)


def backward(
    inputs: Inputs, upstream: Upstream, found: Sequence[Array], masking: Masking, scale: float
) -> None:
    """`found` takes the gradients of the queries, the keys and the values."""
    tiling = choose_tiling(inputs, masking, scale, "queries")
    tiling.over(gradient_of_queries, found[0])(inputs, upstream, found[0], scale, tiling)
    tiling = choose_tiling(inputs, masking, scale, "keys")
    tiling.over(gradients_of_keys, found[1])(inputs, upstream, tuple(found[1:]), scale, tiling)


def choose_tiling(inputs: Inputs, masking: Masking, scale: float, kernel: str) -> Tiling:
    queries, keys, mask = inputs.queries, inputs.keys, inputs.mask
    depths = keys.shape[-1], inputs.values.shape[-1]
    own, other = (keys, queries) if kernel == "keys" else (queries, keys)
    rows, step = _tile_sizes(keys.device.target, keys.dtype, depths, kernel, own.shape[:3], other.shape[2])
    is_grouped, has_key_mask = queries.shape[1] != keys.shape[1], mask is not None and not mask._strides[-2]
    scales_late = mask is None and 1e-30 < scale < 1e30
    return Tiling(keys.dtype, depths, masking, rows, step, is_grouped, has_key_mask, scales_late)


def _tile_sizes(
    target: Target,
    dtype: dtypes.DType,
    depths: tuple[int, int],
    kernel: str,
    own: tuple[int, ...],
    others: int,
) -> tuple[int, int]:
    """The best that fit the registers and the shared memory, and leave no processor idle."""
    policy, on_units = target._policy, dtypes.is_half(dtype) and target._multiplies_in_hardware(dtype.name)
    on_warpgroups = on_units and Feature.WARPGROUP_MATRIX in target.features
    choices = _FOR_WARPGROUPS if on_warpgroups else _FOR_WARPS if on_units else policy.attention_tiles
    itemsize, sides = (
        (dtype if on_units else dtypes.at_least_32_bits(dtype)).itemsize,
        1 + (kernel != "forward"),
    )
    results = {"forward": depths[1], "queries": depths[0], "keys": sum(depths)}[kernel]

    def fits(rows: int, step: int) -> bool:
        held = rows * (results + sides * step)
        if on_units:
            registers = held // (2 * rows) <= (112 if rows > 128 else 192 if on_warpgroups else 160)
        else:
            registers = held * itemsize // 4 <= policy.tile_elements * policy.tile_items * (
                1 + policy.has_many_registers
            )
        kept = 0 if on_units and not on_warpgroups else rows * sum(depths[:sides])
        passing = step * sum(depths) * (1 + (Feature.ASYNC_COPY in target.features))
        shared = (kept + passing + (0 if on_units else rows * step)) * itemsize
        return registers and shared * 1.15 <= target.limits.shared_bytes

    def is_used(rows: int, step: int) -> bool:
        wanted = target._processors if policy.has_many_processors else 0
        is_enough = math.prod(own[:2]) * ceil_div(own[2], rows) >= wanted * 3 // 4
        return is_enough and ceil_div(own[2], rows) * rows <= 1.1 * ceil_div(own[2], smallest) * smallest

    fitting = [each for each in choices if fits(*each)] or [choices[-1]]
    smallest = max(min(rows for rows, _ in fitting), min(32, fitting[0][0]))
    rows, step = next(each for each in fitting if each[0] <= smallest or is_used(*each))
    return rows, min(step, max(power_of_two_above(others), choices[-1][1]))


def _split(inputs: Inputs, masking: Masking) -> tuple[SplitPlan, int] | None:
    """Where the queries are too few to fill a tile. It comes with the parts to cut the keys into."""
    target, dtype = inputs.keys.device.target, inputs.log_totals.dtype
    length, keys = (
        inputs.queries.shape[2],
        min(inputs.keys.shape[2], 2 * (masking.window or 1 << 31) + _FEWEST_KEYS_TO_SPLIT),
    )
    if length > _FEWEST_FOR_ROWS or keys < _FEWEST_KEYS_TO_SPLIT:
        return None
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
    team = math.gcd(runs // 2 if runs % 2 == 0 and policy.has_many_registers else runs, subgroup)
    items = min(
        512 if policy.has_many_registers and team > 1 else 64, power_of_two_below(target.limits.group_items)
    )
    fitting = target.limits.shared_bytes // 2 // ((depths[1] + 1) * dtype.itemsize)
    teams = min(max(items, subgroup) // team, power_of_two_below(fitting))
    if team > 1 and teams * team < subgroup:
        return None
    unroll = 4 if policy.has_many_registers and max(depths) <= 16 * team else 1
    idle = 2 * target._processors // math.prod(inputs.queries.shape[:-1]) if policy.has_many_processors else 1
    return SplitPlan(*common, team, teams, unroll), max(min(idle, keys // _KEYS_IN_PART), shortest)
