"""Reductions and running sums along an axis of a tile."""

import math
from functools import partial
from operator import add
from typing import Any

from numpy import float32, int32

from caulk._errors import CompileError
from caulk._lang import comparisons, dtypes, operators
from caulk._lang.builtins.bits import instruction
from caulk._lang.builtins.memory import shared_barrier
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import cast, to_typed
from caulk._lang.dtypes import INT32, DType
from caulk._lang.library.arithmetic import combined
from caulk._lang.library.groups import doublings, reduce_lanes
from caulk._lang.source import func
from caulk._lang.tiles import movement
from caulk._lang.tiles.arithmetic import (
    as_number_of,
    choose,
    converted,
    derived,
    elementwise,
    gathered,
    reshaped,
)
from caulk._lang.tiles.layouts import TileLayout
from caulk._lang.tiles.placement import make_tile
from caulk._lang.tiles.scratch import scratch
from caulk._lang.tiles.survey import Survey
from caulk._lang.values import Number, Tile


@func
def greater_number(a: Number, b: Number) -> Number:
    """Ignores NaN, which takes one instruction."""
    return instruction("GLSL.NMax", float32, a, b) if a.dtype == float32 else a if a > b else b


@func
def _lesser_number(a: Number, b: Number) -> Number:
    return instruction("GLSL.NMin", float32, a, b)


@func
def _in_item(values: Any, combine: Any) -> Number:
    """It is cheaper to look for NaN apart than at every comparison."""
    if values[0].dtype != float32 or (combine is not max and combine is not min) or len(values) <= 2:
        return combined(values, combine)
    extreme = combined(values, greater_number if combine is max else _lesser_number)
    return math.nan if any(math.isnan(each) for each in values) else extreme


