"""Elementwise operations on tiles, and their attributes."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

from caulk._errors import CompileError
from caulk._lang import dtypes
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import as_weak_floats, cast, checked_dtype, held_as, shared_variable, to_typed
from caulk._lang.tiles import movement
from caulk._lang.tiles.layouts import layout_for
from caulk._lang.values import Tile, WeakFloat, is_weak_float

_REDUCTIONS = {"sum": add, "min": min, "max": max}


def elementwise(context: Context, operation: Callable[..., Any], *operands: Any) -> Any:
    """`operation(*operands)`; where some are tiles, for each element, broadcasting as NumPy does."""
    shapes = [each.layout.shape for each in operands if isinstance(each, Tile)]
    if not shapes:
        return operation(*operands)
    shape = tuple(map(max, zip(*shapes, strict=True)))
    if any(size not in (1, full) for each in shapes for size, full in zip(each, shape, strict=True)):
        raise CompileError(f"tiles of shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
    layout = layout_for(context, shape)
    columns = [
        _broadcast(context, each, layout) if isinstance(each, Tile) else (each,) * layout.held
        for each in operands
    ]
    return Tile(layout, tuple(_element(context, operation(*each)) for each in zip(*columns, strict=True)))


def _element(context: Context, number: Any) -> Any:
    return (
        as_weak_floats(context, (number,), lambda x: x)
        if is_weak_float(number)
        else to_typed(context, number)
    )


def _moved(context: Context, tile: Tile, move: Any, layout: Any, *arguments: Any) -> Tile:
    """What a function of `movement` makes of the tile. Weak floats stay weak."""
    held = tuple(to_typed(context, each) for each in tile.values)
    values = context.call(move, tile.layout, held, layout, *arguments)
    if isinstance(tile.values[0], WeakFloat):
        variable = shared_variable(context, tile.values)
        values = tuple(WeakFloat(held_as(context, each, variable).value, variable) for each in values)
    return Tile(layout, values)


def _broadcast(context: Context, tile: Tile, layout: Any) -> Any:
    if tile.layout == layout:
        return tile.values
    rows, columns = tile.layout.shape
    return _moved(context, tile, movement.rearrange, layout, (columns * (rows > 1), int(columns > 1))).values


def converted(context: Context, tile: Tile, dtype: Any) -> Tile:
    return Tile(tile.layout, tuple(cast(context, each, checked_dtype(dtype)) for each in tile.values))


def _reduced(name: str, tile: Tile, context: Context, axis: Any, keepdims: Any = True) -> Tile:
    if type(axis) is not int or not -2 <= axis < 2:
        raise CompileError("the axis of a tile must be 0 or 1, and known while compiling")
    if keepdims is not True:
        raise CompileError("a tile always has two dimensions, so the reduced one is kept")
    rows, columns = tile.layout.shape
    layout = layout_for(context, (rows, 1) if axis % 2 else (1, columns))
    is_narrow = tile.dtype.itemsize < 4
    wide = converted(context, tile, dtypes.at_least_32_bits(tile.dtype)) if is_narrow else tile
    result = _moved(context, wide, movement.reduce, layout, axis % 2, _REDUCTIONS[name])
    keeps_width = name == "sum" and not dtypes.is_float(tile.dtype)
    return converted(context, result, tile.dtype) if is_narrow and not keeps_width else result


def attribute(context: Context, tile: Tile, name: str) -> Any:
    if name == "shape":
        return tile.layout.shape
    if name == "dtype":
        return tile.dtype
    if name == "T":
        layout = layout_for(context, tile.layout.shape[::-1])
        return _moved(context, tile, movement.rearrange, layout, (1, layout.shape[0]))
    if name == "astype":
        return Builtin(lambda context, dtype: converted(context, tile, dtype), name)
    if name in _REDUCTIONS:
        return Builtin(partial(_reduced, name, tile), name)
    raise CompileError(f"a tile has no .{name}", hint="It has shape, dtype, T, astype, sum, min and max.")
