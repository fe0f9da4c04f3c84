"""Values and gradients where a plain formula fails: zeros, infinities, large operands and masked rows."""

import statistics
from fractions import Fraction

import numpy as np
import pytest
import random_gradients
from numpy.testing import assert_allclose, assert_array_equal

import caulk as ck
from caulk import ops


@pytest.mark.parametrize("seed", range(2 * len(random_gradients.FUNCTIONS)))
def test_first_and_second_derivatives_of_every_function(seed):
    assert random_gradients.check(seed, ck.device("check")) is None


def summed_gradients(function, x):
    return ck.grad(lambda x: ops.sum(function(x)))(x)


def test_gradients_at_awkward_points(any_device):
    def gradients(function, *x):
        return summed_gradients(function, any_device.array(np.float32(x))).tolist()

    assert gradients(lambda x: ops.logaddexp(x[0], x[1]), 3e20, 3e20) == [0.5, 0.5]
    assert gradients(lambda x: ops.logaddexp(ops.logaddexp(x[0], x[1]), x[2]), -np.inf, -np.inf, 1) == [
        0,
        0,
        1,
    ]
    assert gradients(lambda x: x[0] ** x[1], 3, -np.inf) == [0, 0]
    assert gradients(lambda x: x**2.0**30, -1) == [-(2**30)]
    assert gradients(ops.std, 7, 7, 7) == [0, 0, 0]
    assert gradients(lambda x: summed_gradients(lambda y: y**2 + y**1 + y**0, x), 0) == [2]
    assert gradients(lambda x: ops.where(x > 0, ops.sqrt(x), 0), -1, 0, 4) == [0, 0, 0.25]
    assert gradients(lambda x: ops.sqrt(ops.take(x, np.int32([0, 1]))), 0, 4, 9) == [np.inf, 0.25, 0]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_compare_with_floats_as_in_python(any_device, dtype):
    limits = np.iinfo(dtype)
    numbers = [limits.min, 0, 1, limits.max // 2, limits.max // 2 + 1, limits.max - 1, limits.max]
    x = any_device.array(np.array(numbers, dtype))
    for bound in (0.5, -0.5, 1.0, float(limits.max // 2 + 1), float(limits.max), -1e30, np.inf, np.nan):
        assert (x < bound).tolist() == [each < bound for each in numbers]
        assert (bound <= x).tolist() == [bound <= each for each in numbers]
        assert (x == bound).tolist() == [each == bound for each in numbers]
        assert (x != bound).tolist() == [each != bound for each in numbers]


@pytest.mark.parametrize(
    ("dtype", "base"),
    [(np.int8, 20), (np.int32, -2_000_000_000), (np.int64, 2**62), (np.uint64, 2**64 - 200)],
)
def test_statistics_of_integers_far_from_zero(any_device, dtype, base):
    numbers = [base + each * each % 97 for each in range(333)]
    x = any_device.array(np.array(numbers, dtype))
    assert_allclose(ops.mean(x).numpy(), float(Fraction(sum(numbers), len(numbers))), rtol=2e-7)
    assert_allclose(ops.var(x).numpy(), statistics.pvariance(numbers), rtol=1e-6)
    assert_allclose(ops.std(x, correction=1).numpy(), statistics.stdev(numbers), rtol=1e-6)


def test_a_custom_gradient_follows_what_its_function_encloses(any_device):
    def loss(pair):
        x, gain = pair
        return ops.sum(ops.custom_gradient(lambda x: x * gain, lambda gradient, result, x: gradient * 10)(x))

    gradients = ck.grad(loss)([any_device.array(np.float32([3, 4])), any_device.array(np.float32(5))])
    assert [each.tolist() for each in gradients] == [[10, 10], 7]


def test_grad_keeps_a_write_to_a_numpy_argument():
    def loss(x):
        ops.flip(x)[0] = 0
        return ops.sum(x * x)

    x = np.float32([1, 2, 3])
    assert ck.grad(loss)(x).tolist() == [2, 4, 0]
    assert x.tolist() == [1, 2, 0]


def attention_operands(device, rows=6):
    return [device.array(each) for each in np.random.default_rng(0).normal(size=(3, rows, 8)).astype("f")]


@pytest.mark.parametrize("fill", [-1e9, np.finfo(np.float32).min, -np.inf])
def test_attention_and_its_gradient_under_a_large_mask(any_device, fill):
    mask = np.where(np.tri(6, k=-1, dtype=bool), 0, fill).astype(np.float32)
    operands, rows = attention_operands(any_device), slice(int(np.isinf(fill)), None)

    def spelt_out(queries, keys, values):
        return ops.softmax(queries[rows] @ keys.T * 8**-0.5 + mask[rows]) @ values

    def gradients(function):
        return ck.grad(lambda given: ops.sum(function(*given) ** 2))(operands)

    for ours, theirs in zip(
        gradients(lambda *x: ops.attention(*x, mask=mask)), gradients(spelt_out), strict=True
    ):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-4)


@pytest.mark.parametrize("rows", [2, 6])
@pytest.mark.parametrize("junk", [np.nan, np.inf, 3e38])
def test_attention_ignores_a_key_that_bools_hide(any_device, junk, rows):
    queries, keys, values = attention_operands(any_device, rows)
    expected = ops.attention(queries, keys[:-1], values[:-1]).numpy()
    keys[-1] = junk
    found = ops.attention(queries, keys, values, mask=np.arange(rows) < rows - 1)
    assert_allclose(found.numpy(), expected, atol=1e-6)


def test_a_query_that_sees_no_key_gives_zeros(any_device):
    operands, mask = attention_operands(any_device), np.tri(6, k=-1, dtype=bool)
    assert_array_equal(ops.attention(*operands, mask=mask).numpy()[0], 0)
    gradients = ck.grad(lambda given: ops.sum(ops.attention(*given, mask=mask)))(operands)
    assert all(np.isfinite(each.numpy()).all() for each in gradients)
    assert_array_equal(gradients[0].numpy()[0], 0)
