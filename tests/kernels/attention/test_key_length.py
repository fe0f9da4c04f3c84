from dataclasses import replace

import numpy as np
import pytest
import support
from array_references import normal
from numpy.testing import assert_allclose

import caulk as ck
from caulk import ops
from caulk._kernels.attention import planner


def reference(q, k, v, lengths, causal, mask=None):
    out = np.zeros((*q.shape[:-1], v.shape[-1]))
    for text, length in enumerate(lengths):
        scores = q[text].astype(float) @ k[text, :, :length].astype(float).mT / np.sqrt(q.shape[-1])
        scores = scores + (0 if mask is None else mask[..., :length])
        is_seen = np.tri(q.shape[2], length, length - q.shape[2], bool) | (not causal)
        weights = np.where(is_seen, np.exp(scores), 0)
        out[text] = (
            weights @ v[text, :, :length].astype(float) / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
        )
    return out


def operands(queries, keys, lengths, depth=16, dtype=np.float32):
    """What lies past a length is NaN, so that any use of it shows."""
    q, k, v = (
        normal(len(lengths), 2, n, depth, seed=at).astype(dtype) for at, n in enumerate((queries, keys, keys))
    )
    for text, length in enumerate(lengths):
        k[text, :, length:] = v[text, :, length:] = np.nan
    return q, k, v


@pytest.mark.parametrize(("queries", "causal"), [(1, False), (3, True), (70, True), (9, False)])
def test_keys_past_the_length_do_not_count(device, queries, causal):
    lengths, mask = [150, 2, 0, 77], normal(queries, 150)
    arrays = operands(queries, 150, lengths)
    found = ops.attention(
        *map(device.array, arrays), mask, causal=causal, key_length=np.int64(lengths)[:, None]
    )
    assert_allclose(found.numpy(), reference(*arrays, lengths, causal, mask), atol=2e-5)


@pytest.mark.parametrize("queries", [1, 130])
def test_in_half_precision(native, queries):
    keys, lengths = (2100, [2070, 140]) if queries == 1 else (256, [200, 0])
    arrays = operands(queries, keys, lengths, 16 if native.target.schedule == "cpu" else 64, np.float16)
    found = ops.attention(*map(native.array, arrays), causal=True, key_length=np.int32(lengths)[:, None])
    assert_allclose(found.numpy(), reference(*arrays, lengths, True), atol=3e-3)


@pytest.mark.parametrize(("profile", "depth"), [("intel-tgl", 64), ("rx6600", 24)])
@pytest.mark.parametrize("driver", ["check", support.SOFTWARE["pocl"]])
def test_a_team_without_subgroups_shares_each_key(driver, profile, depth):
    gpu = ck.device(support.require_device(driver), profile)
    features = frozenset(each for each in gpu.features if "subgroup" not in each)
    gpu = support.with_target(gpu, replace(gpu.target, features=features))
    arrays = operands(2, 300, [300, 5], depth)
    found = ops.attention(*map(gpu.array, arrays), causal=True, key_length=np.int32([[300], [5]]))
    assert_allclose(found.numpy(), reference(*arrays, [300, 5], True), atol=2e-5)


def test_long_keys_are_split_over_groups(device, monkeypatch):
    monkeypatch.setattr(planner, "_KEYS_IN_PART", 100)
    monkeypatch.setattr(planner, "_LONGEST", 300)
    arrays = operands(1, 700, [700, 5])
    found = ops.attention(*map(device.array, arrays), key_length=np.int32([[700], [5]]))
    assert_allclose(found.numpy(), reference(*arrays, [700, 5], False), atol=2e-5)


def test_a_length_may_be_a_number_and_the_depth_beyond_the_kernels(any_device):
    for depth in (16, 264):
        arrays = operands(5, 20, [12], depth)
        found = ops.attention(*map(any_device.array, arrays), causal=True, key_length=12)
        assert_allclose(found.numpy(), reference(*arrays, [12], True), atol=2e-5)


def test_the_gradient_is_that_of_the_keys_which_count(any_device):
    arrays, weights = list(map(any_device.array, operands(3, 20, [7]))), normal(3, 16)
    mask = np.tri(3, 7, 4, bool)
    found = ck.grad(lambda x: ops.sum(ops.attention(*x, causal=True, key_length=7) * weights))(arrays)
    expected = ck.grad(
        lambda x: ops.sum(ops.attention(x[0], x[1][:, :, :7], x[2][:, :, :7], mask) * weights)
    )(arrays)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-5, equal_nan=False)


def test_a_decoder_under_jit_is_traced_once(any_device):
    keys, values = (any_device.zeros((2, 64, 16)) for _ in range(2))
    q, k, v = operands(20, 20, [20])

    @ck.jit
    def step(position, query, key, value):
        keys[:, position], values[:, position] = key, value
        return ops.attention(query[:, None], keys, values, key_length=position + 1)[:, 0]

    found = [step(np.int32(at), q[0, :, at], k[0, :, at], v[0, :, at]).numpy() for at in range(20)]
    assert_allclose(np.stack(found, 1)[None], reference(q, k, v, [20], True), atol=2e-5)
    assert step.trace_count == 1
