"""Resizing and padding: each element is a weighted sum of a few others along each axis in turn.

The weights depend only on sizes, so they are tables. A gradient uses the transposed tables, and no atomics.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caulk._graph.builder import Tensor, ops
from caulk._lang import dtypes
from caulk._torch.elementwise import converted, order_of, working_dtype
from caulk._torch.layouts import inverse
from caulk._torch.private import aten
from caulk._torch.rules import Result, lowers

_MOST_UNROLLED = 8


class Taps(NamedTuple):
    """A sparse matrix with `size` columns. A weight of 0 stands for no tap."""

    size: int
    positions: NDArray[Any]
    weights: NDArray[Any]

    @staticmethod
    def picking(size: int, positions: NDArray[Any]) -> "Taps":
        return Taps(size, positions[:, None], np.ones((len(positions), 1)))

    def transposed(self) -> "Taps":
        rows, taps = np.nonzero(self.weights)
        order = np.argsort(self.positions[rows, taps], kind="stable")
        rows, taps = rows[order], taps[order]
        columns = self.positions[rows, taps]
        turns = np.arange(len(columns)) - np.searchsorted(columns, columns)
        shape = self.size, turns.max(initial=0) + 1
        positions, weights = np.zeros(shape, np.int32), np.zeros(shape)
        positions[columns, turns], weights[columns, turns] = rows, self.weights[rows, taps]
        return Taps(len(self.positions), positions, weights)


def _along(x: Tensor, axis: int, taps: Taps) -> Tensor:
    positions, count = ops.constant(taps.positions.astype(np.int32)), taps.weights.shape[1]
    if count == 1 and (taps.weights == 1).all():
        is_same = np.array_equal(taps.positions[:, 0], np.arange(taps.size))
        return x if is_same else ops.take(x, positions[:, 0], axis)
    x = converted(x, working_dtype(x.dtype) if dtypes.is_inexact(x.dtype) else dtypes.FLOAT32)
    weights, after = ops.constant(taps.weights.astype(x.dtype)), [None] * (x.ndim - axis - 1)

    def term(tap: Any) -> Tensor:
        weight = weights[(slice(None), tap, *after)]
        return ops.vanishing_with(weight, ops.take(x, positions[:, tap], axis) * weight)

    if count > _MOST_UNROLLED:
        return ops.reduce_axes("add", term(slice(None)), axis + 1)
    return reduce(Tensor.__add__, map(term, range(count)))


def resampled(x: Tensor, taps: Sequence[Taps]) -> Tensor:
    """Along its last axes, which keep their order in memory."""
    order = order_of(x)
    found = ops.permute_dims(x, order)
    for axis, each in reversed(list(enumerate(taps, x.ndim - len(taps)))):
        found = _along(found, order.index(axis), each)
    return ops.permute_dims(found, inverse(order))


class _Resize(NamedTuple):
    """Of one axis. Positions are rounded as PyTorch's kernels round them, in the `real` type."""

    size: int
    new_size: int
    is_aligned: bool
    scale: float | None
    real: Any

    @property
    def step(self) -> Any:
        if self.is_aligned:
            return (
                self.real(self.size - 1) / self.real(self.new_size - 1) if self.new_size > 1 else self.real(0)
            )
        return self.real(1 / self.scale) if self.scale else self.real(self.size) / self.real(self.new_size)

    def centres(self, shift: float = 0.5) -> NDArray[Any]:
        """Rounded once, as by a fused multiply-add."""
        at = np.arange(self.new_size, dtype=np.float64)
        return (at * self.step if self.is_aligned else (at + 0.5) * self.step - shift).astype(self.real)  # type: ignore[no-any-return]


