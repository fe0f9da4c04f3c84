"""Subgroup and group operations, whatever the subgroup's size and whichever lanes are active."""

import numpy as np
import pytest
from support import SOFTWARE, require_device

import caulk as ck


@pytest.fixture(params=[None, "minimal", "pi5"], ids=["native", "minimal", "pi5"])
def device(spec, request):
    return ck.device(spec, request.param)


@ck.kernel
def across_lanes(x, active, out, facts):
    i = ck.global_id(0)
    facts[0, i], facts[1, i] = ck.subgroup_size(), ck.subgroup_lane()
    if active[i]:
        out[0, i], out[1, i], out[2, i] = ck.subgroup_sum(x[i]), ck.subgroup_min(x[i]), ck.subgroup_max(x[i])
        ballot = ck.subgroup_ballot(x[i] > 0)
        facts[2, i], facts[3, i] = ck.subgroup_any(x[i] > 20), ck.subgroup_all(x[i] > -20)
        facts[4, i] = ck.popcount(ballot[0]) + ck.popcount(ballot[1]) + ck.popcount(ballot[2])
        out[3, i] = ck.subgroup_shuffle(x[i], ck.subgroup_max(ck.subgroup_lane()))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, np.float64])
def test_operations_see_exactly_the_active_lanes(device, dtype):
    random, size = np.random.default_rng(1), 1003
    x = random.integers(-30, 30, size).astype(dtype)
    if x.itemsize == 8:
        x *= 2**33 + 1
    if x.dtype.kind == "f":
        x[[5, 700]] = np.nan
    active = (random.random(size) < 0.6) | (np.arange(size) < 256)
    out, facts = np.zeros((4, size), dtype), np.zeros((5, size), np.int32)
    across_lanes.over(size, 128, device=device)(x, active, out, facts)
    lanes = facts[0, 0]
    np.testing.assert_array_equal(facts[1], np.arange(size) % lanes)
    for start in range(0, size, lanes):
        items = start + np.flatnonzero(active[start : start + lanes])
        for item in items[:1].tolist() + items[-1:].tolist():
            values = x[items]
            expected = [values.sum(dtype=dtype), values.min(), values.max(), values[-1]]
            assert np.array_equal(out[:, item], expected, equal_nan=True)
            assert facts[2:, item].tolist() == [any(values > 20), all(values > -20), sum(values > 0)]


@ck.kernel
def across_group(x, out):
    i = ck.global_id(0)
    out[0, i], out[1, i] = ck.group_sum(x[i]), ck.group_min(x[i])
    out[2, i], out[3, i] = ck.group_max(x[i]), ck.group_scan(x[i])


def assert_group_operations(device, dtype, group):
    x = np.random.default_rng(2).integers(-999, 999, 300).astype(dtype)
    out = np.zeros((4, len(x)), dtype)
    across_group.over(len(x), group, device=device)(x, out)
    for start in range(0, len(x), group):
        values = x[start : start + group]
        expected = np.broadcast_arrays(values.sum(), values.min(), values.max(), values.cumsum())
        np.testing.assert_array_equal(out[:, start : start + group], expected)


@pytest.mark.parametrize(("profile", "dtype"), [(None, np.float32), ("pi5", np.int64)])
def test_group_operations_include_a_smaller_last_group(spec, profile, dtype):
    assert_group_operations(ck.device(spec, profile), dtype, 64)


def test_group_operations_take_any_size_without_subgroups():
    assert_group_operations(ck.device(require_device(SOFTWARE["swiftshader"]), "minimal"), np.int16, 21)


def test_only_a_target_without_arithmetic_emulates_it():
    x = np.zeros(4, np.float32)
    arguments = x, np.zeros(4, np.int32), np.zeros((4, 4), np.float32), np.zeros((5, 4), np.int32)
    assert across_lanes.compile("rx6600", *arguments).emulated == ()
    assert across_lanes.compile("pi5", *arguments).emulated == ("subgroup_arithmetic",)
