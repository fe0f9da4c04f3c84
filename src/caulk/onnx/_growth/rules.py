"""The table of operators that can work on growing values, and what their rules share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from caulk._graph.builder import Tensor
from caulk.onnx._lengths import Length, NotGeneral, Symbolic, as_length, symbolic, with_padding
from caulk.onnx._operators.registry import Call
from caulk.onnx._values import Value

Rule = Callable[..., Any]  # takes a `Call` and the node's inputs, and may raise `NotGeneral`
RULES: dict[str, Rule] = {}


def rule(*names: str, moves: bool = False) -> Callable[[Rule], Rule]:
    """An operator that only `moves` its first input's elements is linear in a `Symbolic` one."""

    def register(function: Rule) -> Rule:
        def moving(call: Call, *inputs: Value) -> Any:
            return linearly(call, inputs, [0]) if isinstance(inputs[0], Symbolic) else function(call, *inputs)

        RULES.update(dict.fromkeys(names, moving if moves else function))
        return function

    return register


def physical(call: Call, value: Value) -> Value:
    """What the ordinary operator can take in its place, padding and all."""
    return call.tensor(value) if isinstance(value, Symbolic) else with_padding(value)


def as_usual(call: Call, *inputs: Value) -> tuple[Value, ...]:
    return call.trace.apply(call.node, [physical(call, each) for each in inputs])


def is_on_host(*values: Value) -> bool:
    return all(each is None or isinstance(each, Symbolic | np.ndarray) for each in values)


def linearly(call: Call, inputs: Sequence[Value], data: Sequence[int]) -> tuple[Value, ...]:
    """For an operator whose results are linear in the inputs at the positions `data`."""
    if not is_on_host(*inputs) or any(
        isinstance(x, Symbolic) for at, x in enumerate(inputs) if at not in data
    ):
        raise NotGeneral
    slopes, offsets = list(inputs), list(inputs)
    for at in data:
        x = inputs[at]
        slopes[at], offsets[at] = (x.slopes, x.offsets) if isinstance(x, Symbolic) else (np.zeros_like(x), x)
    results = list(zip(*(call.trace.apply(call.node, each) for each in (slopes, offsets)), strict=True))
    if any(isinstance(each, Tensor) for pair in results for each in pair):
        raise NotGeneral
    return tuple(symbolic(*pair) for pair in results)


def broadcast_sizes(*shapes: Sequence[Length]) -> list[Length]:
    one, rank, common = as_length(1), max(map(len, shapes)), []
    for sizes in zip(*([one] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True):
        others = set(sizes) - {one}
        if len(others) > 1:
            raise NotGeneral
        common.append(others.pop() if others else one)
    return common


def integers(call: Call, value: Value, name: str) -> list[int] | None:
    """An input that does not grow, or the attribute that older opsets have for it."""
    if value is None:
        return call.node.attributes.get(name)
    return call.integers(value)
