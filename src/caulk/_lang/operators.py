"""Python's operators on any two numbers: decides the type, then hands over to the typed or weak rules."""

import operator
from collections.abc import Callable
from typing import Any

from caulk._errors import CompileError
from caulk._ir.nodes import Constant, Value
from caulk._lang import dtypes, typed_ops, weak_ops
from caulk._lang.context import Context
from caulk._lang.convert import as_number, cast, default_dtype, weak_fits
from caulk._lang.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType
from caulk._lang.library import arithmetic
from caulk._lang.values import Host, Typed, WeakFloat, WeakInt, is_static, is_weak, is_weak_float
from caulk._lang.weak_ops import is_on_device

PYTHON_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_LONGEST_PRODUCT = 4  # a float power above this goes through pow, which is more accurate


def acts_weak(a: Any, b: Any) -> bool:
    """Whether the two compute as Python numbers. A bool does, beside a weak number that is not a bool."""
    if isinstance(a, Typed) and isinstance(b, Typed):
        return a.python_bool and b.python_bool
    if isinstance(b, Typed):
        a, b = b, a
    if not isinstance(a, Typed):
        return True
    return a.dtype == BOOL and (a.python_bool or type(b.value if isinstance(b, Host) else b) is not bool)


def common_dtype(context: Context, *numbers: Any) -> DType:
    typed = [number.dtype for number in numbers if isinstance(number, Typed)]
    weak = [number for number in numbers if not isinstance(number, Typed)]
    if all(dtype == BOOL for dtype in typed):
        typed += [default_dtype(context, number) for number in weak]
    dtype = typed[0]
    for other in typed[1:]:
        dtype = dtypes.promote(dtype, other)
    return FLOAT32 if not dtypes.is_float(dtype) and any(map(is_weak_float, weak)) else dtype


def cast_all(context: Context, numbers: Any, dtype: DType) -> list[Value]:
    """The numbers in one dtype, with scalars spread over the lanes of any vector among them."""
    typed = [cast(context, number, dtype) for number in numbers]
    lanes = max(each.lanes for each in typed)
    if any(each.lanes not in (1, lanes) for each in typed):
        raise CompileError("these vectors have different lengths")
    return [each.value if each.lanes == lanes else context.builder.splat(each.value, lanes) for each in typed]


def in_single_precision(context: Context, numbers: Any, dtype: DType, compute: Callable[..., Any]) -> Typed:
    """Computes with 16-bit floats as NumPy does: in float32, rounding the result."""
    widened = [cast(context, cast(context, number, dtype), FLOAT32) for number in numbers]
    result = compute(*widened)
    return cast(context, result, dtype) if result.dtype == FLOAT32 else result


def in_both_precisions(context: Context, numbers: Any, compute: Callable[..., Any]) -> Any:
    """Computes with weak floats, whose precision is settled only by what they later meet."""
    single, double = (
        compute(*(cast(context, each, dtype) for each in numbers)) for dtype in (FLOAT32, FLOAT64)
    )
    return WeakFloat(single.value, double.value) if single.dtype == FLOAT32 else single


def binary(context: Context, symbol: str, a: Any, b: Any) -> Any:
    """`symbol` is an arithmetic or bitwise operator, "min" or "max"."""
    if isinstance(a, tuple) and isinstance(b, tuple) and symbol == "+":
        return a + b
    if isinstance(a, tuple) and type(b) is int and symbol == "*":
        return a * b
    a, b = as_number(a), as_number(b)
    both_bools = all(isinstance(each, Typed) and each.dtype == BOOL for each in (a, b))
    if acts_weak(a, b) and not (both_bools and symbol in "&|^"):
        return _weak_binary(context, symbol, a, b)
    dtype = common_dtype(context, a, b)
    if symbol == "/":
        dtype = dtypes.float_for(dtype)
    if dtypes.is_half(dtype):
        if symbol == "**" and is_static(b):
            return in_single_precision(context, (a,), dtype, lambda x: binary(context, symbol, x, b))
        return in_single_precision(context, (a, b), dtype, lambda x, y: binary(context, symbol, x, y))
    if symbol == "**":
        return _power(context, a, b, dtypes.INT8 if dtype == BOOL else dtype)
    x, y = cast_all(context, (a, b), dtype)
    if symbol in ("//", "%") and dtypes.is_float(dtype):
        function = arithmetic.floor_divide if symbol == "//" else arithmetic.remainder
        return context.call(function, Typed(x, dtype), Typed(y, dtype))
    return Typed(
        typed_ops.arithmetic(context.builder, symbol, x, y, dtype), dtype, both_bools and acts_weak(a, b)
    )


