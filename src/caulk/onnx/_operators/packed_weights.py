"""onnxruntime's operators for weights of a few bits, which stay packed on the device.

Their codes come as bytes, or as the uint32 words that those make where they are constants.
"""

from math import prod

import numpy as np

from caulk._errors import UnsupportedError
from caulk._graph.builder import Packing, Tensor, coordinate, ops, pad
from caulk._integers import ceil_div
from caulk._lang.dtypes import FLOAT32, INT32, UINT8, UINT32
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.casts import decoded
from caulk.onnx._operators.fused_by_onnxruntime import plus
from caulk.onnx._operators.products import operand_dtype
from caulk.onnx._operators.registry import Call, extension
from caulk.onnx._values import Coded, Value, is_coded_integer

CODES_AT = {"com.microsoft.MatMulNBits": 1, "com.microsoft.GatherBlockQuantized": 0}  # which input has them


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """The numbers in each element along the last axis, the lowest bits first."""
    shape = *packed.shape, 8 * packed.dtype.itemsize // bits
    shifts = ops.astype(coordinate(shape, -1) * bits, UINT32)
    codes = ops.astype(ops.broadcast_to(packed[..., None], shape), UINT32) >> shifts & (1 << bits) - 1
    return ops.reshape(ops.astype(codes, INT32), (*packed.shape[:-1], prod(shape[-2:])))


def _as_words(call: Call, codes: Value, rows: int) -> Tensor:
    if codes.dtype == UINT32:
        return ops.reshape(call.tensor(codes), (rows, -1))
    if isinstance(codes, np.ndarray):
        return call.tensor(np.ascontiguousarray(codes).reshape(rows, -1).view(UINT32))
    quarters = ops.reshape(codes, (rows, -1, 4))
    first, *others = (ops.astype(quarters[..., at], UINT32) << 8 * at for at in range(4))
    return sum(others, first)


def _zeros_by_block(call: Call, zeros: Value, bits: int, shape: tuple[int, int]) -> Tensor:
    """As bytes, or as the floats that they were given in."""
    if zeros.dtype != UINT8 or bits == 8:
        return ops.reshape(call.tensor(zeros), shape)
    if not isinstance(zeros, np.ndarray):
        return ops.astype(_unpacked(ops.reshape(zeros, (shape[0], -1)), bits)[:, : shape[1]], UINT8)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return call.tensor(
        (zeros.reshape(shape[0], -1, 1) >> shifts & (1 << bits) - 1).reshape(shape[0], -1)[:, : shape[1]]
    )


@extension("MatMulNBits", ignored="accuracy_level", weight_prepacked=[0])
def narrow_product(
    call: Call,
    x: Tensor,
    packed: Value,
    scales: Tensor,
    zeros: Value,
    groups: Value,
    bias: Tensor | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> Tensor:
    if groups is not None or bits not in (2, 4, 8):
        raise UnsupportedError("it is supported with 2, 4 or 8 bits, and without group indexes")
    if block_size < 16 or block_size & block_size - 1 or x.shape[-1] != K:
        raise ValueError(f"it needs rows of {K}, and a block size that is a power of two from 16")
    blocks = ceil_div(K, block_size)
    parts = [_as_words(call, packed, N), ops.reshape(scales, (N, blocks))]
    if zeros is not None:
        parts.append(_zeros_by_block(call, zeros, bits, (N, blocks)))
    rows = pad(x, [0], [blocks * block_size]) if K % block_size else x
    rows = ops.astype(rows, operand_dtype(call, x.dtype))
    return ops.astype(plus(ops.packed_matmul(rows, Packing(bits, block_size), parts, FLOAT32), bias), x.dtype)


@extension("GatherBlockQuantized")
def narrow_gather(
    call: Call,
    table: Value,
    indexes: Tensor,
    scales: Tensor,
    zeros: Value,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    """An index out of range is a fault, as in `Gather`."""
    rank = len(table.shape)
    along, blocked = as_axis(gather_axis, rank), as_axis(quantize_axis, rank)
    is_integer = is_coded_integer(table.dtype) or (table.dtype in (UINT8, UINT32) and blocked == rank - 1)
    if not is_integer or along == blocked or bits not in (2, 4, 8):
        raise UnsupportedError("it is supported for integers whose blocks do not lie along the gathered axis")

    def taken(codes: Value) -> Tensor:
        if isinstance(codes, Coded):
            return decoded(call, Coded(ops.take(call.tensor(codes.bytes), indexes, along), codes.dtype))
        return _unpacked(ops.take(call.tensor(codes), indexes, along), bits)

    codes, axis = taken(table), blocked + (indexes.ndim - 1) * (blocked > along)
    block_of = ops.arange(codes.shape[axis]) // block_size
    middle = 0 if isinstance(table, Coded) else 1 << bits - 1
    centred = codes - (middle if zeros is None else ops.take(taken(zeros), block_of, axis))
    return ops.astype(
        centred * ops.widened(ops.take(ops.take(scales, indexes, along), block_of, axis)), scales.dtype
    )
