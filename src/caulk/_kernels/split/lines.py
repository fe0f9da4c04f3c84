"""Measures each line of an operand, and cuts it into pieces.

Both operands are seen as (line, depth) matrices. A team of items takes a line. An item's run is every eighth
element of a block, so that neighbouring items read neighbouring elements; that permutes the depth, but
equally for both operands. Sizes are worked out from the bits, so no float64 arithmetic is needed.
"""

from math import prod
from typing import Any, NamedTuple

from numpy import float32, int32, uint32, uint64

from caulk._integers import ceil_div, power_of_two_below, round_up
from caulk._kernels.arithmetic import count_blocks
from caulk._kernels.matmul.problem import Operand
from caulk._kernels.matmul.sink import matrix_of
from caulk._kernels.split.method import QUAD, Method, Pieces, Summary
from caulk._lang.builtins.bits import bitcast
from caulk._lang.builtins.memory import barrier, shared, shared_barrier
from caulk._lang.builtins.position import group_id, item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._runtime.layout import Sizes
from caulk._target import Target

RUNS_IN_BLOCK = 8
_OUT_OF_RANGE = 1 << 20
_LINES_ACROSS = 8
_RUNS_EACH = 2
_ITEMS = 256


class _Format(NamedTuple):
    place: int  # of the exponent, in the high word
    bias: int


_FORMATS = {4: _Format(23, 127), 8: _Format(20, 1023)}


class Teams(NamedTuple):
    """Of one group."""

    lines: int
    size: int
    by_depth: bool  # whether neighbouring items are in the same team


class _Line(NamedTuple):
    elements: Buffer
    length: Number  # after which it has zeros


class _Extent(NamedTuple):
    """Of some of a line's elements."""

    top: Number  # the largest key
    least: Number  # the least key but for zero, less 1
    weight: Number  # in units of the largest's power of two
    squares: Number


@func
def power_of_two(exponent: Number) -> Number:
    """As a float32, which is 0 below the normal range."""
    return bitcast(int32(max(exponent + 127, 0)) << 23, float32)


@func
def size_key(x: Number) -> Number:
    """A word that grows with the magnitude, and is 0 only for zeros."""
    if x.dtype.itemsize == 4:
        return bitcast(x, uint32) & 0x7FFFFFFF
    bits = bitcast(x, uint64)
    return uint32(bits >> 32) & 0x7FFFFFFF | uint32(uint32(bits) != 0)


@func
def is_finite(x: Number) -> Number:
    format = _FORMATS[x.dtype.itemsize]
    return size_key(x) >> format.place <= 2 * format.bias


@func
def _magnitude(key: Number, top: Number, format: Any) -> Number:
    """In units of the power of two of `top`, which is no less than `key`."""
    moved = int32(key) - (int32(top >> format.place) - 127 << format.place)
    return bitcast((max(moved, 0) if key else 0) << 23 - format.place, float32)


@func
def _joined(a: Any, b: Any, format: Any) -> Any:
    top = max(a.top, b.top)
    x, y = (power_of_two(int32(each.top >> format.place) - int32(top >> format.place)) for each in (a, b))
    return _Extent(
        top, min(a.least, b.least), a.weight * x + b.weight * y, a.squares * x * x + b.squares * y * y
    )


@func
def _element(line: Any, at: Number, method: Any) -> Number:
    return method.dtype(line.elements[at]) if at < line.length else method.dtype(0)


