"""The plans that a target can run for a problem."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from caulk._kernels.matmul.blocked import blocked_plan
from caulk._kernels.matmul.byte_dots import ByteDotMultiplier
from caulk._kernels.matmul.direct import direct_plan
from caulk._kernels.matmul.dot_plans import dot_plan
from caulk._kernels.matmul.mainloop import StagedPlan
from caulk._kernels.matmul.packed import PackedFeed
from caulk._kernels.matmul.persistent import PersistentPlan
from caulk._kernels.matmul.problem import Operand, Plan, Problem
from caulk._kernels.matmul.reshaping import Repacking, Splitting, can_copy, split_problem
from caulk._kernels.matmul.wide_warps import WideWarpMultiplier
from caulk._lang import dtypes
from caulk._lang.tiles.cooperative import CooperativeMultiplier
from caulk._lang.tiles.feed import Feed
from caulk._lang.tiles.multipliers import ArithmeticMultiplier, Multiplier
from caulk._lang.tiles.warp_blocks import best_shape
from caulk._lang.tiles.warps import WarpgroupMultiplier, WarpMultiplier
from caulk._target import Feature, MatrixShape, Target

_SHALLOWEST_PART = 128
_DEEP = 4096
_MOST_STAGES = 8
_THIN_ROWS = 16
_BYTE_DOT = MatrixShape(1, 1, 4, "int8", "int32")


def candidate_plans(problem: Problem, target: Target) -> Iterator[Plan]:
    dots = dot_plan(problem, target)
    if dots is not None:
        yield dots
        if not target._policy.has_fast_shared_memory or problem.out.layout.shape[-2] == 1:
            return
    yield from _whole(problem, target)
    tiles, processors = problem.count_tiles(128, 128), target._processors
    # A deep product is worth splitting even to fill the last of a few rounds of tiles.
    room = (8 if problem.depth >= _DEEP else 2) * processors
    if not target._policy.has_many_processors or 2 * tiles >= room:
        return
    unit = 16 if problem.packing is None else max(problem.packing.block, 64)
    for parts in (2, 3, 4, 8, 16, 32, 64):
        is_even = problem.depth % (parts * unit) == 0 and problem.depth // parts >= _SHALLOWEST_PART
        if is_even and (parts - 1) * tiles < room:
            plans = _whole(split_problem(problem, parts), target)
            yield from (Splitting(plan, parts, problem.accumulator) for plan in plans)


def staged_plans(problem: Problem, target: Target) -> list[StagedPlan]:
    """Those that are one kernel of independent groups, even where such a kernel is not the fastest."""
    shape = _unit_shape(problem, target)
    plans = [] if shape is None else _staged_on_units(problem, target, shape)
    smallest = [(ArithmeticMultiplier(32, 32, 16, problem.accumulator, 1, 1), 2)]
    is_large = target._policy.has_fast_shared_memory
    return plans or list(
        staged_with(problem, target, _with_arithmetic(problem, target) if is_large else smallest)
    )


def _unit_shape(problem: Problem, target: Target) -> MatrixShape | None:
    if problem.a.dtype != problem.b.dtype:
        return None
    has_dots = Feature.BYTE_DOT_PRODUCT in target.features and _BYTE_DOT[3:] == (
        problem.a.dtype.name,
        problem.accumulator.name,
    )
    found = best_shape(target, problem.a.dtype, problem.accumulator, problem.precision)
    return found or (_BYTE_DOT if has_dots else None)


def _whole(problem: Problem, target: Target) -> list[Plan]:
    if problem.packing is not None:
        return list(staged_plans(problem, target))
    plans: list[Plan] = []
    if (shape := _unit_shape(problem, target)) is not None:
        itemsize = problem.a.dtype.itemsize
        wants_depth = itemsize == 1 or (itemsize == 4 and Feature.TENSOR_COPY in target.features)
        plans += _perhaps_repacked(problem, target, partial(_on_units, shape=shape), wants_depth)
    if Feature.TENSOR_COPY in target.features and not plans:
        plans += _perhaps_repacked(problem, target, _without_units, wants_depth=False)
    elif target._policy.has_fast_shared_memory and not plans:
        plans += _without_units(problem, target)
    is_vector = problem.out.layout.shape[-2] == 1 and problem.b.lies_by_rows
    may_be_direct = not plans or (is_vector and target._policy.has_many_processors)
    return [*plans, blocked_plan(problem, target) or direct_plan(problem, target)] if may_be_direct else plans


def _without_units(problem: Problem, target: Target) -> list[Plan]:
    persistent = persistent_with(problem, target, _with_arithmetic_from_engine(problem))
    return [*staged_with(problem, target, _with_arithmetic(problem, target)), *persistent]


def _on_units(problem: Problem, target: Target, shape: MatrixShape) -> list[Plan]:
    persistent = persistent_with(problem, target, _with_warpgroups(problem, target, shape))
    return [*persistent, *_staged_on_units(problem, target, shape)]


def _staged_on_units(problem: Problem, target: Target, shape: MatrixShape) -> list[StagedPlan]:
    if shape == _BYTE_DOT:
        return list(staged_with(problem, target, _with_byte_dots(problem, target)))
    choices = *_with_warps(problem, target, shape), *_with_cooperative_matrices(problem, target, shape)
    return list(staged_with(problem, target, choices))


def _perhaps_repacked(
    problem: Problem, target: Target, plans_for: Callable[[Problem, Target], list[Plan]], wants_depth: bool
) -> Iterator[Plan]:
    yield from plans_for(problem, target)
    ways, out = list[bool | None](), problem.out
    for operand, along_depth in ((problem.a, True), (problem.b, False)):
        by_rows = along_depth if wants_depth else operand.lies_by_rows
        lying = operand if by_rows else operand.transposed
        is_fit = lying.has_vectors(16 // operand.dtype.itemsize, target) or lying.suits_copy_engine(target)
        ways.append(None if is_fit else by_rows)
    choices = [(ways[0], ways[1], False)] * (ways != [None, None])
    if Feature.TENSOR_COPY in target.features and out.dtype.itemsize == 2 and not out.has_aligned_rows(2):
        choices.append((ways[0], ways[1], True))
    for left, right, pads_result in choices if all(can_copy(each, target) for each in problem[:3]) else ():
        repacking = Repacking(None, (left, right), pads_result)
        yield from (replace(repacking, inner=plan) for plan in plans_for(repacking.changed(problem), target))


def _feeds(problem: Problem, target: Target, multiplier: Multiplier) -> tuple[Feed, Feed]:
    def feed(operand: Operand, outer: int) -> Feed:
        by_depth, (dtype, lanes) = operand.lies_by_rows, multiplier.chunk
        aligned = (operand if by_depth else operand.transposed).has_vectors(lanes, target)
        whole = (
            aligned and problem.depth == operand.layout.shape[-1] and problem.depth % multiplier.depth == 0
        )
        sizes = outer, multiplier.depth, multiplier.items
        return Feed(*sizes, by_depth, aligned, dtype, lanes, multiplier.needs_swizzle, whole)

    left, right = feed(problem.a, multiplier.rows), feed(problem.b.transposed, multiplier.columns)
    if problem.packing is not None:
        right = PackedFeed(
            **vars(right) | {"by_depth": True}, packing=problem.packing, element=multiplier.dtype
        )
    return left, right


def staged_with(
    problem: Problem, target: Target, choices: Iterable[tuple[Multiplier, int]]
) -> Iterator[StagedPlan]:
    """`choices` are multipliers with their numbers of stages."""
    for multiplier, stages in choices:
        plan = StagedPlan(
            multiplier, _feeds(problem, target, multiplier), stages, problem.out.store_lanes(target, 4)
        )
        is_piecemeal = isinstance(multiplier, ArithmeticMultiplier) and not all(f.aligned for f in plan.feeds)
        if (problem.packing is not None or is_piecemeal) and stages > 2:  # these pass through registers
            plan = replace(plan, stages=2)
        fewest = 3 if plan.stages > 2 else 1  # a smaller tile is better than losing the asynchronous copies
        while plan.stages > fewest and plan.shared_bytes > target.limits.shared_bytes:
            plan = replace(plan, stages=plan.stages - 1)
        fits = multiplier.items <= target.limits.group_items
        if fits and plan.shared_bytes <= target.limits.shared_bytes and all(f.is_even for f in plan.feeds):
            yield plan


def persistent_with(
    problem: Problem, target: Target, choices: Iterator[tuple[Multiplier, int]]
) -> Iterator[PersistentPlan]:
    """`choices` are multipliers with the sizes of their clusters."""
    operands = problem.a, problem.b.transposed
    lying = (each if each.lies_by_rows else each.transposed for each in operands)
    if not all(each.lies_by_rows and each.suits_copy_engine(target) for each in lying):
        return
    out, itemsize = problem.out, problem.out.dtype.itemsize
    suits_engine = itemsize <= 4 and out.dtype != dtypes.BOOL and out.suits_copy_engine(target)
    for multiplier, cluster in choices:
        a, b = (
            replace(feed, aligned=True, swizzled=True, whole=False)
            for feed in _feeds(problem, target, multiplier)
        )
        has_whole_boxes = multiplier.lags and multiplier.columns * itemsize % 128 == 0
        store_lanes = 0 if suits_engine and has_whole_boxes else out.store_lanes(target, 4)
        is_thin = a.by_depth and problem.out.layout.shape[-2] <= _THIN_ROWS
        rows = _THIN_ROWS if is_thin and cluster == 1 else multiplier.rows
        plan = PersistentPlan(multiplier, (a, b), _MOST_STAGES, cluster, store_lanes, rows)
        if problem.a.dtype == problem.b.dtype == multiplier.dtype:
            yield from plan.fitted(target)


def _with_warpgroups(
    problem: Problem, target: Target, shape: MatrixShape
) -> Iterator[tuple[Multiplier, int]]:
    dtype = problem.a.dtype
    if dtype.itemsize == 8:
        for sizes in ((32, 64), (64, 32)):
            yield WideWarpMultiplier(128, 128, 16, dtype, shape, *sizes, _is_row_major(problem)), 1
    elif Feature.WARPGROUP_MATRIX in target.features and (dtype.itemsize == 2 or problem.lies_by_depth):
        large = (128, 256, 2), (128, 256, 1), (192, 192, 1), (128, 192, 1), (128, 128, 1), (128, 64, 1)
        for rows, columns, cluster in (*large, (64, 256, 1), (64, 128, 1), (64, 64, 1)):
            yield WarpgroupMultiplier(rows, columns, 128 // dtype.itemsize, dtype, shape), cluster


def _with_warps(problem: Problem, target: Target, shape: MatrixShape) -> Iterator[tuple[Multiplier, int]]:
    dtype, stages = problem.a.dtype, 3 if Feature.ASYNC_COPY in target.features else 1
    if Feature.WARP_MATRIX not in target.features or (dtype.itemsize == 1 and not problem.lies_by_depth):
        return
    large = (
        [(64, 128, 32, 64)]
        if dtype.itemsize == 8
        else [(128, 256, 64, 64), (128, 128, 64, 64), (128, 64, 64, 32)]
    )
    for rows, columns, warp_rows, warp_columns in (*large, (64, 64, 32, 32)):
        sizes = rows, columns, 128 // dtype.itemsize, dtype, shape, warp_rows, warp_columns
        if dtype.itemsize <= 2:
            yield WarpMultiplier(*sizes), stages
        else:
            yield WideWarpMultiplier(*sizes, _is_row_major(problem)), stages


def _is_row_major(problem: Problem) -> bool:
    return problem.a.lies_by_rows and not problem.b.transposed.lies_by_rows


def _with_cooperative_matrices(
    problem: Problem, target: Target, shape: MatrixShape
) -> Iterator[tuple[Multiplier, int]]:
    dtype = problem.a.dtype
    is_bytes = dtype.name == "int8" and dtype.name in target.features and problem.lies_by_depth
    is_usable = (dtypes.is_half(dtype) or is_bytes) and not any(
        size * dtype.itemsize % 16 for size in shape[:3]
    )
    if Feature.COOPERATIVE_MATRIX not in target.features or not is_usable:
        return
    # One stage only: where a second fits, it measures a third slower.
    large: tuple[tuple[int, ...], ...] = (
        (8, 16, 32, 4, 4),
        (8, 8, 32, 4, 4),
        (8, 8, 64, 4, 2),
        (8, 4, 32, 4, 2),
        (4, 4, 64, 2, 2),
    )
    large += ((6, 8, 64, 3, 2),)  # for sizes at which the others leave much of the last round idle
    for down, across, depth, each_down, each_across in (
        *(large if target._policy.has_many_registers else ()),
        (4, 4, target._policy.matrix_step, 2, 2),
    ):
        sizes = down * shape.m, across * shape.n, max(depth * 2 // dtype.itemsize, shape.k), dtype
        each_subgroup = each_down * shape.m, each_across * shape.n
        yield CooperativeMultiplier(*sizes, *each_subgroup, shape, target.limits.subgroup_size), 1


def _with_byte_dots(problem: Problem, target: Target) -> Iterator[tuple[Multiplier, int]]:
    if problem.lies_by_depth:
        if target._policy.has_many_registers:
            yield ByteDotMultiplier(128, 128, 32, problem.accumulator, 2, 2), 2
        yield ByteDotMultiplier(64, 64, 64, problem.accumulator, 1, 1), 2
        yield ByteDotMultiplier(32, 32, 64, problem.accumulator, 1, 1), 2


def _with_arithmetic(problem: Problem, target: Target) -> Iterator[tuple[Multiplier, int]]:
    dtype = problem.accumulator
    stages = 4 if dtype.itemsize == 4 and Feature.ASYNC_COPY in target.features else 2
    if dtype.itemsize == 4 and target._policy.has_many_registers:
        yield ArithmeticMultiplier(128, 128, 16, dtype, 2, 2), stages
        if Feature.TENSOR_COPY not in target.features:  # the persistent kernel measures faster
            yield ArithmeticMultiplier(128, 128, 8, dtype, 4, 2), stages
        if stages == 2 and target._policy.has_many_registers and target.limits.subgroup_size == 32:
            yield ArithmeticMultiplier(192, 128, 16, dtype, 3, 2), stages
        yield ArithmeticMultiplier(64, 64, 32, dtype, 2, 1, 2), stages
    if dtype == dtypes.FLOAT64 and Feature.FLOAT64 in target.features and target._policy.has_many_registers:
        yield ArithmeticMultiplier(128, 64, 16, dtype, 2, 1), stages
        yield ArithmeticMultiplier(64, 64, 16, dtype, 2, 1), stages
    yield ArithmeticMultiplier(64, 64, 16, dtype, 1, 1), stages
    yield ArithmeticMultiplier(32, 64, 32, dtype, 1, 1, 2), stages
    yield ArithmeticMultiplier(32, 32, 64, dtype, 1, 1, 4), stages
    yield ArithmeticMultiplier(16, 32, 64, dtype, 1, 1, 4), stages


def _with_arithmetic_from_engine(problem: Problem) -> Iterator[tuple[Multiplier, int]]:
    if problem.accumulator.itemsize == 4:
        yield ArithmeticMultiplier(256, 128, 32, problem.accumulator, 4, 2), 1
        yield ArithmeticMultiplier(192, 128, 32, problem.accumulator, 3, 2), 1
        yield ArithmeticMultiplier(128, 128, 32, problem.accumulator, 2, 2), 1
        yield ArithmeticMultiplier(128, 64, 32, problem.accumulator, 2, 1), 1
