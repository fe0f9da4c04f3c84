"""Atomic operations. Items that meet at one element take turns, the lowest first."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from caulk._runtime.drivers.check.arithmetic import signed
from caulk._runtime.drivers.check.items import Active, Values
from caulk._runtime.drivers.check.memory import Place

_COMBINE: dict[str, np.ufunc] = {
    **dict.fromkeys(("AtomicIAdd", "AtomicFAddEXT"), np.add),
    **dict.fromkeys(("AtomicUMin", "AtomicSMin"), np.minimum),
    **dict.fromkeys(("AtomicUMax", "AtomicSMax"), np.maximum),
    "AtomicISub": np.subtract,
    "AtomicFMinEXT": np.fmin,
    "AtomicFMaxEXT": np.fmax,
    "AtomicAnd": np.bitwise_and,
    "AtomicOr": np.bitwise_or,
    "AtomicXor": np.bitwise_xor,
}


def apply_atomic(op: str, place: Place, operands: list[Values], active: Active) -> tuple[Values, bool]:
    """Each item's old value, and whether memory changed. `operands` follow the scope and the semantics."""
    if op == "AtomicLoad":
        return place.load(), False
    numbers, positions = place.cells()
    dtype, positions, operands = numbers.dtype, active.select(positions), list(map(active.select, operands))
    if op in ("AtomicSMin", "AtomicSMax") or op not in _COMBINE:  # exchanges deal in bits
        numbers, operands = signed(numbers), list(map(signed, operands))
    before = numbers[positions]
    old, new = before.copy(), _step(op, before, *operands)
    numbers[positions] = new
    for turns in _collisions(positions):
        history = _history(op, before[turns[0]], *(each[turns] for each in operands))
        old[turns], numbers[positions[turns[0]]] = history[:-1], history[-1]
    result = np.zeros(len(active.mask), dtype)
    result[active.items] = old.view(dtype)
    return result, numbers[positions].tobytes() != before.tobytes()


def _step(op: str, held: Values, value: Values, expected: Values | None = None) -> Any:
    if op in _COMBINE:
        return _COMBINE[op](held, value)
    return value if expected is None else np.where(held == expected, value, held)


def _collisions(positions: Values) -> Iterator[Values]:
    """For each element that several items name, those items in order."""
    order = np.argsort(positions, kind="stable")
    edges = np.flatnonzero(np.diff(positions[order], prepend=-1, append=-1))
    crowded = np.flatnonzero(np.diff(edges) > 1)
    return (order[start:end] for start, end in zip(edges[crowded], edges[crowded + 1], strict=True))


def _history(op: str, first: Any, values: Values, expected: Values | None = None) -> Values:
    """What an element holds at first, and after each turn."""
    if expected is None:
        inputs: Values = np.concatenate(([first], values))
        return _COMBINE[op].accumulate(inputs, dtype=values.dtype) if op in _COMBINE else inputs
    held = [int(first)]
    for value, wanted in zip(values.tolist(), expected.tolist(), strict=True):
        held.append(value if held[-1] == wanted else held[-1])
    return np.array(held, values.dtype)
