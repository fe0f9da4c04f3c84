"""Sequences and optionals, which are lists and None on the host."""

import numpy as np

from caulk._runtime.layout import as_axis
from caulk.onnx._operators.registry import Call, Ints, operator
from caulk.onnx._operators.shapes import concat, pieces_of, sliced, unsqueeze
from caulk.onnx._values import Host, Value


def stack(call: Call, pieces: list[Value], axis: int) -> Value:
    return concat(call, *(unsqueeze(call, each, [axis]) for each in pieces), axis=axis)


def _position(given: Ints, size: int, end: int) -> int:
    if not -size <= given[0] < end:
        raise ValueError(f"a sequence of {size} has no position {given[0]}")
    return given[0] + size if given[0] < 0 else given[0]


@operator("SequenceConstruct", "SequenceEmpty")
def construct(call: Call, *members: Value) -> list[Value]:
    return list(members)


@operator("SequenceAt")
def member(call: Call, members: list[Value], position: Ints) -> Value:
    return members[_position(position, len(members), len(members))]


@operator("SequenceInsert")
def insert(call: Call, members: list[Value], new: Value, position: Ints | None) -> list[Value]:
    at = _position(position or [len(members)], len(members), len(members) + 1)
    return [*members[:at], new, *members[at:]]


@operator("SequenceErase")
def erase(call: Call, members: list[Value], position: Ints | None) -> list[Value]:
    at = _position(position or [-1], len(members), len(members))
    return [*members[:at], *members[at + 1 :]]


@operator("SequenceLength")
def length(call: Call, members: list[Value]) -> Host:
    return np.array(len(members), np.int64)


@operator("ConcatFromSequence")
def join(call: Call, members: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    return stack(call, members, axis) if new_axis else concat(call, *members, axis=axis)


@operator("SplitToSequence")
def divide(call: Call, x: Value, split: Host | None, *, axis: int = 0, keepdims: int = 1) -> list[Value]:
    axis = as_axis(axis, x.ndim)
    if split is None and not keepdims:
        return [sliced(call, x, {axis: at}) for at in range(x.shape[axis])]
    if split is not None and split.ndim:
        return pieces_of(call, x, axis, split.tolist())
    size, each = x.shape[axis], 1 if split is None else split.item()
    return pieces_of(call, x, axis, [min(each, size - start) for start in range(0, size, each)])


@operator("OptionalHasElement")
def has_element(call: Call, value: Value) -> Host:
    return np.array(value is not None)


@operator("OptionalGetElement")
def element(call: Call, value: Value) -> Value:
    if value is None:
        raise ValueError("the optional is empty")
    return value
