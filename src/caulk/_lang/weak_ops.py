"""Operators among weak numbers, which compute as Python's do, within 64 bits."""

from itertools import product
from typing import Any

from caulk._errors import CompileError, RangeError
from caulk._ir.builder import Builder
from caulk._ir.nodes import Value
from caulk._ir.types import U32, U64
from caulk._lang import dtypes, typed_ops
from caulk._lang.context import Context
from caulk._lang.convert import cast, widened
from caulk._lang.dtypes import INT32, INT64
from caulk._lang.host import HELPERS
from caulk._lang.symbols import BINARY, COMPARISONS
from caulk._lang.values import Host, Typed, WeakFloat, WeakInt, is_weak_float

INT32_RANGE, INT64_RANGE = dtypes.integer_range(INT32), dtypes.integer_range(INT64)

# The ranges that a kernel may assume of an argument. The first two leave room for sums within int32.
_HOST_RANGES = ((0, 2**30 - 1), (-(2**30), 2**30 - 1), INT32_RANGE, INT64_RANGE)
_HOST_HELPERS = {
    "/": "divide",
    "//": "floor_divide",
    "%": "remainder",
    "**": "power",
    "<<": "shift_left",
    ">>": "shift_right",
    "min": "minimum",
    "max": "maximum",
}
_PYTHON = {
    **{symbol: each.function for symbol, each in (BINARY | COMPARISONS).items()},
    **{symbol: HELPERS[name] for symbol, name in _HOST_HELPERS.items()},
    "<<": lambda a, b: a << b if 0 <= b <= 1024 else 0,  # so that (1 << 64) - 1 is a constant
}
_LOW_BITS_SUFFICE = ("+", "-", "*", "&", "|", "^")


def is_on_device(value: Any) -> bool:
    return isinstance(value, (Typed, WeakInt, WeakFloat))


def before_launch(context: Context, symbol: str, a: Any, b: Any) -> Any:
    """An operator or comparison of constants and arguments: done now, or by the host at each launch."""
    if symbol in ("&", "|", "^", "<<", ">>") and (is_weak_float(a) or is_weak_float(b)):
        raise CompileError(f"{symbol} needs integers, not a float")
    if symbol == "**" and type(b) is int and b < 0:
        b = float(b)
    if not isinstance(a, Host) and not isinstance(b, Host):
        return _PYTHON[symbol](a, b)
    if type(b) is int and b == {"*": 1, "+": 0}.get(symbol) and type(a.value) is int:
        return a
    template = f"{_HOST_HELPERS[symbol]}({{}}, {{}})" if symbol in _HOST_HELPERS else f"{{}} {symbol} {{}}"
    if symbol in ("min", "max") and is_weak_float(a) != is_weak_float(b):
        template = f"float({template})"  # the type must not depend on which is smaller
    return context.kernel.host.compute(template, a, b)


def weak_int(builder: Builder, value: Value, least: int, most: int, low: Value | None = None) -> WeakInt:
    """From a 32- or 64-bit value that holds the whole number."""
    if not dtypes.fits(INT64, least, most):
        least, most = INT64_RANGE
    wide = None if dtypes.fits(INT32, least, most) else builder.resize(value, U64, signed=True)
    return WeakInt(low or builder.resize(value, U32), wide, least, most)


def as_weak_int(context: Context, value: Any) -> WeakInt:
    if isinstance(value, WeakInt):
        return value
    least, most = range_of(context, value)
    if dtypes.fits(INT32, least, most):
        return WeakInt(cast(context, value, INT32).value, None, least, most)
    return weak_int(context.builder, cast(context, value, INT64).value, least, most)


def range_of(context: Context, value: Any) -> tuple[int, int]:
    """Bounds on an integer or a bool."""
    if isinstance(value, WeakInt):
        return value.least, value.most
    if isinstance(value, Typed):
        return dtypes.integer_range(value.dtype) if dtypes.is_integer(value.dtype) else (0, 1)
    if not isinstance(value, Host):
        return int(value), int(value)
    for bounds in _HOST_RANGES:
        if context.kernel.host.is_within(value, *bounds):
            return bounds
    raise RangeError("this integer does not fit in int64")


def wide_of(builder: Builder, value: WeakInt) -> Value:
    return value.wide or builder.resize(value.low, U64, signed=True)


