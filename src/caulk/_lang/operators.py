"""Python's operators on any two numbers: decides the type, then hands over to the typed or weak rules."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from caulk._errors import CompileError
from caulk._ir.nodes import Value
from caulk._lang import dtypes, methods, records, routines, typed_ops, weak_ops
from caulk._lang.complex_numbers import arithmetic as complex_arithmetic
from caulk._lang.complex_numbers.parts import from_parts
from caulk._lang.context import Context
from caulk._lang.convert import as_number, as_weak_floats, cast, default_dtype, to_typed, weak_fits
from caulk._lang.dtypes import BOOL, FLOAT32, INT64, UINT64, DType
from caulk._lang.reports import report_fault
from caulk._lang.symbols import BINARY, UNARY
from caulk._lang.values import (
    Host,
    Typed,
    WeakFloat,
    WeakInt,
    at_launch,
    describe,
    is_complex,
    is_static,
    is_weak,
    is_weak_float,
)
from caulk._lang.vectors import as_small, broadcast, is_small, product
from caulk._lang.weak_ops import is_on_device

_DIVISIONS = ("//", "%", ">>")  # which an operand's high bits reach the low bits of
_LONGEST_PRODUCT = 4  # a float power above this goes through pow, which is more accurate


def _acts_weak(a: Any, b: Any) -> bool:
    """Whether the two compute as Python numbers. A bool does, beside a weak number that is not a bool."""
    if isinstance(a, Typed) and isinstance(b, Typed):
        return a.python_bool and b.python_bool
    if isinstance(b, Typed):
        a, b = b, a
    if not isinstance(a, Typed):
        return True
    return a.dtype == BOOL and (a.python_bool or type(at_launch(b)) is not bool)


def common_dtype(context: Context, *numbers: Any) -> DType:
    typed = [number.dtype for number in numbers if isinstance(number, Typed)]
    if len(typed) == len(numbers):
        return reduce(dtypes.promote, typed)
    weak = [number for number in numbers if not isinstance(number, Typed)]
    if all(dtype == BOOL for dtype in typed):
        typed += [default_dtype(context, number) for number in weak]
    dtype = reduce(dtypes.promote, typed)
    if not dtypes.is_float(dtype) and any(map(is_weak_float, weak)):
        dtype = FLOAT32
    return reduce(
        dtypes.promote, (each.variable.widest for each in weak if isinstance(each, WeakFloat)), dtype
    )


def cast_all(context: Context, numbers: Any, dtype: DType) -> list[Value]:
    """The numbers in one dtype, with scalars spread over the lanes of any vector among them."""
    typed = [cast(context, number, dtype) for number in numbers]
    if len(lengths := {each.lanes for each in typed}) == 1:
        return [each.value for each in typed]
    if len(lengths - {1}) > 1:
        raise CompileError("these vectors have different lengths")
    lanes = max(lengths)
    return [each.value if each.lanes == lanes else context.builder.splat(each.value, lanes) for each in typed]


def in_single_precision(context: Context, numbers: Any, dtype: DType, compute: Callable[..., Any]) -> Typed:
    """Computes with 16-bit floats as NumPy does: in float32, rounding the result."""
    widened = [cast(context, cast(context, number, dtype), FLOAT32) for number in numbers]
    result = compute(*widened)
    return cast(context, result, dtype) if result.dtype == FLOAT32 else result


def _stays_weak(numbers: Any) -> bool:
    """Whether there is a weak float among the numbers, and no float or vector to give it a type."""
    return any(map(is_weak_float, numbers)) and not any(
        dtypes.is_float(each.dtype) or each.lanes > 1 for each in numbers if isinstance(each, Typed)
    )


def on_floats(context: Context, numbers: Any, compute: Callable[..., Typed]) -> Any:
    """Brings the numbers to one float type of at least 32 bits for `compute`."""
    typed = [each for each in numbers if isinstance(each, Typed)]
    if not typed or _stays_weak(numbers):
        return as_weak_floats(context, numbers, compute)
    common = common_dtype(context, *numbers)
    dtype = dtypes.float_for(common)
    if dtype == FLOAT32 != common and all(each.lanes == 1 for each in typed):
        return _at_least_float32(context, as_weak_floats(context, numbers, compute))
    if dtypes.is_half(dtype):
        return in_single_precision(context, numbers, dtype, compute)
    return compute(*(Typed(value, dtype) for value in cast_all(context, numbers, dtype)))


def across_items(context: Context, number: Any, combine: Callable[[Typed], Typed]) -> Any:
    """For an operation on a group or a subgroup, which needs a type, and through which a float stays weak."""
    number = as_number(number)
    if is_weak_float(number):
        return _at_least_float32(context, as_weak_floats(context, (number,), combine))
    return combine(to_typed(context, number))


def part_by_part(context: Context, value: Any, apply: Callable[[Any], Any]) -> Any:
    """For an operation that is linear, such as a sum or a move, and so extends to values with parts."""
    if is_small(value):
        return broadcast(partial(part_by_part, context, apply=apply), value)
    return from_parts(context, apply(value.real), apply(value.imag)) if is_complex(value) else apply(value)


def _at_least_float32(context: Context, result: Any) -> Any:
    """Makes a weak float act as a float32 unless it meets a float64."""
    if isinstance(result, WeakFloat):
        context.inference.meet(result.variable, FLOAT32)
    return result


def binary(context: Context, symbol: str, a: Any, b: Any) -> Any:
    """`symbol` is an arithmetic or bitwise operator, "min" or "max"."""
    if is_weak(a) and is_weak(b) and symbol != "@":
        return _weak_binary(context, symbol, a, b)
    if is_small(a) or is_small(b):
        return _on_vectors(context, symbol, a, b)
    if isinstance(a, tuple) or isinstance(b, tuple):
        return _on_tuples(context, symbol, a, b)
    if symbol == "@":
        raise CompileError(
            "`@` is not supported in a kernel, except for vectors, matrices, tiles and named tuples"
        )
    if is_complex(a) or is_complex(b):
        return complex_arithmetic.operate(context, symbol, a, b)
    a, b = as_number(a), as_number(b)
    both_bools = isinstance(a, Typed) and isinstance(b, Typed) and a.dtype == BOOL == b.dtype
    if (_acts_weak(a, b) and not (both_bools and symbol in "&|^")) or _stays_weak((a, b)):
        return _weak_binary(context, symbol, a, b)
    dtype = common_dtype(context, a, b)
    if symbol == "/" and not dtypes.is_float(dtype):
        return on_floats(context, (a, b), lambda x, y: binary(context, symbol, x, y))
    if (counter := _may_not_fit(context, (a, b), dtype)) is not None:
        if symbol in ("min", "max") and dtype != UINT64:
            return _extreme(context, symbol, a, b, dtype)
        if counter.dtype is None and (dtype.itemsize < 4 or (context.kernel.debug and symbol in _DIVISIONS)):
            _require_fit(context, counter, dtype)
    if dtypes.is_half(dtype):
        if symbol == "**" and is_static(b):
            return in_single_precision(context, (a,), dtype, lambda x: binary(context, symbol, x, b))
        return in_single_precision(context, (a, b), dtype, lambda x, y: binary(context, symbol, x, y))
    if symbol == "**":
        return _power(context, a, b, dtypes.INT8 if dtype == BOOL else dtype)
    x, y = cast_all(context, (a, b), dtype)
    if symbol in ("//", "%") and dtypes.is_float(dtype):
        function = routines.floor_divide if symbol == "//" else routines.remainder
        return context.call(function, Typed(x, dtype), Typed(y, dtype))
    return Typed(
        typed_ops.arithmetic(context.builder, symbol, x, y, dtype), dtype, both_bools and _acts_weak(a, b)
    )


def _on_vectors(context: Context, symbol: str, a: Any, b: Any) -> Any:
    """A named tuple's own operator comes first."""
    if symbol in BINARY:
        name = BINARY[symbol].method
        attempt = ("r" + name, b, a) if is_small(a) else (name, a, b)
        if not is_small(attempt[1]) and (result := methods.operate(context, *attempt)) is not NotImplemented:
            return result
    if symbol == "@":
        return context.call(product, as_small(a), as_small(b))
    if symbol == "divmod":
        return tuple(_on_vectors(context, each, a, b) for each in ("//", "%"))
    return broadcast(partial(binary, context, symbol), a, b)


