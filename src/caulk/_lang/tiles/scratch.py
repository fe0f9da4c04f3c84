"""The shared memory through which items exchange the elements of tiles.

A kernel has one area for each dtype, as large as its largest use. Every use ends with a barrier.
"""

from caulk._ir.types import Array, Pointer
from caulk._lang.builtins.memory import shared
from caulk._lang.context import Builtin, Context
from caulk._lang.dtypes import DType
from caulk._lang.values import ArrayRef
from caulk._target import Target


def room_for(target: Target, dtype: DType) -> int:
    """How many elements an exchange should take at a time, leaving most of the memory to the kernel."""
    return min(target.limits.shared_bytes // 4, 16384) // int(dtype.itemsize)


@Builtin
def scratch(context: Context, size: int, dtype: DType) -> ArrayRef:
    areas = context.kernel.tile_areas
    if dtype not in areas:
        areas[dtype] = shared.expand(context, size, dtype)
    ((element, variable),) = areas[dtype].storage.views.items()
    if size > areas[dtype].shape[0]:
        areas[dtype].shape, variable.type = (size,), Pointer("Workgroup", Array(element, size))
    return ArrayRef(areas[dtype].storage, dtype, (size,), (1,))
