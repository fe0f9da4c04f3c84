"""Resize, an axis at a time. Which elements are mixed, and how, follows from the shapes alone."""

from collections.abc import Sequence
from math import ceil, floor
from typing import Any, NamedTuple

import numpy as np

from caulk._graph.builder import Tensor, ops
from caulk._lang import dtypes
from caulk._runtime.layout import as_axis
from caulk.onnx._operators.registry import Call, Ints, chosen, operator
from caulk.onnx._values import Host


class _Stretch(NamedTuple):
    axis: int
    old: int
    new: int
    scale: float
    start: float  # of the region of interest
    end: float

    def sources(self, transformation: str) -> Host:
        """The old coordinate of each new element."""
        at, last = np.arange(self.new, dtype=np.float64), self.old - 1
        centres, exact = (at + 0.5) / self.scale - 0.5, self.old * self.scale
        is_single = self.new == 1
        shares = at / (self.new - 1 or 1)
        return chosen(
            transformation,
            half_pixel=centres,
            half_pixel_symmetric=centres + self.old / 2 * (1 - self.new / exact),
            pytorch_half_pixel=at * 0 if is_single else centres,
            tf_half_pixel_for_nn=centres + 0.5,
            align_corners=at * last / (self.new - 1 or 1),
            asymmetric=at / self.scale,
            tf_crop_and_resize=(self.start + (shares + 0.5 * is_single) * (self.end - self.start)) * last,
        )


def cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """The filter's weight at a distance below 1, and at one between 1 and 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return near, ((distance - 5) * distance + 8) * distance * a - 4 * a


def _filter(call: Call, stretch: _Stretch, sources: Host, is_cubic: bool) -> tuple[Host, Host]:
    """Positions and weights, as (taps, new size)."""
    given = call.node.attributes
    squeeze = min(stretch.scale, 1) if given.get("antialias") else 1
    reach = ceil((2 if is_cubic else 1) / squeeze)
    positions = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(positions - sources) * squeeze
    if is_cubic:
        weights = np.select(
            [distances <= 1, distances < 2], cubic(distances, given.get("cubic_coeff_a", -0.75))
        )
    else:
        weights = np.maximum(1 - distances, 0)
    if given.get("exclude_outside"):
        weights *= (positions >= 0) & (positions < stretch.old)
    totals = weights.sum(0)
    return positions, weights / np.where(totals == 0, 1, totals)


def _nearest(call: Call, stretch: _Stretch, sources: Host) -> Host:
    if call.node.opset < 11:
        return np.floor(sources) if stretch.scale >= 1 else np.ceil(sources)
    sources = sources.astype(np.float32)  # a tie stays one, though the scale is inexact
    return chosen(
        call.node.attributes.get("nearest_mode", "round_prefer_floor"),
        round_prefer_floor=np.ceil(sources - 0.5),
        round_prefer_ceil=np.floor(sources + 0.5),
        floor=np.floor(sources),
        ceil=np.ceil(sources),
    )


def _resize_axis(call: Call, x: Tensor, stretch: _Stretch) -> Tensor:
    given, trailing = call.node.attributes, (..., *(None,) * (x.ndim - stretch.axis - 1))
    usual = "asymmetric" if call.node.opset < 11 else "half_pixel"
    transformation = given.get("coordinate_transformation_mode", usual)
    sources = stretch.sources(transformation)
    if np.array_equal(sources, np.arange(stretch.old)):
        return x

    def taken(source: Tensor, positions: Host) -> Tensor:
        return ops.take(
            source, call.tensor(positions.clip(0, stretch.old - 1).astype(np.int32)), stretch.axis
        )

    order = chosen(given.get("mode", "nearest"), nearest=0, linear=1, bilinear=1, cubic=3)
    if order:
        positions, weights = _filter(call, stretch, sources, order == 3)
        wide = ops.astype(x, dtypes.float_for(ops.widened(x).dtype))
        shares = call.tensor(weights, wide.dtype)[trailing]
        terms = ops.where(ops.apply("equal", shares, 0), 0, taken(wide, positions) * shares)  # 0 × ∞ is NaN
        x = ops.reduce_axes("add", terms, stretch.axis)
    else:
        x = taken(x, _nearest(call, stretch, sources))
    if transformation != "tf_crop_and_resize":
        return x
    is_inside = call.tensor((sources >= 0) & (sources <= stretch.old - 1))[trailing]
    return ops.where(is_inside, x, ops.full((), given.get("extrapolation_value", 0.0), x.dtype))


@operator("Resize", "Upsample")
def resize(
    call: Call,
    x: Tensor,
    region: Host | None,
    scales: Host | None,
    sizes: Ints | None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    if call.node.opset < 11 and region is not None:
        region, scales = None, region
    along = [as_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    olds = [x.shape[axis] for axis in along]
    if sizes:
        factors = [new / (old or 1) for new, old in zip(sizes, olds, strict=True)]
        if pick := chosen(keep_aspect_ratio_policy, stretch=None, not_larger=min, not_smaller=max):
            factors = [pick(factors)] * len(olds)
            sizes = [floor(old * factors[0] + 0.5) for old in olds]
    elif scales is not None and scales.size and scales.min() > 0:
        factors = scales.tolist()
        sizes = [floor(np.float32(old) * np.float32(scale)) for old, scale in zip(olds, factors, strict=True)]
    else:
        raise ValueError("it needs sizes, or positive scales")
    bounds = (
        region.reshape(2, -1).tolist()
        if region is not None and region.size
        else [[0] * len(olds), [1] * len(olds)]
    )
    stretches = [_Stretch(*each) for each in zip(along, olds, sizes, factors, *bounds, strict=True)]
    if not x.size or not all(sizes):
        return ops.full(
            tuple((dict(enumerate(x.shape)) | dict(zip(along, sizes, strict=True))).values()), 0, x.dtype
        )
    result = x
    for stretch in sorted(stretches, key=lambda each: each.scale):
        result = _resize_axis(call, result, stretch)
    if result.dtype != x.dtype and dtypes.is_integer(x.dtype) and call.node.attributes.get("antialias"):
        result = ops.apply("round", result)
    return ops.astype(result, x.dtype)