def _on_tuples(context: Context, symbol: str, a: Any, b: Any) -> Any:
    if symbol in BINARY:
        name = BINARY[symbol].method
        if (result := methods.operate_on_either(context, name, "r" + name, a, b)) is not NotImplemented:
            return result
        if isinstance(a, tuple) and records.own_operator(a, name) is None:
            if isinstance(b, tuple) and symbol == "+":
                return records.fields_of(a) + records.fields_of(b)
            if type(b) is int and symbol == "*":
                return records.fields_of(a) * b
    raise CompileError(
        f"a number is needed here: {symbol} is not defined for {describe(a)} and {describe(b)}"
    )


def _may_not_fit(context: Context, numbers: Any, dtype: DType) -> WeakInt | None:
    """The weak int that an integer type may be too narrow for. The library knows that its counters fit."""
    if context.in_library or not dtypes.is_integer(dtype):
        return None
    return next((x for x in numbers if isinstance(x, WeakInt) and not weak_fits(context, x, dtype)), None)


def _extreme(context: Context, symbol: str, a: Any, b: Any, dtype: DType) -> Any:
    """A choice, like one between paths: it stays weak unless it is sure to fit."""
    result = weak_ops.integer_arithmetic(context, symbol, a, b)
    return cast(context, result, dtype) if weak_fits(context, result, dtype) else replace(result, dtype=dtype)


