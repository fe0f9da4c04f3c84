"""Built-ins that tell a work item where it is."""

from typing import Any

from caulk._errors import CompileError
from caulk._lang.context import Builtin, Context
from caulk._lang.dtypes import INT32
from caulk._lang.grid import Grid
from caulk._lang.values import Typed


class AxisError(CompileError):
    """The kernel asks about an axis that its launch lacks."""


def _along(context: Context, read: Any, axis: Any) -> Typed:
    rank = context.kernel.grid.rank
    if type(axis) is not int:
        raise CompileError("the axis must be an integer that is known while compiling")
    if not -rank <= axis < rank:
        raise AxisError(f"there is no axis {axis}: this launch has {rank} dimension(s)")
    if not context.in_library and read is Grid.group_id:
        context.kernel.group_axes.add(axis % rank)
    elif not context.in_library and read in (Grid.global_id, Grid.global_size):
        context.kernel.item_axes.add(axis % rank)
    return Typed(read(context.kernel.grid, axis % rank), INT32)


@Builtin
def global_id(context: Context, axis: Any) -> Typed:
    """global_id(axis): this item's index in the launch."""
    return _along(context, Grid.global_id, axis)


@Builtin
def local_id(context: Context, axis: Any) -> Typed:
    """local_id(axis): this item's index in its group."""
    return _along(context, Grid.local_id, axis)


@Builtin
def group_id(context: Context, axis: Any) -> Typed:
    """group_id(axis): the index of this item's group."""
    return _along(context, Grid.group_id, axis)


@Builtin
def global_size(context: Context, axis: Any) -> Typed:
    """global_size(axis): the number of items in the launch."""
    return _along(context, Grid.global_size, axis)


@Builtin
def group_size(context: Context, axis: Any) -> Typed:
    """group_size(axis): the number of items in this group, which is smaller for a last, partial one."""
    return _along(context, Grid.group_size, axis)


@Builtin
def item_in_group(context: Context) -> Typed:
    """This item's place in its group, counting over all axes."""
    return Typed(context.kernel.grid.local_index(), INT32)


@Builtin
def launch_geometry(context: Context) -> Any:
    return context.kernel.grid.geometry


@Builtin
def current_target(context: Context) -> Any:
    return context.kernel.target
