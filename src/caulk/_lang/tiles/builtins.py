"""The built-ins for tiles. Every item of the group must reach them, with the same arguments."""

from typing import Any

from caulk._errors import CompileError
from caulk._lang import dtypes, operators
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import cast, checked_dtype, to_typed
from caulk._lang.dtypes import BOOL, INT32, DType
from caulk._lang.tiles import movement
from caulk._lang.tiles.arithmetic import converted
from caulk._lang.tiles.layouts import layout_for
from caulk._lang.tiles.products import choose_product
from caulk._lang.values import ArrayRef, Tile, Typed, describe


def _matrix(array: Any) -> ArrayRef:
    if not isinstance(array, ArrayRef):
        raise CompileError(f"a tile is part of an array, not of {describe(array)}")
    if len(array.shape) != 2:
        hint = "Index the leading axes first, as in a[batch]." if len(array.shape) > 2 else ""
        raise CompileError(f"a tile is part of a 2-D array, and this one is {len(array.shape)}-D", hint=hint)
    return array


def _corner(context: Context, index: Any) -> tuple[Typed, ...]:
    """In 32 bits, where an index that was far outside every array still is."""
    if not isinstance(index, tuple) or len(index) != 2:
        raise CompileError(f"a tile's place is a row and a column, not {describe(index)}")
    corner = []
    for each in index:
        value = to_typed(context, each)
        if not dtypes.is_integer(value.dtype):
            raise CompileError(f"an index must be an integer, not {describe(each)}")
        for symbol, bound in zip(("max", "min"), dtypes.integer_range(INT32), strict=True):
            if value.dtype != INT32 and dtypes.fits(value.dtype, bound, bound):
                value = operators.binary(context, symbol, value, bound)
        corner.append(cast(context, value, INT32))
    return tuple(corner)


def _tile(value: Any, role: str) -> Tile:
    if not isinstance(value, Tile):
        raise CompileError(f"{role} must be a tile, not {describe(value)}")
    return value


@Builtin
def zero_tile(context: Context, shape: Any, dtype: Any) -> Tile:
    """zero_tile(shape, dtype): a tile of zeros."""
    layout = layout_for(context, shape)
    return Tile(layout, (cast(context, 0, checked_dtype(dtype)),) * layout.held)


@Builtin
def load_tile(context: Context, array: Any, index: Any, shape: Any) -> Tile:
    """load_tile(array, index, shape): part of a 2-D array from a (row, column), with zeros past an edge."""
    layout = layout_for(context, shape)
    return Tile(layout, context.call(movement.load, layout, _matrix(array), _corner(context, index)))


@Builtin
def store_tile(context: Context, array: Any, index: Any, tile: Any) -> None:
    """store_tile(array, index, tile): writes a tile to a 2-D array at a (row, column), up to its edges."""
    tile = _tile(tile, "what is stored")
    context.call(movement.store, tile.layout, tile.values, _matrix(array), _corner(context, index))


@Builtin
def tile_indices(context: Context, shape: Any) -> tuple[Tile, ...]:
    """tile_indices(shape): two int32 tiles, holding each element's row and its column."""
    layout = layout_for(context, shape)
    return tuple(Tile(layout, values) for values in context.call(movement.indices, layout))


def _factor(context: Context, tile: Tile, *others: Tile) -> Tile:
    """A tile of weak floats takes the type of the first float tile that it meets."""
    if isinstance(tile.values[0], Typed):
        return tile
    met = (each.dtype for each in others if isinstance(each.values[0], Typed) and dtypes.is_float(each.dtype))
    return converted(context, tile, next(met, tile.dtype))


def _working_dtype(operand: DType, total: DType) -> DType:
    is_alike = BOOL not in (operand, total) and dtypes.is_float(operand) == dtypes.is_float(total)
    if not is_alike or not (total == operand or total.itemsize > operand.itemsize):
        raise CompileError(
            f"a product of {operand} tiles cannot be added to a tile of {total}",
            hint="Accumulate in the operands' dtype, or in a wider one of the same kind.",
        )
    return dtypes.at_least_32_bits(total)


@Builtin
def mma(context: Context, a: Any, b: Any, acc: Any, precision: Any = None) -> Tile:
    """mma(a, b, acc, precision=None): acc + a @ b. With "tf32", float32 operands may be rounded."""
    a, b, acc = _tile(a, "a"), _tile(b, "b"), _tile(acc, "acc")
    (m, k), (depth, n) = a.layout.shape, b.layout.shape
    if k != depth or acc.layout.shape != (m, n):
        raise CompileError(f"the tiles {(m, k)} @ {(depth, n)} + {acc.layout.shape} do not fit together")
    a, b = _factor(context, a, b, acc), _factor(context, b, a, acc)
    acc = (
        acc
        if isinstance(acc.values[0], Typed)
        else converted(context, acc, dtypes.promote(acc.dtype, a.dtype))
    )
    if a.dtype != b.dtype:
        raise CompileError(
            f"a tile of {a.dtype} cannot multiply one of {b.dtype}", hint="Convert one with .astype(…)."
        )
    if precision not in (None, "tf32"):
        raise CompileError('the precision must be None or "tf32"')
    working, kernel = _working_dtype(a.dtype, acc.dtype), context.kernel
    product = choose_product(
        acc.layout, k, a.dtype, working, precision, kernel.target, kernel.grid.geometry.edge
    )
    operands = a.layout, a.values, b.layout, b.values, converted(context, acc, working).values
    return converted(
        context, Tile(acc.layout, context.call(type(product).run, product, *operands)), acc.dtype
    )
