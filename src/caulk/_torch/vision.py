"""The operators of torchvision that its detectors need. It may be imported before these are, or after."""

import math
from collections.abc import Callable
from typing import Any

import torch
from numpy import int32

from caulk._graph.builder import operate, ops, unsuppressed
from caulk._lang.builtins.atomics import atomic_add
from caulk._lang.builtins.position import global_id
from caulk._lang.dtypes import INT32
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel
from caulk._torch.storage import as_array, as_tensor


def _widened(x: torch.Tensor) -> torch.Tensor:
    if not x.is_floating_point():
        raise NotImplementedError(f"this operator needs floats, not {x.dtype}")
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _suppress(boxes: torch.Tensor, scores: torch.Tensor, limit: float) -> torch.Tensor:
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise RuntimeError(f"scores of {list(scores.shape)} need 4 numbers each, not {list(boxes.shape)}")
    order = scores.argsort(descending=True, stable=True)
    ranked = as_array(_widened(boxes)[order][None])
    alive = operate(lambda each: unsuppressed(each, ops.full(each.shape[:2], 1, INT32), limit), ranked)
    return order[as_tensor(alive)[0] != 0]


@func
def _samples(region: Buffer, axis: int, own: Number, bins: Number, settings: Any) -> Any:
    """Along one axis of a bin: where it starts, how long it is, and how many samples it has."""
    scale, count, is_aligned = settings
    start, end = (region[at - axis] * scale - (0.5 if is_aligned else 0.0) for at in (2, 4))
    length = (end - start if is_aligned else max(end - start, 1)) / region.dtype(bins)
    return start + region.dtype(own) * length, length, int32(count) if count > 0 else int32(math.ceil(length))


@func
def _neighbours(samples: Any, sample: Number, size: Number) -> Any:
    """Whether a sample is near enough to the image, and its two places with their weights."""
    start, length, count = samples
    at = start + (length.dtype(sample) + 0.5) * length / length.dtype(count)
    inside = min(max(at, 0), length.dtype(size - 1))
    before = int32(inside)
    share = inside - length.dtype(before)
    return (at >= -1) & (at <= size), ((before, 1 - share), (min(before + 1, size - 1), share))


@kernel
def _align(images: Buffer, regions: Buffer, pooled: Buffer, settings: Any, is_backward: Const) -> None:
    rest, column = split(global_id(0), pooled.shape[3])
    rest, row = split(rest, pooled.shape[2])
    at, channel = split(rest, pooled.shape[1])
    assert 0 <= regions[at, 0] < len(images), "a region's image is out of range"
    image = images[int32(regions[at, 0]), channel]
    down = _samples(regions[at], 0, row, pooled.shape[2], settings)
    across = _samples(regions[at], 1, column, pooled.shape[3], settings)
    count, total = pooled.dtype(max(down[2] * across[2], 1)), pooled.dtype(0)
    for i in range(down[2]):
        has_rows, rows = _neighbours(down, i, image.shape[0])
        for j in range(across[2]):
            has_columns, columns = _neighbours(across, j, image.shape[1])
            if has_rows & has_columns:
                for y, high in rows:
                    for x, wide in columns:
                        if is_backward:
                            atomic_add(image, (y, x), pooled[at, channel, row, column] * high * wide / count)
                        else:
                            total += high * wide * image[y, x]
    if not is_backward:
        pooled[at, channel, row, column] = total / count


def _launch(images: Any, regions: Any, pooled: Any, settings: tuple[Any, ...], is_backward: bool) -> None:
    if images.numel():
        _align.over(pooled.numel())(images, regions.to(images.dtype), pooled, settings, is_backward)


def _pool(images: Any, regions: Any, scale: float, height: int, width: int, *sampling: Any) -> Any:
    if images.ndim != 4 or regions.shape[1:] != (5,):
        raise RuntimeError("roi_align needs images of shape [N, C, H, W], and regions of shape [K, 5]")
    pooled = (wide := _widened(images)).new_zeros(len(regions), images.shape[1], height, width)
    _launch(wide, regions, pooled, (scale, *sampling), False)
    return pooled.to(images.dtype)


def _pool_backward(gradient: Any, regions: Any, scale: float, height: int, width: int, *rest: Any) -> Any:
    images = (wide := _widened(gradient)).new_zeros(rest[:4])
    _launch(images, regions, wide, (scale, *rest[4:]), True)
    return images.to(gradient.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    "nms": _suppress,
    "roi_align": _pool,
    "_roi_align_backward": _pool_backward,
}
