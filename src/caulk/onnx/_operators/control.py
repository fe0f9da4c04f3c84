"""Operators that run a graph. The host takes the branches and counts the rounds, so loops are unrolled."""

import sys
from collections.abc import Sequence
from itertools import count

import numpy as np
from onnx import TypeProto

from caulk._errors import UnsupportedError
from caulk._graph.builder import Tensor, flip, ops
from caulk._runtime.layout import as_axis
from caulk.onnx._limits import check_unrolled
from caulk.onnx._operators.registry import Call, operator
from caulk.onnx._operators.sequences import stack
from caulk.onnx._operators.shapes import reshaped
from caulk.onnx._structure import Graph
from caulk.onnx._values import Host, Value, element_dtype, from_host


@operator("If", grows=True)
def branch(call: Call, condition: Host, *, then_branch: Graph, else_branch: Graph) -> tuple[Value, ...]:
    return tuple(call.trace.run(then_branch if condition.item() else else_branch, [], keeps_growth=True))


def _stacks(
    call: Call, body: Graph, first: list[Value], collected: list[list[Value]], axes: Sequence[int]
) -> list[Value]:
    """The scan outputs. After no rounds each is empty, but otherwise like what `first` would have given."""
    if all(collected):
        return [stack(call, pieces, axis) for pieces, axis in zip(collected, axes, strict=True)]
    examples = call.trace.rehearse(body, first) or [None] * len(body.outputs)
    has_batch = call.node.op == "Scan" and call.node.opset < 9
    outer = {} if has_batch else dict(enumerate(call.node.output_types, -len(call.node.outputs)))
    return [
        _empty_stack(examples[at], body.output_types[at], outer.get(at, TypeProto()), axis)
        for at, axis in enumerate(axes, -len(axes))
    ]


def _sizes(declared: TypeProto) -> list[int]:
    return [max(each.dim_value, 0) for each in declared.tensor_type.shape.dim]  # 0 where it is free


def _empty_stack(example: Value, piece: TypeProto, whole: TypeProto, axis: int) -> Value:
    """A size that the model declares, for a piece or else for the whole, overrules the example's."""
    sizes = _sizes(piece)
    if not sizes and (sizes := _sizes(whole)):
        del sizes[as_axis(axis, len(sizes))]
    if example is not None:
        dtype, is_alike = example.dtype, len(sizes) == len(example.shape)
        sizes = [sizes[at] or n if is_alike else n for at, n in enumerate(example.shape)]
    elif code := piece.tensor_type.elem_type or whole.tensor_type.elem_type:
        dtype = element_dtype(code)
    else:
        raise UnsupportedError("it runs no rounds, and the model does not declare the type of a scan output")
    sizes.insert(as_axis(axis, len(sizes) + 1), 0)
    return from_host(np.zeros(sizes, dtype))


@operator("Loop")
def loop(call: Call, most: Host | None, condition: Value, *initial: Value, body: Graph) -> tuple[Value, ...]:
    state, goes_on = list(initial), np.array(True) if condition is None else condition
    collected: list[Value] = [[] for _ in body.outputs[1 + len(state) :]]
    call.trace.keep([state, collected])

    def arguments(iteration: int) -> list[Value]:
        """A body may declare its counter and its condition as vectors of one element."""
        controls = zip((np.array(iteration, np.int64), goes_on), body.input_ranks, strict=False)
        return [*(reshaped(call, each, [1] * rank) for each, rank in controls), *state]

    for iteration in count() if most is None else range(most.item()):
        if (condition is not None or most is None) and not call.host(goes_on).item():
            break
        if not body.may_stop_loop or (condition is None and most is not None):
            check_unrolled((sys.maxsize if most is None else most.item()) * (len(body.steps) + 1))
        goes_on, *results = call.trace.run(body, arguments(iteration))
        state[:] = results[: len(state)]
        for pieces, result in zip(collected, results[len(state) :], strict=True):
            pieces.append(result)
    return *state, *_stacks(call, body, arguments(0), collected, [0] * len(collected))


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
        sequences.append(flip(moved, 0) if is_backwards else moved)
    if len({each.shape[0] for each in sequences}) > 1:
        raise ValueError("the scanned inputs differ in length")
    collected: list[Value] = [[] for _ in body.outputs[len(state) :]]
    call.trace.keep([state, sequences, collected])
    for step in range(sequences[0].shape[0]):
        results = call.trace.run(body, [*state, *(each[step] for each in sequences)])
        state[:] = results[: len(state)]
        for pieces, result in zip(collected, results[len(state) :], strict=True):
            pieces.append(result)
    ordered = [
        each[::-1] if setting("scan_output_directions", at) else each for at, each in enumerate(collected)
    ]
    first = [*state, *(ops.full(each.shape[1:], 0, each.dtype) for each in sequences)]
    axes = [setting("scan_output_axes", at) for at in range(len(collected))]
    return *state, *_stacks(call, body, first, ordered, axes)


@operator("SequenceMap")
def sequence_map(call: Call, *inputs: Value, body: Graph) -> tuple[Value, ...]:
    columns = (each if isinstance(each, list) else [each] * len(inputs[0]) for each in inputs)
    rows: list[Value] = []
    call.trace.keep(rows)
    for arguments in zip(*columns, strict=True):
        rows.append(call.trace.run(body, arguments))
    return tuple([row[at] for row in rows] for at in range(len(body.outputs)))