def _nearest(is_exact: bool, resize: _Resize) -> Taps:
    size, count, at = resize.size, resize.new_size, np.arange(resize.new_size)
    found = ((at + 0.5 * is_exact) * resize.step).astype(resize.real).astype(int)
    return Taps.picking(
        size, np.minimum(at * size // count if count in (size, 2 * size) else found, size - 1)
    )


def _triangle(x: NDArray[Any]) -> NDArray[Any]:
    return np.maximum(1 - abs(x), 0)


def _keys_cubic(a: float, x: NDArray[Any]) -> NDArray[Any]:
    x = np.abs(x)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return np.select([x < 1, x < 2], [near, far])  # type: ignore[no-any-return]


def _lanczos(x: NDArray[Any]) -> NDArray[Any]:
    return np.sinc(x) * np.sinc(x / 3) * (abs(x) < 3)  # type: ignore[no-any-return]


def _interpolating(kernel: Callable[..., Any], reach: int, resize: _Resize) -> Taps:
    if reach == 1 and resize.size == resize.new_size:
        return Taps.picking(resize.size, np.arange(resize.size))
    centres = resize.centres() if reach > 1 else np.maximum(resize.centres(), 0)
    positions = np.floor(centres).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    return Taps(resize.size, positions.clip(0, resize.size - 1), kernel(positions - centres[:, None]))


def _antialiasing(kernel: Callable[..., Any], reach: int, resize: _Resize) -> Taps:
    stretch = max(float(resize.step), 1)
    centres = ((np.arange(resize.new_size) + 0.5) * resize.step).astype(resize.real)[:, None]
    firsts = np.maximum((centres - reach * stretch + 0.5).astype(int), 0)
    positions = firsts + np.arange(2 * int(np.ceil(reach * stretch)) + 1)
    weights = kernel((positions - centres + 0.5) / stretch) * (positions < resize.size)
    totals = weights.sum(1, keepdims=True)
    return Taps(resize.size, np.minimum(positions, resize.size - 1), weights / np.where(totals, totals, 1))


def _tables(method: Any, x: Tensor, sizes: Sequence[int], counts: Sequence[int], options: Any) -> list[Taps]:
    is_aligned, *scales = (False, *options) if method.func is _nearest else options
    real = np.float64 if x.dtype == dtypes.FLOAT64 else np.float32
    axes = zip_longest(sizes[2:], counts, scales)
    return [method(_Resize(size, count, is_aligned, scale, real)) for size, count, scale in axes]


def _resize(method: Any, result: Result, x: Tensor, counts: Sequence[int], *options: Any) -> Tensor:
    found = resampled(x, _tables(method, x, x.shape, counts, options))
    if dtypes.is_float(result.dtype) or found.dtype == result.dtype:
        return found
    if result.dtype != dtypes.UINT8:
        raise NotImplementedError(f"only floats and bytes can be interpolated, not {result.dtype}")
    return ops.clip(found + 0.5, 0, 255)


def _resize_backward(
    method: Any, _: Result, gradient: Tensor, counts: Any, sizes: Any, *options: Any
) -> Tensor:
    return resampled(
        gradient, [each.transposed() for each in _tables(method, gradient, sizes, counts, options)]
    )


_METHODS = {
    **{f"upsample_nearest{rank}d": partial(_nearest, False) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": partial(_nearest, True) for rank in (1, 2, 3)},
    **{
        f"upsample_{name}": partial(_interpolating, _triangle, 1)
        for name in ("linear1d", "bilinear2d", "trilinear3d")
    },
    "upsample_bicubic2d": partial(_interpolating, partial(_keys_cubic, -0.75), 2),
    "_upsample_bilinear2d_aa": partial(_antialiasing, _triangle, 1),
    "_upsample_bicubic2d_aa": partial(_antialiasing, partial(_keys_cubic, -0.5), 2),
    "_upsample_lanczos2d_aa": partial(_antialiasing, _lanczos, 3),
}
for _name, _method in _METHODS.items():
    if hasattr(aten, _name):
        lowers(getattr(aten, _name))(partial(_resize, _method))
        lowers(getattr(aten, f"{_name}_backward"))(partial(_resize_backward, _method))


def _padding(reflects: bool, shape: Sequence[int], amounts: Sequence[int]) -> list[Taps]:
    found = []
    for size, before, after in zip(shape[::-1], amounts[::2], amounts[1::2], strict=False):
        at = np.arange(-before, size + after)
        found.append(
            Taps.picking(size, size - 1 - abs(size - 1 - abs(at)) if reflects else at.clip(0, size - 1))
        )
    return found[::-1]


def _pad(reflects: bool, _: Result, x: Tensor, amounts: Sequence[int]) -> Tensor:
    return resampled(x, _padding(reflects, x.shape, amounts))


def _pad_backward(reflects: bool, _: Result, gradient: Tensor, x: Tensor, amounts: Sequence[int]) -> Tensor:
    return resampled(gradient, [each.transposed() for each in _padding(reflects, x.shape, amounts)])


for _rank in (1, 2, 3):
    for _name, _reflects in ((f"reflection_pad{_rank}d", True), (f"replication_pad{_rank}d", False)):
        lowers(getattr(aten, _name))(partial(_pad, _reflects))
        lowers(getattr(aten, f"{_name}_backward"))(partial(_pad_backward, _reflects))