@func
def _reduce(layout: TileLayout, values: Any, axis: int, combine: Any, identity: Number, together: int) -> Any:
    """Each item combines its part of a line; then `together` neighbouring lanes do; then all the holders."""
    along, kept, starts = layout.axes[axis], layout.axes[1 - axis], layout.starts()
    rows, places = layout.by_rows(values), along.places(starts[axis])
    lines = rows if axis == 1 else zip(*rows, strict=True)
    totals = tuple(
        _in_item(tuple(value if at[1] else identity for value, at in zip(line, places, strict=True)), combine)
        for line in lines
    )
    spacing = 1 if axis == 1 else layout.columns.lanes
    totals = tuple(reduce_lanes(each, combine, together, spacing) for each in totals)
    holders, seats = along.lanes // together * along.teams, layout.arrangement.seats()
    if holders == 1:
        return totals
    parts, (lane, team) = scratch(kept.size * holders, values[0].dtype), seats[axis]
    speaks = (lane % together == 0) & kept.is_first_holder(*seats[1 - axis])
    for (line, exists), total in zip(kept.places(starts[1 - axis]), totals, strict=True):
        if exists & speaks:
            parts[(team * along.lanes + lane) // together * kept.size + line] = total
    shared_barrier()
    own = kept.clamped(starts[1 - axis])
    totals = tuple(parts[line] for line in own)
    for holder in range(1, holders):
        others = tuple(parts[int32(holder) * kept.size + line] for line in own)
        totals = tuple(combine(*pair) for pair in zip(totals, others, strict=True))
    shared_barrier()
    return totals


def _lanes_together(context: Context, layout: TileLayout, axis: int) -> int:
    """How many neighbouring lanes along the axis share a full subgroup."""
    subgroup, spacing = usable_subgroup_size(context.kernel.target), 1 if axis else layout.columns.lanes
    if context.kernel.grid.geometry.edge or layout.arrangement.items % subgroup or subgroup % spacing:
        return 1
    return math.gcd(layout.axes[axis].lanes, subgroup // spacing)


def _identity(combine: Any, dtype: DType) -> Any:
    if combine is add:
        return -0.0 if dtypes.is_float(dtype) else 0
    return ((-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype))[combine is min]


def _checked_axis(tile: Tile, axis: Any) -> int:
    """Of the layout, in which a vector is a row."""
    if axis is None and len(tile.shape) == 1:
        return 1
    if type(axis) is not int or not -len(tile.shape) <= axis < len(tile.shape):
        choices = "0 or 1" if len(tile.shape) == 2 else "0"
        raise CompileError(f"the axis of this tile must be {choices}, and known while compiling")
    return axis % 2 if len(tile.shape) == 2 else 1


def _widened(context: Context, tile: Tile) -> Tile:
    return converted(context, tile, dtypes.at_least_32_bits(tile.dtype)) if tile.dtype.itemsize < 4 else tile


def _narrowed(context: Context, result: Tile, source: Tile, combine: Any) -> Tile:
    keeps_width = source.dtype.itemsize >= 4 or (combine is add and not dtypes.is_float(source.dtype))
    return result if keeps_width else converted(context, result, source.dtype)


def _without_axis(context: Context, tile: Tile, keepdims: Any) -> Any:
    if type(keepdims) is not bool:
        raise CompileError("keepdims must be True or False")
    if keepdims:
        return tile
    return as_number_of(context, tile) if len(tile.shape) == 1 else reshaped(context, tile, -1)


def reduced(combine: Any, context: Context, tile: Tile, axis: Any = None, keepdims: Any = True) -> Any:
    axis, wide, source = _checked_axis(tile, axis), _widened(context, tile), tile.layout
    shape = (*tile.shape[:-1], 1) if axis else (1, tile.shape[1])
    if isinstance(survey := context.kernel.tiles, Survey):
        survey.reduces_rows |= axis == 1

    def build(values: Any, layout: TileLayout) -> Any:
        if source.axes[axis].size > 1:
            identity = cast(context, _identity(combine, wide.dtype), wide.dtype)
            together = _lanes_together(context, source, axis)
            values = context.call(_reduce, source, values, axis, combine, identity, together)
        found = source.arrangement.layout(shape)
        if found == layout or math.prod(shape) == 1:
            return values
        return context.call(movement.rearrange, found, values, layout, (shape[-1], 1))

    return _without_axis(
        context, _narrowed(context, derived(context, wide, shape, build), tile, combine), keepdims
    )


@Builtin
def greatest_number(context: Context, tile: Tile, axis: int) -> Any:
    """`tile.max(axis)`, for a caller that need not hear of NaN."""
    return reduced(greater_number, context, tile, axis)


def positions(context: Context, shape: Any, axis: int) -> Tile:
    """Each element's index along an axis of the layout."""
    return make_tile(context, shape, INT32, (), lambda layout: context.call(movement.indices, layout, axis))


def position_of(extreme: Any, context: Context, tile: Tile, axis: Any = None, keepdims: Any = True) -> Any:
    """As in NumPy: the first of equals, and NaN before any number."""
    along = _checked_axis(tile, axis)

    def candidate(value: Any, best: Any, position: Any) -> Any:
        tests = (comparisons.compare(context, *each) for each in (("==", value, best), ("!=", value, value)))
        is_best = operators.binary(context, "|", *(to_typed(context, each) for each in tests))
        return choose(context, is_best, position, 2**31 - 1)

    best = reduced(extreme, context, tile, axis)
    candidates = elementwise(context, candidate, tile, best, positions(context, tile.shape, along))
    return reduced(min, context, candidates, axis, keepdims)


def running_sum(context: Context, tile: Tile, axis: Any = None) -> Tile:
    """Each step adds the element so far back, and the distance doubles."""
    axis, totals, (rows, columns) = _checked_axis(tile, axis), _widened(context, tile), (1, *tile.shape)[-2:]

    def added(distance: int, total: Any, earlier: Any, position: Any) -> Any:
        has_earlier = comparisons.compare(context, ">=", position, distance)
        return choose(context, has_earlier, operators.binary(context, "+", earlier, total), total)

    for distance in doublings((rows, columns)[axis]):
        earlier = gathered(context, totals, tile.shape, (columns, 1), -distance * (1 if axis else columns))
        totals = elementwise(
            context, partial(added, distance), totals, earlier, positions(context, tile.shape, axis)
        )
    return _narrowed(context, totals, tile, add)