def integer_arithmetic(context: Context, symbol: str, first: Any, second: Any) -> WeakInt:
    a, b = as_weak_int(context, first), as_weak_int(context, second)
    result = _arithmetic(context.builder, symbol, a, b)
    result.dtype = b.dtype if a.dtype is None else a.dtype
    return result


def _arithmetic(builder: Builder, symbol: str, a: WeakInt, b: WeakInt) -> WeakInt:
    least, most = _result_range(symbol, a, b)
    is_narrow = not a.wide and not b.wide and dtypes.fits(INT32, least, most)
    low = None
    if is_narrow or symbol in _LOW_BITS_SUFFICE or (symbol == "<<" and not b.wide):
        unsigned = symbol in ("//", "%") and a.least >= 0 and b.least >= 0
        low = typed_ops.arithmetic(builder, symbol, a.low, b.low, dtypes.UINT32 if unsigned else INT32)
        if dtypes.fits(INT32, least, most):
            return WeakInt(low, None, least, most)
    wide = typed_ops.arithmetic(builder, symbol, wide_of(builder, a), wide_of(builder, b), INT64)
    return weak_int(builder, wide, least, most, low)


def _result_range(symbol: str, a: WeakInt, b: WeakInt) -> tuple[int, int]:
    if symbol in ("&", "|", "^"):
        limit = 1 << max(each.bit_length() for each in (a.least, a.most, b.least, b.most))
        if symbol == "&" and max(a.least, b.least) >= 0:
            return 0, min(each.most for each in (a, b) if each.least >= 0)
        return 0 if min(a.least, b.least) >= 0 else -limit, limit - 1
    if symbol == "%":
        return min(b.least + 1, 0), max(b.most - 1, 0)
    # The rest are monotonic in each operand between these points, so the extremes lie on them.
    turning = {"//": (-1, 0, 1), "<<": (-1, 0, 63, 64), ">>": (-1, 0)}.get(symbol, ())
    seconds = [b.least, b.most, *(point for point in turning if b.least <= point <= b.most)]
    function = HELPERS["shift_left"] if symbol == "<<" else _PYTHON[symbol]
    results = [function(*corner) for corner in product((a.least, a.most), seconds)]
    return min(results), max(results)


def compare(context: Context, symbol: str, first: Any, second: Any) -> Value:
    builder, a, b = context.builder, as_weak_int(context, first), as_weak_int(context, second)
    x, y, dtype = (
        (wide_of(builder, a), wide_of(builder, b), INT64) if a.wide or b.wide else (a.low, b.low, INT32)
    )
    return typed_ops.compare(builder, symbol, x, y, dtype)


def narrowed(value: WeakInt, symbol: str, other: tuple[int, int]) -> WeakInt:
    """`value` where `value symbol other` is known to hold."""
    least, most = value.least, value.most
    if symbol in ("<", "<=", "=="):
        most = min(most, other[1] - (symbol == "<"))
    if symbol in (">", ">=", "=="):
        least = max(least, other[0] + (symbol == ">"))
    if least > most or (least, most) == (value.least, value.most):
        return value
    return WeakInt(
        value.low, None if dtypes.fits(INT32, least, most) else value.wide, least, most, value.dtype
    )


def int_from_float(context: Context, value: Typed | WeakFloat) -> WeakInt:
    """Truncates. The low word is found by float arithmetic, so that an index needs no 64-bit integers."""
    builder = context.builder
    dtype = dtypes.at_least_32_bits(value.dtype)
    whole = builder.apply("GLSL.Trunc", widened(context, value).value)
    magnitude, period = builder.apply("GLSL.FAbs", whole), dtypes.constant(2.0**32, dtype)
    periods = builder.apply("GLSL.Floor", builder.apply("FMul", magnitude, dtypes.constant(2.0**-32, dtype)))
    rest = builder.apply("FSub", magnitude, builder.apply("FMul", periods, period))
    low = cast(context, Typed(rest, dtype), dtypes.UINT32).value
    is_negative = builder.test("FOrdLessThan", whole, dtypes.constant(0, dtype))
    low = builder.select(is_negative, builder.apply("SNegate", low), low)
    return WeakInt(low, cast(context, value, INT64).value, *INT64_RANGE, truncates=value)
