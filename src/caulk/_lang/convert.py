"""Conversions between dtypes, and from weak numbers to typed ones."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

from caulk._errors import CompileError, RangeError
from caulk._ir import types
from caulk._ir.builder import EXACT, Builder
from caulk._ir.nodes import Constant, Instruction, Value
from caulk._ir.types import lanes_of, vector_of
from caulk._lang import dtypes, methods
from caulk._lang.context import Context
from caulk._lang.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, IR_TYPES, UINT64, DType
from caulk._lang.precision import TypeVariable
from caulk._lang.values import (
    Host,
    Typed,
    WeakFloat,
    WeakInt,
    at_launch,
    describe,
    is_complex,
    is_weak,
    is_weak_float,
)
from caulk._lang.vectors import is_small, name_of


def as_number(value: Any) -> Any:
    """A weak or typed real number. NumPy scalars are typed; enums and the like are plain ints."""
    if isinstance(value, Typed) or is_weak(value):
        return value
    if is_complex(value):
        raise CompileError("a real number is needed here, not a complex one", hint="Use .real or abs(…).")
    if isinstance(value, np.generic):
        dtype = checked_dtype(value.dtype)
        return Typed(dtypes.constant(value, dtype), dtype)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    hint = "Index it to get one element." if describe(value) == "an array" else ""
    raise CompileError(f"a number is needed here, not {describe(value)}", hint=hint)


def checked_dtype(value: Any) -> DType:
    try:
        return dtypes.as_dtype(value)
    except TypeError as error:
        raise CompileError(str(error)) from None


def weak_fits(context: Context, value: Any, dtype: DType) -> bool:
    """Whether a weak int is sure to fit."""
    if isinstance(value, Host):
        return context.kernel.host.is_within(value, *dtypes.integer_range(dtype))
    return dtypes.fits(dtype, *((value.least, value.most) if isinstance(value, WeakInt) else (value, value)))


def default_dtype(context: Context, value: Any) -> DType:
    """A number's dtype; for a weak one, the dtype that it takes when it meets no other."""
    if isinstance(value, Typed | WeakFloat):
        return value.dtype
    if is_weak_float(value):
        return FLOAT32
    if type(at_launch(value)) is bool:
        return BOOL
    return INT32 if weak_fits(context, value, INT32) else INT64


def to_typed(context: Context, value: Any) -> Typed:
    value = as_number(value)
    if isinstance(value, WeakFloat):
        return Typed(value.value, value.dtype)
    return value if isinstance(value, Typed) else cast(context, value, default_dtype(context, value))


def cast(context: Context, value: Any, dtype: DType) -> Typed:
    """Any number as a real `dtype`. A weak int that is known not to fit is an error."""
    if dtype not in IR_TYPES:
        raise CompileError(f"{dtype} is not supported here")
    if type(value) is Typed and value.dtype is dtype:
        return Typed(value.value, dtype)
    if dtype == BOOL and is_complex(value):
        return cast(context, reduce_truths("LogicalOr", context, (value.real, value.imag)), BOOL)
    value, builder = as_number(value), context.builder
    if isinstance(value, WeakInt) and value.truncates and dtypes.is_integer(dtype):
        value = value.truncates
    if isinstance(value, WeakInt):
        needs_all_bits = dtype.itemsize == 8 or not dtypes.is_integer(dtype)
        value = Typed(value.wide, INT64) if value.wide and needs_all_bits else Typed(value.low, INT32)
    elif isinstance(value, WeakFloat):
        if dtypes.is_float(dtype):
            context.inference.meet(value.variable, dtype)
        value = Typed(value.value, value.dtype)
    if isinstance(value, Typed):
        return Typed(convert(builder, value.value, value.dtype, dtype), dtype)
    if not is_weak_float(value):
        _check_range(context, value, dtype)
    if isinstance(value, Host):
        return Typed(context.kernel.host.on_device(value, dtype), dtype)
    return Typed(dtypes.constant(value, dtype), dtype)


