"""A plan serves new buffers, offsets and numbers without being made again."""

import gc
import threading
import weakref

import numpy as np
import pytest
from array_references import normal
from numpy.testing import assert_allclose, assert_array_equal

import caulk as ck
from caulk import ops
from caulk._graph.tracing import eager
from caulk._runtime.drivers.interface import Copy


@pytest.fixture
def planned(monkeypatch):
    made, make = [], eager.make_plan
    eager._plans.clear()
    monkeypatch.setattr(eager, "make_plan", lambda *given, **rest: made.append(1) or make(*given, **rest))
    return made


def test_eager_calls_plan_once(device, planned):
    data = normal(40, 4, 8)
    x = device.array(data)
    for at, number in enumerate([2.5, -0.0, 0.0, 1e300, np.inf, 3.0], 1):
        with np.errstate(all="ignore"):
            expected = data[at] * np.float32(number)
        assert (x[at] * number).numpy().tobytes() == expected.tobytes()
        assert_allclose(
            ops.sum(x[at] + x[at + 7], axis=0).numpy(), (data[at] + data[at + 7]).sum(0), atol=1e-5
        )
        assert_allclose((x[at] @ x[at + 1].T).numpy(), data[at] @ data[at + 1].T, atol=1e-5)
    assert len(planned) == 4


def test_numbers_that_change_the_meaning_get_plans_of_their_own(any_device):
    x = any_device.array(np.int8([-3, 100]))
    assert [(x < limit).tolist() for limit in (101, 127, 200, -200)] == [[1, 1], [1, 1], [1, 1], [0, 0]]
    assert [(x**power).tolist() for power in (2, 3)] == [[9, 16], [-27, 64]]
    assert [(x + each).dtype for each in (1, 1.0, True, np.int16(1))] == [
        np.int8,
        np.float32,
        np.int8,
        np.int16,
    ]
    with pytest.raises(ValueError, match="does not fit"):
        x + 128
    assert [ops.full(1, each, device=any_device).tolist() for each in (1, 7, 0.5)] == [[1], [7], [0.5]]
    assert ops.sum(np.float32(3)).item() + ops.sum(np.float32(4)).item() == 7


def test_more_arrays_than_bindings_at_moving_offsets(spec):
    device, data = ck.device(spec, "minimal"), normal(60, 16)
    total, x = (
        ck.jit(lambda *rows: ops.attention(*(each.reshape(2, 8) for each in rows[:3]), rows[3][:2])),
        device.array(data),
    )
    for at in (0, 1, 9, 30):
        rows = [device.array(each) for each in data[at : at + 4]]
        assert_array_equal(total(*x[at : at + 4]).numpy(), total(*rows).numpy())
    assert total.trace_count == 1


def layers(x, w):
    for _ in range(6):
        x = ops.tanh(x @ w)
    return x


def test_a_long_plan_is_bound_without_copies_and_soon_replayed(native, monkeypatch):
    driver, commands, w = native._queue.driver, [], normal(8, 8) / 3
    submit, weights = driver.submit, native.array(w)
    jitted, kept = ck.jit(lambda x: layers(x, weights)), []
    for seed in range(6):
        kept.append((jitted(x := native.array(normal(3, 8, seed=seed))), x))
    for result, x in kept:
        assert_allclose(result.numpy(), layers(x, weights).numpy(), atol=1e-5)
    for _ in range(6):
        jitted(x)
    monkeypatch.setattr(driver, "submit", lambda command: (commands.append(command), submit(command)))
    monkeypatch.setattr(
        driver, "replay", lambda replay, run=driver.replay: (commands.append("replay"), run(replay))
    )
    result = jitted(x)
    assert (commands.count("replay"), any(isinstance(each, Copy) for each in commands)) == (1, False)
    native._queue._pool.trim()
    assert_array_equal(jitted(x).numpy(), result.numpy())


def test_plans_share_their_scratch_and_survive_losing_it(any_device):
    w, scratch = any_device.array(normal(64, 64) / 8), any_device._queue.scratch
    jitted = ck.jit(lambda x: layers(x, w))
    scratch.recall()
    gc.collect()
    before, inputs = (
        len(scratch._blocks),
        [any_device.array(normal(rows, 64)) for rows in range(500, 488, -1)],
    )
    expected = [jitted(x).numpy() for x in inputs]
    assert len(scratch._blocks) - before <= 2
    scratch.recall()
    for x, wanted in zip(inputs, expected, strict=True):
        assert_array_equal(jitted(x).numpy(), wanted)


def test_a_plan_keeps_none_of_its_arguments(any_device):
    x, jitted = any_device.zeros(8), ck.jit(lambda x: x + 1)
    memory = weakref.ref(x._allocation)
    jitted(x), x * 2, ops.sum(x)
    del x
    assert memory() is None


def test_dropped_recordings_are_freed_without_a_wait(any_device):
    x = any_device.zeros(8)
    for _ in range(200):
        with any_device.record() as recording:
            x += 1
        recording.replay()
    assert len(any_device._queue.unwanted_replays) < 40
    assert x.tolist() == [200] * 8


def test_threads_share_a_plan(any_device):
    w, wrong = any_device.array(normal(8, 8) / 3), []
    jitted = ck.jit(lambda x: layers(x, w))

    def work(seed):
        x = any_device.array(normal(3, 8, seed=seed))
        expected = layers(x, w).numpy()
        wrong.extend(
            seed for _ in range(50) if not np.allclose((jitted(x) * seed).numpy(), expected * seed, atol=1e-4)
        )

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert (wrong, jitted.trace_count) == ([], 1)


@ck.kernel
def add_table(x, table, out):
    out[ck.global_id(0)] = x[ck.global_id(0)] + table[ck.global_id(0)]


def test_a_users_launch_may_keep_what_it_allocates_and_read_numpy_arrays(any_device):
    kept = []

    def launch(x, out):
        kept.append(x.device.empty(2))
        add_table.over(2)(x, np.float32([10, 20]), kept[-1])
        out[...] = kept[-1] * 2

    jitted = ck.jit(lambda x: ops.call(launch, [x], [((2,), np.float32)])[0], device=any_device)
    assert [jitted(np.float32([at, at])).tolist() for at in (1, 2)] == [[22, 42], [24, 44]]
    assert [each.tolist() for each in kept] == [[12, 22]]


def test_a_jitted_method_and_its_name(any_device):
    class Scaler:
        @ck.jit
        def twice(self, x):
            """Doubles."""
            return x * 2

    assert Scaler().twice(any_device.array([1, 2])).tolist() == [2, 4]
    assert (Scaler.twice.__name__, Scaler.twice.__doc__, Scaler.twice.trace_count) == ("twice", "Doubles.", 1)
