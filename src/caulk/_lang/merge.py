"""Gives a name one meaning where paths meet.

A *kind* says how such a name is held. `flatten` turns a value into the IR values of its kind, which travel
through variables or selects, and `restore` turns those back.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from caulk._ir import types
from caulk._ir.builder import local_variable
from caulk._ir.nodes import Constant, Value
from caulk._lang import dtypes, weak_ops
from caulk._lang.context import Context
from caulk._lang.convert import as_number, cast
from caulk._lang.dtypes import BOOL, FLOAT32, INT32, DType
from caulk._lang.values import (
    ArrayRef,
    Fragment,
    Host,
    RunTime,
    Tile,
    Typed,
    Unusable,
    WeakFloat,
    WeakInt,
    describe,
    is_weak,
    is_weak_float,
    rebuild_tuple,
)

UNASSIGNED = Unusable("may not have been assigned on every path to here", "Give it a value beforehand.")


@dataclass(frozen=True)
class TypedKind:
    dtype: DType
    lanes: int = 1
    python_bool: bool = False


@dataclass(frozen=True)
class IntKind:
    least: int
    most: int


@dataclass(frozen=True)
class FloatKind:
    pass


@dataclass(frozen=True)
class FragmentKind:
    type: types.Type


@dataclass(frozen=True)
class TileKind:
    layout: Any
    dtype: DType


@dataclass(eq=False)
class FixedKind:
    """The same value on every path, which needs no storage."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FixedKind):
            return False
        return is_same(self.value, other.value) or type(self.value) is type(other.value) is Unusable


Kind = Any  # one of the above, or a tuple of kinds


def is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) or isinstance(a, RunTime | np.ndarray):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    return repr(a) == repr(b) if isinstance(a, float | np.generic) else bool(a == b)


def is_placeless(value: Any) -> bool:
    """Whether a value is valid in every block of the kernel."""
    if isinstance(value, tuple):
        return all(map(is_placeless, value))
    if isinstance(value, ArrayRef):
        return is_placeless((value.offset, value.shape, value.strides))
    if isinstance(value, Typed):
        return isinstance(value.value, Constant)
    return isinstance(value, Host) or not isinstance(value, RunTime)


def is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return is_placeless(value) and not isinstance(value, Host | ArrayRef)


def kind_of(context: Context, value: Any) -> Kind:
    if isinstance(value, tuple):
        return rebuild_tuple(value, [kind_of(context, item) for item in value])
    if isinstance(value, Fragment):
        return FragmentKind(value.value.type)
    if isinstance(value, Tile):
        return TileKind(value.layout, value.dtype)
    if isinstance(value, Typed | np.generic):
        value = as_number(value)
        return TypedKind(value.dtype, value.lanes, value.python_bool)
    if not is_weak(value):
        return FixedKind(value)
    if is_weak_float(value):
        return FloatKind()
    if type(value.value if isinstance(value, Host) else value) is bool:
        return TypedKind(BOOL, python_bool=True)
    return IntKind(*weak_ops.range_of(context, value))


def join(a: Kind, b: Kind) -> Kind:
    if a == b:
        return a
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return rebuild_tuple(a, list(map(join, a, b)))
    if isinstance(a, TileKind) and isinstance(b, TileKind) and a.layout == b.layout:
        return TileKind(a.layout, dtypes.promote(a.dtype, b.dtype))
    numbers = (TypedKind, IntKind, FloatKind)
    if not isinstance(a, numbers) or not isinstance(b, numbers):
        fixed = [kind.value for kind in (a, b) if isinstance(kind, FixedKind)]
        what = " and ".join(map(_describe, (a, b)))
        problem = Unusable(f"is {what} on different paths; only numbers can be chosen while a kernel runs")
        return FixedKind(next((value for value in fixed if isinstance(value, Unusable)), problem))
    if isinstance(a, TypedKind) and isinstance(b, TypedKind):
        return TypedKind(dtypes.promote(a.dtype, b.dtype), max(a.lanes, b.lanes))
    if isinstance(b, TypedKind):
        a, b = b, a
    if isinstance(a, TypedKind):
        if a.dtype == BOOL:
            return join(IntKind(0, 1), b)
        return TypedKind(FLOAT32, a.lanes) if b == FloatKind() and not dtypes.is_float(a.dtype) else a
    if isinstance(a, IntKind) and isinstance(b, IntKind):
        return IntKind(min(a.least, b.least), max(a.most, b.most))
    return FloatKind()


