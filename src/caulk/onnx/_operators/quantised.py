"""Quantisation, and products of quantised tensors."""

from caulk._graph.builder import Tensor, ops
from caulk._lang import dtypes
from caulk._lang.dtypes import FLOAT32, INT32, UINT8, DType
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.casts import decoded, encoded
from caulk.onnx._operators.convolution import biased, convolved
from caulk.onnx._operators.registry import Call, operator
from caulk.onnx._values import Value, element_dtype, is_coded, is_coded_integer, limits_of


def spread_parameter(call: Call, value: Value, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, for the whole of `x`, for each position along an axis, or for each block."""
    given = decoded(call, value)
    if given.size == 1:
        return ops.broadcast_to(ops.reshape(given, ()), x.shape)
    axis = as_axis(axis, x.ndim)
    if block_size:
        return ops.take(given, ops.arange(x.shape[axis]) // block_size, axis)
    return ops.broadcast_to(
        given[(..., *(None,) * (x.ndim - axis - 1))] if given.ndim == 1 else given, x.shape
    )


def rounded(x: Tensor, zero: Tensor | None, dtype: DType, saturate: bool = True) -> Value:
    if is_coded(dtype) and not is_coded_integer(dtype):
        return encoded(x if zero is None else x + zero, dtype, saturate)
    whole, limits = ops.apply("round", ops.widened(x)), limits_of(dtype)
    whole = whole if zero is None else whole + zero
    whole = ops.clip(whole, int(limits.min), int(limits.max))
    return encoded(whole, dtype, saturate) if is_coded(dtype) else ops.astype(whole, dtype)


@operator("QuantizeLinear")
def quantise(
    call: Call,
    x: Tensor,
    scale: Value,
    zero: Value,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero.dtype if zero is not None else element_dtype(output_dtype) if output_dtype else UINT8
    step = spread_parameter(call, scale, x, axis, block_size)
    working = element_dtype(precision) if precision else dtypes.float_for(step.dtype)
    offset = None if zero is None else spread_parameter(call, zero, x, axis, block_size)
    return rounded(ops.astype(x, working) / ops.astype(step, working), offset, dtype, bool(saturate))


def _centred(call: Call, x: Value, zero: Value, axis: int, block_size: int = 0) -> Tensor:
    plain = decoded(call, x)
    wide = ops.astype(plain, INT32 if dtypes.is_integer(plain.dtype) else FLOAT32)
    return wide if zero is None else wide - spread_parameter(call, zero, wide, axis, block_size)


@operator("DequantizeLinear")
def dequantise(
    call: Call,
    x: Value,
    scale: Value,
    zero: Value,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    centred = _centred(call, x, zero, axis, block_size)
    step = spread_parameter(call, scale, centred, axis, block_size)
    return ops.astype(centred * step, element_dtype(output_dtype) if output_dtype else step.dtype)


@operator("MatMulInteger")
def integer_product(call: Call, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Tensor:
    """`b` is usually the weights, so it is read as it is, and its zero point is taken off afterwards."""
    left = _centred(call, a, a_zero, -2)
    if b_zero is None or len(b.shape) == 1 or left.dtype != INT32:
        return ops.matmul(left, _centred(call, b, b_zero, -1))
    product = ops.matmul(left, decoded(call, b))
    sums = ops.reduce_axes("add", left, -1, keepdims=True)
    return product - ops.broadcast_to(sums, product.shape) * spread_parameter(call, b_zero, product, -1)


@operator("QLinearMatMul")
def quantised_product(call: Call, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    product = integer_product(call, a, b, a_zero, b_zero)
    return _requantised(call, product, (a_scale, -2), (b_scale, -1), (scale, -2), zero)


@operator("ConvInteger")
def integer_convolution(call: Call, x: Value, weights: Value, x_zero: Value, weight_zero: Value) -> Tensor:
    return convolved(call, _centred(call, x, x_zero, 1), _centred(call, weights, weight_zero, 0))


@operator("QLinearConv")
def quantised_convolution(call: Call, *inputs: Value) -> Value:
    x, x_scale, x_zero, weights, weight_scale, weight_zero, scale, zero, bias = (*inputs, None)[:9]
    total = integer_convolution(call, x, weights, x_zero, weight_zero)
    total = biased(total, None if bias is None else call.tensor(bias))
    return _requantised(call, total, (x_scale, 1), (weight_scale, 1), (scale, 1), zero)


Scale = tuple[Value, int]  # with the axis that it may vary along


def _requantised(call: Call, total: Tensor, left: Scale, right: Scale, own: Scale, zero: Value) -> Value:
    a, b, step = (
        ops.widened(spread_parameter(call, scale, total, axis)) for scale, axis in (left, right, own)
    )
    return rounded(total * (a * b / step), spread_parameter(call, zero, total, own[1]), zero.dtype)
