"""Discrete Fourier transforms of any length, as in the Array API standard.

Results have the operand's precision. `n` or `s` crops the axes or pads them with zeros, and -1 keeps one.
`norm` says which direction is divided by the length: "backward", "forward", or "ortho" for both by its root.
"""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from caulk._graph.functions import fourier
from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.tracing.eager import operate
from caulk._lang.dtypes import FLOAT32, as_dtype, is_complex, is_float
from caulk._runtime.array.device import device as open_device
from caulk._runtime.layout import as_axis
from caulk.ops._numpy_names import explaining_absence
from caulk.ops._shapes import distinct_axes, rolled
from caulk.ops._typing import Array, ArrayLike, Axes, DeviceLike, DTypeLike

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

_Norm = Literal["backward", "ortho", "forward"] | None
_Sizes = Sequence[int | None] | None
_Real = Literal["operand", "result"] | None
_POWERS = {"backward": (0, -1), None: (0, -1), "ortho": (-0.5, -0.5), "forward": (-1, 0)}


def _lengths(x: Tensor, sizes: _Sizes, axes: Sequence[int] | None, real: _Real) -> list[tuple[int, int]]:
    chosen = range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else axes
    if sizes is not None and len(sizes) != len(chosen):
        raise ValueError(f"{len(sizes)} size(s) do not fit {len(chosen)} axes")
    found = []
    for at, axis in enumerate(as_axis(each, x.ndim) for each in chosen):
        size = None if sizes is None else sizes[at]
        if size == -1:
            size = x.shape[axis]
        elif size is None:
            size = 2 * (x.shape[axis] - 1) if real == "result" and at == len(chosen) - 1 else x.shape[axis]
        if operator.index(size) < 1:
            raise ValueError(f"a transform needs at least one point, not {size}")
        found.append((axis, operator.index(size)))
    return found


def _transformed(
    x: ArrayLike,
    sizes: _Sizes,
    axes: Sequence[int] | None,
    norm: _Norm,
    inverse: bool,
    real: _Real = None,
) -> Array:
    """Only the last of the axes has a `real` side."""
    if norm not in _POWERS:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    power = _POWERS[norm][inverse]

    def build(each: Tensor) -> Tensor:
        steps = _lengths(each, sizes, axes, real)
        if real and not steps:
            raise ValueError("a real transform needs an axis")
        last, count = steps.pop() if real else (0, 0)
        if real == "operand":
            if is_complex(each.dtype):
                raise TypeError(f"this transform takes real numbers, not {each.dtype}")
            each = fourier.transform(
                fourier.resized(each, last, count), last, inverse, count**power, count // 2 + 1
            )
        for axis, length in reversed(steps):
            each = fourier.transform(fourier.resized(each, axis, length), axis, inverse, length**power)
        return (
            fourier.to_real(each, last, count, inverse, count**power)
            if real == "result"
            else fourier.as_complex(each)
        )

    return operate(build, x)


def fft(x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The transform along an axis."""
    return _transformed(x, (n,), (axis,), norm, False)


def ifft(x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `fft`."""
    return _transformed(x, (n,), (axis,), norm, True)


def rfft(x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The n // 2 + 1 frequencies of a real signal that are not negative."""
    return _transformed(x, (n,), (axis,), norm, False, "operand")


def irfft(x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `rfft`. `n` is the result's length, which is even by default."""
    return _transformed(x, (n,), (axis,), norm, True, "result")


def hfft(x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The real spectrum of a signal with Hermitian symmetry, from its first half."""
    return _transformed(x, (n,), (axis,), norm, False, "result")


def ihfft(x: ArrayLike, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `hfft`."""
    return _transformed(x, (n,), (axis,), norm, True, "operand")


def fftn(
    x: ArrayLike,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: _Norm = "backward",
) -> Array:
    """The transform along several axes, or all."""
    return _transformed(x, s, axes, norm, False)


def ifftn(
    x: ArrayLike,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: _Norm = "backward",
) -> Array:
    """The inverse of `fftn`."""
    return _transformed(x, s, axes, norm, True)


def rfftn(
    x: ArrayLike,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: _Norm = "backward",
) -> Array:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _transformed(x, s, axes, norm, False, "operand")


def irfftn(
    x: ArrayLike,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: _Norm = "backward",
) -> Array:
    """The inverse of `rfftn`."""
    return _transformed(x, s, axes, norm, True, "result")


def _frequencies(
    n: int, d: float, dtype: DTypeLike | None, device: DeviceLike | None, is_half: bool
) -> Array:
    chosen, length, spacing = FLOAT32 if dtype is None else as_dtype(dtype), operator.index(n), float(d)
    if not is_float(chosen):
        raise TypeError(f"frequencies are floats, not {chosen}")
    if length < 1 or not spacing:
        raise ValueError(f"there are no frequencies for {n} samples that are {d} apart")

    def build() -> Tensor:
        steps = ops.arange(length // 2 + 1 if is_half else length)
        steps = steps if is_half else ops.where(steps < (length + 1) // 2, steps, steps - length)
        wide = ops.astype(steps, chosen if chosen.itemsize > 2 else FLOAT32)
        return ops.astype(wide * (1 / (length * spacing)), chosen)

    return operate(build, device=None if device is None else open_device(device))


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Array:
    """The frequency of each result of `fft`, for samples that are `d` apart."""
    return _frequencies(n, d, dtype, device, False)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Array:
    """The frequency of each result of `rfft`, for samples that are `d` apart."""
    return _frequencies(n, d, dtype, device, True)


def _shifted(x: ArrayLike, axes: Axes | None, direction: int) -> Array:
    def build(each: Tensor) -> Tensor:
        for axis in distinct_axes(axes, each.ndim):
            each = rolled(each, direction * (each.shape[axis] // 2), axis)
        return each

    return operate(build, x)


def fftshift(x: ArrayLike, /, *, axes: Axes | None = None) -> Array:
    """Moves frequency 0 to the middle of the axes, or of all."""
    return _shifted(x, axes, 1)


def ifftshift(x: ArrayLike, /, *, axes: Axes | None = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)


if not TYPE_CHECKING:  # which would then allow any name
    __getattr__ = explaining_absence(__name__)
