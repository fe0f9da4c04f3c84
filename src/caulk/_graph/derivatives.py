"""For each class of node, the slopes of its inputs, given its own."""

import math
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

from caulk._errors import UnsupportedError
from caulk._graph import elementwise, ops
from caulk._graph.calls import call
from caulk._graph.ops import apply, where
from caulk._graph.tensor import Concat, Gather, Map, Part, Product, Reduction, Scatter, Tensor, Update
from caulk._graph.updates import Selection, overwritten
from caulk._kernels.fused import checked_index
from caulk._lang.builtins.atomics import atomic_add
from caulk._lang.builtins.memory import as_flat
from caulk._lang.builtins.position import global_id
from caulk._lang.dtypes import INT32
from caulk._lang.values import Buffer
from caulk._runtime.array import Array
from caulk._runtime.kernel import kernel
from caulk._runtime.layout import Layout

Slopes = Sequence[Tensor | None]
_MOST_ROWS_BY_PRODUCT = 512


def _share(g: Tensor, mine: Tensor, other: Tensor, wins: str) -> Tensor:
    """A tie divides the slope equally."""
    return where(apply(wins, mine, other), g, where(apply("equal", mine, other), g * 0.5, 0))


def _of_power(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Slopes:
    by_base = where(apply("equal", b, 0), 0, b * apply("pow", a, b - 1))
    return g * by_base, g * where(apply("equal", a, 0), 0, y * apply("log", a))


# Each takes the slope, the result and the operands.
_ELEMENTWISE: dict[str, Callable[..., Slopes]] = {
    "positive": lambda g, y, x: [g],
    "negative": lambda g, y, x: [-g],
    "add": lambda g, y, a, b: [g, g],
    "subtract": lambda g, y, a, b: [g, -g],
    "multiply": lambda g, y, a, b: [g * b, g * a],
    "divide": lambda g, y, a, b: [g / b, -g * y / b],
    "remainder": lambda g, y, a, b: [g, -g * apply("floor_divide", a, b)],
    "pow": _of_power,
    "square": lambda g, y, x: [g * 2 * x],
    "reciprocal": lambda g, y, x: [-g * y * y],
    "abs": lambda g, y, x: [g * apply("sign", x)],
    "copysign": lambda g, y, a, b: [g * apply("sign", a) * apply("sign", y), None],
    "maximum": lambda g, y, a, b: [_share(g, a, b, "greater"), _share(g, b, a, "greater")],
    "minimum": lambda g, y, a, b: [_share(g, a, b, "less"), _share(g, b, a, "less")],
    "sqrt": lambda g, y, x: [g * 0.5 / y],
    "rsqrt": lambda g, y, x: [g * -0.5 * y / x],
    "hypot": lambda g, y, a, b: [g * a / y, g * b / y],
    "exp": lambda g, y, x: [g * y],
    "expm1": lambda g, y, x: [g * apply("exp", x)],
    "log": lambda g, y, x: [g / x],
    "log1p": lambda g, y, x: [g / (1 + x)],
    "log2": lambda g, y, x: [g / (x * math.log(2))],
    "log10": lambda g, y, x: [g / (x * math.log(10))],
    "logaddexp": lambda g, y, a, b: [g * apply("exp", a - y), g * apply("exp", b - y)],
    "sin": lambda g, y, x: [g * apply("cos", x)],
    "cos": lambda g, y, x: [-g * apply("sin", x)],
    "tan": lambda g, y, x: [g * (1 + y * y)],
    "asin": lambda g, y, x: [g * apply("rsqrt", (1 - x) * (1 + x))],
    "acos": lambda g, y, x: [-g * apply("rsqrt", (1 - x) * (1 + x))],
    "atan": lambda g, y, x: [g / (1 + x * x)],
    "atan2": lambda g, y, a, b: [g * b / (a * a + b * b), -g * a / (a * a + b * b)],
    "sinh": lambda g, y, x: [g * apply("cosh", x)],
    "cosh": lambda g, y, x: [g * apply("sinh", x)],
    "tanh": lambda g, y, x: [g * (1 - y * y)],
    "asinh": lambda g, y, x: [g / apply("hypot", x, 1)],
    "acosh": lambda g, y, x: [g * apply("rsqrt", (x - 1) * (x + 1))],
    "atanh": lambda g, y, x: [g / ((1 - x) * (1 + x))],
    "erf": lambda g, y, x: [g * (2 / math.sqrt(math.pi)) * apply("exp", -x * x)],
    "sigmoid": lambda g, y, x: [g * y * (1 - y)],
    "gelu": lambda g, y, x: [g * apply("gelu_slope", x)],
    "gelu_tanh": lambda g, y, x: [g * apply("gelu_tanh_slope", x)],
    **dict.fromkeys((*elementwise.ROUNDINGS, "sign", "floor_divide"), lambda *_: []),
}
_BY_FUNCTION: dict[Any, Callable[..., Slopes]] = {
    **{elementwise.FUNCTIONS[name]: rule for name, rule in _ELEMENTWISE.items()},
    elementwise.where: lambda g, y, condition, a, b: [None, where(condition, g, 0), where(condition, 0, g)],
}


@singledispatch
def slopes_of_inputs(node: Tensor, slope: Tensor) -> Slopes:
    """That of a gather's first input is for all of the input's base."""
    raise NotImplementedError(type(node))


@slopes_of_inputs.register
def _of_part(node: Part, slope: Tensor) -> Slopes:
    raise UnsupportedError(f"{node.call.name} has no gradient", hint="Give it one with ops.custom_gradient.")


@slopes_of_inputs.register
def _of_map(node: Map, slope: Tensor) -> Slopes:
    if node.function not in _BY_FUNCTION:
        raise UnsupportedError(f"{node.function.__name__} has no gradient")
    return _BY_FUNCTION[node.function](slope, node, *node.inputs)


@slopes_of_inputs.register
def _of_reduction(node: Reduction, slope: Tensor) -> Slopes:
    x, axis = node.inputs[0], node.axis
    result, slope = (node, slope) if axis == -1 else (node[:, None], slope[:, None])

    def total(name: str, values: Tensor) -> Tensor:
        return ops.reduce_axes(name, values, axis, keepdims=True)

    if node.combine is elementwise.add:
        return [ops.broadcast_to(slope, x.shape)]
    if node.combine is elementwise.multiply:  # the product of the others, without dividing by zero
        is_zero = apply("equal", x, 0)
        factors, zeros = where(is_zero, 1, x), ops.astype(is_zero, INT32)
        has_other_zero = apply("greater", total("add", zeros), zeros)
        return [where(has_other_zero, 0, slope * total("multiply", factors) / factors)]
    is_extreme = ops.astype(apply("equal", x, result), x.dtype)
    return [is_extreme * (slope / total("add", is_extreme))]


def _transposed(x: Tensor) -> Tensor:
    return ops.moveaxis(x, -1, -2)


@slopes_of_inputs.register
def _of_product(node: Product, slope: Tensor) -> Slopes:
    (a, b), precision = node.inputs, node.precision
    if b.layout.strides[-2] == 1 and b.layout.strides[-1] != 1:  # so that the slope lies as b's base does
        by_b = _transposed(ops.matmul(_transposed(slope), a, b.dtype, precision))
    else:
        by_b = ops.matmul(_transposed(a), slope, b.dtype, precision)
    return ops.matmul(slope, _transposed(b), a.dtype, precision), by_b


@slopes_of_inputs.register
def _of_concat(node: Concat, slope: Tensor) -> Slopes:
    packed = slope if slope.is_reshape else ops.copy(slope)
    return [packed.viewed(place) for place in node.places]


@slopes_of_inputs.register
def _of_update(node: Update, slope: Tensor) -> Slopes:
    packed, piece = slope if slope.is_reshape else ops.copy(slope), node.inputs[1]
    zeros, own = ops.full(piece.shape, 0, node.dtype), packed.viewed(node.place)
    if not isinstance(piece, Scatter):
        return overwritten(packed, node.place, zeros), own
    chosen = Selection(node.place, piece.inputs[1], piece.length, piece.stride)
    return overwritten(packed, chosen, zeros), Gather(
        own.shape, own.dtype, (own, chosen.indexes), *chosen[2:]
    )


@slopes_of_inputs.register
def _of_scatter(node: Scatter, slope: Tensor) -> Slopes:
    return [slope]


@kernel
def _scatter_add(
    out: Buffer, starts: Buffer, indexes: Buffer, values: Buffer, size: int, stride: int
) -> None:
    at = global_id(0)
    atomic_add(as_flat(out), starts[at] + checked_index(indexes[at], size) * stride, values[at])


@slopes_of_inputs.register
def _of_gather(node: Gather, slope: Tensor) -> Slopes:
    return [ops.reshape(_slope_of_table(node, slope), (node.inputs[0].base.size,))]


def _slope_of_table(node: Gather, slope: Tensor) -> Tensor:
    (table, indexes), size, stride = node.inputs, node.length, node.stride
    base, runs = table.base, table.layout.runs()
    lookups = node.size // max(stride, 1)
    takes_rows = (size * stride, table.layout.offset) == (base.size, 0) and runs == [
        (lookups, 0),
        (stride, 1),
    ]
    index_runs = indexes.layout.runs()
    if takes_rows and index_runs[-1:] == [(stride, 0)] and size <= _MOST_ROWS_BY_PRODUCT:
        # A few rows that many elements share: a product is faster than atomics, and repeatable.
        sizes, strides = zip(*index_runs[:-1], (1, 0), strict=True)
        chosen, each = indexes.viewed(Layout(sizes, strides, indexes.layout.offset)), ops.arange(size)
        chosen = ops.astype(chosen, INT32)
        hits = apply("logical_or", apply("equal", chosen, each), apply("equal", chosen, each - size))
        picks = ops.reshape(ops.astype(hits, slope.dtype), (lookups, size))
        return _transposed(picks) @ ops.reshape(slope, (lookups, stride))

    def launch(starts: Array, indexes: Array, values: Array, out: Array) -> None:
        out[...] = out.device.zeros((), out.dtype)
        _scatter_add.over(node.size)(out._anchor(), starts, indexes, values, size, stride)

    starts, values = ops.copy(ops.arange(base.size).viewed(table.layout)), ops.widened(slope)
    flat = [ops.reshape(each, (node.size,)) for each in (starts, indexes, values)]
    return call(launch, flat, [((base.size,), values.dtype)], name="the gradient of a gather")[0]
