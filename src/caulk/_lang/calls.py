"""What calling an object means in a kernel."""

import cmath
import inspect
from functools import partial
from types import MethodType
from typing import Any

import ml_dtypes
import numpy as np

from caulk._errors import CompileError
from caulk._lang import dtypes, methods
from caulk._lang.builtins.bits import bitcast, clz, popcount
from caulk._lang.builtins.maths import MATH_FUNCTIONS, fma, lgamma
from caulk._lang.builtins.python import OPERATOR_FUNCTIONS, PYTHON_FUNCTIONS
from caulk._lang.complex_numbers.functions import COMPLEX_FUNCTIONS
from caulk._lang.complex_numbers.parts import as_type
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import checked_dtype
from caulk._lang.library import linear_algebra
from caulk._lang.library.numbers import clip, rsqrt, sign
from caulk._lang.records import own_operator
from caulk._lang.rows import as_values
from caulk._lang.source import Func
from caulk._lang.tiles.arithmetic import elementwise
from caulk._lang.tiles.builtins import where
from caulk._lang.values import Tile, are_numbers, describe, is_static
from caulk._lang.vectors import ShapeError, broadcast, is_small

_IMPLEMENTED: dict[Any, Builtin] = {**MATH_FUNCTIONS, **PYTHON_FUNCTIONS, **COMPLEX_FUNCTIONS}
_SYNONYMS: dict[Any, Any] = {
    np.clip: clip,
    np.rint: round,
    np.round: round,
    np.sign: sign,
    np.where: where,
    np.eye: linear_algebra.identity,
    np.identity: linear_algebra.identity,
    **{getattr(np, name): function for name, function in linear_algebra.REDUCTIONS.items()},
    np.trace: linear_algebra.trace,
    np.dot: linear_algebra.dot,
    np.cross: linear_algebra.cross,
    np.outer: linear_algebra.outer,
    np.linalg.norm: linear_algebra.norm,
    np.linalg.det: linear_algebra.det,
    np.linalg.inv: linear_algebra.inverse,
}
_ELEMENTWISE = {
    *(*MATH_FUNCTIONS, *COMPLEX_FUNCTIONS, *OPERATOR_FUNCTIONS, min, max, pow, round, int, float),
    *(np.absolute, np.maximum, np.minimum, fma, bitcast, clz, popcount, lgamma, rsqrt, sign, clip, where),
} - {cmath.polar}
_ON_WHOLE_VECTORS = {*OPERATOR_FUNCTIONS, pow}  # which broadcast by themselves, after a named tuple's turn
_INSTEAD = {
    **{
        getattr(np, name): "Use ck.vector or ck.matrix for a value, or ck.private(shape, dtype) for memory."
        for name in ("array", "asarray", "empty", "zeros", "ones", "full")
    },
    np.linalg.solve: "Use ck.inverse(m) @ v.",
}
_AT_COMPILE_TIME = (np.dtype, np.iinfo, np.finfo, ml_dtypes.finfo)


def call_object(
    context: Context, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], *, trusted: bool
) -> Any:
    """A `trusted` caller, which is library code, may run any Python function while compiling."""
    if own_operator(function, "call") and not keywords:
        return methods.operate(context, "call", function, *arguments)
    if isinstance(function, MethodType) and isinstance(function.__func__, Func):
        function, arguments = function.__func__, (function.__self__, *arguments)
    if not trusted and _is_among(function, _SYNONYMS):
        function = _SYNONYMS[function]
    if are_numbers(arguments) and not keywords:
        pass  # there is no row to read, and nothing to broadcast over
    elif dtypes.is_dtype(function) or _is_among(function, _ELEMENTWISE):
        operands = as_values(context, (*arguments, *keywords.values()))
        apply = partial(_call_with, context, function, tuple(keywords), trusted)
        arguments, keywords = _with_names(operands, tuple(keywords))
        if any(isinstance(each, Tile) for each in operands) and function is not where:
            return elementwise(context, apply, *operands)
        is_reduction = _is_among(function, (min, max)) and len(operands) == 1
        if any(map(is_small, operands)) and not is_reduction and not _is_among(function, _ON_WHOLE_VECTORS):
            return broadcast(apply, *operands)
    elif _is_among(function, (sum, any, all, tuple, zip, enumerate)):
        arguments = as_values(context, arguments)
    if isinstance(function, Func):
        return context.call(function, *arguments, **keywords)
    if dtypes.is_dtype(function):
        if len(arguments) != 1 or keywords:
            raise CompileError("a conversion takes exactly one value")
        return as_type(context, arguments[0], checked_dtype(function))
    if not callable(function):
        raise CompileError(f"{describe(function)} cannot be called")
    if builtin := function if isinstance(function, Builtin) else _IMPLEMENTED.get(function):
        return _expand(context, builtin, (*builtin.owner, *arguments), keywords)
    name = getattr(function, "__name__", None) or repr(function)
    is_record = isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields")
    if is_record and not trusted and not is_static((*arguments, *keywords.values())):
        _refuse_own_constructor(function)
    is_math = getattr(function, "__module__", None) == "math"
    if not (trusted or is_record or ((is_math or function in _AT_COMPILE_TIME) and is_static(arguments))):
        is_python = inspect.isfunction(function) or hasattr(function, "over")
        hint = "Decorate it with @ck.func." if is_python else "docs/language.md lists the functions that can."
        hint = _INSTEAD[function] if _is_among(function, _INSTEAD) else hint
        raise CompileError(f"{name}() cannot be called from a kernel", hint=hint)
    try:
        return function(*arguments, **keywords)
    except ShapeError:
        raise
    except (TypeError, ValueError, ArithmeticError) as error:
        raise CompileError(f"{name}(): {error}") from error


@Builtin
def map_tile(context: Context, function: Any, *operands: Any) -> Any:
    """map_tile(function, *operands): a `@ck.func` of numbers, applied to each element of the tiles."""
    if not any(isinstance(each, Tile) for each in operands):
        raise CompileError("map_tile() needs at least one tile")
    return elementwise(
        context, lambda *each: call_object(context, function, each, {}, trusted=False), *operands
    )


def _refuse_own_constructor(record: type) -> None:
    """Python would run it, on values that it cannot compute with."""
    for base in record.__mro__[:-1]:
        for name in ("__new__", "__init__"):
            if name in vars(base) and base is not tuple and "_fields" not in vars(base):
                raise CompileError(
                    f"{base.__name__}.{name} cannot be called from a kernel",
                    hint="Make the tuple in a @ck.func instead.",
                )


def _is_among(function: Any, functions: Any) -> bool:
    is_plain = callable(function) and not isinstance(function, (MethodType, tuple))
    return is_plain and type(function).__hash__ is not None and function in functions


def _with_names(operands: tuple[Any, ...], names: tuple[str, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Arguments and keywords, where the last operands have the names."""
    count = len(operands) - len(names)
    return operands[:count], dict(zip(names, operands[count:], strict=True))


def _call_with(context: Context, function: Any, names: tuple[str, ...], trusted: bool, *operands: Any) -> Any:
    return call_object(context, function, *_with_names(operands, names), trusted=trusted)


def _expand(context: Context, builtin: Builtin, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    try:
        return builtin.expand(context, *arguments, **keywords)
    except TypeError:
        try:
            inspect.signature(builtin.expand).bind(context, *arguments, **keywords)
        except TypeError as mismatch:
            raise CompileError(f"{builtin.__name__}(): {mismatch}") from None
        raise
