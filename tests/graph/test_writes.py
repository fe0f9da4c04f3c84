"""Writes through views and indexes mean what they do in NumPy, under `jit` too, whatever shares memory."""

import os
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import caulk as ck
from caulk import ops
from caulk._runtime.layout import Layout

VIEWS = [
    lambda xp, x: x.T,
    lambda xp, x: x[1:],
    lambda xp, x: x[:-1],
    lambda xp, x: x[..., ::2],
    lambda xp, x: x[0],
    lambda xp, x: xp.flip(x, axis=0),
    lambda xp, x: xp.moveaxis(x, 0, -1),
    lambda xp, x: xp.reshape(x, (2, -1)),
    lambda xp, x: xp.expand_dims(x, axis=0),
]


def random_step(choose, values):
    a, b, view = choose.randrange(len(values)), choose.randrange(len(values)), choose.choice(VIEWS)
    at = np.array(choose.sample(range(-2, 1, 1), 1) if choose.random() < 0.5 else [1, 0], np.int32)

    def assign(xp, v):
        v[a][...] = v[b]

    def add(xp, v):
        v[a] += v[b] * 2

    def scatter(xp, v):
        v[a][at] = xp.sum(v[b], dtype=np.int32)

    def bump(xp, v):
        v[a][..., at] += 1

    def multiply(xp, v):
        v[a][...] = v[a] @ v[b]

    steps = [
        *[lambda xp, v: view(xp, v[a])] * 5,
        *[assign, add] * 3,
        lambda xp, v: v[a] - v[b],
        lambda xp, v: v[a].copy(),
        lambda xp, v: v[a][at],
        lambda xp, v: xp.max(v[a], axis=0),
        lambda xp, v: xp.concat([v[a], v[b]]),
        lambda xp, v: xp.cumulative_sum(v[a], axis=0, dtype=np.int32),
        scatter,
        bump,
        multiply,
    ]
    return choose.choice(steps)


def run(xp, steps, arguments):
    values = list(arguments)
    for step in steps:
        result = step(xp, values)
        if result is not None:
            values.append(np.array(result, order="C") if xp is np and not is_view(result, values) else result)
    return values[len(arguments) :]


def is_view(result, values):
    """Otherwise NumPy may lay it out in another order than Caulk, which decides what a reshape shares."""
    return any(np.shares_memory(result, each) for each in values)


def arguments_in(whole, choose):
    return [whole[start : start + 16].reshape(4, 4) for start in choose]


@pytest.mark.parametrize("seed", range(int(os.environ.get("CAULK_TEST_PROGRAMS", "60"))))
def test_random_programs(seed):
    choose, gpu, steps = random.Random(seed), ck.device("check"), []
    starts, data = [choose.choice([0, 4, 16, 37, 100]) for _ in range(3)], np.arange(200, dtype=np.int32)
    while len(steps) < 12:
        arguments = arguments_in(data.copy(), starts)
        step = random_step(choose, [*arguments, *run(np, steps, arguments)])
        try:
            results = run(np, [*steps, step], arguments_in(data.copy(), starts))
        except (ValueError, IndexError, TypeError):
            continue
        steps += [step] * all(each.ndim and each.size for each in results)
    whole = gpu.array(data)
    enclosed = arguments_in(whole, starts)
    jitted = ck.jit(lambda *given: run(ops, steps, given))
    mixed = ck.jit(lambda first: run(ops, steps, [first, *enclosed[1:]]))
    ways = [lambda given: run(ops, steps, given), lambda given: jitted(*given)]
    cases = [(way, shift) for way in ways for shift in (0, 48, 3)] + [(lambda given: mixed(given[0]), 0)] * 3
    for way, shift in cases:
        whole[...], expected, moved = data, data.copy(), [start + shift for start in starts]
        wanted = run(np, steps, arguments_in(expected, moved))
        for result, value in zip(way(arguments_in(whole, moved)), wanted, strict=True):
            assert_array_equal(result.numpy(), value, strict=True)
        assert_array_equal(whole.numpy(), expected)


