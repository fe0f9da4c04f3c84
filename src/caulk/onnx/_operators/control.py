"""Operators that run a graph. The host takes the branches and counts the rounds, so loops are unrolled."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from caulk._errors import UnsupportedError
from caulk._graph import ops, scans
from caulk._graph.tensor import Tensor
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.registry import FUNCTION, Call, operator
from caulk.onnx._operators.sequences import stack
from caulk.onnx._structure import Graph
from caulk.onnx._values import Host, Value, element_dtype


@operator(FUNCTION, grows=True)
def function(call: Call, *inputs: Value) -> tuple[Value, ...]:
    body: Callable[[list[Value]], Graph] = call.node.attributes[FUNCTION]
    results = iter(call.trace.run(body(list(inputs)), inputs, keeps_growth=True))
    return tuple(next(results) if name else None for name in call.node.outputs)


@operator("If", grows=True)
def branch(call: Call, condition: Host, *, then_branch: Graph, else_branch: Graph) -> tuple[Value, ...]:
    return tuple(call.trace.run(then_branch if condition.item() else else_branch, [], keeps_growth=True))


def _stacked(call: Call, pieces: list[Value], body: Graph, output: int, axis: int = 0) -> Value:
    if pieces:
        return stack(call, pieces, axis)
    declared = body.output_types[output].tensor_type
    shape = [each.dim_value for each in declared.shape.dim]
    shape.insert(as_axis(axis, len(shape) + 1), 0)
    return np.zeros(shape, element_dtype(declared.elem_type or 1))


@operator("Loop")
def loop(call: Call, most: Host | None, condition: Value, *initial: Value, body: Graph) -> tuple[Value, ...]:
    state, goes_on = list(initial), np.array(True) if condition is None else condition
    collected: list[Value] = [[] for _ in body.outputs[1 + len(state) :]]
    call.trace.keep([state, collected])
    for iteration in count() if most is None else range(most.item()):
        if (condition is not None or most is None) and not call.host(goes_on).item():
            break
        goes_on, *results = call.trace.run(body, [np.array(iteration, np.int64), goes_on, *state])
        state[:] = results[: len(state)]
        for pieces, result in zip(collected, results[len(state) :], strict=True):
            pieces.append(result)
    return *state, *(_stacked(call, pieces, body, at) for at, pieces in enumerate(collected, 1 + len(state)))


@operator("Scan")
def scan(call: Call, *inputs: Value, body: Graph, num_scan_inputs: int) -> tuple[Value, ...]:
    if call.node.opset > 8:
        return _scan(call, inputs, body, num_scan_inputs)
    lengths, *batches = inputs  # the first version had a batch axis
    if lengths is not None and set(call.integers(lengths)) != {batches[-1].shape[1]}:
        raise UnsupportedError("sequences of different lengths are not supported")
    members = ([call.tensor(each)[at] for each in batches] for at in range(batches[0].shape[0]))
    results = [_scan(call, member, body, num_scan_inputs) for member in members]
    return tuple(stack(call, list(each), 0) for each in zip(*results, strict=True))


def _scan(call: Call, inputs: Sequence[Value], body: Graph, scanned: int) -> tuple[Value, ...]:
    def setting(name: str, at: int) -> int:
        return int(call.node.attributes[name][at]) if name in call.node.attributes else 0

    state, sequences = list(inputs[:-scanned]), list[Tensor]()
    for at, each in enumerate(inputs[-scanned:]):
        moved = ops.moveaxis(call.tensor(each), setting("scan_input_axes", at), 0)
        is_backwards = setting("scan_input_directions", at) or setting("directions", at)
        sequences.append(scans.flip(moved, 0) if is_backwards else moved)
    if len({each.shape[0] for each in sequences}) > 1:
        raise ValueError("the scanned inputs differ in length")
    collected: list[Value] = [[] for _ in body.outputs[len(state) :]]
    call.trace.keep([state, sequences, collected])
    for step in range(sequences[0].shape[0]):
        results = call.trace.run(body, [*state, *(each[step] for each in sequences)])
        state[:] = results[: len(state)]
        for pieces, result in zip(collected, results[len(state) :], strict=True):
            pieces.append(result)
    for at, pieces in enumerate(collected):
        ordered = pieces[::-1] if setting("scan_output_directions", at) else pieces
        collected[at] = _stacked(call, ordered, body, len(state) + at, setting("scan_output_axes", at))
    return *state, *collected


@operator("SequenceMap")
def sequence_map(call: Call, *inputs: Value, body: Graph) -> tuple[Value, ...]:
    columns = (each if isinstance(each, list) else [each] * len(inputs[0]) for each in inputs)
    rows: list[Value] = []
    call.trace.keep(rows)
    for arguments in zip(*columns, strict=True):
        rows.append(call.trace.run(body, arguments))
    return tuple([row[at] for row in rows] for at in range(len(body.outputs)))
