"""The staged product's main loop, as a building block for users' kernels."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from numpy import int32

from caulk._errors import CompileError, UnsupportedError
from caulk._kernels.matmul.candidates import staged_plans
from caulk._kernels.matmul.mainloop import StagedPlan, multiply_tile
from caulk._kernels.matmul.problem import Operand, Problem, check_precision
from caulk._lang import dtypes, operators
from caulk._lang.builtins.memory import shared_barrier
from caulk._lang.context import Builtin, Context
from caulk._lang.dtypes import DType
from caulk._lang.source import func
from caulk._lang.tiles.feed import Feed
from caulk._lang.values import ArrayRef, Buffer, Host, Number
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Layout
from caulk._target import Target


class _Visitor(NamedTuple):
    """A sink that hands each element to a function."""

    shape: Any
    visit: Any
    extras: Any

    @func
    def write(self, row: Number, column: Number, values: Any) -> None:
        for at, value in enumerate(values):
            if (row < self.shape[0]) & (column + at < self.shape[1]):
                self.visit(value, int32(row), int32(column + at), *self.extras)


@dataclass(frozen=True)
class ProductBlock:
    """A way for a group of `items` items to compute `rows` × `columns` elements of a matrix product."""

    rows: int
    columns: int
    items: int
    _plan: StagedPlan
    _dtypes: tuple[DType, DType]
    _target: Target

    @func
    def multiply(self, a: Buffer, b: Buffer, block: Any, visit: Any, *extras: Any) -> None:
        """Calls `visit(value, row, column, *extras)` for each element of block (i, j) of `a @ b`."""
        plan = _fitted(self, a, b)
        corner = int32(block[0]) * self.rows, int32(block[1]) * self.columns
        multiply_tile(plan, a, b, corner, _Visitor((a.shape[0], b.shape[1]), visit, extras))
        shared_barrier()  # so that it can be called again, in a loop


def _equals(context: Context, number: Any, value: int) -> bool:
    """Whether a size is known to have that value whenever this variant of the kernel is launched."""
    if isinstance(number, Host):
        return context.kernel.host.is_within(number, value, value)
    return isinstance(number, int) and number == value


def _fitted_feed(context: Context, feed: Feed, shape: Any, strides: Any, offset: Any) -> Feed:
    """The feed, without the shortcuts that this launch's operand does not allow."""

    def divides(step: int, *numbers: Any) -> bool:
        return all(_equals(context, operators.binary(context, "%", each, step), 0) for each in numbers)

    inner = int(feed.by_depth)
    aligned = (
        feed.aligned
        and _equals(context, strides[inner], 1)
        and divides(feed.lanes, offset, shape[inner], strides[1 - inner])
    )
    is_empty = _equals(context, operators.binary(context, "min", *shape), 0)
    return replace(feed, aligned=aligned, whole=aligned and not is_empty and divides(feed.depth, shape[1]))


@Builtin
def _fitted(context: Context, block: ProductBlock, a: Any, b: Any) -> StagedPlan:
    kernel = context.kernel
    if not all(
        isinstance(each, ArrayRef) and each.argument is not None and len(each.shape) == 2 for each in (a, b)
    ):
        raise CompileError("a product block multiplies two 2-D arrays from the kernel's arguments")
    if (a.dtype, b.dtype) != block._dtypes or kernel.target != block._target:
        first, second = block._dtypes
        raise CompileError(f"this block was made for {first} @ {second} on {block._target.name}")
    if kernel.grid.geometry.edge or prod(kernel.grid.geometry.group) != block.items:
        raise CompileError(f"this block needs whole groups of {block.items} items")
    if not _equals(context, operators.binary(context, "-", a.shape[1], b.shape[0]), 0):
        raise CompileError("the first array must have as many columns as the second has rows")
    left, right = block._plan.feeds
    left = _fitted_feed(context, left, a.shape, a.strides, a.offset)
    right = _fitted_feed(context, right, b.shape[::-1], b.strides[::-1], b.offset)
    return replace(block._plan, feeds=(left, right))


def product_block(a: Array, b: Array, precision: str | None = None) -> ProductBlock:
    """The block that suits matrices like these, for a kernel to take as a `ck.Const`."""
    if not isinstance(a, Array) or not isinstance(b, Array):
        raise TypeError("a product block is chosen for two arrays on a device")
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or a.device is not b.device:
        raise ValueError(f"{a} and {b} cannot be multiplied as matrices")
    check_precision(precision)
    accumulator, target = dtypes.at_least_32_bits(dtypes.promote(a.dtype, b.dtype)), a.device.target
    out = Operand(accumulator, Layout.packed((a.shape[0], b.shape[1])))
    problem = Problem(Operand.of(a), Operand.of(b), out, accumulator, precision)
    plan = min(staged_plans(problem, target), key=lambda each: each.clocks(problem, target), default=None)
    if plan is None:
        raise UnsupportedError(f"{target.name} has too little shared memory for a block of {accumulator}")
    multiplier = plan.multiplier
    return ProductBlock(
        multiplier.rows, multiplier.columns, multiplier.items, plan, (a.dtype, b.dtype), target
    )
