"""Moves between a 64-bit number and its two words, with no 64-bit arithmetic."""

from typing import Any

from caulk._ir.types import PAIR
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import cast, checked_dtype
from caulk._lang.dtypes import IR_TYPES, UINT32
from caulk._lang.values import Typed


@Builtin
def words_of(context: Context, x: Typed) -> tuple[Typed, ...]:
    """words_of(x): the low word and the high word."""
    words = context.builder.lanes(context.builder.bitcast(x.value, PAIR))
    return tuple(Typed(each, UINT32) for each in words)


@Builtin
def from_words(context: Context, low: Any, high: Any, dtype: Any) -> Typed:
    """from_words(low, high, dtype): the number with those bits."""
    dtype = checked_dtype(dtype)
    pair = context.builder.construct(PAIR, *(cast(context, each, UINT32).value for each in (low, high)))
    return Typed(context.builder.bitcast(pair, IR_TYPES[dtype]), dtype)
