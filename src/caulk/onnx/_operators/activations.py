"""Activations. Each is worked out in at least 32 bits, and rounded once."""

from collections.abc import Callable

import numpy as np

from caulk._graph.builder import Tensor, ops
from caulk._lang.dtypes import FLOAT64, is_float
from caulk.onnx._operators.registry import Call, chosen, operator


def _hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return ops.clip(x * alpha + beta, 0, 1)


def _elu(x: Tensor, alpha: float) -> Tensor:
    return ops.where(x < 0, ops.apply("expm1", x) * alpha, x)


def _softplus(x: Tensor) -> Tensor:
    return ops.apply("logaddexp", x, 0.0)


# Each takes x, and then the operator's attributes.
FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Celu": lambda x, alpha: ops.where(x < 0, ops.apply("expm1", x / alpha) * alpha, x),
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "LeakyRelu": lambda x, alpha: ops.where(x < 0, x * alpha, x),
    "Mish": lambda x: x * ops.apply("tanh", _softplus(x)),
    "Selu": lambda x, alpha, gamma: _elu(x, alpha) * gamma,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (ops.apply("abs", x) + 1),
    "Swish": lambda x, alpha: x * ops.apply("sigmoid", x * alpha),
    "ThresholdedRelu": lambda x, alpha: ops.where(x > alpha, x, 0),
}


@operator(*FORMULAS)
def activation(call: Call, x: Tensor) -> Tensor:
    return ops.astype(FORMULAS[call.node.op](ops.widened(x), **call.attributes), x.dtype)


@operator("Relu")
def relu(call: Call, x: Tensor) -> Tensor:
    return ops.apply("maximum", x, 0)


@operator("Gelu")
def gelu(call: Call, x: Tensor, *, approximate: str) -> Tensor:
    return ops.apply(chosen(approximate, none="gelu", tanh="gelu_tanh"), x)


@operator("Shrink")
def shrink(call: Call, x: Tensor, *, bias: float, lambd: float) -> Tensor:
    if is_float(x.dtype):
        wide, step = ops.widened(x), ops.full((), bias, ops.widened(x).dtype)
    elif bias.is_integer():
        wide, step = x, call.tensor(np.array(int(bias)).astype(x.dtype))
    else:
        wide, step = ops.astype(x, FLOAT64), ops.full((), bias, FLOAT64)
    return ops.astype(ops.where(wide < -lambd, wide + step, ops.where(wide > lambd, wide - step, 0)), x.dtype)
