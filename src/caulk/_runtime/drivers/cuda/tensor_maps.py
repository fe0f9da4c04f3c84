"""The descriptions of arrays that the tensor copy engine works from."""

import ctypes as c
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from caulk._runtime.drivers.cuda.calls import checked
from caulk._runtime.layout import Layout

_ROW_BYTES = _MAP_BYTES = 128
_LEAST_STRIDE = 16


def encode_tensor_map(
    address: int, itemsize: int, layout: Layout, rows: int, as_tf32: bool, windows: Sequence[Sequence[int]]
) -> bytes:
    """For boxes of `rows` rows in the layout's last two axes, or of its `windows`: see `Box`.

    An axis with stride 0 gets size 1.
    """
    axes = list(zip(layout.shape, layout.strides, strict=True))[::-1]
    sizes = [axes[0][0], *(size if stride else 1 for size, stride in axes[1:])]
    strides = [stride * itemsize if size > 1 and stride else _LEAST_STRIDE for size, stride in axes[1:]]
    element, width = "TFLOAT32" if as_tf32 else f"UINT{8 * itemsize}", _ROW_BYTES // itemsize
    if windows:
        lower, upper, steps = zip(*windows[::-1], strict=True)
        encode, box = (
            cu.cuTensorMapEncodeIm2col,
            [list(lower), list(upper), width, rows, _words(1, *steps, 1)],
        )
    else:
        ones = [1] * (len(axes) - 2)
        encode, box = cu.cuTensorMapEncodeTiled, [_words(width, rows, *ones), _words(1, 1, *ones)]
    encoded = checked(
        encode(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(axes),
            address + layout.offset * itemsize,
            list(map(cu.cuuint64_t, sizes)),
            list(map(cu.cuuint64_t, strides)),
            *box,
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return c.string_at(encoded.getPtr(), _MAP_BYTES)


def _words(*numbers: int) -> list[Any]:
    return list(map(cu.cuuint32_t, numbers))
