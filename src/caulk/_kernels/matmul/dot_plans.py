"""When a product is best done as dot products, and how."""

import math
from operator import le

from caulk._integers import ceil_div, power_of_two_above, power_of_two_below
from caulk._kernels.matmul.dots import DotPlan
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._lang.dtypes import BFLOAT16, FLOAT16, FLOAT32
from caulk._target import Target

_THIN_ON_A_CPU = 32, 16  # with more rows and more columns, copying the operands to panels pays
_PLENTY_OF_RUNS = 800_000
_SHALLOWEST = 64
_ENOUGH_ITEMS = 80_000  # for a large GPU to keep its memory busy


def dot_plan(problem: Problem, target: Target) -> DotPlan | None:
    a, b, packing = problem.a, problem.b.transposed, problem.packing
    height, has_simd, policy = problem.out.layout.shape[-2], target._has_simd, target._policy
    if problem.accumulator != FLOAT32 or not {a.dtype, b.dtype} <= {FLOAT32, FLOAT16, BFLOAT16}:
        return None
    if packing is not None:
        run = packing.longest_run
        if height > policy.dot_rows and policy.has_fast_shared_memory:
            return None
    else:
        run = 8 if has_simd else 16 // min(a.dtype.itemsize, b.dtype.itemsize)
        is_thin = any(map(le, problem.out.layout.shape[-2:], _THIN_ON_A_CPU))
        is_short = is_thin if has_simd else height <= policy.dot_rows
        is_deep = problem.depth >= _SHALLOWEST and problem.depth % run == 0
        if not (is_short and is_deep and b.has_aligned_rows(run) and (a.lies_by_rows or height == 1)):
            return None
    rows, aligned = 1 if height == 1 else 2 if height == 2 else 4, _is_aligned(a, has_simd)
    if has_simd:
        if rows == 1 and packing is None:  # one long stream of reads is what a CPU fetches ahead best
            return DotPlan(1, 1, math.gcd(problem.depth, 32), 8, 1, 1, 16, aligned)
        return DotPlan(rows, 4 if rows < 4 else 3, run, 8, 1, 1, 16, aligned, packing)
    subgroup, runs = usable_subgroup_size(target), problem.depth // run
    items = min(max(policy.tile_items, subgroup), target.limits.group_items)
    if not policy.has_many_registers:
        team = subgroup if runs >= subgroup else 1
        return DotPlan(rows, 2 if rows == 1 else 1, min(run, 16), 1, team, 1, items, aligned, packing)
    # Unless there is plenty to do, the time goes on fetching the code that unpacks, so that is kept short.
    is_brief = packing is not None and rows == 1 and problem.count_tiles(1, 1) * runs < _PLENTY_OF_RUNS
    columns, unroll = (4, 1) if rows > 1 else (2, 1) if is_brief else (4, 2) if packing else (1, 4)
    team = min(power_of_two_above(ceil_div(runs, unroll)), subgroup)
    is_sparse = is_brief or problem.count_tiles(rows, columns) * team < _ENOUGH_ITEMS or subgroup == 1
    if is_sparse and runs // unroll >= max(2 * subgroup, 16):
        team = items = min(256, target.limits.group_items, power_of_two_below(runs // unroll))
    return DotPlan(rows, columns, run, 1, team, unroll, items, aligned, packing)


def _is_aligned(a: Operand, has_simd: bool) -> bool:
    return a.has_aligned_rows(8 if has_simd else 16 // a.dtype.itemsize)
