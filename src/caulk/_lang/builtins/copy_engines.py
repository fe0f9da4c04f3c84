"""Copies between buffers and shared memory that bypass registers, for library code.

Nothing here is emulated or checked: the caller has asked the target what it has.
"""

from typing import Any, NamedTuple

from caulk._ir.nodes import Value
from caulk._lang import arrays, comparisons, operators
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import cast
from caulk._lang.dtypes import INT32
from caulk._lang.values import ArrayRef


class Box(NamedTuple):
    """The piece of a matrix that the tensor engine moves at once: `rows` rows of 128 bytes, swizzled."""

    rows: int
    transposed: bool  # whether those rows are the matrix's columns
    as_tf32: bool = False
    # For images, whose rows are then the pixels under one tap of neighbouring windows. Each axis has where
    # the first window starts, where the last does as counted from the last pixel, and the stride.
    windows: tuple[tuple[int, int, int], ...] = ()


def _operand(context: Context, operand: Any) -> Value:
    if isinstance(operand, tuple):
        return arrays.pointer_to(context, *operand)
    return cast(context, operand, INT32).value


@Builtin
def instruct(context: Context, op: str, *operands: Any, literals: tuple[Any, ...] = ()) -> None:
    """An instruction without a result. An operand is an integer, or (array, index) for an address."""
    context.builder.effect(op, *literals, *(_operand(context, each) for each in operands))


@Builtin
def tensor_copy(
    context: Context, op: str, array: ArrayRef, box: Box, index: Any, *addresses: Any, groups: int = 1
) -> None:
    """Moves the box whose first element is `array[index]`. `array` is a whole argument of the kernel.

    Its last two axes are a matrix; the others may be broadcast. A load from past an edge gives zeros, and a
    store there is dropped.
    """
    *batch, row, column = index
    batch = [
        operators.binary(context, "*", at, comparisons.compare(context, "!=", stride, 0))
        for at, stride in zip(batch, array.strides, strict=False)
    ]
    coordinates = (*((row, column) if box.transposed else (column, row)), *reversed(batch))
    assert array.argument is not None
    context.builder.effect(
        op if groups == 1 else "TensorMulticast",
        len(index),
        *[2**groups - 1] * (groups > 1),
        arrays.pointer_to(context, array, (0,) * len(index), "atomic" if op == "TensorStore" else "read"),
        context.kernel.host.tensor_map(array.argument, tuple(box)),
        *(_operand(context, each) for each in (*addresses, *coordinates)),
    )


@Builtin
def window_copy(context: Context, images: ArrayRef, box: Box, index: Any, tap: Any, *addresses: Any) -> None:
    """Loads a box of windows, from the one at `images[index]`. `tap` is a distance along each axis."""
    assert images.argument is not None
    context.builder.effect(
        "TensorLoadWindows",
        len(index),
        arrays.pointer_to(context, images, (0,) * len(index)),
        context.kernel.host.tensor_map(images.argument, tuple(box)),
        *(_operand(context, each) for each in (*addresses, *tap[::-1], *index[::-1])),
    )
