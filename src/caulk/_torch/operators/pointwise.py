"""Operators that work element by element."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from caulk._graph.builder import Tensor, ops
from caulk._lang import dtypes
from caulk._lang.dtypes import BOOL, COMPLEX128
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._torch.elementwise import as_operand, common_dtype, computed, converted, in_memory_order, widened
from caulk._torch.private import aten
from caulk._torch.rules import Result, lowers

_SAME_NAMES = """
    acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh erf
    exp expm1 floor floor_divide hypot log log10 log1p log2 logaddexp maximum minimum reciprocal remainder
    rsqrt sigmoid sin sinh sqrt tan tanh trunc
"""
_ARITHMETIC = {name: name for name in _SAME_NAMES.split()} | {
    "neg": "negative",
    "mul": "multiply",
    "bitwise_not": "bitwise_invert",
    "bitwise_left_shift": "bitwise_left_shift",
    "bitwise_right_shift": "bitwise_right_shift",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_TESTS = "isnan", "isinf", "signbit", "logical_and", "logical_or", "logical_xor", "logical_not"


def _arithmetic(build: Callable[..., Tensor], result: Result, *operands: Any) -> Tensor:
    return computed(build, result.dtype, *operands)


def _comparison(name: str, result: Result, a: Any, b: Any) -> Tensor:
    dtype = common_dtype(a, b)
    rounded = (converted(as_operand(each, dtype), dtype) for each in (a, b))
    return in_memory_order(partial(ops.apply, name), *rounded)


def _test(name: str, result: Result, *operands: Tensor) -> Tensor:
    return in_memory_order(partial(ops.apply, name), *operands)


for _theirs, _ours in _ARITHMETIC.items():
    lowers(getattr(aten, _theirs), binds=True)(partial(_arithmetic, partial(ops.apply, _ours)))
for _theirs, _ours in _COMPARISONS.items():
    lowers(getattr(aten, _theirs), binds=True)(partial(_comparison, _ours))
for _ours in _TESTS:
    lowers(getattr(aten, _ours))(partial(_test, _ours))
lowers(aten.round.default)(partial(_arithmetic, partial(ops.apply, "round")))
lowers(aten.relu)(partial(_arithmetic, lambda x: ops.apply("maximum", x, 0)))


def _scaled(x: Tensor, factor: Tensor) -> Tensor:
    return x if ops.known_value(factor) == 1 else x * factor


@lowers(aten.add, binds=True)
def _add(result: Result, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return computed(lambda x, y, factor: x + _scaled(y, factor), result.dtype, a, b, alpha)


@lowers(aten.sub, binds=True)
def _subtract(result: Result, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return computed(lambda x, y, factor: x - _scaled(y, factor), result.dtype, a, b, alpha)


@lowers(aten.rsub, binds=True)
def _subtract_from(result: Result, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return _subtract(result, b, a, alpha)


@func
def _truncated_remainder(a: Number, b: Number) -> Number:
    if dtypes.is_float(a.dtype):
        return math.fmod(a, b)
    rest = a % b
    return rest - b if (rest != 0) & ((a < 0) != (b < 0)) else rest


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    return ops.map_elements(_truncated_remainder, a.dtype, a, b)


def _truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    return ops.apply("trunc", a / b) if dtypes.is_float(a.dtype) else (a - _fmod(a, b)) // b


lowers(aten.fmod, binds=True)(partial(_arithmetic, _fmod))


@lowers(aten.div, binds=True)
def _divide(result: Result, a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode and dtypes.is_complex(result.dtype):
        raise NotImplementedError("a complex quotient cannot be rounded")
    ways = {None: Tensor.__truediv__, "floor": Tensor.__floordiv__, "trunc": _truncated_quotient}
    return computed(ways[rounding_mode], result.dtype, a, b)


_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: partial(ops.apply, "sqrt"),
    -0.5: partial(ops.apply, "rsqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers(aten.pow)
def _power(result: Result, base: Any, exponent: Any) -> Tensor:
    if not isinstance(exponent, Tensor):
        if not dtypes.is_inexact(result.dtype) and exponent < 0:
            raise RuntimeError("Integers to negative integer powers are not allowed.")
        if exponent in _POWERS:
            return computed(_POWERS[exponent], result.dtype, base)
    dtype = (
        COMPLEX128 if dtypes.is_complex(result.dtype) else result.dtype
    )  # the angle has few digits to spare
    return computed(partial(ops.apply, "pow"), dtype, base, exponent)


@lowers(aten.abs)
def _size(result: Result, x: Tensor) -> Tensor:
    return computed(partial(ops.apply, "abs"), x.dtype, x)


@lowers(aten.sign, aten.sgn)
def _sign(result: Result, x: Tensor) -> Tensor:
    """That of a NaN is 0."""
    if result.dtype == BOOL:
        return x
    if dtypes.is_complex(x.dtype):
        return in_memory_order(partial(ops.apply, "sign"), x)
    return computed(lambda x: ops.astype(x > 0, x.dtype) - ops.astype(x < 0, x.dtype), result.dtype, x)


@lowers(aten.where.self)
def _where(result: Result, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return in_memory_order(ops.where, condition, converted(yes, result.dtype), converted(no, result.dtype))


@lowers(aten.masked_fill, binds=True)
def _masked_fill(result: Result, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    fill = converted(as_operand(value, result.dtype), result.dtype)
    return in_memory_order(lambda x, mask, fill: ops.where(mask, fill, x), x, mask, fill)


@lowers(aten.clamp, binds=True)
def _clamp(result: Result, x: Tensor, least: Any = None, most: Any = None) -> Tensor:
    for name, bound in (("maximum", least), ("minimum", most)):
        x = x if bound is None else computed(partial(ops.apply, name), result.dtype, x, bound)
    return x


@lowers(aten.addcmul, binds=True)
def _add_product(result: Result, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    return computed(lambda x, a, b, factor: x + _scaled(a, factor) * b, result.dtype, x, a, b, value)


@lowers(aten.addcdiv, binds=True)
def _add_quotient(result: Result, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    return computed(lambda x, a, b, factor: x + _scaled(a, factor) / b, result.dtype, x, a, b, value)


@lowers(aten.lerp, binds=True)
def _interpolate(result: Result, start: Tensor, end: Tensor, weight: Any) -> Tensor:
    def between(a: Tensor, b: Tensor, share: Tensor) -> Tensor:
        """From the nearer end, so that both ends are exact."""
        return ops.where(ops.apply("abs", share) < 0.5, a + share * (b - a), b - (b - a) * (1 - share))

    return computed(between, result.dtype, start, end, weight)


def _gelu_name(approximate: str) -> str:
    return {"none": "gelu", "tanh": "gelu_tanh"}[approximate]


@lowers(aten.gelu)
def _gelu(result: Result, x: Tensor, approximate: str = "none") -> Tensor:
    return in_memory_order(partial(ops.apply, _gelu_name(approximate)), x)


@lowers(aten.gelu_backward)
def _gelu_backward(result: Result, gradient: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    name = f"{_gelu_name(approximate)}_derivative"
    return computed(lambda gradient, x: gradient * ops.apply(name, x), result.dtype, gradient, x)


@lowers(aten.silu_backward.default)
def _silu_backward(result: Result, gradient: Tensor, x: Tensor) -> Tensor:
    def by_x(gradient: Tensor, x: Tensor) -> Tensor:
        gate = ops.apply("sigmoid", x)
        return gradient * gate * (1 + x * (1 - gate))

    return computed(by_x, result.dtype, gradient, x)


@lowers(aten.mish_backward.default)
def _mish_backward(result: Result, gradient: Tensor, x: Tensor) -> Tensor:
    def by_x(gradient: Tensor, x: Tensor) -> Tensor:
        gate = ops.apply("tanh", ops.apply("log1p", ops.apply("exp", x)))
        return gradient * (gate + x * ops.apply("sigmoid", x) * (1 - gate * gate))

    return computed(by_x, result.dtype, gradient, x)


@lowers(aten.hardshrink_backward, aten.softshrink_backward)
def _shrink_backward(result: Result, gradient: Tensor, x: Tensor, limit: Any) -> Tensor:
    limit = converted(as_operand(limit, x.dtype), x.dtype)
    return computed(
        lambda g, x, most: ops.where(ops.apply("abs", x) <= most, 0, g), x.dtype, gradient, x, limit
    )


def _ignoring_nan(name: str, a: Tensor, b: Tensor) -> Tensor:
    a_is_nan, b_is_nan = (ops.apply("not_equal", each, each) for each in (a, b))
    return ops.where(a_is_nan, b, ops.where(b_is_nan, a, ops.apply(name, a, b)))


lowers(aten.fmax)(partial(_arithmetic, partial(_ignoring_nan, "maximum")))
lowers(aten.fmin)(partial(_arithmetic, partial(_ignoring_nan, "minimum")))


@lowers(aten.angle)
def _angle(result: Result, x: Tensor) -> Tensor:
    def angle(x: Tensor) -> Tensor:
        if dtypes.is_complex(x.dtype):
            return ops.apply("atan2", ops.apply("imag", x), ops.real(x))
        return ops.where(ops.apply("isnan", x), x, ops.astype(x < 0, x.dtype) * math.pi)

    return computed(angle, x.dtype if dtypes.is_complex(x.dtype) else result.dtype, x)


@func
def _greatest_divisor(a: Number, b: Number) -> Number:
    a, b = abs(a), abs(b)
    while a != 0:
        a, b = _truncated_remainder(b, a), a
    return b


lowers(aten.gcd)(partial(_arithmetic, lambda a, b: ops.map_elements(_greatest_divisor, a.dtype, a, b)))


def _bits_of(x: Tensor) -> Tensor:
    return ops.reinterpreted(x, dtypes.as_dtype(f"int{8 * x.dtype.itemsize}"))


@lowers(aten.nextafter)
def _next_after(result: Result, *operands: Tensor) -> Tensor:
    return in_memory_order(partial(ops.apply, "nextafter"), *(converted(x, result.dtype) for x in operands))


@lowers(aten.frexp.Tensor)
def _fraction_and_exponent(_: Any, x: Tensor) -> list[Tensor]:
    wide = widened(x)
    bits, digits, bias = _bits_of(wide), int(np.finfo(wide.dtype).nmant), np.finfo(wide.dtype).maxexp - 2
    sign, sizes = dtypes.integer_range(bits.dtype)
    is_subnormal = bits & sizes < 1 << digits  # its bits, as a number, are then a normal multiple of it
    normal = ops.where(is_subnormal, _bits_of(ops.astype(bits & sizes, wide.dtype)), bits & sizes)
    exponent = (normal >> digits) - bias - ops.where(is_subnormal, bias + digits, 0)
    fraction = ops.reinterpreted(bits & sign | normal & (1 << digits) - 1 | bias << digits, wide.dtype)
    is_ordinary = ops.apply("isfinite", wide) & (bits & sizes > 0)
    return [ops.where(is_ordinary, fraction, wide), ops.where(is_ordinary, exponent, 0)]
