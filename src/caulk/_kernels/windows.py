"""Kernels that copy sliding windows out of images, and add them back.

Images are (planes, *sizes), and their windows are (planes, *taps, *positions). Along each axis, the tap `k`
of the window at `p` lies at `p * stride + k * dilation - before`.
"""

from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._kernels.arithmetic import count_blocks, unravel
from caulk._lang.builtins.position import global_id
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel


class Slide(NamedTuple):
    stride: Number
    dilation: Number
    before: Number


@kernel
def unfold(images: Buffer, windows: Buffer, slides: Any, fill: Any, run: Const) -> None:
    """Each item copies `run` neighbouring positions of one tap. What lies outside the image is `fill`."""
    rank, length = len(slides), windows.shape[-1]
    index = unravel(global_id(0), (*windows.shape[:-1], count_blocks(length, run)))
    starts = tuple(tap * s.dilation - s.before for tap, s in zip(index[1 : rank + 1], slides, strict=True))
    row = tuple(starts[axis] + index[rank + 1 + axis] * slides[axis].stride for axis in range(rank - 1))
    has_row = all(uint32(at) < size for at, size in zip(row, images.shape[1:-1], strict=True))
    for position in range(index[-1] * run, min(index[-1] * run + run, length)):
        column = starts[-1] + int32(position) * slides[-1].stride
        inside = has_row & (uint32(column) < images.shape[-1])
        windows[(*index[:-1], position)] = images[(index[0], *row, column)] if inside else fill


@kernel
def fold(windows: Buffer, images: Buffer, slides: Any, taps: int) -> None:
    """Each item adds up the taps that lie on one element."""
    rank, index = len(slides), unravel(global_id(0), images.shape)
    total = images.dtype(0)
    for flat in range(taps):
        tap = unravel(flat, windows.shape[1 : rank + 1])
        distances = tuple(index[at + 1] + s.before - tap[at] * s.dilation for at, s in enumerate(slides))
        position = tuple(uint32(distances[at]) // s.stride for at, s in enumerate(slides))
        if all(
            (int32(position[at]) * s.stride == distances[at]) & (position[at] < windows.shape[rank + 1 + at])
            for at, s in enumerate(slides)
        ):
            total += windows[(index[0], *tap, *position)]
    images[index] = total