def _require_fit(context: Context, number: WeakInt, dtype: DType) -> None:
    least, most = dtypes.integer_range(dtype)
    for symbol, bound, is_possible in ("<", least, number.least < least), (">", most, number.most > most):
        if is_possible:
            with context.builder.when(weak_ops.compare(context, symbol, number, bound)):
                report_fault(context, [(number, ""), f" does not fit in {dtype}; convert one operand"])


def _weak_binary(context: Context, symbol: str, a: Any, b: Any) -> Any:
    if not is_on_device(a) and not is_on_device(b):
        return weak_ops.before_launch(context, symbol, a, b)
    if symbol == "**" and is_static(b) and (is_weak_float(a) or is_weak_float(b) or b < 0):
        return as_weak_floats(context, (a,), lambda x: binary(context, symbol, x, b))
    if is_weak_float(a) or is_weak_float(b) or symbol == "/":
        return as_weak_floats(context, (a, b), lambda x, y: binary(context, symbol, x, y))
    if symbol != "**":
        return weak_ops.integer_arithmetic(context, symbol, a, b)
    if is_static(b):
        return _repeated_product(context, weak_ops.as_weak_int(context, a), b) if b else 1
    wide = context.call(routines.integer_power, cast(context, a, INT64), cast(context, b, INT64))
    return weak_ops.weak_int(context.builder, wide.value, *weak_ops.INT64_RANGE)


def _power(context: Context, base: Any, exponent: Any, dtype: DType) -> Any:
    base = cast(context, base, dtype)
    if is_static(exponent):
        if exponent == 0:
            return cast(context, 1, dtype)
        if exponent < 0 and not dtypes.is_float(dtype):
            raise CompileError(
                "an integer cannot be raised to a negative power", hint="Make the base a float."
            )
        if exponent in range(1, _LONGEST_PRODUCT + 1) or not dtypes.is_float(dtype):
            return _repeated_product(context, base, int(exponent))
        if exponent == -1:
            return binary(context, "/", 1, base)
        if exponent == 0.5:
            return Typed(context.builder.apply("GLSL.Sqrt", base.value), dtype)
        if exponent == -0.5:
            return reciprocal_root(context, base)
        if abs(exponent) == 1.5:
            cube_of_root = binary(context, "*", base, _power(context, base, 0.5, dtype))
            return cube_of_root if exponent > 0 else binary(context, "/", 1, cube_of_root)
    if not dtypes.is_float(dtype):
        return context.call(routines.integer_power, base, cast(context, exponent, dtype))
    return Typed(context.builder.apply("CL.pow", *cast_all(context, (base, exponent), dtype)), dtype)


def reciprocal_root(context: Context, x: Typed) -> Any:
    """Of a float32 or a float64. Vulkan's instruction need not be more accurate than float32."""
    if x.dtype == FLOAT32:
        return Typed(context.builder.apply("GLSL.InverseSqrt", x.value), FLOAT32)
    return binary(context, "/", 1, _power(context, x, 0.5, x.dtype))


def _repeated_product(context: Context, base: Any, exponent: int) -> Any:
    if exponent == 1:
        return base
    half = _repeated_product(context, base, exponent // 2)
    square = binary(context, "*", half, half)
    return binary(context, "*", square, base) if exponent % 2 else square


def unary(context: Context, symbol: str, value: Any) -> Any:
    """`symbol` is +, -, ~ or "abs"."""
    if is_small(value):
        return broadcast(partial(unary, context, symbol), value)
    if (result := methods.operate(context, UNARY[symbol].method, value)) is not NotImplemented:
        return result
    if is_complex(value):
        return complex_arithmetic.operate(context, symbol, value)
    value = as_number(value)
    if symbol == "+":
        return value
    if isinstance(value, Typed) and value.python_bool and symbol == "-":
        value = weak_ops.as_weak_int(context, value)
    if isinstance(value, Typed):
        if dtypes.is_half(value.dtype) and symbol != "~":
            return in_single_precision(context, (value,), value.dtype, lambda x: unary(context, symbol, x))
        return Typed(typed_ops.unary(context.builder, symbol, value.value, value.dtype), value.dtype)
    if symbol == "~":
        return binary(context, "^", value, -1)
    if isinstance(value, WeakFloat):
        return as_weak_floats(context, (value,), lambda x: unary(context, symbol, x))
    if isinstance(value, WeakInt):
        negated = binary(context, "-", 0, value)
        return (
            negated
            if symbol == "-"
            else weak_ops.narrowed(binary(context, "max", value, negated), ">=", (0, 0))
        )
    if isinstance(value, Host):
        return context.kernel.host.compute(f"{symbol}({{}})", value)
    return UNARY[symbol].function(value)
