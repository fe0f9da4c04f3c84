"""Proves a split product's elements to be accurate, and marks those for which it cannot.

Splitting moves an element of the result by at most loss(a) × weight(b) + weight(a) × loss(b), for its two
lines. That must be a small enough part of |a| @ |b|, which is no less than the same sum over the lines'
samples. So the check adds samples until it is satisfied, which mostly takes very few. It never looks at the
result, and so is not troubled by cancellation.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, uint32

from caulk._integers import ceil_div
from caulk._kernels.split.method import QUAD, Method, Pieces, Summary
from caulk._lang.builtins.atomics import atomic_add, atomic_or
from caulk._lang.builtins.bits import popcount
from caulk._lang.builtins.memory import as_vectors, shared, shared_barrier
from caulk._lang.builtins.position import group_id, item_in_group
from caulk._lang.library.arithmetic import split
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number
from caulk._runtime.launching.kernel import kernel
from caulk._runtime.layout import Sizes

PATCH = 32  # the side of the square of the result that a group checks, and the bits in a word
_ITEMS_ACROSS = PATCH // QUAD
_STEPS = tuple(range(0, PATCH, _ITEMS_ACROSS))  # to each of an item's rows, or columns, from its first
_MARGIN = 1.02  # for the rounding of the weights and of the samples' sum
_HEADROOM = 20  # bits that a sum may have above the product of its lines' powers of two
_UNREACHABLE = 2.0**100


class Doubts(NamedTuple):
    """For each patch of each matrix. Elements past the result's edges may be among them."""

    counts: Any  # of the elements that only the ordinary product can give
    marks: Any  # where there are any, a word for each row with a bit for each of them


class _Limits(NamedTuple):
    lowest: Number  # of the sum of two lines' exponents, for underflow and overflow to play no part
    highest: Number
    strictness: Number  # |a| @ |b| must be so many times the error


@func
def _needed(a: Any, b: Any, limits: Any) -> Number:
    """The least |a| @ |b| that would do."""
    exponent, error = a.exponent + b.exponent, a.loss * b.weight + a.weight * b.loss
    is_in_range = (exponent >= limits.lowest) & (exponent <= limits.highest)
    return error * limits.strictness if is_in_range else float32(_UNREACHABLE)


@func
def _lacking(lefts: Any, rights: Any, limits: Any) -> Any:
    """For each pair of these records, by how much its samples fall short of a proof."""
    a, b = (tuple(Summary(*each[0]) for each in side) for side in (lefts, rights))
    lacking, at = tuple(_needed(x, y, limits) for x in a for y in b), 1
    while (max(*lacking) > 0) & (at < len(lefts[0])):
        a_samples, b_samples = (tuple((*each[at],) for each in side) for side in (lefts, rights))
        found = tuple(sum(p * q for p, q in zip(x, y, strict=True)) for x in a_samples for y in b_samples)
        lacking, at = tuple(x - y for x, y in zip(lacking, found, strict=True)), at + 1
    return lacking


@func
def _records_from(records: Buffer, first: Number) -> Any:
    quads = as_vectors(records, float32, QUAD)[group_id(0)]
    return tuple(quads[min(first + step, len(quads) - 1)] for step in _STEPS)


@kernel
def find_doubts(a: Buffer, b: Buffer, doubts: Any, limits: Any) -> None:
    item, patch = item_in_group(), (group_id(0), group_id(1), group_id(2))
    count, marks, (down, across) = shared(1, int32), shared(PATCH, uint32), split(item, _ITEMS_ACROSS)
    if item == 0:
        count[0] = 0
    if item < PATCH:
        marks[item] = 0
    shared_barrier()
    lefts, rights = _records_from(a, patch[1] * PATCH + down), _records_from(b, patch[2] * PATCH + across)
    lacking = _lacking(lefts, rights, limits)
    if max(*lacking) > 0:
        for row, move in enumerate(_STEPS):
            bits = sum(uint32(lacking[row * QUAD + at] > 0) << step for at, step in enumerate(_STEPS))
            atomic_or(marks, down + move, bits << uint32(across))
            atomic_add(count, 0, int32(popcount(bits)))
    shared_barrier()
    if item == 0:
        doubts.counts[patch] = count[0]
    if (item < PATCH) & (count[0] > 0):
        doubts.marks[patch][item] = marks[item]


def doubts_of(method: Method, a: Pieces, b: Pieces, sizes: Sizes) -> Doubts:
    """`sizes` are the product's rows, columns and depth."""
    (rows, columns, depth), device, info = sizes, a.scales.device, np.finfo(method.dtype)
    patches = len(a.scales), ceil_div(rows, PATCH), ceil_div(columns, PATCH)
    doubts = Doubts(device.empty(patches, int32), device.empty((*patches, PATCH), uint32))
    precision, items = info.nmant + 1, _ITEMS_ACROSS**2
    strictness = _MARGIN * 2.0**precision / method.tolerance(depth)
    limits = _Limits(*map(float32, (info.minexp + 3 * precision, info.maxexp - _HEADROOM, strictness)))
    launch = find_doubts.over((*patches[:2], patches[2] * items), (1, 1, items))
    launch(a.records[:, :rows], b.records[:, :columns], doubts, limits)
    return doubts
