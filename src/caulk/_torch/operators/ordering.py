"""Operators that sort, select by rank, search, or count equal elements."""

import math
from functools import partial
from typing import Any

import torch

from caulk._graph.builder import (
    Tensor,
    arg_extreme,
    coordinate,
    insertion_points,
    ops,
    scan,
    sort,
    top_k,
    total,
)
from caulk._lang.dtypes import INT32
from caulk._torch.elementwise import as_operand, common_dtype, converted, provided, with_axis
from caulk._torch.private import aten
from caulk._torch.rules import Result, decomposes, lowers


@lowers(aten.sort.default, aten.sort.stable)
def _sort(_: Any, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return sort(with_axis(x), dim, descending)


@lowers(aten.topk)
def _top_k(_: Any, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return top_k(with_axis(x), k if x.ndim else 1, dim, largest)


def _rows(x: Tensor, dim: int) -> Tensor:
    if not with_axis(x).shape[dim]:
        raise IndexError(f"Expected reduction dim {dim} to have non-zero size.")
    return ops.moveaxis(with_axis(x), dim, -1)


@lowers(aten.kthvalue)
def _kth(_: Any, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    return [each[..., k - 1] for each in top_k(_rows(x, dim), k, -1, largest=False)]


def _median(skips_nan: bool, _: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower one. NaNs are sorted last."""
    if dim is None:
        return _median(skips_nan, _, ops.reshape(x, (-1,)), 0)[0] if x.size else as_operand(math.nan, x.dtype)
    rows = _rows(x, dim)
    length = rows.shape[-1]
    numbers = total(ops.astype(ops.apply("equal", rows, rows), INT32), -1)
    middle = ops.apply("maximum", numbers - 1, 0) // 2
    rank = middle if skips_nan else ops.where(numbers < length, numbers, middle)
    return [ops.take_along_axis(each, rank, -1) for each in sort(rows)]


lowers(aten.median)(partial(_median, False))
lowers(aten.nanmedian)(partial(_median, True))


@lowers(aten.mode)
def _mode(_: Any, x: Tensor, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    """The least of the commonest values, and its last position."""
    values, order = sort(_rows(x, dim))
    at = coordinate(values.shape, -1)
    is_new = ops.apply("not_equal", values, ops.take_along_axis(values, ops.apply("maximum", at - 1, 0), -1))
    end = arg_extreme("maximum", at - scan("maximum", ops.where(is_new, at, 0), -1), -1, keepdims=True)
    return [ops.take_along_axis(each, end, -1) for each in (values, order)]


def _running_extreme(name: str, _: Any, x: Tensor, dim: int) -> list[Tensor]:
    if not (x := with_axis(x)).size:
        return [x, x]
    best = scan(name, converted(x, INT32) if x.dtype.itemsize == 1 else x, dim)
    is_record = ops.apply("equal", x, best) | ops.apply("not_equal", x, x)
    return [best, scan("maximum", ops.where(is_record, coordinate(x.shape, dim), 0), dim)]


lowers(aten.cummax)(partial(_running_extreme, "maximum"))
lowers(aten.cummin)(partial(_running_extreme, "minimum"))


@lowers(aten.searchsorted)
def _search(
    result: Result, edges: Tensor, values: Any, *, right: bool = False, side: Any = None, **options: Any
) -> Tensor:
    if side not in (None, "right", *["left"] * (not right)):
        raise RuntimeError(f"side can only be 'left' or 'right', and must agree with right, but got {side}")
    if (sorter := options.get("sorter")) is not None:
        edges = ops.take_along_axis(edges, provided(sorter >= 0, sorter, "a sorter's index is negative"), -1)
    dtype = common_dtype(edges, values)
    edges, values = (converted(as_operand(each, dtype), dtype) for each in (edges, values))
    return insertion_points(edges, values, right or side == "right")


@lowers(aten.bucketize)
def _bucketize(result: Result, values: Any, edges: Tensor, **options: Any) -> Tensor:
    if edges.ndim != 1:
        raise RuntimeError(f"boundaries must be a vector, but have the shape {list(edges.shape)}")
    return _search(result, edges, values, **options)


def _distinct(rows: Any, sorts: bool) -> tuple[Any, Any, Any]:
    """Which rows of a matrix stand for the others, each row's place among those, and their counts."""
    order = torch.arange(len(rows), device=rows.device)
    for column in reversed(range(rows.shape[1] * sorts)):
        order = order[rows[order, column].argsort(stable=True)]
    rows, is_new = rows[order], torch.ones_like(order, dtype=torch.bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(1)
    starts = is_new.nonzero()[:, 0]
    places = torch.empty_like(order).scatter_(0, order, is_new.cumsum(0) - 1)
    return order[starts], places, starts.diff(append=starts.new_full((1,), len(rows)))


def _unique(sorts: bool, x: Any, dim: int | None, wants_places: bool, wants_counts: bool) -> tuple[Any, ...]:
    if dim is not None and not x.numel() and (x.shape[dim] or [*x.shape].count(0) > 1):
        raise RuntimeError(
            "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied"
        )
    whole = x.flatten() if dim is None else x
    moved = whole.movedim(dim or 0, 0)
    chosen, places, counts = _distinct(moved.reshape(len(moved), math.prod(moved.shape[1:])), sorts)
    if dim is None:
        places = places.reshape(x.shape) if wants_places else places.new_empty(0)
        counts = counts if wants_counts else counts.new_empty(0)
    return whole.index_select(dim or 0, chosen), places, counts


@decomposes(aten._unique2)
def _unique_elements(x: Any, sorted: bool = True, places: bool = False, counts: bool = False) -> Any:
    return _unique(True, x, None, places or counts, counts)


@decomposes(aten._unique)
def _unique_without_counts(x: Any, sorted: bool = True, places: bool = False) -> Any:
    return _unique_elements(x, sorted, places)[:2]


@decomposes(aten.unique_consecutive)
def _unique_runs(x: Any, places: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    return _unique(False, x, dim, places, counts)


decomposes(aten.unique_dim)(lambda x, dim, *_: _unique(True, x, dim, True, True))
decomposes(aten.unique_dim_consecutive)(lambda x, dim, *_: _unique(False, x, dim, True, True))


def _tallied(bins: Any, count: int, weights: Any = None) -> Any:
    """A bin of `count` is left out."""
    terms = torch.ones_like(bins, dtype=torch.int32) if weights is None else weights
    return terms.new_zeros(count + 1).scatter_add(0, bins.flatten().long(), terms.flatten())[:count]


@decomposes(aten.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if x.ndim != 1 or x.is_floating_point() or minlength < 0 or (x.numel() and x.min() < 0):
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs, and a minlength >= 0")
    if weights is not None and weights.shape != x.shape:
        raise RuntimeError("weights should be 1-d and have the same length as input")
    count = max(int(x.max()) + 1 if x.numel() else 0, minlength)
    if weights is None or not x.numel():
        return _tallied(x, count).long()
    return _tallied(x, count, weights if weights.dtype == torch.float32 else weights.double()).clone()


def _outer_edges(x: Any, given: Any, margin: float) -> tuple[float, float]:
    low, high = given or (map(float, x.aminmax()) if x.numel() else (0, 1))
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise RuntimeError(f"a histogram's range of [{low}, {high}] is not finite, or runs backwards")
    return (low - margin, high + margin) if low == high else (low, high)


@decomposes(aten.histc)
def _histc(x: Any, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    if bins <= 0:
        raise RuntimeError(f"bins must be > 0, but got {bins}")
    low, high = _outer_edges(x, None if min == max and x.numel() else (min, max), 1)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    found = ((wide - low) * bins / (high - low)).long().clamp(max=bins - 1)
    return _tallied(found.where((wide >= low) & (wide <= high), bins), bins).to(x.dtype)


@decomposes(aten._histogramdd_bin_edges)
def _even_edges(x: Any, bins: Any, *, range: Any = None, **_: Any) -> list[Any]:
    if x.ndim < 2 or len(bins) != x.shape[-1] or min(bins, default=0) <= 0:
        raise RuntimeError("a histogram needs points, and at least one bin for each of their coordinates")
    ends = (
        _outer_edges(each, range and range[2 * at : 2 * at + 2], 0.5) for at, each in enumerate(x.unbind(-1))
    )
    return [
        torch.linspace(*each, count + 1, dtype=x.dtype, device=x.device)
        for each, count in zip(ends, bins, strict=True)
    ]


@decomposes(aten._histogramdd_from_bin_tensors)
def _histogram_between(x: Any, bins: Any, *, weight: Any = None, density: bool = False) -> Any:
    if len(bins) != x.shape[-1] or any(each.ndim != 1 or len(each) < 2 for each in bins):
        raise RuntimeError("a histogram needs a vector of at least two edges for each coordinate")
    shape = [len(each) - 1 for each in bins]
    flat, is_inside, volume = 0, True, 1
    for values, edges, count in zip(x.unbind(-1), bins, shape, strict=True):
        flat = flat * count + torch.bucketize(values, edges, right=True).clamp(max=count) - 1
        is_inside = (values >= edges[0]) & (values <= edges[-1]) & is_inside
        volume = edges.diff() if isinstance(volume, int) else volume[..., None] * edges.diff()
    found = _tallied(torch.where(is_inside, flat, math.prod(shape)), math.prod(shape), weight)
    found = found.to(x.dtype, copy=True).reshape(shape)
    return found / found.sum() / volume if density else found


@decomposes(aten._histogramdd_from_bin_cts)
def _even_histogram(x: Any, bins: Any, *, range: Any = None, **options: Any) -> Any:
    return _histogram_between(x, _even_edges(x, bins, range=range), **options)


@decomposes(aten.histogram)
def _histogram(x: Any, bins: Any = 100, *, range: Any = None, **options: Any) -> Any:
    points = x.reshape(-1, 1)
    edges = [bins.clone()] if torch.is_tensor(bins) else _even_edges(points, [bins], range=range)
    return _histogram_between(points, edges, **options), edges[0]