@func
def _read(line: Any, run: Number, method: Any) -> Any:
    first = int32(uint32(run) // RUNS_IN_BLOCK * (RUNS_IN_BLOCK * method.run) + uint32(run) % RUNS_IN_BLOCK)
    return tuple(_element(line, first + at * RUNS_IN_BLOCK, method) for at in range(method.run))


@func
def _measure(line: Any, runs: Any, method: Any, format: Any) -> Any:
    extent = _Extent(uint32(0), uint32(0xFFFFFFFF), float32(0), float32(0))
    for run in runs:
        keys = tuple(size_key(each) for each in _read(line, run, method))
        top, least = max(keys), min(tuple(key - 1 for key in keys))
        sizes = tuple(_magnitude(key, top, format) for key in keys)
        extent = _joined(extent, _Extent(top, least, sum(sizes), sum(x * x for x in sizes)), format)
    return extent


@func
def _pooled(extent: Any, member: Number, teams: Any, format: Any) -> Any:
    """The whole team's."""
    item, stride = item_in_group(), 1 if teams.by_depth else teams.lines
    fields = tuple(shared(teams.lines * teams.size, each.dtype) for each in extent)
    for level in unrolled(teams.size.bit_length()):
        reach = teams.size >> level
        if member < reach:
            if level:
                extent = _joined(extent, _Extent(*(each[item + reach * stride] for each in fields)), format)
            for field, value in zip(fields, extent, strict=True):
                field[item] = value
        shared_barrier()
    return _Extent(*(each[item - member * stride] for each in fields))


@func
def _summary(extent: Any, depth: Number, method: Any, format: Any) -> Any:
    field = int32(extent.top >> format.place)
    exponent = field - format.bias if extent.top else 0
    least = _magnitude(extent.least + 1, extent.top, format)
    loss, scale = method.scaling(exponent, least, max(extent.squares, 1), depth)
    is_special = (field > 2 * format.bias) | (extent.least < (1 << format.place) - 1)
    exponent = _OUT_OF_RANGE if is_special | (exponent < method.least_exponent) else exponent
    return Summary(float32(exponent), extent.weight, loss if extent.top else 0, scale)


@kernel
def split_lines(
    source: Buffer, pieces: Any, operands: Any, method: Const, teams: Const, producer: Const
) -> None:
    """Lines past the end are zeros."""
    format, matrix, item = _FORMATS[method.dtype.itemsize], group_id(0), item_in_group()
    team, member = divmod(item, teams.size) if teams.by_depth else divmod(item, teams.lines)[::-1]
    first, source = group_id(1) * teams.lines, matrix_of(source, matrix)
    if producer is not None:
        producer.fill(operands, matrix, first, source.shape)
        barrier()
    number, depth = first + int32(team), source.shape[1]
    line = _Line(source[min(number, len(source) - 1)], int32(depth) if number < len(source) else int32(0))
    runs = range(int32(member), count_blocks(depth, RUNS_IN_BLOCK * method.run) * RUNS_IN_BLOCK, teams.size)
    extent = _pooled(_measure(line, runs, method, format), member, teams, format)
    summary = _summary(extent, depth, method, format)
    if number < pieces.scales.shape[1]:
        record = pieces.records[matrix, number]
        if member == 0:
            pieces.scales[matrix, number] = summary.scale
            for at, value in enumerate(summary):
                record[at] = value
        # No position is taken twice, and a pattern of zeros with an even period cannot hide from them all.
        samples = len(record) - len(summary)
        step = max(depth // samples, 1)
        for at in range(int32(member), samples, teams.size):
            key = size_key(_element(line, at * step + at % step, method))
            record[len(summary) + at] = _magnitude(key, extent.top, format)
        for run in runs:
            method.store(pieces.planes, (matrix, number), run, _read(line, run, method), summary.scale)


def padded_depth(depth: int, run: int) -> int:
    return round_up(depth, RUNS_IN_BLOCK * run)


def piece_shapes(method: Method, shape: Sizes) -> tuple[Sizes, Sizes, Sizes]:
    """For an operand of (…, lines, depth)."""
    lines, depth = (prod(shape[:-2]), round_up(shape[-2], QUAD)), shape[-1]
    fields = len(Summary._fields) + round_up(method.samples(depth), QUAD)
    return (method.plane_count, *lines, method.plane_depth(depth)), lines, (*lines, fields)


def bytes_of_planes(method: Method, shape: Sizes) -> int:
    return prod(piece_shapes(method, shape)[0]) * method.carrier.itemsize


def split_operand(
    method: Method, source: Array, is_right: bool, producer: Any = None, operands: Any = ()
) -> Pieces:
    """`source` is (…, lines, depth). A `producer`, with its `operands`, first computes it."""
    planes, *others = piece_shapes(method, source.shape)
    scales, records = (source.device.empty(shape, float32) for shape in others)
    pieces = Pieces(method.new_planes(source, planes, is_right), scales, records)
    teams = _teams(method, source) if producer is None else producer.teams
    (matrices, lines), items = scales.shape, teams.lines * teams.size
    launch = split_lines.over((matrices, ceil_div(lines, teams.lines) * items), (1, items))
    launch(source, pieces, operands, method, teams, producer)
    return pieces


def _group_items(target: Target) -> int:
    return min(_ITEMS, target._policy.group_items, power_of_two_below(target.limits.group_items))


def teams_across(target: Target) -> Teams:
    """For an operand in which neighbours in memory are in different lines."""
    return Teams(_LINES_ACROSS, _group_items(target) // _LINES_ACROSS, False)


def _teams(method: Method, source: Array) -> Teams:
    if not Operand.of(source).lies_by_rows:
        return teams_across(source.device.target)
    items, runs = _group_items(source.device.target), padded_depth(source.shape[-1], method.run) // method.run
    size = min(max(power_of_two_below(runs // _RUNS_EACH), RUNS_IN_BLOCK), items)
    return Teams(items // size, size, True)
