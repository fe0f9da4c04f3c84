"""The function that each elementwise operation applies, by its name in the Array API standard."""

import math
from typing import Any

from numpy import bool_

from caulk._lang.source import func
from caulk._lang.values import Number


@func
def identity(x: Number) -> Number:
    return x


@func
def add(a: Number, b: Number) -> Number:
    return a + b


@func
def subtract(a: Number, b: Number) -> Number:
    return a - b


@func
def multiply(a: Number, b: Number) -> Number:
    return a * b


@func
def divide(a: Number, b: Number) -> Number:
    return a / b


@func
def floor_divide(a: Number, b: Number) -> Number:
    return a // b


@func
def remainder(a: Number, b: Number) -> Number:
    return a % b


@func
def power(a: Number, b: Number) -> Number:
    return a**b


@func
def bitwise_and(a: Number, b: Number) -> Number:
    return a & b


@func
def bitwise_or(a: Number, b: Number) -> Number:
    return a | b


@func
def bitwise_xor(a: Number, b: Number) -> Number:
    return a ^ b


@func
def bitwise_left_shift(a: Number, b: Number) -> Number:
    return a << b


@func
def bitwise_right_shift(a: Number, b: Number) -> Number:
    return a >> b


@func
def bitwise_invert(x: Number) -> Number:
    return ~x


@func
def negative(x: Number) -> Number:
    return -x


@func
def less(a: Number, b: Number) -> Number:
    return a < b


@func
def less_equal(a: Number, b: Number) -> Number:
    return a <= b


@func
def greater(a: Number, b: Number) -> Number:
    return a > b


@func
def greater_equal(a: Number, b: Number) -> Number:
    return a >= b


@func
def equal(a: Number, b: Number) -> Number:
    return a == b


@func
def not_equal(a: Number, b: Number) -> Number:
    return a != b


@func
def where(condition: Number, yes: Number, no: Number) -> Number:
    return yes if bool_(condition) else no


def _by_name(*functions: Any) -> dict[str, Any]:
    return {function.__name__: function for function in functions}


# Each gives the promoted type of its operands.
ARITHMETIC = {
    **_by_name(add, subtract, multiply, floor_divide, remainder, negative, abs),
    **_by_name(bitwise_and, bitwise_or, bitwise_xor, bitwise_left_shift, bitwise_right_shift, bitwise_invert),
    "pow": power,
    "positive": identity,
    "minimum": min,
    "maximum": max,
}
# Each gives a float.
REAL = _by_name(
    divide, math.sqrt, math.exp, math.log, math.tanh, math.erf, math.sin, math.cos, math.floor, math.ceil
)
# Each gives a bool.
PREDICATES = _by_name(less, less_equal, greater, greater_equal, equal, not_equal, math.isnan)
