"""Elementwise operators."""

import math
from functools import reduce
from typing import Any

import numpy as np

from caulk._graph import ops
from caulk._graph.tensor import Tensor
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
_VARIADIC = {"Sum": "add", "Min": "minimum", "Max": "maximum"}


def apply(call: Call, name: str, *operands: Any) -> Value:
    """Operands are values, or Python numbers."""
    arrays = [each for each in operands if not isinstance(each, int | float)]
    if on_host(*arrays) and hasattr(np, name) and not any(dtypes.is_half(each.dtype) for each in arrays):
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
    return ops.astype(ops.apply("erf", x), x.dtype)


@operator(*_VARIADIC)
def variadic(call: Call, *inputs: Value) -> Value:
    return reduce(lambda a, b: apply(call, _VARIADIC[call.node.op], a, b), inputs)


@operator("Mean")
def mean(call: Call, *inputs: Tensor) -> Tensor:
    return ops.astype(reduce(lambda a, b: a + b, map(ops.widened, inputs)) / len(inputs), inputs[0].dtype)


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
    if on_host(exponent) and exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (2, 3):
        square = apply(call, "multiply", base, base)
        return square if exponent.item() == 2 else apply(call, "multiply", square, base)
    if dtypes.is_integer(base.dtype) and dtypes.is_integer(exponent.dtype):
        return ops.apply("pow", call.tensor(base), call.tensor(exponent, base.dtype))
    return ops.astype(ops.apply("pow", call.tensor(base), call.tensor(exponent)), base.dtype)


@operator("IsInf")
def is_infinite(call: Call, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ops.apply("isinf", x) & ops.where(x > 0, bool(detect_positive), bool(detect_negative))


@operator("Clip")
def clip(call: Call, x: Value, min: Value, max: Value) -> Value:
    for name, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            x = apply(call, name, x, bound.item() if call.node.opset < 11 else bound)
    return x


@operator("Relu")
def relu(call: Call, x: Tensor) -> Tensor:
    return ops.apply("maximum", x, 0)


@operator("Softplus")
def softplus(call: Call, x: Tensor) -> Tensor:
    """Its function body overflows."""
    return ops.astype(ops.apply("logaddexp", ops.widened(x), 0.0), x.dtype)


@operator("Gelu")
def gelu(call: Call, x: Tensor, *, approximate: str = "none") -> Tensor:
    return ops.apply(chosen(approximate, none="gelu", tanh="gelu_tanh"), x)
