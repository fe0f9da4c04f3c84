"""Elementwise operators."""

from functools import reduce
from typing import Any

import numpy as np

from caulk._graph import ops
from caulk._graph.tensor import Tensor
from caulk._lang import dtypes
from caulk.onnx._operators.registry import Call, Value, element_dtype, on_host, operator

_DIRECT = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Neg": "negative",
    "Abs": "abs",
    "And": "bitwise_and",
    "Or": "bitwise_or",
    "Xor": "bitwise_xor",
    "Not": "bitwise_invert",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "Floor": "floor",
    "Ceil": "ceil",
    "Sqrt": "sqrt",
    "Exp": "exp",
    "Log": "log",
    "Tanh": "tanh",
    "Erf": "erf",
    "Sin": "sin",
    "Cos": "cos",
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


@operator(*_VARIADIC)
def variadic(call: Call, *inputs: Value) -> Value:
    return reduce(lambda a, b: apply(call, _VARIADIC[call.node.op], a, b), inputs)


@operator("Where")
def where(call: Call, condition: Value, yes: Value, no: Value) -> Value:
    if on_host(condition, yes, no):
        return np.where(condition, yes, no)
    return ops.where(*map(call.tensor, (condition, yes, no)))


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


@operator("Reciprocal")
def reciprocal(call: Call, x: Value) -> Value:
    return apply(call, "divide", 1, x)


@operator("Pow")
def power(call: Call, base: Value, exponent: Value) -> Value:
    if on_host(exponent) and exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (2, 3):
        square = apply(call, "multiply", base, base)
        return square if exponent.item() == 2 else apply(call, "multiply", square, base)
    return ops.astype(ops.apply("pow", call.tensor(base), call.tensor(exponent)), base.dtype)


@operator("Clip")
def clip(call: Call, x: Value, least: Value = None, most: Value = None) -> Value:
    for name, bound in (("maximum", call.get("min", least)), ("minimum", call.get("max", most))):
        x = x if bound is None else apply(call, name, x, bound)
    return x


@operator("Cast", "CastLike")
def cast(call: Call, x: Value, like: Value = None) -> Value:
    dtype = element_dtype(call["to"]) if like is None else like.dtype
    if not on_host(x):
        return ops.astype(call.tensor(x), dtype)
    with np.errstate(all="ignore"):
        return x.astype(dtype)


@operator("Relu")
def relu(call: Call, x: Value) -> Tensor:
    return ops.apply("maximum", call.tensor(x), 0)
