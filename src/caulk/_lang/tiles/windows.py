"""The part of an array that a tile is read from or written to, and what can be proved about it.

Whatever a proof takes from the launch becomes a guard, so a launch that differs compiles another variant.
"""

from dataclasses import replace
from math import gcd
from typing import Any, NamedTuple

from numpy import uint32

from caulk._errors import CompileError
from caulk._ir.nodes import Constant, Instruction, Value
from caulk._lang import comparisons, dtypes
from caulk._lang.context import Context
from caulk._lang.convert import cast, to_typed, truth
from caulk._lang.dtypes import BOOL, INT32
from caulk._lang.source import func
from caulk._lang.values import ArrayRef, Buffer, Host, Number, Typed, describe
from caulk._target import Feature

CHUNK_BYTES = 16  # the most that an item moves at once
_ENGINE_AXES = 5


class Window(NamedTuple):
    matrix: Buffer
    corner: Any  # two int32s

    @property
    def T(self) -> "Window":
        matrix = replace(self.matrix, shape=self.matrix.shape[::-1], strides=self.matrix.strides[::-1])
        return Window(matrix, self.corner[::-1])

    @func
    def locate(self, row: Number, column: Number) -> Any:
        """A tile's element in the matrix, and whether that has it."""
        row, column = self.corner[0] + row, self.corner[1] + column
        return row, column, has_element(self.matrix, row, column)


@func
def has_element(matrix: Buffer, row: Number, column: Number) -> Number:
    return (uint32(row) < uint32(matrix.shape[0])) & (uint32(column) < uint32(matrix.shape[1]))


def open_window(context: Context, array: Any, index: Any, ndim: int) -> Window:
    """For a tile of `ndim` axes. A vector is seen as one row."""
    if not isinstance(array, ArrayRef):
        raise CompileError(f"a tile is part of an array, not of {describe(array)}")
    if len(array.shape) != ndim:
        hint = "Index the leading axes first, as in a[batch]." if len(array.shape) > ndim else ""
        raise CompileError(
            f"a {ndim}-D tile is part of a {ndim}-D array, and this one is {len(array.shape)}-D", hint=hint
        )
    indexes = index if isinstance(index, tuple) else (index,)
    if len(indexes) != ndim:
        wanted = "a row and a column" if ndim == 2 else "one index"
        raise CompileError(f"a {ndim}-D tile's place is {wanted}, not {describe(index)}")
    if ndim == 1:
        array, indexes = replace(array, shape=(1, *array.shape), strides=(0, *array.strides)), (0, *indexes)
    return Window(array, tuple(_coordinate(context, each) for each in indexes))


def _coordinate(context: Context, index: Any) -> Typed:
    """In 32 bits, where an index that was far outside every array still is."""
    value = to_typed(context, index)
    if not dtypes.is_integer(value.dtype):
        raise CompileError(f"an index must be an integer, not {describe(index)}")
    low = cast(context, value, INT32)
    if value.dtype.itemsize < 8:
        return low
    fits, outside = truth(context, comparisons.compare(context, "==", low, value)), -(2**31)
    if isinstance(fits, bool):
        return low if fits else cast(context, outside, INT32)
    return Typed(context.builder.select(fits, low.value, outside), INT32)


def is_within(context: Context, number: Any, least: int, most: int) -> bool:
    """Whether a size is in that range whenever this variant of the kernel is launched."""
    if isinstance(number, Host):
        return context.kernel.host.is_within(number, least, most)
    return isinstance(number, int) and least <= number <= most


def is_multiple(context: Context, number: Any, step: int) -> bool:
    """Whether an integer is sure to be a multiple of `step`, which is a power of two."""
    number = number.value if isinstance(number, Typed) else number
    if step == 1 or isinstance(number, int | Constant):
        return step == 1 or getattr(number, "bits", number) % step == 0
    host = context.kernel.host
    if isinstance(number := host.number_behind(number) or number, Host):
        return host.is_within(host.compute(f"{{}} % {step}", number), 0, 0)
    if not isinstance(number, Instruction):
        return False
    operands: tuple[Value, ...] = number.operands
    match number.op, operands:
        case "IMul", (other, Constant(bits=factor)):
            return is_multiple(context, other, step // gcd(step, factor))
        case "ShiftLeftLogical", (other, Constant(bits=count)):
            return is_multiple(context, other, max(step >> count, 1))
        case (("IMul" | "BitwiseAnd"), _):
            return any(is_multiple(context, each, step) for each in reversed(operands))
        case (("IAdd" | "ISub" | "SNegate" | "SConvert" | "UConvert"), _):
            return all(is_multiple(context, each, step) for each in operands)
        case "Select", (_, yes, no):
            return is_multiple(context, yes, step) and is_multiple(context, no, step)
    return False


def lies_by_rows(context: Context, matrix: ArrayRef) -> bool:
    """Unless it is known to lie by columns."""
    return is_within(context, matrix.strides[1], 1, 1) or not is_within(context, matrix.strides[0], 1, 1)


def is_aligned(context: Context, window: Window, width: int, lanes: int) -> bool:
    """Whether a tile's rows are whole vectors of the buffer, each wholly inside the matrix or outside it."""
    matrix = window.matrix
    if matrix.argument is None or matrix.dtype == BOOL or not is_within(context, matrix.strides[1], 1, 1):
        return False
    numbers = width, window.corner[1], matrix.shape[1], matrix.strides[0], matrix.offset
    return all(is_multiple(context, each, lanes) for each in numbers)


def has_vectors_of(context: Context, dtype: dtypes.DType) -> bool:
    return dtype.itemsize == 4 or dtype.name in context.kernel.target.features


def suits_copy_engine(context: Context, window: Window) -> bool:
    """For an aligned window: whether its matrix is the last two axes of an argument, uncut."""
    kernel, matrix = context.kernel, window.matrix
    if Feature.TENSOR_COPY not in kernel.target.features or matrix.argument is None:
        return False
    whole, lanes = kernel.arrays[matrix.argument], CHUNK_BYTES // matrix.dtype.itemsize
    if len(whole.shape) > _ENGINE_AXES or matrix.shape not in (whole.shape[-2:], whole.shape[:-3:-1]):
        return False
    return (
        all(is_within(context, each, 1, 2**31) for each in (*whole.shape, matrix.strides[0]))
        and all(is_within(context, each, 0, 2**31) for each in whole.strides[:-2])
        and all(is_multiple(context, each, lanes) for each in (whole.offset, *whole.strides[:-2]))
    )
