"""Python's own built-in functions."""

from functools import reduce
from typing import Any

import numpy as np

from caulk._errors import CompileError
from caulk._lang import dtypes, operators, weak_ops
from caulk._lang.builtins.faults import print_values
from caulk._lang.builtins.maths import as_float, library_call, on_floats
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import as_number, cast, truth
from caulk._lang.dtypes import BOOL, INT32, INT64
from caulk._lang.ranges import Range, make_range
from caulk._lang.values import ArrayRef, Host, Typed, WeakFloat, describe, is_static, is_weak_float


def _sequence(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple | range):
        raise CompileError(f"a tuple is needed here, not {describe(value)}")
    return tuple(value)


def _extreme(symbol: str) -> Any:
    def expand(context: Context, *values: Any) -> Any:
        values = _sequence(values[0]) if len(values) == 1 else values
        if not values:
            raise CompileError(f"{symbol}() needs at least one value")
        return reduce(lambda a, b: operators.binary(context, symbol, a, b), values)

    return expand


def _len(context: Context, value: Any) -> Any:
    if isinstance(value, ArrayRef):
        if not value.shape:
            raise CompileError("a 0-dimensional array has no len()")
        return value.shape[0]
    return len(_sequence(value))


def _int(context: Context, value: Any) -> Any:
    """Gives a Python int, which is weak. One made from a float saturates at 64 bits."""
    value = as_number(value)
    if isinstance(value, int | float):
        return dtypes.saturate(value, INT64) if isinstance(value, float) else int(value)
    if isinstance(value, Host):
        return context.kernel.host.compute(
            "saturate({}, int64)" if is_weak_float(value) else "int({})", value
        )
    if isinstance(value, WeakFloat) or (isinstance(value, Typed) and dtypes.is_float(value.dtype)):
        return weak_ops.int_from_float(context, value)
    if not isinstance(value, Typed) or value.dtype == dtypes.UINT64:
        return value
    bounds = (0, 1) if value.dtype == BOOL else dtypes.integer_range(value.dtype)
    holder = INT32 if dtypes.fits(INT32, *bounds) else INT64
    return weak_ops.weak_int(context.builder, cast(context, value, holder).value, *bounds)


def _float(context: Context, value: Any) -> Any:
    """Gives a Python float, which is weak; but a float64 stays one, so that it loses nothing."""
    if isinstance(value, str):
        try:
            return float(value)
        except ValueError as error:
            raise CompileError(str(error)) from None
    value = as_number(value)
    if isinstance(value, Typed) and dtypes.float_for(value.dtype) != dtypes.FLOAT64:
        return weak_ops.as_weak_float(context, value)
    return as_float(context, value)


def _bool(context: Context, value: Any) -> Any:
    condition = truth(context, value)
    return condition if isinstance(condition, bool) else Typed(condition, BOOL, python_bool=True)


def _round(context: Context, value: Any) -> Any:
    """Halves go to the even neighbour. A float keeps its type, as with `numpy.round`."""
    value = as_number(value)
    if is_static(value):
        return round(value) if abs(value) < 2.0**64 else value
    if not (is_weak_float(value) or (isinstance(value, Typed) and dtypes.is_float(value.dtype))):
        return value
    return on_floats(context, (value,), library_call(context, "rint"))


def _logical(symbol: str) -> Any:
    def expand(context: Context, values: Any) -> Any:
        truths = [_bool(context, value) for value in _sequence(values)]
        undecided = [each for each in truths if not isinstance(each, bool)]
        if any(each is (symbol == "|") for each in truths):
            return symbol == "|"
        return (
            reduce(lambda a, b: operators.binary(context, symbol, a, b), undecided)
            if undecided
            else symbol == "&"
        )

    return expand


def _reversed(context: Context, values: Any) -> Any:
    if not isinstance(values, Range):
        return values[::-1] if isinstance(values, range) else _sequence(values)[::-1]
    bounds = [_int(context, each) for each in (values.stop, values.start)]
    if values.step != 1 or any(isinstance(each, Typed) for each in bounds):
        raise CompileError("this range cannot be reversed", hint="Write it with a negative step.")
    return make_range(*(operators.binary(context, "-", each, 1) for each in bounds), -1)


def _sum(context: Context, values: Any, start: Any = 0) -> Any:
    return reduce(lambda a, b: operators.binary(context, "+", a, b), _sequence(values), start)


def _zip(context: Context, *sequences: Any, strict: bool = False) -> Any:
    if strict and len({len(_sequence(each)) for each in sequences}) > 1:
        raise CompileError("these tuples have different lengths")
    return tuple(zip(*map(_sequence, sequences), strict=False))


_EXPANSIONS: dict[Any, Any] = {
    abs: lambda context, x: operators.unary(context, "abs", x),
    all: _logical("&"),
    any: _logical("|"),
    bool: _bool,
    divmod: lambda context, a, b: tuple(operators.binary(context, symbol, a, b) for symbol in ("//", "%")),
    enumerate: lambda context, values: tuple(enumerate(_sequence(values))),
    float: _float,
    int: _int,
    len: _len,
    max: _extreme("max"),
    min: _extreme("min"),
    pow: lambda context, base, exp: operators.binary(context, "**", base, exp),
    print: print_values,
    range: lambda context, *bounds: make_range(*bounds),
    reversed: _reversed,
    round: _round,
    sum: _sum,
    tuple: lambda context, values: _sequence(values),
    zip: _zip,
    np.absolute: lambda context, x: operators.unary(context, "abs", x),
    np.maximum: lambda context, a, b: operators.binary(context, "max", a, b),
    np.minimum: lambda context, a, b: operators.binary(context, "min", a, b),
}
PYTHON_FUNCTIONS = {function: Builtin(expand, function.__name__) for function, expand in _EXPANSIONS.items()}


def unrolled(*bounds: int) -> tuple[int, ...]:
    """A range that a loop in library code is unrolled over."""
    return tuple(range(*bounds))