def _weak_binary(context: Context, symbol: str, a: Any, b: Any) -> Any:
    if not any(is_on_device(each) or isinstance(each, Typed) for each in (a, b)):
        return weak_ops.before_launch(context, symbol, a, b)
    if symbol == "**" and is_static(b) and (is_weak_float(a) or is_weak_float(b) or b < 0):
        return in_both_precisions(context, (a,), lambda x: binary(context, symbol, x, b))
    if is_weak_float(a) or is_weak_float(b) or symbol == "/":
        return in_both_precisions(context, (a, b), lambda x, y: binary(context, symbol, x, y))
    if symbol != "**":
        return weak_ops.integer_arithmetic(context, symbol, a, b)
    if is_static(b):
        return _repeated_product(context, weak_ops.as_weak_int(context, a), b) if b else 1
    wide = context.call(arithmetic.integer_power, cast(context, a, INT64), cast(context, b, INT64))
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
    if not dtypes.is_float(dtype):
        return context.call(arithmetic.integer_power, base, cast(context, exponent, dtype))
    return Typed(context.builder.apply("CL.pow", *cast_all(context, (base, exponent), dtype)), dtype)


def _repeated_product(context: Context, base: Any, exponent: int) -> Any:
    if exponent == 1:
        return base
    half = _repeated_product(context, base, exponent // 2)
    square = binary(context, "*", half, half)
    return binary(context, "*", square, base) if exponent % 2 else square


def unary(context: Context, symbol: str, value: Any) -> Any:
    """`symbol` is -, ~ or "abs"."""
    value = as_number(value)
    if isinstance(value, Typed) and value.python_bool and symbol == "-":
        value = weak_ops.as_weak_int(context, value)
    if isinstance(value, Typed):
        if dtypes.is_half(value.dtype) and symbol != "~":
            return in_single_precision(context, (value,), value.dtype, lambda x: unary(context, symbol, x))
        return Typed(typed_ops.unary(context.builder, symbol, value.value, value.dtype), value.dtype)
    if symbol == "~":
        return binary(context, "^", value, -1)
    if isinstance(value, WeakFloat):
        return in_both_precisions(context, (value,), lambda x: unary(context, symbol, x))
    if isinstance(value, WeakInt):
        negated = binary(context, "-", 0, value)
        return (
            negated
            if symbol == "-"
            else weak_ops.narrowed(binary(context, "max", value, negated), ">=", (0, 0))
        )
    if isinstance(value, Host):
        return context.kernel.host.compute(f"{symbol}({{}})", value)
    return -value if symbol == "-" else abs(value)


def compare(context: Context, symbol: str, a: Any, b: Any) -> Any:
    a, b = as_number(a), as_number(b)
    if is_weak(a) and is_weak(b):
        if is_on_device(a) or is_on_device(b):
            return _settled(weak_ops.compare(context, symbol, a, b))
        if isinstance(a, Host) or isinstance(b, Host):
            return context.kernel.host.compute(f"{{}} {symbol} {{}}", a, b)
        return PYTHON_COMPARISONS[symbol](a, b)
    if is_weak(a):
        a, b, symbol = b, a, MIRRORED[symbol]
    dtype = common_dtype(context, a, b)
    if is_weak(b) and dtypes.is_integer(dtype) and not weak_fits(context, b, dtype):
        return _compare_out_of_range(context, symbol, a, b, dtype)
    x, y = cast_all(context, (a, b), dtype)
    return Typed(typed_ops.compare(context.builder, symbol, x, y, dtype), BOOL)


def _settled(result: Typed) -> Any:
    return bool(result.value.bits) if isinstance(result.value, Constant) else result


def _compare_out_of_range(context: Context, symbol: str, a: Typed, b: Any, dtype: DType) -> Any:
    if not isinstance(b, WeakInt):  # it lies wholly to one side, as it does of 0
        return cast(context, PYTHON_COMPARISONS[symbol](0, b.value if isinstance(b, Host) else b), BOOL)
    if dtype != UINT64:
        wider = dtypes.promote(dtype, default_dtype(context, b))
        return compare(context, symbol, cast(context, a, wider), cast(context, b, wider))
    as_unsigned = compare(context, symbol, a, cast(context, b, UINT64))
    is_negative = cast(context, compare(context, "<", b, 0), BOOL)
    if_negative = dtypes.constant(PYTHON_COMPARISONS[symbol](0, -1), BOOL)
    return Typed(context.builder.select(is_negative.value, if_negative, as_unsigned.value), BOOL)