def _describe(kind: Kind) -> str:
    if isinstance(kind, FixedKind | tuple):
        return describe(kind.value if isinstance(kind, FixedKind) else kind)
    if isinstance(kind, TileKind):
        return describe(Tile(kind.layout, ()))
    return "a matrix fragment" if isinstance(kind, FragmentKind) else "a number"


def common_kind(context: Context, values: Any) -> Kind:
    return reduce(join, (kind_of(context, value) for value in values))


def widen(kind: Kind) -> Kind:
    """Rounds integer ranges outwards to one of three, so that a loop's kinds settle in a few rounds."""
    if isinstance(kind, tuple):
        return rebuild_tuple(kind, list(map(widen, kind)))
    if not isinstance(kind, IntKind):
        return kind
    least, most = weak_ops.INT32_RANGE if dtypes.fits(INT32, kind.least, kind.most) else weak_ops.INT64_RANGE
    return IntKind(0 if kind.least >= 0 and most < 2**31 else least, most)


def leaf_types(kind: Kind) -> list[types.Type]:
    if isinstance(kind, tuple):
        return [type for item in kind for type in leaf_types(item)]
    if isinstance(kind, TypedKind):
        return [types.vector_of(dtypes.IR_TYPES[kind.dtype], kind.lanes)]
    if isinstance(kind, IntKind):
        return [types.U32] if dtypes.fits(INT32, kind.least, kind.most) else [types.U32, types.U64]
    if isinstance(kind, FloatKind):
        return [types.F32, types.F64]
    if isinstance(kind, TileKind):
        return [dtypes.IR_TYPES[kind.dtype] for _ in range(kind.layout.held)]
    return [kind.type] if isinstance(kind, FragmentKind) else []


def flatten(context: Context, value: Any, kind: Kind) -> list[Value]:
    if isinstance(kind, tuple):
        return [
            leaf for item, inner in zip(value, kind, strict=True) for leaf in flatten(context, item, inner)
        ]
    if isinstance(kind, TypedKind):
        typed = cast(context, value, kind.dtype)
        return [typed.value if typed.lanes == kind.lanes else context.builder.splat(typed.value, kind.lanes)]
    if isinstance(kind, IntKind):
        weak = weak_ops.as_weak_int(context, as_number(value))
        is_narrow = dtypes.fits(INT32, kind.least, kind.most)
        return [weak.low] if is_narrow else [weak.low, weak_ops.wide_of(context.builder, weak)]
    if isinstance(kind, FloatKind):
        both = weak_ops.as_weak_float(context, value)
        return [both.single, both.double]
    if isinstance(kind, TileKind):
        return [cast(context, each, kind.dtype).value for each in value.values]
    return [value.value] if isinstance(kind, FragmentKind) else []


def restore(kind: Kind, leaves: Iterator[Value]) -> Any:
    if isinstance(kind, tuple):
        return rebuild_tuple(kind, [restore(item, leaves) for item in kind])
    if isinstance(kind, TypedKind):
        return Typed(next(leaves), kind.dtype, kind.python_bool)
    if isinstance(kind, IntKind):
        low = next(leaves)
        return WeakInt(
            low, None if dtypes.fits(INT32, kind.least, kind.most) else next(leaves), kind.least, kind.most
        )
    if isinstance(kind, FloatKind):
        return WeakFloat(next(leaves), next(leaves))
    if isinstance(kind, TileKind):
        return Tile(kind.layout, tuple(Typed(next(leaves), kind.dtype) for _ in range(kind.layout.held)))
    return Fragment(next(leaves)) if isinstance(kind, FragmentKind) else kind.value


def choose(context: Context, condition: Value, yes: Any, no: Any) -> Any:
    """One of two values that are both in scope."""
    if is_same(yes, no):
        return yes
    kind = common_kind(context, (yes, no))
    pairs = zip(flatten(context, yes, kind), flatten(context, no, kind), strict=True)
    return restore(kind, iter([context.builder.select(condition, *pair) for pair in pairs]))


class Slot:
    """Variables that carry one name across blocks."""

    def __init__(self, name: str, kind: Kind) -> None:
        self.kind = kind
        self._variables = [
            local_variable(type, name if name.isidentifier() else "") for type in leaf_types(kind)
        ]

    def store(self, context: Context, value: Any) -> None:
        for variable, leaf in zip(self._variables, flatten(context, value, self.kind), strict=True):
            context.builder.store(variable, leaf)

    def load(self, context: Context) -> Any:
        return restore(self.kind, iter([context.builder.load(variable) for variable in self._variables]))
