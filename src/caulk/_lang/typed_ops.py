"""Operators on values of one dtype. Everything that SPIR-V or C leaves undefined is defined here, once."""

from caulk._errors import CompileError
from caulk._ir.builder import EXACT, Builder
from caulk._ir.nodes import Constant, Value
from caulk._ir.types import width_of
from caulk._lang import dtypes
from caulk._lang.convert import convert
from caulk._lang.dtypes import BOOL, FLOAT32, DType

_ORDERS = {"<": "LessThan", "<=": "LessThanEqual", ">": "GreaterThan", ">=": "GreaterThanEqual"}
_BITWISE = {"&": "BitwiseAnd", "|": "BitwiseOr", "^": "BitwiseXor"}
_ON_FLOATS = {"+": "FAdd", "-": "FSub", "*": "FMul", "/": "FDiv"}
_ON_BOOLS = {
    **dict.fromkeys(("&", "*", "min"), "LogicalAnd"),
    **dict.fromkeys(("|", "+", "max"), "LogicalOr"),
    "^": "LogicalNotEqual",
}


def compare(builder: Builder, symbol: str, a: Value, b: Value, dtype: DType) -> Value:
    if dtype == BOOL or dtypes.is_half(dtype):
        wider = dtypes.UINT32 if dtype == BOOL else FLOAT32
        return compare(
            builder, symbol, convert(builder, a, dtype, wider), convert(builder, b, dtype, wider), wider
        )
    if dtypes.is_float(dtype):
        op = {"==": "FOrdEqual", "!=": "FUnordNotEqual"}.get(symbol) or "FOrd" + _ORDERS[symbol]
    else:
        sign = "S" if dtypes.is_signed(dtype) else "U"
        op = {"==": "IEqual", "!=": "INotEqual"}.get(symbol) or sign + _ORDERS[symbol]
    return builder.test(op, a, b)


def arithmetic(builder: Builder, symbol: str, a: Value, b: Value, dtype: DType) -> Value:
    """`symbol` is an operator, "min" or "max". Floats are float32 or float64 here."""
    if dtype == BOOL:
        if symbol not in _ON_BOOLS:
            raise CompileError(f"{symbol} is not defined for two bools", hint="Convert one with ck.int32(…).")
        return builder.apply(_ON_BOOLS[symbol], a, b)
    if symbol in ("min", "max"):
        keep_first = compare(builder, "<" if symbol == "min" else ">", a, b, dtype)
        if dtypes.is_float(dtype):
            keep_first = builder.apply("LogicalOr", keep_first, builder.test("IsNan", a))
        return builder.select(keep_first, a, b)
    if dtypes.is_float(dtype):
        if symbol not in _ON_FLOATS:
            raise CompileError(f"{symbol} needs integers, not {dtype}")
        return builder.emit(_ON_FLOATS[symbol], a.type, a, b, decorations=EXACT)
    if symbol == "+":
        return builder.add(a, b)
    if symbol == "-":
        return (
            builder.add(a, builder.apply("SNegate", b))
            if isinstance(b, Constant)
            else builder.apply("ISub", a, b)
        )
    if symbol == "*":
        return builder.multiply(a, b)
    if symbol in _BITWISE:
        return builder.apply(_BITWISE[symbol], a, b)
    if symbol in ("<<", ">>"):
        return _shift(builder, symbol, a, b, dtypes.is_signed(dtype))
    return _floor_division(builder, a, b, dtypes.is_signed(dtype))[symbol == "%"]


def _shift(builder: Builder, symbol: str, value: Value, count: Value, signed: bool) -> Value:
    last = width_of(value.type) - 1
    in_range = builder.test("ULessThanEqual", count, last)
    if symbol == ">>" and signed:
        return builder.apply("ShiftRightArithmetic", value, builder.select(in_range, count, last))
    op = "ShiftLeftLogical" if symbol == "<<" else "ShiftRightLogical"
    return builder.select(in_range, builder.apply(op, value, builder.apply("BitwiseAnd", count, last)), 0)


def _floor_division(builder: Builder, a: Value, b: Value, signed: bool) -> tuple[Value, Value]:
    """The quotient and the remainder, from one unsigned division, which cannot trap or overflow."""
    last = width_of(a.type) - 1
    positive = (b.signed if signed else b.bits) if isinstance(b, Constant) else 0
    if positive > 0 and positive & (positive - 1) == 0:
        shift = "ShiftRightArithmetic" if signed else "ShiftRightLogical"
        return builder.apply(shift, a, positive.bit_length() - 1), builder.apply(
            "BitwiseAnd", a, positive - 1
        )
    defined = builder.test("INotEqual", b, 0)
    divisor = builder.select(defined, b, 1)
    if not signed:
        quotient = builder.apply("UDiv", a, divisor)
    else:
        # Negate both if the divisor is negative. Then a negative dividend n gives ~(~n / divisor).
        flip = builder.test("SLessThan", divisor, 0)
        dividend = builder.select(flip, builder.apply("SNegate", a), a)
        magnitude = builder.select(flip, builder.apply("SNegate", divisor), divisor)
        sign = builder.apply("ShiftRightArithmetic", dividend, last)
        # The most negative value is its own negation, but stands for a positive number once flipped.
        sign = builder.select(flip, builder.apply("BitwiseAnd", sign, _sign_of_not(builder, a, last)), sign)
        quotient = builder.apply("UDiv", builder.apply("BitwiseXor", dividend, sign), magnitude)
        quotient = builder.apply("BitwiseXor", quotient, sign)
    remainder = builder.apply("ISub", a, builder.apply("IMul", quotient, divisor))
    return builder.select(defined, quotient, 0), remainder


def _sign_of_not(builder: Builder, value: Value, last: int) -> Value:
    return builder.apply("ShiftRightArithmetic", builder.apply("Not", value), last)


def unary(builder: Builder, symbol: str, value: Value, dtype: DType) -> Value:
    """`symbol` is -, ~ or "abs"."""
    if symbol == "~":
        if dtypes.is_float(dtype):
            raise CompileError(f"~ needs an integer, not {dtype}")
        return builder.apply("LogicalNot" if dtype == BOOL else "Not", value)
    if dtypes.is_float(dtype):
        return builder.apply("FNegate" if symbol == "-" else "GLSL.FAbs", value)
    if symbol == "-":
        if dtype == BOOL:
            raise CompileError(
                "- is not defined for a bool", hint="Use `not`, or convert it with ck.int32(…)."
            )
        return builder.apply("SNegate", value)
    if not dtypes.is_signed(dtype):
        return value
    if dtype.itemsize < 4:  # NVIDIA's compiler takes the narrow abs of the least number to be positive
        negative = builder.apply(
            "BitwiseAnd", value, builder.apply("ShiftRightArithmetic", value, 8 * dtype.itemsize - 1)
        )
        return builder.apply("ISub", value, builder.apply("ShiftLeftLogical", negative, 1))
    return builder.select(builder.test("SLessThan", value, 0), builder.apply("SNegate", value), value)
