"""The operators that onnxruntime's quantisers write besides the standard ones."""

from caulk._graph.builder import Tensor, ops
from caulk._lang.dtypes import INT32, UINT8
from caulk.onnx._operators.fused_by_onnxruntime import plus
from caulk.onnx._operators.quantised import dequantise, integer_product, quantise
from caulk.onnx._operators.recurrent import recurrent
from caulk.onnx._operators.reductions import global_average
from caulk.onnx._operators.registry import Call, extension
from caulk.onnx._operators.shapes import transpose
from caulk.onnx._values import Value


@extension("MatMulIntegerToFloat")
def scaled_integer_product(
    call: Call,
    a: Value,
    b: Value,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Value,
    b_zero: Value,
    bias: Tensor | None,
) -> Tensor:
    product = integer_product(call, a, b, a_zero, b_zero) * (ops.widened(a_scale) * b_scale)
    return ops.astype(plus(product, bias), a_scale.dtype)


@extension("DynamicQuantizeMatMul")
def dynamic_product(
    call: Call, x: Tensor, b: Value, b_scale: Tensor, b_zero: Value, bias: Tensor | None
) -> Tensor:
    low, high = (ops.apply(name, ops.reduce_axes(name, x), 0) for name in ("minimum", "maximum"))
    scale = ops.where(high > low, (high - low) / 255, 1)
    zero = ops.astype(ops.apply("round", -low / scale), UINT8)
    return scaled_integer_product(call, quantise(call, x, scale, zero), b, scale, b_scale, zero, b_zero, bias)


@extension(
    "DynamicQuantizeLSTM",
    ignored="activations activation_alpha activation_beta clip hidden_size input_forget",
    outputs=3,
)
def quantised_lstm(
    call: Call,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    peepholes: Tensor | None,
    weight_scale: Tensor,
    weight_zero: Tensor,
    recurrence_scale: Tensor,
    recurrence_zero: Tensor,
    *,
    direction: str = "forward",
) -> tuple[Tensor, ...]:
    """The input and the state stay floats, where onnxruntime rounds them to 8 bits at each step."""

    def restored(codes: Tensor, *parameters: Tensor) -> Tensor:
        scale, zero = (ops.reshape(each, (codes.shape[0], 1, -1)) for each in parameters)
        return ops.moveaxis((ops.astype(codes, INT32) - zero) * scale, 1, 2)

    matrices = (
        restored(weights, weight_scale, weight_zero),
        restored(recurrences, recurrence_scale, recurrence_zero),
    )
    return recurrent(call, x, *matrices, biases, lengths, hidden, cell, peepholes, direction=direction)


def _like(call: Call, result: Tensor, scale: Value, zero: Value, example: Value) -> Value:
    return quantise(call, result, scale, ops.full((), 0, example.dtype) if zero is None else zero)


@extension("QLinearAdd", "QLinearMul")
def quantised_arithmetic(
    call: Call,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    left, right = dequantise(call, a, a_scale, a_zero), dequantise(call, b, b_scale, b_zero)
    return _like(call, left + right if call.node.op.endswith("Add") else left * right, scale, zero, a)


@extension("QLinearSigmoid", "QLinearGlobalAveragePool", channels_last=[0])
def quantised_function(
    call: Call, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value
) -> Value:
    real = dequantise(call, x, x_scale, x_zero)
    result = ops.apply("sigmoid", real) if call.node.op.endswith("Sigmoid") else global_average(call, real)
    return _like(call, result, scale, zero, x)


@extension("QGemm")
def quantised_gemm(
    call: Call,
    a: Value,
    a_scale: Tensor,
    a_zero: Value,
    b: Value,
    b_scale: Tensor,
    b_zero: Value,
    addend: Tensor | None,
    scale: Value,
    zero: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = transpose(call, a) if transA else a, transpose(call, b) if transB else b
    result = plus(integer_product(call, a, b, a_zero, b_zero), addend) * (a_scale * b_scale * alpha)
    return result if scale is None else _like(call, result, scale, zero, a)