AT = np.array([[2, -1], [0, 1]])
KEYS = [
    AT,
    (slice(None), AT),
    (..., AT),
    (1, slice(None), AT),
    (AT, None, 2),
    (slice(1, None), 0, [3, 1]),
    (..., AT, 1),
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_an_array_of_indexes_picks_and_places_as_in_numpy(device, key):
    expected = np.arange(4 * 5 * 6, dtype=np.int32).reshape(4, 5, 6)
    x = device.array(expected)
    assert_array_equal(x[key].numpy(), expected[key], strict=True)
    x[key] = -x[key]
    expected[key] = -expected[key]
    assert_array_equal(x.numpy(), expected)


def test_a_cache_is_updated_in_place_at_a_position_on_the_device(any_device):
    cache, position = any_device.zeros((1000, 4)), any_device.array(np.int64(998))

    @ck.jit
    def append(row):
        cache[position] = row * 2
        position[...] += 1

    for number in (1, 2):
        append(np.full(4, number, np.float32))
    assert_array_equal(cache.numpy()[-3:, 0], [0, 2, 4])
    ((plan,),) = (each._plans.values() for each in append._plans.values())
    assert (append.trace_count, plan.launches) == (1, 2)
    append(np.ones(4, np.float32))
    with pytest.raises(ck.KernelError, match="out of range"):
        any_device.synchronize()
    assert cache.numpy().sum() == 24


def test_the_gradient_goes_through_an_indexed_write(any_device):
    def loss(pair):
        table = pair[0] * 2
        table[np.int32([2, 0])] = pair[1]
        return ops.sum(table * ops.arange(3.0)) + ops.sum(table[np.int32([1])])

    slopes = ck.grad(loss)([any_device.zeros(3), any_device.zeros(2)])
    assert [each.tolist() for each in slopes] == [[0, 4, 0], [2, 0]]


def test_keys_that_are_not_one_array_of_integers_are_refused(any_device):
    x = any_device.zeros((3, 3))
    with pytest.raises(TypeError, match="only one axis"):
        x[[0], [1]]
    with pytest.raises(TypeError, match="integers, not bool"):
        x[x > 0] = 1


def test_a_layout_seen_through_another_has_the_same_elements():
    choose, found = random.Random(0), 0
    for _ in range(2000):
        memory = outer = np.arange(96).reshape(4, 6, 4)
        for view in choose.choices(VIEWS[:4], k=2):
            outer = view(np, outer)
        counted = inner = np.arange(outer.size).reshape(outer.shape)
        for view in choose.choices(VIEWS[:4] + VIEWS[5:7], k=2):
            inner = view(np, inner)
        if counted.size and inner.size and (layout := layout_of(outer).through(layout_of(inner))):
            places = layout.offset + np.tensordot(layout.strides, np.indices(layout.shape), 1)
            assert_array_equal(memory.ravel()[places], outer.ravel()[inner])
            found += 1
    assert found > 1000


def layout_of(view):
    """Of a view of `arange`, whose first element is therefore its offset."""
    return Layout(view.shape, tuple(stride // 8 for stride in view.strides), int(view.flat[0]))


def test_a_kernels_result_goes_straight_to_its_place_unless_that_is_read(any_device):
    data = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x, out = any_device.array(data), any_device.zeros((3, 2, 3, 4))

    def launches(function):
        with any_device.record() as recording:
            ck.jit(function)()
        recording.replay()
        return len(recording._steps)

    plain = launches(lambda: ops.cumulative_sum(x, axis=1))
    assert launches(lambda: out.__setitem__(1, ops.cumulative_sum(x, axis=1))) == plain
    assert_array_equal(out.numpy(), [0 * data, data.cumsum(1), 0 * data])
    assert launches(lambda: x.__setitem__(..., ops.cumulative_sum(x, axis=1))) == plain + 1
    assert_array_equal(x.numpy(), data.cumsum(1))
