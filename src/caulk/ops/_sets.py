"""Searching, counting, and the distinct elements of arrays."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from caulk._graph.functions import indexing, searching, sorting
from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.tracing.eager import operate
from caulk._graph.tracing.masks import Chosen, refuse_data_dependent
from caulk._integers import power_of_two_above
from caulk._kernels.compaction import starts_run
from caulk._lang.dtypes import BOOL, INT32, float_for, is_complex, is_integer
from caulk.ops._creation import asarray
from caulk.ops._shapes import flattened
from caulk.ops._typing import Array, ArrayLike

__all__ = [
    "bincount",
    "isin",
    "nonzero",
    "searchsorted",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]
# Integers that lie close together are marked in a table, which must stay in the cache, instead of sorted.
_FEWEST_MARKED, _LONGEST_TABLE, _SAMPLED = 1 << 15, 1 << 22, 1 << 10


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _on_device(x: ArrayLike, beside: object = None) -> Array:
    device = beside.device if isinstance(beside, Array) else None
    return x if isinstance(x, Array) else asarray(np.asarray(x), device=device)


def nonzero(x: ArrayLike, /) -> tuple[Array, ...]:
    """For each axis, the int32 positions of the elements that are not zero. It waits for the device."""
    refuse_data_dependent("nonzero")
    mask = _on_device(x)
    if not mask.ndim:
        raise ValueError("a 0-dimensional array has no positions; reshape it to a vector")
    return Chosen(mask).coordinates()


def searchsorted(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: ArrayLike | None = None,
) -> Array:
    """Where each of `x2` would go in the sorted vector `x1`, before or after its equals, as int32."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")

    def build(edges: Tensor, values: Tensor, order: Tensor | None) -> Tensor:
        if not isinstance(edges, Tensor) or edges.ndim != 1 or (order and order.shape != edges.shape):
            raise ValueError("a search is made in a vector, and any sorter must be as long")
        edges, values = ops.promoted(ops.take(edges, order, 0) if order else edges, values)
        ops.refuse_complex("searchsorted", edges.dtype)
        return searching.insertion_points(edges, values, side == "right")

    return operate(build, x1, x2, sorter, weak=True, optional=1)


def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` equals any of `x2`, or with `invert` none."""

    def build(x: Tensor, members: Tensor) -> Tensor:
        x, members = ops.promoted(x, members)
        if is_complex(x.dtype):  # numbered so that equal ones alone share a number
            numbers = _inverse(*_ordered(ops.concat([flattened(x), flattened(members)])))
            x, members = ops.reshape(numbers[: x.size], x.shape), numbers[x.size :]
        found = searching.is_among(x, flattened(members))
        return ~found if invert else found

    return operate(build, x1, x2, weak=True)


def _ordered(x: Tensor) -> Sequence[Tensor]:
    """The elements in order, and where they were. Complex ones go by their real parts first."""
    flat = flattened(x)
    if not is_complex(x.dtype):
        return sorting.sort(flat)
    order = sorting.sort(ops.apply("imag", flat))[1]
    order = ops.take(order, sorting.sort(ops.real(ops.take(flat, order, 0)))[1], 0)
    return ops.take(flat, order, 0), order


def _ordered_values(x: Tensor) -> Tensor:
    return _ordered(x)[0] if is_complex(x.dtype) else sorting.sorted_values(flattened(x), 0, False)


def _inverse(ordered: Tensor, order: Tensor) -> Tensor:
    """For each element where it was, the number of its run of equal ones."""
    changes = indexing.running_count(ops.apply("not_equal", ordered[1:], ordered[:-1]))
    runs = ops.concat([ops.full(order[:1].shape, 0, INT32), changes])[:, None]
    return indexing.put(runs, order, runs)[:, 0]


def _counted_from(first: Tensor, steps: Tensor) -> Tensor:
    return first + ops.astype(steps, first.dtype)


def _marked(x: Array) -> Array | None:
    """The distinct integers of a vector, unless they spread much further than a sample of them does."""
    sample, limits = x[:: x.size // _SAMPLED | 1].numpy(), np.iinfo(x.dtype)
    low, high = int(sample.min()), int(sample.max())
    span = min(power_of_two_above(3 * (high - low + 16) // 2), 1 << limits.bits)
    if span > min(x.size, _LONGEST_TABLE):
        return None
    least = x.dtype.type(min(max((low + high - span) // 2, limits.min), limits.max + 1 - span))
    marks, has_others = operate(partial(searching.occurring, span=span), x, least)
    found = Chosen(marks)
    if has_others.item():
        return None
    return operate(_counted_from, least, found.positions())


def _counts(firsts: Chosen, size: int) -> Array:
    def build(starts: Tensor) -> Tensor:
        return ops.concat([starts, ops.full((1,), size, INT32)])[1:] - starts

    return operate(build, firsts.positions())


def unique_values(x: ArrayLike, /) -> Array:
    """The distinct elements, sorted. Each NaN is distinct. Like the other three, it waits for the device."""
    refuse_data_dependent("unique_values")
    array = _on_device(x)
    may_be_marked = is_integer(array.dtype) and array.size >= _FEWEST_MARKED
    if may_be_marked and (found := _marked(array.ravel())) is not None:
        return found
    # With room for all, the device need not wait for the host to read the count.
    padded, count = operate(lambda each: searching.run_starts(_ordered_values(each)), array)
    values = padded[: count.item()]
    return values if 2 * values.size >= padded.size else values.copy()


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """The distinct `values`, and their `counts`."""
    refuse_data_dependent("unique_counts")
    ordered = operate(_ordered_values, x)
    firsts = Chosen(ordered, starts_run)
    return UniqueCounts(firsts.of(ordered), _counts(firsts, ordered.size))


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """The distinct `values`, and in `inverse_indices` each element's place among them."""
    refuse_data_dependent("unique_inverse")
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_all(x: ArrayLike, /) -> UniqueAll:
    """The distinct `values`, the flat `indices` where each first is, `inverse_indices` and `counts`."""
    refuse_data_dependent("unique_all")
    array = _on_device(x)
    ordered, order = operate(_ordered, array)
    firsts, inverse = Chosen(ordered, starts_run), operate(_inverse, ordered, order).reshape(array.shape)
    return UniqueAll(firsts.of(ordered), firsts.of(order), inverse, _counts(firsts, array.size))


def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    """How often each integer from 0 occurs, as int32; or its weights' total. It waits for the device."""
    refuse_data_dependent("bincount")
    bins = _on_device(x, weights)
    if bins.size and not (is_integer(bins.dtype) or bins.dtype == BOOL):
        raise TypeError(f"bincount counts integers, not {bins.dtype}")
    if bins.ndim != 1 or operator.index(minlength) < 0 or (bins.size and int(bins.min()) < 0):
        raise ValueError("bincount counts a vector, and neither its elements nor minlength can be negative")
    length = max(int(bins.max()) + 1 if bins.size else 0, minlength)

    def build(places: Tensor, terms: Tensor | None) -> Tensor:
        if terms and terms.shape != places.shape:
            raise ValueError(f"weights of shape {terms.shape} do not fit a vector of {places.size}")
        terms = ops.astype(terms, float_for(terms.dtype)) if terms else ops.full(places.shape, 1, INT32)
        zeros = ops.full((length, 1), 0, terms.dtype)
        return indexing.put(zeros, ops.astype(places, INT32), terms[:, None], "add")[:, 0]

    return operate(build, bins, weights, optional=1)
