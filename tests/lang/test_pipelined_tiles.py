"""Loops that fetch tiles ahead, by each mechanism, and products on each kind of matrix unit."""

import numpy as np
import nvidia_model
import pytest
import random_tiles
from numpy.testing import assert_array_equal

import caulk as ck
from caulk._lang.tiles import fragments
from caulk._lang.tiles.warp_blocks import best_shape
from caulk._runtime.launching import probing
from caulk._runtime.launching.kernel import _fragment_probe
from caulk._target import MatrixShape

MECHANISMS = {"sm_75": "WarpMultiply", "sm_80": "AsyncCopy", "sm_90": "TensorLoad"}


def whole_numbers(*shape, dtype=np.float16):
    """Whose products are exact."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@ck.kernel
def product(a, b, out, rows: ck.Const, columns: ck.Const, depth: ck.Const, precision: ck.Const = None):
    i, j = ck.group_id(0) * rows, ck.group_id(1) * columns
    acc = ck.zero_tile((rows, columns), ck.float32 if out.dtype == ck.float16 else out.dtype)
    for k in range(0, a.shape[1], depth):
        left, right = ck.load_tile(a, (i, k), (rows, depth)), ck.load_tile(b, (k, j), (depth, columns))
        acc = ck.mma(left, right, acc, precision)
    ck.store_tile(out, (i, j), acc)


def check_product(
    device, sizes, tile, lying="rr", types=(np.float16, np.float16), items=None, precision=None
):
    (m, n, k), (dtype, result) = sizes, types
    a, b = whole_numbers(m, k, dtype=dtype), whole_numbers(k, n, dtype=dtype)
    left, right = (
        device.array(each) if way == "r" else device.array(each.T.copy()).T
        for each, way in zip((a, b), lying, strict=True)
    )
    out = device.array(np.full((m + 1, n + 8), 7, result))
    product.over_groups((-(-m // tile[0]), -(-n // tile[1])), items)(
        left, right, out[:m, :n], *tile, precision
    )
    assert_array_equal(out.numpy(), np.pad(exact(a, b), ((0, 1), (0, 8)), constant_values=7))


@pytest.mark.parametrize("lying", ["rr", "cc"])
def test_more_trips_than_stages_with_ragged_edges(unit, lying):
    small = "llvmpipe" in unit.name
    check_product(unit, (72, 88, 328), (16, 16, 16) if small else (64, 64, 64), lying)
    if unit.target.name in MECHANISMS:
        assert nvidia_model.executed[MECHANISMS[unit.target.name]]


@pytest.mark.parametrize(
    ("sizes", "tile", "items"),
    [
        ((136, 136, 72), (128, 128, 32), None),
        ((136, 24, 136), (128, 16, 128), 128),
        ((70, 33, 45), (64, 32, 32), None),  # no row is aligned
        ((70, 40, 56), (50, 24, 24), 128),
        ((64, 64, 0), (64, 64, 64), None),
    ],
)
@pytest.mark.units("sm_80", "sm_90a")
def test_other_tiles_and_groups(unit, sizes, tile, items):
    check_product(unit, sizes, tile, items=items)


@pytest.mark.parametrize(
    ("types", "lying", "precision"),
    [
        ((np.int8, np.int32), "rc", None),
        ((np.int8, np.int32), "rr", None),
        ((np.float32, np.float32), "rc", "tf32"),
        ((np.float32, np.float32), "rr", None),
        ((np.float64, np.float64), "rr", None),
    ],
)
@pytest.mark.units("sm_80", "sm_90a")
def test_other_types(unit, types, lying, precision):
    check_product(unit, (72, 48, 144), (64, 32, 32), lying, types, precision=precision)


@ck.kernel
def nested(a, b, out, lengths):
    """Each inner loop starts wherever the last one left the ring, and the two share their memory."""
    for batch in range(a.shape[0]):
        acc = ck.zero_tile((64, 32), ck.float32)
        for step in range(lengths[batch]):
            acc += (
                ck.load_tile(a[batch], (-8, step * 64), (64, 64))
                @ ck.load_tile(b, (0, step * 64), (32, 64)).T
            )
        for k in range(64, -1, -64):
            acc += ck.load_tile(a[batch], (0, k), (64, 64)) @ ck.load_tile(b, (0, k), (32, 64)).T
        ck.store_tile(out[batch], (0, 0), acc)


@pytest.mark.units("sm_75", "sm_80", "sm_90a")
def test_loops_within_and_after_loops(unit):
    a, b, lengths = whole_numbers(4, 64, 320), whole_numbers(32, 320), np.int32([5, 0, 1, 3])
    out = np.zeros((4, 64, 32), np.float32)
    nested.over_groups(1, device=unit)(a, b, out, lengths)
    for each, found, length in zip(a, out, lengths * 64, strict=True):
        shifted = np.pad(each, ((8, 0), (0, 0)))[:64]
        assert_array_equal(
            found, exact(shifted[:, :length], b[:, :length].T) + exact(each[:, :128], b[:, :128].T)
        )


@ck.kernel
def unpredictable(a, b, out, order, way: ck.Const):
    acc, k = ck.zero_tile((64, 16), ck.float32), 0
    for step in range(len(order)):
        if way == "left early" and step == 3:
            break
        k = order[step] * 16 if way == "indirect" else step * 16
        if way != "conditional" or step < 3:
            acc += ck.load_tile(a, (0, k), (64, 16)) @ ck.load_tile(b, (k, 0), (16, 16))
        if way == "rewritten":
            ck.store_tile(a, (0, k + 16), ck.zero_tile((64, 16), a.dtype) + 1)
            ck.barrier()
    ck.store_tile(out, (0, 0), acc)


@pytest.mark.parametrize("way", ["left early", "indirect", "conditional", "rewritten"])
@pytest.mark.units("check", "sm_90a")
def test_a_load_that_cannot_be_fetched_ahead_is_not(unit, way):
    a, b, out = whole_numbers(64, 64), whole_numbers(64, 16), np.zeros((64, 16), np.float32)
    unpredictable.over_groups(1, device=unit)(a, b, out, np.int32([2, 0, 1, 9]), way)
    depth = 64 if way == "rewritten" else 48
    assert_array_equal(out, exact(a[:, :depth], b[:depth]))
    assert (a[:, 16:] == 1).all() == (way == "rewritten")


@ck.kernel
def chained(x, w, out):
    """Operands that were worked out, on either side, and a loaded tile that is used both ways."""
    loaded, weights = ck.load_tile(x, (0, 0), (64, 24)), ck.load_tile(w, (0, 0), (24, 24))
    first = (loaded @ weights + loaded).astype(x.dtype)
    ck.store_tile(out, (0, 0), (first % 3) @ (weights.T * 2) + loaded @ weights.T)


@pytest.mark.units("check", "sm_75", "sm_90a")
def test_products_of_computed_tiles(unit):
    x, w, out = whole_numbers(64, 24), whole_numbers(24, 24), np.zeros((64, 24), np.float32)
    chained.over_groups(1, device=unit)(x, w, out)
    assert_array_equal(out, exact((exact(x, w) + x) % 3, w.T * 2) + exact(x, w.T))


@pytest.mark.units("cooperative")
def test_a_driver_is_asked_about_its_fragments_even_while_recording(unit):
    a, out = unit.array(whole_numbers(24, 24)), unit.empty((24, 24))
    with unit.record() as recording:
        product.over_groups((1, 1))(a, a, out, 24, 24, 8)
    recording.replay()
    assert_array_equal(out.numpy(), exact(a.numpy(), a.numpy()))
    if unit.backend == "vulkan" and unit.target.matrices:
        assert probing._layout(_fragment_probe, unit, best_shape(unit.target, a.dtype, out.dtype, None))


@pytest.mark.parametrize(
    ("lanes", "place", "found"),
    [
        (
            32,
            lambda lane, at: (lane // 4 + at // 4 * 8, lane % 4 * 2 + at % 2 + at // 2 % 2 * 8),
            ((8, 4), (1, 2)),
        ),
        (64, lambda lane, at: (lane // 16 + 4 * at, lane % 16), ((4, 16), (1, 1))),
        (32, lambda lane, at: (lane // 16 * 8 + at, lane % 16), ((2, 16), (8, 1))),
        (32, lambda lane, at: (lane % 16, lane // 16 + 2 * at), None),
        (32, lambda lane, at: (lane // 16 * 8 + (at + lane) % 8, lane % 16), None),
    ],
)
def test_which_layouts_of_fragments_a_tile_can_take(lanes, place, found):
    places = [[place(lane, at) for at in range(256 // lanes)] for lane in range(lanes)]
    report = [[len(own), *(16 * row + column for row, column in own)] for own in places]
    layout = fragments.layout_of(MatrixShape(16, 16, 16, "float16", "float32"), report, report)
    assert (layout and (layout.lanes, layout.runs)) == found
    assert not layout or layout.order == layout.operand_order == tuple(
        map(sorted(places[0]).index, places[0])
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_loops(check, seed):
    assert random_tiles.check(seed, check) is None
