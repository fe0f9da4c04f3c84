"""Chooses how to multiply, from what the target can do and how the operands lie."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from caulk._kernels.matmul.direct import DirectPlan
from caulk._kernels.matmul.feed import Feed
from caulk._kernels.matmul.mainloop import StagedPlan
from caulk._kernels.matmul.matrix_multipliers import (
    CooperativeMultiplier,
    WarpgroupMultiplier,
    WarpMultiplier,
)
from caulk._kernels.matmul.multipliers import ArithmeticMultiplier, Multiplier
from caulk._kernels.matmul.sink import Plain
from caulk._lang import dtypes
from caulk._lang.dtypes import DType
from caulk._runtime.array import Array
from caulk._runtime.layout import Layout
from caulk._target import Feature, Target

_ENOUGH_GROUPS = 100  # to occupy a large GPU


class Operand(NamedTuple):
    dtype: DType
    layout: Layout

    @property
    def transposed(self) -> "Operand":
        rank = len(self.layout.shape)
        return Operand(self.dtype, self.layout.permuted((*range(rank - 2), -1, -2)))

    def has_vectors(self, lanes: int, target: Target) -> bool:
        """Whether the last axis divides into aligned vectors that the target can load."""
        shape, strides, offset = self.layout
        steps = (stride for size, stride in zip(shape[:-1], strides, strict=False) if size > 1)
        is_native = self.dtype.itemsize == 4 or self.dtype.name in target.features
        return (
            is_native and strides[-1] == 1 and not any(each % lanes for each in (offset, shape[-1], *steps))
        )


class Problem(NamedTuple):
    """(…, m, k) @ (…, k, n), with equal batch axes."""

    a: Operand
    b: Operand
    out: Operand
    accumulator: DType


def multiply(
    a: Array, b: Array, out: Array, accumulator: DType, epilogue: Any = None, operands: Any = ()
) -> None:
    problem = Problem(*(Operand(each.dtype, each._layout) for each in (a, b, out)), accumulator)
    plan = choose_plan(problem, out.device.target)
    plan.launch(a, b, out, prod(out.shape[:-2]), epilogue or Plain(), operands)


@lru_cache(maxsize=1024)
def choose_plan(problem: Problem, target: Target) -> StagedPlan | DirectPlan:
    """The first legal plan that makes enough groups; failing that, the one that makes the most."""
    *batch, m, n = problem.out.layout.shape
    legal = legal_plans(problem, target, _with_matrix_units(problem, target))
    if not legal and target.schedule == "large":
        legal = legal_plans(problem, target, _with_arithmetic(problem, target))
    for plan in legal:
        rows, columns = plan.multiplier.rows, plan.multiplier.columns
        is_mostly_used = 2 * m > rows and 2 * n > columns
        if is_mostly_used and prod(batch) * -(-m // rows) * -(-n // columns) >= _ENOUGH_GROUPS:
            return plan
    return legal[-1] if legal else _direct_plan(problem, target)


def _store_lanes(out: Operand, target: Target, most: int) -> int:
    return next((lanes for lanes in (8, 4, 2) if lanes <= most and out.has_vectors(lanes, target)), 1)


def legal_plans(
    problem: Problem, target: Target, candidates: Iterator[tuple[Multiplier, int]]
) -> list[StagedPlan]:
    plans = []
    for multiplier, stages in candidates:
        feeds = (
            _feed(problem.a, multiplier.rows, multiplier, target),
            _feed(problem.b.transposed, multiplier.columns, multiplier, target),
        )
        plan = StagedPlan(multiplier, feeds, stages, stages > 2, _store_lanes(problem.out, target, 4))
        fits = (
            multiplier.items <= target.limits.group_items and plan.shared_bytes <= target.limits.shared_bytes
        )
        if fits and all(feed.is_even for feed in feeds):
            plans.append(plan)
    return plans


def _feed(operand: Operand, outer: int, multiplier: Multiplier, target: Target) -> Feed:
    *_, outer_stride, depth_stride = operand.layout.strides
    by_depth = abs(depth_stride) <= abs(outer_stride)
    dtype, lanes = (None, 8) if multiplier.takes_bits else (multiplier.dtype, 4)
    aligned = (operand if by_depth else operand.transposed).has_vectors(lanes, target)
    return Feed(outer, multiplier.depth, multiplier.items, by_depth, aligned, dtype)


def _with_matrix_units(problem: Problem, target: Target) -> Iterator[tuple[Multiplier, int]]:
    """Multipliers with their numbers of stages, the largest first. More than two stages copy asynchronously."""
    dtype = problem.a.dtype
    shapes = [each for each in target.matrices if (each.operand, each.accumulator) == (dtype.name, "float32")]
    if (
        not shapes
        or not dtypes.is_half(dtype)
        or (problem.b.dtype, problem.accumulator) != (dtype, dtypes.FLOAT32)
    ):
        return
    shape = max(shapes, key=lambda each: each.m * each.n * each.k)
    if {Feature.WARPGROUP_MATRIX, Feature.ASYNC_COPY} <= target.features:
        for rows, columns in ((128, 256), (128, 128), (64, 64)):
            yield WarpgroupMultiplier(rows, columns, 64, dtype), 4
    elif Feature.WARP_MATRIX in target.features:
        stages = 3 if Feature.ASYNC_COPY in target.features else 1
        for rows, columns, each in ((128, 256, 64), (128, 128, 64), (64, 64, 32)):
            yield WarpMultiplier(rows, columns, 64, dtype, each, each, shape), stages
    elif Feature.COOPERATIVE_MATRIX in target.features and not any(size % 8 for size in shape[:3]):
        blocks = ((8, 8, 4, 4), (4, 4, 2, 2)) if target.schedule == "large" else ((4, 4, 2, 2),)
        for down, across, each_down, each_across in blocks:
            sizes = down * shape.m, across * shape.n, max(32, shape.k), dtype
            each_subgroup = each_down * shape.m, each_across * shape.n
            yield CooperativeMultiplier(*sizes, *each_subgroup, shape, target.limits.subgroup_size), 2


def _with_arithmetic(problem: Problem, target: Target) -> Iterator[tuple[Multiplier, int]]:
    dtype = problem.accumulator
    stages = 4 if dtype.itemsize == 4 and Feature.ASYNC_COPY in target.features else 2
    if dtype.itemsize == 4:
        yield ArithmeticMultiplier(128, 128, 16, dtype, 2, 2), stages
    yield ArithmeticMultiplier(64, 64, 16, dtype, 1, 1), stages
    yield ArithmeticMultiplier(32, 32, 32, dtype, 1, 1), stages


def _direct_plan(problem: Problem, target: Target) -> DirectPlan:
    dtype, is_cpu = problem.accumulator, target.schedule == "cpu"
    has_simd = is_cpu and target._widest_vector >= 8 and dtype.itemsize == 4
    rows, vectors, lanes = (6, 2, 8) if has_simd else (4, 1, 4) if dtype.itemsize == 4 else (2, 1, 2)
    aligned, store_lanes = problem.b.has_vectors(lanes, target), _store_lanes(problem.out, target, lanes)
    items = min(16 if has_simd else 64, target.limits.group_items)
    return DirectPlan(rows, vectors, lanes, dtype, aligned, has_simd, items, store_lanes)
