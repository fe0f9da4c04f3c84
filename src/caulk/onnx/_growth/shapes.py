"""Rules for the operators that make, measure and rearrange tensors."""

from dataclasses import replace
from math import prod

import numpy as np

from caulk._graph.builder import Tensor, coordinate, ops
from caulk._lang.dtypes import is_integer
from caulk._runtime.layout import MOST_ELEMENTS, as_axis
from caulk.onnx._growth.rules import as_usual, broadcast_sizes, integers, is_on_host, linearly, physical, rule
from caulk.onnx._lengths import (
    Length,
    NotGeneral,
    Padded,
    Symbolic,
    as_length,
    lengths_in,
    padded,
    sizes_of,
    symbolic,
)
from caulk.onnx._operators.caches import appended
from caulk.onnx._operators.registry import Call
from caulk.onnx._values import LARGEST_ON_HOST, Value

_ONE = as_length(1)


def _rooms(call: Call, sizes: list[Length]) -> tuple[int, ...]:
    return tuple(map(call.growth.room_for, sizes))


def _tensor(call: Call, x: Value) -> Tensor:
    return call.tensor(physical(call, x))


@rule("Identity")
def identity(call: Call, x: Value) -> Value:
    return x


@rule("Shape")
def shape(call: Call, x: Value) -> Value:
    sizes = sizes_of(x)[call.node.attributes.get("start", 0) : call.node.attributes.get("end")]
    return symbolic([each.slope for each in sizes], np.array([each.offset for each in sizes], np.int64))


@rule("ConstantOfShape")
def constant(call: Call, wanted: Symbolic) -> Value:
    sizes = lengths_in(wanted)
    return padded(call.tensor(as_usual(call, np.array(_rooms(call, sizes)))[0]), sizes)


@rule("Range")
def range_(call: Call, *bounds: Value) -> Value:
    (start,), (limit,), (step,) = map(lengths_in, bounds)
    dtype, count = bounds[0].dtype, limit - start
    if step != _ONE or not is_integer(dtype):
        raise NotGeneral
    call.growth.assume_at_least(count, 0)
    if not count.slope and count.offset <= LARGEST_ON_HOST:
        return symbolic(start.slope, np.arange(start.offset, start.offset + count.offset, dtype=dtype))
    return padded(
        ops.astype(ops.arange(call.growth.room_for(count)) + call.growth.tensor(start), dtype), [count]
    )


@rule("Unsqueeze", "Squeeze", moves=True)
def add_or_drop_axes(call: Call, x: Value, given: Value = None) -> Value:
    axes, sizes = integers(call, given, "axes"), list(sizes_of(x))
    if not axes:
        raise NotGeneral
    if call.node.op == "Squeeze":
        sizes = [size for axis, size in enumerate(sizes) if axis not in ops.chosen_axes(axes, len(sizes))]
    for axis in sorted(as_axis(each, len(sizes) + len(axes)) for each in axes if call.node.op != "Squeeze"):
        sizes.insert(axis, _ONE)
    return padded(call.tensor(as_usual(call, x, np.array(axes))[0]), sizes)


@rule("Transpose", moves=True)
def transpose(call: Call, x: Value) -> Value:
    order = call.node.attributes.get("perm") or range(len(x.sizes))[::-1]
    return padded(as_usual(call, x)[0], [x.sizes[axis] for axis in order])


def _around_growth(sizes: list[Length]) -> tuple[int, Length]:
    """The elements before the one growing axis, and those in it and after."""
    growing = [axis for axis, size in enumerate(sizes) if size.slope]
    if len(growing) != 1:
        raise NotGeneral
    (axis,) = growing
    return prod(each.offset for each in sizes[:axis]), sizes[axis] * prod(
        each.offset for each in sizes[axis + 1 :]
    )


def _product(sizes: list[Length]) -> Length:
    if not any(each.slope for each in sizes):
        return as_length(prod(each.offset for each in sizes))
    rows, columns = _around_growth(sizes)
    return columns * rows


