"""Convolution and its gradients."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from caulk._graph.builder import Arithmetic, Axis, Tensor, convolve, convolve_transposed, pullback
from caulk._lang.dtypes import DType
from caulk._runtime.layout import Sizes
from caulk._torch.elementwise import computed, converted, working_dtype
from caulk._torch.operators.products import precision_for
from caulk._torch.operators.reductions import reduced
from caulk._torch.private import aten
from caulk._torch.rules import Result, lowers


def per_axis(setting: Sequence[int], rank: int) -> list[int]:
    return [*setting] * rank if len(setting) == 1 else [*setting]


def _convolved(shape: Sizes, dtype: DType, settings: Sequence[Any], x: Tensor, weights: Tensor) -> Tensor:
    if x.dtype != weights.dtype:
        raise RuntimeError(f"Input type ({x.dtype}) and weight type ({weights.dtype}) should be the same")
    stride, padding, dilation, is_transposed, _, groups = settings
    if min(*stride, *dilation) < 1 or min(padding) < 0:
        raise RuntimeError("strides and dilations must be positive, and padding must not be negative")
    steps = (per_axis(each, x.ndim - 2) for each in (stride, dilation, padding))
    axes = list(map(Axis, (x.shape if is_transposed else shape)[2:], weights.shape[2:], *steps))
    arithmetic = Arithmetic(dtype, precision_for(x.dtype))
    if is_transposed:
        return convolve_transposed(x, weights, axes, shape[2:], groups, arithmetic)
    return convolve(x, weights, axes, groups, arithmetic)


@lowers(aten.convolution, aten._convolution.default)
def _convolution(result: Result, x: Tensor, weights: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    if bias is None:
        return _convolved(result.shape, result.dtype, settings[:6], x, weights)
    wide = _convolved(result.shape, working_dtype(result.dtype), settings[:6], x, weights)
    return computed(Tensor.__add__, wide.dtype, wide, bias[(..., *[None] * (x.ndim - 2))])


@lowers(aten.convolution_backward)
def _backward(_: Any, gradient: Tensor, x: Tensor, weights: Tensor, bias_sizes: Any, *settings: Any) -> Any:
    found = pullback(partial(_convolved, gradient.shape, x.dtype, settings[:6]), [x, weights], gradient)
    by_bias = reduced("add", converted(gradient, working_dtype(x.dtype)), [0, *range(2, x.ndim)])
    return [
        each if is_wanted else None for each, is_wanted in zip((*found, by_bias), settings[6], strict=True)
    ]
