"""Loops of tile products, of any shape, alignment and group, agree with NumPy exactly.

On `check`, most seeds take a model of one of NVIDIA's architectures instead.
"""

import numpy as np
import nvidia_model
import pytest

import caulk as ck


@ck.kernel
def products(a, b, out, totals, corner, first, last, tile: ck.Const, flips: ck.Const, ending: ck.Const):
    (rows, columns, depth), batch = tile, ck.group_id(0)
    i, j = corner[0] + ck.group_id(1) * rows, corner[1]
    acc = ck.zero_tile((rows, columns), totals.dtype)
    for k in range(first, last, depth):
        left = (
            ck.load_tile(a[batch].T, (k, i), (depth, rows)).T
            if flips[0]
            else ck.load_tile(a[batch], (i, k), (rows, depth))
        )
        right = (
            ck.load_tile(b.T, (j, k), (columns, depth)).T
            if flips[1]
            else ck.load_tile(b, (k, j), (depth, columns))
        )
        acc += (-left if ending == "negated" else left) @ right
    if ending == "chained":
        acc = (acc % 3).astype(b.dtype) @ ck.load_tile(b, (0, 0), (columns, columns))
    if ending == "centred":
        acc -= acc.max(1) + acc.min(0)
    ck.store_tile(out[batch], (ck.group_id(1) * rows, 0), acc)
    ck.atomic_add_tile(totals, (0, 0), acc.sum(0))


def window(matrix, top, left, shape):
    margin = 1024
    return np.pad(matrix.astype(np.float64), margin)[margin + top :, margin + left :][: shape[0], : shape[1]]


def check(seed, device):
    random = np.random.default_rng(seed)
    with pytest.MonkeyPatch.context() as patch:
        if device.target.interpreted and not device.profile and seed % 4:
            device = nvidia_model.modelled(patch, ("sm_75", "sm_80", "sm_90a", "sm_90a")[random.integers(4)])
        return _check(random, device)


def _check(random, device):
    unit = 16 if random.random() < 0.7 else 1  # what sizes and places are multiples of

    def size(least, most):
        return int(random.integers(-(-least // unit), most // unit + 1)) * unit

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def array(shape, dtype):
        """With gaps between its rows or its columns, which hold what would spoil a product."""
        data, by_columns = random.integers(-2, 3, shape).astype(dtype), random.random() < 0.4
        lying, gap = data.mT if by_columns else data, size(0, 16)
        padded = device.array(np.pad(lying, [(0, 0)] * (data.ndim - 1) + [(gap, gap)], constant_values=99))
        view = padded[..., gap : gap + lying.shape[-1]]
        return data, view.mT if by_columns else view

    dtype = np.dtype(pick(*["float16"] * 4, ck.bfloat16, "float32", "int8"))
    largest = (
        128 if device.target.matrices and device.target.schedule == "large" and dtype.itemsize < 4 else 32
    )
    tile = rows, columns, depth = pick(min(64, largest), size(1, largest)), size(1, largest), size(1, largest)
    m, n, k = size(1, 2 * rows + unit), size(1, columns + 2 * unit), size(1, 6 * depth)
    corner, first = (pick(0, -size(0, 16)), pick(0, size(0, 16))), pick(0, -size(0, 32))
    last, ending = size(0, k + unit), pick("plain", "negated", "chained", "centred")
    (x, a), (y, b), wide = (
        array((2, m, k), dtype),
        array((k, n), dtype),
        "int32" if dtype.kind == "i" else "float32",
    )
    flips, items, blocks = (
        (pick(False, True), pick(False, True)),
        pick(None, None, 32, 96, 128),
        -(-m // rows),
    )
    out, totals = device.zeros((2, m, n), pick(wide, "float16")), device.zeros((1, columns), wide)
    products.over_groups((2, blocks), items)(a, b, out, totals, corner, first, last, tile, flips, ending)

    span = len(range(first, last, depth)) * depth
    left = np.stack([window(each, corner[0], first, (blocks * rows, span)) for each in x])
    acc = (left @ window(y, first, corner[1], (span, columns))).reshape(2, blocks, rows, columns)
    if ending == "chained":
        acc = acc % 3 @ window(y, 0, 0, (columns, columns))
    acc = {"negated": -acc, "centred": acc - acc.max(3, keepdims=True) - acc.min(2, keepdims=True)}.get(
        ending, acc
    )
    expected = np.stack([window(each, 0, 0, (m, n)) for each in acc.reshape(2, -1, columns)])
    if (out.numpy() == expected.astype(out.dtype)).all() and (totals.numpy() == acc.sum((0, 1, 2))).all():
        return None
    return f"{device.target.name}: {ending} {dtype} {m, n, k} in {tile} by {items}, from {corner, first}"
