"""Random graphs of integers, whose results are exact however they are fused."""

import os
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caulk as ck
from caulk import ops

SHAPES = [(4, 8), (8, 4), (8, 8), (2, 4, 4), (32,), (4, 1), (8,), (3, 8), (1, 1)]


def random_step(choose, values):
    """A function of the array namespace and the values so far."""
    first, second = (choose.randrange(max(len(values) - reach, 0), len(values)) for reach in (3, 99))
    x = values[first]
    axis, order = choose.randrange(x.ndim), choose.sample(range(x.ndim), x.ndim)
    key = (*(slice(None),) * axis, slice(*choose.choice([(1, None), (None, None, -1), (0, None, 2), (0, 4)])))
    shape, keepdims = (
        choose.choice([(-1,), (-1, 4), (2, -1), (-1, 1), (4, -1, 2)]),
        x.ndim == 1 or choose.random() < 0.7,
    )
    steps = [
        *[lambda xp, v: v[first] + v[second], lambda xp, v: xp.maximum(v[first] * 3, v[second])] * 3,
        *[lambda xp, v: v[first] - xp.max(v[first], axis=-1, keepdims=True)] * 2,
        lambda xp, v: xp.sum(v[first], axis=axis, keepdims=keepdims, dtype=np.int32),
        lambda xp, v: xp.min(v[first], axis=-1, keepdims=keepdims),
        lambda xp, v: v[first].astype(np.int8).astype(np.int32),
        lambda xp, v: v[first] + xp.arange(x.shape[-1], dtype=np.int32),
        lambda xp, v: v[first].transpose(order),
        lambda xp, v: v[first].reshape(shape),
        lambda xp, v: v[first][key],
        lambda xp, v: v[first] @ v[second].mT,
        lambda xp, v: xp.concat([v[first], v[second]], axis=axis),
        lambda xp, v: xp.take(v[first], v[second].reshape(-1)[:4] % x.shape[axis], axis=axis),
        lambda xp, v: xp.cumulative_sum(v[first], axis=axis, dtype=np.int32),
    ]
    return choose.choice(steps)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CAULK_TEST_GRAPHS", 24))))
def test_a_random_graph(seed):
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    inputs = [numbers.integers(-9, 9, choose.choice(SHAPES), np.int32) for _ in range(3)]
    values, steps = list(inputs), []
    while len(steps) < 14:
        step = random_step(choose, values)
        try:
            value = step(np, values)
        except ValueError:  # the shapes do not fit
            continue
        if 0 < value.size <= 256 and value.ndim:
            values.append(value)
            steps.append(step)
    wanted = [len(values) - 1, *choose.sample(range(len(values)), 3)]
    # An input of the last value's shape is overwritten with it, while others may still have to read it.
    overwritten = next((at for at, each in enumerate(inputs) if each.shape == values[-1].shape), None)

    def run(*given):
        traced = [each.copy() for each in given]
        for step in steps:
            traced.append(step(ops, traced))
        if overwritten is not None:
            given[overwritten][...] = traced[-1]
        return [traced[at] for at in wanted]

    device = ck.device("check", choose.choice([None, None, "pi5", "minimal"]))
    arrays = [device.array(each) for each in inputs]
    for found, at in zip(ck.jit(run)(*arrays), wanted, strict=True):
        assert_array_equal(found.numpy(), values[at], strict=True)
    for at, array in enumerate(arrays):
        assert_array_equal(array.numpy(), values[-1] if at == overwritten else inputs[at])
