"""When two compile-time values are the same one."""

import struct
from collections.abc import Hashable
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from caulk._lang.records import fields_of

_EXACT = frozenset((int, bool, str, type(None)))


def constant_key(value: Any) -> Hashable:
    """A cache key that tells apart what Python's equality does not: 2, 2.0 and `np.int8(2)`; 0.0 and -0.0.

    Tuples, lists, sets, dicts and dataclasses count by their class and the keys of their parts, whatever
    `__eq__` they define. Any other object counts as itself, so the key can be hashed only if that can.
    """
    kind: Any = type(value)
    if kind in _EXACT:
        return kind, value
    if isinstance(value, tuple | list):
        return kind, *map(constant_key, fields_of(value))
    if (names := _compared_fields(kind)) is not None:
        return kind, *[constant_key(getattr(value, name)) for name in names]
    if isinstance(value, np.generic):
        return kind, value.dtype, value.tobytes()
    if isinstance(value, float | complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, frozenset | set):
        return kind, frozenset(map(constant_key, value))
    if isinstance(value, dict):
        return kind, *map(constant_key, value.items())
    if isinstance(value, range | slice):
        return kind, constant_key((value.start, value.stop, value.step))
    return kind, value


def is_same_constant(a: Any, b: Any) -> bool:
    try:
        return a is b or constant_key(a) in {constant_key(b)}  # a set tries `==` only where hashes agree
    except (TypeError, RecursionError):
        return False


@lru_cache(maxsize=1024)
def _compared_fields(kind: type) -> tuple[str, ...] | None:
    """Those of a dataclass that is a value, rather than an object with an identity."""
    is_value = is_dataclass(kind) and kind.__eq__ is not object.__eq__
    return tuple(each.name for each in fields(kind)) if is_value else None
