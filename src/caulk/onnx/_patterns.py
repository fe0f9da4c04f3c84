"""Matches patterns of operators, by working back from a value to the nodes that made it.

A pattern is a tuple of an operator and the patterns of its inputs, in either order if it commutes. A string
stands for any value, the same one wherever it appears, and a number for a constant with no axes.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from caulk._lang.dtypes import is_float, is_half
from caulk.onnx._structure import Node
from caulk.onnx._values import Value, on_host

Origins = Mapping[Any, tuple[Node, Sequence[Value]]]  # the node that made each value, and its inputs
_Bindings = dict[str, Value]


def matches(pattern: Any, value: Value, origins: Origins) -> Iterator[tuple[Value, ...]]:
    """For each way in which it fits, what the pattern's strings stand for, as they first appear."""
    return (tuple(bound.values()) for bound in _fits(pattern, value, origins, {}))


def _fits(pattern: Any, value: Value, origins: Origins, bound: _Bindings) -> Iterator[_Bindings]:
    if isinstance(pattern, str):
        if bound.get(pattern, value) is value:
            yield bound | {pattern: value}
    elif not isinstance(pattern, tuple):
        if _is_number(value, pattern):
            yield bound
    elif isinstance(value, Hashable) and value in origins and origins[value][0].op == pattern[0]:
        inputs = origins[value][1]
        for order in (inputs, inputs[::-1]) if pattern[0] in ("Add", "Mul") else (inputs,):
            ways = [bound]
            for part, each in zip(pattern[1:], order, strict=False):
                ways = [longer for way in ways for longer in _fits(part, each, origins, way)]
            yield from ways


def is_scalar(value: Value) -> bool:
    """A constant with no axes, which cannot change the rank of what it meets."""
    return on_host(value) and value.ndim == 0


def _is_number(value: Value, number: float) -> bool:
    """As nearly as its type allows. An exporter may be a few bits out, but not in an exponent."""
    if not is_scalar(value):
        return False
    if isinstance(number, int) or not is_float(value.dtype):
        return float(value) == number
    slack = 0 if is_half(value.dtype) else 4 * float(np.finfo(value.dtype).eps)
    return math.isclose(float(value), float(value.dtype.type(number)), rel_tol=slack)