def _reshaped(call: Call, x: Value, sizes: list[Length]) -> Value:
    (rows, columns), (new_rows, new_columns) = _around_growth(list(sizes_of(x))), _around_growth(sizes)
    if columns * rows != new_columns * new_rows or not rows:
        raise NotGeneral
    growth, rooms, tensor = call.growth, _rooms(call, sizes), _tensor(call, x)
    if rows != new_rows:  # the padding then lies elsewhere
        grid, room = (new_rows, prod(rooms) // new_rows), tensor.size // rows
        flat = coordinate(grid, 0) * growth.tensor(new_columns) + coordinate(grid, 1)
        width = ops.apply("maximum", growth.tensor(columns), 1)
        places = ops.apply("minimum", flat // width, rows - 1) * room + flat % width
        tensor = ops.take(ops.reshape(tensor, (tensor.size,)), places, 0)
    return padded(ops.reshape(tensor, rooms), sizes)


@rule("Reshape", moves=True)
def reshape(call: Call, x: Value, wanted: Value) -> Value:
    own, sizes = list(sizes_of(x)), lengths_in(wanted)
    for axis, size in enumerate(sizes):
        if size.slope:
            call.growth.assume_at_least(size, 1)
        elif not size.offset and not call.node.attributes.get("allowzero"):
            sizes[axis] = own[axis]
    if as_length(-1) in sizes:
        axis = sizes.index(as_length(-1))
        total, known = _product(own), _product(sizes[:axis] + sizes[axis + 1 :])
        if known.slope:
            sizes[axis] = as_length(total.slope // known.slope)
        else:
            sizes[axis] = Length(total.slope // known.offset, total.offset // known.offset)
    return _reshaped(call, x, sizes)


@rule("Flatten", moves=True)
def flatten(call: Call, x: Value) -> Value:
    axis, sizes = call.node.attributes.get("axis", 1), list(x.sizes)
    return _reshaped(call, x, [_product(sizes[:axis]), _product(sizes[axis:])])


@rule("Expand")
def expand(call: Call, x: Value, wanted: Value) -> Value:
    sizes = broadcast_sizes(sizes_of(x), lengths_in(wanted))
    if (
        isinstance(x, Symbolic)
        and not isinstance(wanted, Symbolic)
        and _product(sizes).offset <= LARGEST_ON_HOST
    ):
        return linearly(call, [x, wanted], [0])
    return padded(ops.broadcast_to(_tensor(call, x), _rooms(call, sizes)), sizes)


@rule("Tile")
def tile(call: Call, x: Value, repeats: Value) -> Value:
    counts = call.integers(repeats)
    if any(size.slope and count != 1 for size, count in zip(sizes_of(x), counts, strict=True)):
        raise NotGeneral
    return padded(
        as_usual(call, x, repeats)[0], [size * n for size, n in zip(sizes_of(x), counts, strict=True)]
    )


@rule("Concat")
def concat(call: Call, *pieces: Value) -> Value:
    if is_on_host(*pieces) and all(prod(each.shape) <= LARGEST_ON_HOST for each in pieces):
        return linearly(call, pieces, range(len(pieces)))
    shapes = [list(sizes_of(each)) for each in pieces]
    axis = as_axis(call.node.attributes["axis"], len(shapes[0]))
    lengths = [shape.pop(axis) for shape in shapes]
    if any(shape != shapes[0] for shape in shapes) or any(each.slope for each in lengths[1:]):
        raise NotGeneral
    if not lengths[0].slope:
        sizes = [*shapes[0][:axis], sum(lengths[1:], lengths[0]), *shapes[0][axis:]]
        return padded(call.tensor(as_usual(call, *pieces)[0]), sizes)
    if len(pieces) == 1:
        return pieces[0]
    if any(each.dtype != pieces[0].dtype for each in pieces):
        raise NotGeneral
    rest = [_tensor(call, each) for each in pieces[1:]]
    return appended(call, pieces[0], ops.concat(rest, axis) if rest[1:] else rest[0], axis)


@rule("Split", moves=True)
def split(call: Call, x: Value, *lengths: Value) -> Value:
    sizes = sizes_of(x)
    axis = as_axis(call.node.attributes.get("axis", 0), len(sizes))
    if sizes[axis].slope or any(isinstance(each, Symbolic) for each in lengths):
        raise NotGeneral
    pieces = as_usual(call, x, *lengths)
    return tuple(
        padded(each, [*sizes[:axis], as_length(each.shape[axis]), *sizes[axis + 1 :]]) for each in pieces
    )


@rule("Slice", moves=True)
def slice_(call: Call, x: Value, *given: Value) -> Value:
    if not given:  # before opset 10 they were attributes
        given = tuple(np.array(call.node.attributes[name]) for name in ("starts", "ends"))
    (starts, ends), (axes, steps) = map(lengths_in, given[:2]), (*given[2:], None, None)[:2]
    growth, tensor, sizes = call.growth, _tensor(call, x), list(sizes_of(x))
    chosen = integers(call, axes, "axes") or range(len(starts))
    for axis, start, end, step in zip(
        chosen, starts, ends, integers(call, steps, "") or [1] * len(ends), strict=True
    ):
        axis, size = as_axis(axis, tensor.ndim), sizes[axis]
        before = (slice(None),) * axis
        if not (size.slope or start.slope or end.slope):
            tensor = tensor[(*before, slice(max(start.offset, -size.offset), end.offset, step))]
            sizes[axis] = as_length(tensor.shape[axis])
            continue
        if step != 1:
            raise NotGeneral
        start, end = (x if growth.is_at_least(x, 0) else x + size for x in (start, end))
        start = growth.clamped(start, as_length(0), size)
        sizes[axis] = growth.clamped(end, start, size) - start
        room = growth.room_for(sizes[axis])
        if not start.slope and start.offset + room <= tensor.shape[axis]:
            tensor = tensor[(*before, slice(start.offset, start.offset + room))]
        else:
            places = ops.apply("minimum", ops.arange(room) + growth.tensor(start), tensor.shape[axis] - 1)
            tensor = ops.take(tensor, places, axis)
    return padded(tensor, sizes)


@rule("Gather")
def gather(call: Call, x: Value, indexes: Value) -> Value:
    if isinstance(x, Symbolic) and isinstance(indexes, np.ndarray) and indexes.size <= LARGEST_ON_HOST:
        return linearly(call, [x, indexes], [0])
    growth, sizes = call.growth, sizes_of(x)
    axis = as_axis(call.node.attributes.get("axis", 0), len(sizes))
    places = physical(call, indexes)
    if sizes[axis].slope:
        growth.assume_at_least(sizes[axis], 1)
        places, length = call.tensor(places), growth.tensor(sizes[axis])
        is_inside = (places >= -length) & (places < length)
        places = ops.where(is_inside, ops.where(places < 0, places + length, places), x.tensor.shape[axis])
    if isinstance(indexes, Padded):
        places = growth.filled(replace(indexes, tensor=places), range(len(indexes.sizes)), 0)
    result = call.tensor(as_usual(call, x, places)[0])
    return padded(result, [*sizes[:axis], *sizes_of(indexes), *sizes[axis + 1 :]])


@rule("ScatterND")
def scatter(call: Call, x: Value, indexes: Value, updates: Value) -> Value:
    """What the padding would write goes to a spare slice at the end of the first axis."""
    growth, sizes, (*outer, depth) = call.growth, sizes_of(x), sizes_of(indexes)
    if depth.slope or not depth.offset or sizes_of(updates) != (*outer, *sizes[depth.offset :]):
        raise NotGeneral
    data, places = (_tensor(call, each) for each in (x, indexes))
    lengths = ops.concat([growth.tensor(each)[None] for each in sizes[: depth.offset]])
    is_inside = (places >= -lengths) & (places < lengths)
    places = ops.where(is_inside, ops.where(places < 0, places + lengths, places), MOST_ELEMENTS)
    places = growth.filled(Padded(places, (*outer, depth)), range(len(outer)), -1)
    (result,) = as_usual(call, ops.concat([data, data[:1]]), places, updates)
    return padded(result[:-1], sizes)
