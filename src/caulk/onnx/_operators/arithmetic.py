"""Elementwise operators."""

import math
from functools import reduce
from typing import Any

import numpy as np

from caulk._graph.builder import Tensor, ops
from caulk._lang import dtypes
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk.onnx._operators.registry import Call, chosen, operator
from caulk.onnx._values import Value, on_host

_SAME_NAMES = """Add Abs Equal Less Greater IsNaN Floor Ceil Round Sign Sqrt Exp Expm1 Log Log1p Sigmoid
    Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Reciprocal"""
_DIRECT = {
    **{name: name.lower() for name in _SAME_NAMES.split()},
    "Sub": "subtract",
    "Mul": "multiply",
    "Neg": "negative",
    **dict.fromkeys(("And", "BitwiseAnd"), "bitwise_and"),
    **dict.fromkeys(("Or", "BitwiseOr"), "bitwise_or"),
    **dict.fromkeys(("Xor", "BitwiseXor"), "bitwise_xor"),
    **dict.fromkeys(("Not", "BitwiseNot"), "bitwise_invert"),
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal",
}
_VARIADIC = {"Min": "minimum", "Max": "maximum"}
_ROUNDED_ALIKE = {"sqrt", "divide"}  # by NumPy, in float16; exporters work out attention's scale with them
_GREATEST_EXPONENT = 1 << 30


def apply(call: Call, name: str, *operands: Any) -> Value:
    """Operands are values, or Python numbers."""
    arrays = [each for each in operands if not isinstance(each, int | float)]
    is_exact = name in _ROUNDED_ALIKE and all(each.dtype == dtypes.FLOAT16 for each in arrays)
    if (
        on_host(*arrays)
        and hasattr(np, name)
        and (is_exact or not any(dtypes.is_half(x.dtype) for x in arrays))
    ):
        with np.errstate(all="ignore"):
            return np.asarray(getattr(np, name)(*operands))
    return ops.apply(
        name, *(each if isinstance(each, int | float) else call.tensor(each) for each in operands)
    )


@operator(*_DIRECT)
def direct(call: Call, *inputs: Value) -> Value:
    return apply(call, _DIRECT[call.node.op], *inputs)


@operator("Erf")
def error_function(call: Call, x: Tensor) -> Tensor:
    real = x if dtypes.is_float(x.dtype) else ops.astype(x, dtypes.FLOAT32)  # older opsets allow integers
    return ops.astype(ops.apply("erf", real), x.dtype)


@operator(*_VARIADIC)
def variadic(call: Call, *inputs: Value) -> Value:
    return reduce(lambda a, b: apply(call, _VARIADIC[call.node.op], a, b), inputs)


@operator("Sum", "Mean")
def total(call: Call, *inputs: Tensor) -> Tensor:
    result = reduce(lambda a, b: a + b, map(ops.widened, inputs))
    return ops.astype(result if call.node.op == "Sum" else result / len(inputs), inputs[0].dtype)


@operator("Where")
def where(call: Call, condition: Value, yes: Value, no: Value) -> Value:
    if on_host(condition, yes, no):
        return np.where(condition, yes, no)

    def choice() -> Tensor:
        return ops.where(*map(call.tensor, (condition, yes, no)))

    if isinstance(condition, Tensor) and on_host(yes, no):  # such as a mask that each layer makes additive
        return call.trace.shared((condition, *((x.dtype, x.shape, x.tobytes()) for x in (yes, no))), choice)
    return choice()


@operator("Div")
def divide(call: Call, a: Value, b: Value) -> Value:
    if dtypes.is_float(a.dtype):
        return apply(call, "divide", a, b)
    floor = apply(call, "floor_divide", a, b)  # integers round towards zero instead
    if not dtypes.is_signed(a.dtype):
        return floor
    is_inexact = apply(call, "not_equal", apply(call, "remainder", a, b), 0)
    rounded_away = apply(call, "bitwise_and", apply(call, "less", floor, 0), is_inexact)
    return where(call, rounded_away, apply(call, "add", floor, 1), floor)


@func
def _float_remainder(a: Number, b: Number) -> Number:
    return math.fmod(a, b)


@operator("Mod")
def modulo(call: Call, a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not fmod:
        return apply(call, "remainder", a, b)
    if dtypes.is_float(a.dtype):
        return ops.map_elements(_float_remainder, a.dtype, call.tensor(a), call.tensor(b))
    return apply(call, "subtract", a, apply(call, "multiply", divide(call, a, b), b))


@operator("BitShift")
def shift(call: Call, x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    return ops.apply(chosen(direction, LEFT="bitwise_left_shift", RIGHT="bitwise_right_shift"), x, amount)


@operator("Pow")
def power(call: Call, base: Value, exponent: Value) -> Value:
    """The exponent may be of any type. The result has the base's."""
    if on_host(exponent) and exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (2, 3):
        square = apply(call, "multiply", base, base)
        return square if exponent.item() == 2 else apply(call, "multiply", square, base)
    x, y = call.tensor(base), call.tensor(exponent)
    if dtypes.is_integer(y.dtype):
        return _integer_power(x, y) if dtypes.is_integer(x.dtype) else _whole_power(x, y)
    if dtypes.is_float(x.dtype):
        return ops.astype(ops.apply("pow", x, y), x.dtype)
    y = ops.widened(y)
    is_whole = ops.apply("equal", ops.apply("floor", y), y) & (ops.apply("abs", y) < _GREATEST_EXPONENT)
    exact = _integer_power(x, ops.astype(y, dtypes.INT32))
    if call.host(ops.reduce_axes("minimum", is_whole)).item():  # an emulated float64 power is slow to compile
        return exact
    return ops.where(is_whole, exact, ops.astype(ops.apply("pow", ops.astype(x, dtypes.FLOAT64), y), x.dtype))


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    """Of an exponent that is negative, or too large for the base's type, only the sign and parity matter."""
    if not np.can_cast(y.dtype, x.dtype):
        y = ops.where(y > _GREATEST_EXPONENT, (y & 1) + _GREATEST_EXPONENT, y)
        y = ops.where(y < 0, y | -2, y) if dtypes.is_signed(y.dtype) else y
    return ops.apply("pow", x, ops.astype(y, x.dtype))


def _whole_power(x: Tensor, y: Tensor) -> Tensor:
    """The sign comes from the exponent as an integer, because a large one is even as a float."""
    wide = ops.widened(x)
    size = ops.apply("pow", ops.apply("abs", wide), ops.astype(y, wide.dtype))
    return ops.astype(ops.where(y & 1 > 0, ops.apply("copysign", size, wide), size), x.dtype)


@operator("IsInf")
def is_infinite(call: Call, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ops.apply("isinf", x) & ops.where(x > 0, bool(detect_positive), bool(detect_negative))


@operator("Clip")
def clip(call: Call, x: Value, min: Value, max: Value) -> Value:
    for name, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            x = apply(call, name, x, bound.item() if call.node.opset < 11 else bound)
    return x