def widened(context: Context, number: Any) -> Typed:
    """A number in its own dtype or, if that is narrower than a word, in 32 bits."""
    typed = to_typed(context, number)
    return cast(context, typed, dtypes.at_least_32_bits(typed.dtype))


def split_lanes(context: Context, vector: Typed) -> tuple[Typed, ...]:
    return tuple(Typed(lane, vector.dtype) for lane in context.builder.lanes(vector.value))


def words_of(context: Context, number: Typed) -> list[Value]:
    value = widened(context, number).value
    if number.dtype.itemsize == 8:
        return context.builder.lanes(context.builder.bitcast(value, types.PAIR))
    return [context.builder.bitcast(value, types.U32)]


def shared_variable(context: Context, numbers: Any) -> TypeVariable:
    """The one type of the weak floats among the numbers, and of any that is computed from them."""
    variables = [each.variable for each in numbers if isinstance(each, WeakFloat)]
    return reduce(context.inference.unify, variables) if variables else context.type_variable()


def held_as(context: Context, number: Any, variable: TypeVariable) -> Typed:
    """Any number in the type of a weak float. Unlike a cast, this is no use that decides that type."""
    return cast(
        context, to_typed(context, number) if isinstance(number, WeakFloat) else number, variable.dtype
    )


def as_weak_floats(context: Context, numbers: Any, compute: Callable[..., Typed]) -> Any:
    """Computes with the numbers as floats whose type is settled by what the result meets."""
    variable = shared_variable(context, numbers)
    result = compute(*(held_as(context, each, variable) for each in numbers))
    return WeakFloat(result.value, variable) if result.dtype == variable.dtype else result


def _check_range(context: Context, value: Any, dtype: DType) -> None:
    number = at_launch(value)
    if dtypes.is_integer(dtype) and not weak_fits(context, value, dtype):
        shown = f"{number:,}" if abs(number) < 2**200 else "the result"
        raise RangeError(
            f"{shown} does not fit in {dtype}", hint="Convert the other operand to a wider type."
        )
    if dtypes.is_float(dtype) and abs(number) > dtypes.integer_range(UINT64)[1]:
        raise RangeError("this integer needs more than 64 bits", hint="Write it as a float.")


def truth(context: Context, value: Any) -> bool | Value:
    """Python's idea of whether a value is true."""
    if is_small(value):
        raise CompileError(f"{name_of(value)} is neither true nor false", hint="Use .any() or .all().")
    if isinstance(value, tuple):
        for name in ("bool", "len"):
            if (result := methods.operate(context, name, value)) is not NotImplemented:
                return truth(context, as_number(result))
    if value is None or isinstance(value, str | tuple | int | float):
        return bool(value)
    condition = cast(context, value, BOOL).value
    if lanes_of(condition.type) != 1:
        raise CompileError("a vector is neither true nor false")
    return bool(condition.bits) if isinstance(condition, Constant) else condition


def as_bool(condition: bool | Value) -> Any:
    """A condition as a value that behaves as Python's bools do."""
    if isinstance(condition, Constant):
        return bool(condition.bits)
    return condition if isinstance(condition, bool) else Typed(condition, BOOL, python_bool=True)


def negation(builder: Builder, condition: bool | Value) -> bool | Value:
    return not condition if isinstance(condition, bool) else builder.apply("LogicalNot", condition)


def reduce_truths(op: str, context: Context, values: Iterable[Any]) -> Any:
    """Python's `all` with "LogicalAnd", and `any` with "LogicalOr". Every value is evaluated."""
    result: Value = dtypes.constant(op == "LogicalAnd", BOOL)
    for value in values:
        result = context.builder.apply(op, result, cast(context, as_bool(truth(context, value)), BOOL).value)
    return as_bool(result)


def literal(builder: Builder, value: Any, dtype: DType, like: Value) -> Value:
    """A constant with as many lanes as `like`."""
    return builder.splat(dtypes.constant(value, dtype), lanes_of(like.type))


