"""Named tuples, whose classes may give operators another meaning.

The compiler reaches a tuple's items through `fields_of`, which runs none of the class's code.
"""

from functools import lru_cache
from types import MethodDescriptorType, WrapperDescriptorType
from typing import Any

from caulk._lang.symbols import BINARY, COMPARISONS, UNARY

_OPERATORS = (
    *(prefix + each.method for each in BINARY.values() for prefix in ("", "r", "i")),
    *(each.method for each in (COMPARISONS | UNARY).values()),
    *("bool", "len", "getitem", "contains", "iter", "reversed", "call", "int", "float", "round"),
)


def fields_of(value: Any) -> tuple[Any, ...]:
    """The items of a tuple of any class, or of a list."""
    return tuple.__getitem__(value, slice(None)) if isinstance(value, tuple) else tuple(value)


def member_of(record: type, name: str, default: Any = None) -> Any:
    return next((vars(base)[name] for base in record.__mro__ if name in vars(base)), default)


def own_operator(value: Any, name: str) -> Any:
    """What a tuple's class defines for `__name__` in Python, or None."""
    is_derived = type(value) is not tuple and isinstance(value, tuple)
    return _own_operators(type(value)).get(name) if is_derived else None  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _own_operators(record: type) -> dict[str, Any]:
    members = {name: member_of(record, f"__{name}__") for name in _OPERATORS}
    built_in = WrapperDescriptorType | MethodDescriptorType | None
    return {name: member for name, member in members.items() if not isinstance(member, built_in)}


def record_class(value: Any) -> type:
    """The class that a copy of a tuple or a list has: its own, if that has fields or operators."""
    record: Any = type(value)
    is_record = (
        record is not tuple
        and isinstance(value, tuple)
        and (hasattr(record, "_fields") or _own_operators(record))
    )
    return record if is_record else tuple


def common_class(a: type, b: type) -> type | None:
    """The class of a tuple that is of either, if there is one under which it behaves as both do."""
    if a is b:
        return a
    if _own_operators(a) or _own_operators(b):
        return None
    return a if b is tuple else tuple
