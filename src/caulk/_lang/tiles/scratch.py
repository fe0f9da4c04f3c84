"""The shared memory through which items exchange the elements of tiles.

A kernel has one area for each dtype, as large as its largest use. Every use ends with a barrier.
"""

from caulk._integers import round_up
from caulk._ir.types import Array, Pointer
from caulk._lang.builtins.memory import shared
from caulk._lang.context import Builtin, Context
from caulk._lang.dtypes import DType
from caulk._lang.values import ArrayRef
from caulk._target import Feature, Target

_SWIZZLE_BYTES = 1024


def room_for(target: Target, dtype: DType) -> int:
    """How many elements an exchange should take at a time, leaving most of the memory to the kernel."""
    return min(target.limits.shared_bytes // 4, 16384) // int(dtype.itemsize)


@Builtin
def scratch(context: Context, size: int, dtype: DType) -> ArrayRef:
    areas, wanted = context.kernel.tile_areas, size
    if Feature.WARPGROUP_MATRIX in context.kernel.target.features:
        size = round_up(size, _SWIZZLE_BYTES // dtype.itemsize)  # which makes it as aligned
    if dtype.name not in areas:
        areas[dtype.name] = shared.expand(context, size, dtype)
    ((element, variable),) = areas[dtype.name].storage.views.items()
    if size > areas[dtype.name].shape[0]:
        areas[dtype.name].shape, variable.type = (size,), Pointer("Workgroup", Array(element, size))
    return ArrayRef(areas[dtype.name].storage, dtype, (wanted,), (1,))