def convert(builder: Builder, value: Value, source: DType, result: DType) -> Value:
    if source == result:
        return value
    type = vector_of(IR_TYPES[result], lanes_of(value.type))
    if isinstance(value, Constant) and isinstance(value.bits, int):
        number = dtypes.constant_value(value, source)
        if isinstance(number, float) or abs(number) <= 2**53:  # else a Python float would round it twice
            return dtypes.constant(number, result)
    if dtypes.is_half(source) and result != FLOAT32:
        return convert(builder, convert(builder, value, source, FLOAT32), FLOAT32, result)
    if source == BOOL:
        return builder.select(value, literal(builder, 1, result, value), literal(builder, 0, result, value))
    if result == BOOL:
        op = "FUnordNotEqual" if dtypes.is_float(source) else "INotEqual"
        return builder.test(op, value, literal(builder, 0, source, value))
    if dtypes.is_half(result) and source != FLOAT32:
        single = (
            round_to_odd(builder, value) if source == FLOAT64 else convert(builder, value, source, FLOAT32)
        )
        return convert(builder, single, FLOAT32, result)
    if dtypes.is_integer(source):
        if dtypes.is_integer(result):
            return builder.resize(value, type, signed=dtypes.is_signed(source))
        if source.itemsize < 4:
            return convert(builder, convert(builder, value, source, INT32), INT32, result)
        return builder.emit("ConvertSToF" if dtypes.is_signed(source) else "ConvertUToF", type, value)
    if result == FLOAT16 and isinstance(value, Instruction) and value.op == "CL.exp2":
        value = builder.apply("GLSL.Exp2", *value.operands)  # its error is far below that of the rounding
    if dtypes.is_float(result):
        return builder.emit("FConvert", type, value, decorations=EXACT)
    return _saturate(builder, value, source, result)


def round_to_odd(builder: Builder, double: Value) -> Value:
    """A float32 that rounds to a narrower float as `double` does: truncated, and made odd if inexact."""
    single = builder.emit("FConvert", types.F32, double)
    # Comparing magnitudes as integers keeps a driver from folding the conversion and its inverse away.
    back = builder.emit("FConvert", types.F64, single, decorations=EXACT)
    exact, rounded = (builder.bitcast(each, types.U64) for each in (double, back))
    bits = builder.bitcast(single, types.U32)
    truncated = builder.select(
        builder.test("UGreaterThan", rounded, exact), builder.apply("ISub", bits, 1), bits
    )
    inexact = builder.apply(
        "LogicalAnd", builder.test("INotEqual", rounded, exact), builder.test("FOrdEqual", single, single)
    )
    return builder.bitcast(builder.select(inexact, builder.apply("BitwiseOr", truncated, 1), bits), types.F32)


def _saturate(builder: Builder, value: Value, source: DType, result: DType) -> Value:
    least, most = dtypes.integer_range(result)
    wide = result if result.itemsize >= 4 else INT32
    # Both bounds are 0 or a power of two, so they are exact as floats. NaN fails every comparison.
    too_high = builder.test("FOrdGreaterThanEqual", value, literal(builder, most + 1, source, value))
    too_low = builder.test("FOrdLessThanEqual", value, literal(builder, least, source, value))
    outside = builder.apply(
        "LogicalOr", builder.apply("LogicalOr", too_high, too_low), builder.test("IsNan", value)
    )
    safe = builder.select(outside, literal(builder, 0, source, value), value)
    op = "ConvertFToS" if dtypes.is_signed(wide) else "ConvertFToU"
    converted = builder.emit(op, vector_of(IR_TYPES[wide], lanes_of(value.type)), safe)
    converted = builder.select(too_low, literal(builder, least, wide, value), converted)
    return convert(
        builder, builder.select(too_high, literal(builder, most, wide, value), converted), wide, result
    )
