"""Padding and sliding windows, over any number of axes."""

from collections.abc import Callable, Sequence
from typing import Any

from caulk._graph.nodes import ops
from caulk._graph.nodes.calls import call
from caulk._graph.nodes.tensor import Tensor
from caulk._kernels import windows as kernels
from caulk._kernels.windows import Axis
from caulk._lang.dtypes import is_complex
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Sizes


def pad(x: Tensor, befores: Sequence[int], sizes: Sequence[int], fill: Any = 0) -> Tensor:
    """Gives the last axes new sizes, with so much `fill` before each. A negative amount crops."""
    kept = x.shape[: x.ndim - len(sizes)]
    axes = [*map(Axis, kept), *(Axis(size, before=n) for size, n in zip(sizes, befores, strict=True))]
    if all(each.is_inside(size) for each, size in zip(axes, x.shape, strict=True)):
        return x[tuple(slice(-each.before, each.windows - each.before) for each in axes)]
    if not x.size:
        return ops.full((*kept, *sizes), fill, x.dtype)
    if x.has_channels_last:
        return ops.channels_second(_padded(ops.channels_last(x), [axes[0], *axes[2:], axes[1]], fill))
    return _padded(x, axes, fill)


def _padded(x: Tensor, axes: list[Axis], fill: Any) -> Tensor:
    if is_complex(x.dtype):  # the kernel moves vectors, which hold only real numbers
        parts = (_padded(ops.apply(name, x), axes, getattr(fill, name)) for name in ("real", "imag"))
        return ops.from_parts(*parts)

    def launch(source: Array, out: Array) -> None:
        kernels.copy_padded(source, out, [each.before for each in axes], fill)

    return call(launch, [x], [([each.windows for each in axes], x.dtype)], takes_views=True)[0]


# For each way of continuing an axis of length n, where the element at a position beyond it comes from.
EXTENSIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "edge": lambda at, n: ops.clip(at, 0, n - 1),
    "wrap": lambda at, n: at % n,
    "reflect": lambda at, n: n - 1 - ops.apply("abs", at % max(2 * n - 2, 1) - (n - 1)),
    "symmetric": lambda at, n: ops.apply("minimum", at % (2 * n), (-1 - at) % (2 * n)),
}


def extend(x: Tensor, axis: int, before: int, size: int, mode: str) -> Tensor:
    """Gives an axis a greater size with copies of its own elements, so many of them before it."""
    return ops.take(x, EXTENSIONS[mode](ops.arange(size) - before, max(x.shape[axis], 1)), axis)


def slide(x: Tensor, axes: Sequence[Axis], fill: Any = 0) -> Tensor:
    """The windows over the last axes, as (…, *counts, *taps): a view, of a padded copy if need be."""
    padded = pad(x, [each.before for each in axes], [each.extent for each in axes], fill)[..., None]
    return padded.viewed(kernels.windows_of(padded.layout, [each._replace(before=0) for each in axes]))[
        ..., 0
    ]


def fold(windows: Tensor, axes: Sequence[Axis], sizes: Sizes, pooled: Sequence[Tensor] = ()) -> Tensor:
    """Adds (batch, *counts, *taps, channels) into (batch, *sizes, channels). See the kernel for `pooled`."""
    shape = windows.shape[0], *sizes, windows.shape[-1]
    if not windows.size:
        return ops.full(shape, 0, windows.dtype)

    def launch(source: Array, *others: Array) -> None:
        kernels.fold(source, others[-1], axes, others[:-1])

    return call(launch, [windows, *pooled], [(shape, windows.dtype)], takes_views=True)[0]
