"""Operators that combine, rank or normalise the elements along axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from caulk._graph.builder import Tensor, arg_extreme, coordinate, log_softmax, ops, scan, softmax
from caulk._lang import dtypes
from caulk._lang.dtypes import BOOL, FLOAT64, INT32
from caulk._torch.elementwise import (
    computed,
    converted,
    order_of,
    provided,
    widened,
    with_axis,
    working_dtype,
)
from caulk._torch.layouts import inverse
from caulk._torch.private import aten, prims
from caulk._torch.rules import Result, decomposes, lowers

Dims = int | Sequence[int] | None
_WORTH_ONE_PASS = 2048  # elements for each variance
_SAMPLES = 64


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """An empty list means all of them, and a single number has one that changes nothing."""
    return ops.chosen_axes(None if dims in ((), []) or not x.ndim else dims, x.ndim)


def reduced(name: str, x: Tensor, dims: Dims) -> Tensor:
    """The axes stay, with size 1."""
    order = order_of(x)
    axes = [order.index(axis) for axis in axes_of(x, dims)]
    return ops.permute_dims(ops.reduce_axes(name, ops.permute_dims(x, order), axes, True), inverse(order))


def _count(x: Tensor, dims: Dims) -> int:
    return math.prod(x.shape[axis] for axis in axes_of(x, dims))


def _combine(name: str, result: Result, x: Tensor, dim: Dims = None, *_: Any, **__: Any) -> Tensor:
    x = converted(x, result.dtype)
    return reduced(name, converted(x, INT32 if x.dtype == BOOL else working_dtype(x.dtype)), dim)


lowers(aten.sum, prims.sum)(partial(_combine, "add"))
lowers(aten.prod, prims.prod)(partial(_combine, "multiply"))
lowers(aten.amax, aten.max.default, prims.amax)(partial(_combine, "maximum"))
lowers(aten.amin, aten.min.default, prims.amin)(partial(_combine, "minimum"))


def _logical(name: str, result: Result, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    truths = converted(x, BOOL)
    if dim in ((), []):
        return truths
    return converted(_combine(name, result._replace(dtype=BOOL), truths, dim) > 0, BOOL)


lowers(aten.any)(partial(_logical, "maximum"))
lowers(aten.all)(partial(_logical, "minimum"))
decomposes(aten.equal)(lambda a, b: a.shape == b.shape and bool((a == b).all()))


@lowers(aten.mean)
def _mean(result: Result, x: Tensor, dim: Dims = None, *_: Any, **__: Any) -> Tensor:
    return _combine("add", result, x, dim) / float(_count(x, dim))


@lowers(aten.var_mean.correction)
def _moments(_: Any, x: Tensor, dim: Dims = None, *, correction: Any = None, **__: Any) -> list[Tensor]:
    if dtypes.is_complex(x.dtype):
        real, imag = (
            _moments(_, ops.apply(name, x), dim, correction=correction) for name in ("real", "imag")
        )
        return [real[0] + imag[0], ops.from_parts(real[1], imag[1])]
    count, axes = float(_count(x, dim)), axes_of(x, dim)
    freedom = float(max(count - (1 if correction is None else correction), 0))

    def squares_about(centre: Tensor) -> Tensor:
        return reduced("add", computed(lambda a, b: ops.apply("square", a - b), x.dtype, x, centre), dim)

    if count < _WORTH_ONE_PASS or sorted(order_of(x)[-len(axes) :]) == axes:  # a row is one kernel anyway
        centre = reduced("add", widened(x), dim) / count
        return [squares_about(centre) / freedom, centre]
    guess = _rough_mean(x, axes)
    error = reduced("add", computed(Tensor.__sub__, x.dtype, x, guess), dim) / count
    return [ops.apply("maximum", squares_about(guess) - count * error * error, 0) / freedom, guess + error]


def _rough_mean(x: Tensor, axes: list[int]) -> Tensor:
    """Of a few elements, with an odd spacing along each axis. About it, the sums of powers barely cancel."""
    picks, wanted = [slice(None)] * x.ndim, _SAMPLES
    for turn, axis in enumerate(sorted(axes, key=x.shape.__getitem__)):
        share = min(x.shape[axis], math.ceil(wanted ** (1 / (len(axes) - turn))))
        step, wanted = (x.shape[axis] // share - 1) | 1, math.ceil(wanted / share)
        picks[axis] = slice(step // 2, step * share, step)
    sample = x[tuple(picks)]
    share_of_each = 1 / _count(sample, axes)
    terms = computed(lambda a: ops.where(ops.apply("isfinite", a), a * share_of_each, 0), x.dtype, sample)
    return reduced("add", terms, axes)


@lowers(aten.var.correction, prims.var)
def _variance(result: Result, x: Tensor, dim: Dims = None, correction: Any = None, **_: Any) -> Tensor:
    return _moments(result, x, dim, correction=correction)[0]


@decomposes(aten.linalg_vector_norm)
def _norm_from_first_axis(x: Any, order: Any = 2, dims: Any = None, *args: Any, **options: Any) -> Any:
    """PyTorch 2.11's decomposition keeps an axis of size 1 that is counted from the end."""
    if not dims or not -x.ndim <= min(dims) < 0:
        return NotImplemented
    return aten.linalg_vector_norm(x, order, [each + x.ndim * (each < 0) for each in dims], *args, **options)


def _position(name: str, _: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return arg_extreme(name, ops.reshape(x, (x.size,)) if dim is None else with_axis(x), dim or 0)


def _extreme(name: str, results: Any, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    return [_combine(name, results[0], x, dim), _position(name, results[1], x, dim)]


lowers(aten.argmax)(partial(_position, "maximum"))
lowers(aten.argmin)(partial(_position, "minimum"))
lowers(aten.max.dim)(partial(_extreme, "maximum"))
lowers(aten.min.dim)(partial(_extreme, "minimum"))


def _running(name: str, result: Result, x: Tensor, dim: int, **_: Any) -> Tensor:
    return scan(name, with_axis(converted(x, result.dtype)), dim) if x.size else x


lowers(aten.cumsum)(partial(_running, "add"))
lowers(aten.cumprod)(partial(_running, "multiply"))


def _normalised(function: Any, result: Result, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    if not dtypes.is_float(x.dtype):
        raise NotImplementedError(f"a softmax needs floats, not {x.dtype}")
    return function(with_axis(converted(x, result.dtype)), dim) if x.size else x


lowers(aten._softmax)(partial(_normalised, softmax))
lowers(aten._log_softmax)(partial(_normalised, log_softmax))


@lowers(aten._logcumsumexp, aten.logcumsumexp)
def _running_log_sum(result: Result, x: Tensor, dim: int) -> Tensor:
    """Each round reaches twice as far back. One shift for a whole row would lose its small beginnings."""
    rows = ops.moveaxis(with_axis(converted(x, FLOAT64)), dim, -1)  # as on the CPU
    at = coordinate(rows.shape, -1)
    for distance in (1 << power for power in range(max(rows.shape[-1] - 1, 0).bit_length())):
        earlier = ops.take_along_axis(rows, ops.apply("maximum", at - distance, 0), -1)
        rows = ops.where(at < distance, rows, ops.apply("logaddexp", earlier, rows))
    return ops.moveaxis(rows, -1, dim)


@lowers(aten._assert_async)
def _assert(_: None, x: Tensor, message: str = "an assertion failed") -> Tensor:
    if x.size != 1:
        raise RuntimeError(f"Boolean value of Tensor with {x.size} values is ambiguous")
    return provided(converted(x, BOOL), x, message)
