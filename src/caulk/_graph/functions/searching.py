"""Finding things: a mask's true elements, places in sorted rows, and members of a set."""

from functools import partial
from typing import Any

from caulk._graph.functions.scans import scan
from caulk._graph.functions.sorting import sorted_values
from caulk._graph.nodes import ops
from caulk._graph.nodes.calls import call
from caulk._graph.nodes.origins import constant
from caulk._graph.nodes.tensor import Tensor
from caulk._integers import ceil_div
from caulk._kernels import compaction
from caulk._lang.builtins.atomics import atomic_exchange, atomic_load
from caulk._lang.builtins.position import global_id, group_id
from caulk._lang.dtypes import BOOL, INT32, UINT32, UINT64, at_least_32_bits
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel

_FEWEST_MARKS = 1 << 14  # a shorter table has copies, so that the items do not all meet at a few cells


def tally(mask: Tensor, test: Any = compaction.is_nonzero) -> Tensor:
    """What `true_positions` needs to know of a mask. The last element is how many of the mask's are true."""
    if not mask.size:
        return ops.full((1,), 0, INT32)
    stretches = (ceil_div(mask.size, compaction.STRETCH),), INT32
    return scan(
        "add", call(partial(compaction.count_stretches, test), [ops.reshape(mask, (-1,))], [stretches])[0], 0
    )


def true_positions(mask: Tensor, tallied: Tensor, count: int) -> Tensor:
    """The flat positions of a mask's first `count` true elements, and -1 for any that it lacks."""

    def launch(flat: Array, totals: Array, out: Array) -> None:
        out[...] = out.device.array(-1, INT32)
        compaction.compact(compaction.is_nonzero, flat, totals, None, out)

    return call(launch, [ops.reshape(mask, (mask.size,)), tallied], [((count,), INT32)])[0]


def run_starts(x: Tensor) -> tuple[Tensor, Tensor]:
    """The first of each run of equal elements of a vector, followed by anything; and how many there are."""

    def launch(flat: Array, totals: Array, out: Array) -> None:
        compaction.compact(compaction.starts_run, flat, totals, flat, out)

    tallied = tally(x, compaction.starts_run)
    return call(launch, [x, tallied], [(x.shape, x.dtype)])[0], tallied[-1]


@func
def _precedes(a: Number, b: Number) -> Number:
    return (a < b) | ((b != b) & (a == a))


@kernel
def _bisect(edges: Buffer, values: Buffer, out: Buffer, right: Const) -> None:
    row, column = split(global_id(0), values.shape[1])
    value, low, high = values[row, column], INT32.type(0), INT32.type(edges.shape[1])
    while low < high:
        middle = low + (high - low >> 1)
        edge = edges[row, middle]
        is_after = not _precedes(value, edge) if right else _precedes(edge, value)
        low, high = middle + 1 if is_after else low, high if is_after else middle
    out[row, column] = low


def _launch_bisection(right: bool, edges: Array, values: Array, out: Array) -> None:
    _bisect.over(out.size)(edges, values, out, right)


def insertion_points(edges: Tensor, values: Tensor, right: bool) -> Tensor:
    """Along one sorted row of edges, or a row for each of the values' own. NaN is the greatest."""
    if not edges.size or not values.size:
        return ops.full(values.shape, 0, INT32)
    rows = ops.reshape(edges, (-1, edges.shape[-1]))
    sought = ops.reshape(values, (rows.shape[0], -1))
    (found,) = call(partial(_launch_bisection, bool(right)), [rows, sought], [(sought.shape, INT32)])
    return ops.reshape(found, values.shape)


def is_among(x: Tensor, members: Tensor) -> Tensor:
    """For each element, whether it equals one of a vector of its own dtype."""
    if not members.size:
        return ops.full(x.shape, False, BOOL)
    members = sorted_values(constant(members), 0, False)
    nearest = ops.apply("minimum", insertion_points(members, x, False), members.size - 1)
    return ops.apply("equal", ops.take(members, nearest, 0), x)


@func
def _raise_flag(flags: Buffer, at: Number) -> None:
    if atomic_load(flags, at) == 0:
        atomic_exchange(flags, at, 1)


@kernel
def _mark(x: Buffer, least: Buffer, marks: Buffer, outside: Buffer) -> None:
    wide, unsigned = at_least_32_bits(x.dtype).type, (UINT64 if x.dtype.itemsize == 8 else UINT32).type
    distance, copy = unsigned(wide(x[global_id(0)]) - wide(least[0])), split(group_id(0), len(marks))[1]
    if distance < marks.shape[1]:
        _raise_flag(marks[copy], INT32.type(distance))
    else:
        _raise_flag(outside, 0)


def _launch_marking(x: Array, least: Array, marks: Array, outside: Array) -> None:
    marks[...] = outside[...] = marks.device.zeros((), INT32)
    _mark.over(x.size)(x, least, marks, outside)


def occurring(x: Tensor, least: Tensor, span: int) -> tuple[Tensor, Tensor]:
    """For `span` integers of its dtype from `least`, whether each is in a vector, and whether others are."""
    results = [((ceil_div(_FEWEST_MARKS, span), span), INT32), ((1,), INT32)]
    marks, outside = call(_launch_marking, [x, ops.reshape(least, (1,))], results)
    return marks[0] if marks.shape[0] == 1 else ops.reduce_axes("maximum", marks, 0), outside
