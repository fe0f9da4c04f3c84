import dataclasses

import numpy as np
import pytest
from array_references import normal
from numpy.testing import assert_allclose, assert_array_equal

import caulk as ck
from caulk import ops
from caulk._graph.nodes.tensor import ColumnReduce
from caulk._graph.planning import execution
from caulk._runtime.drivers.interface import waves


@pytest.fixture
def gpu():
    return ck.device("check")


@pytest.fixture
def launches(monkeypatch):
    """The fused clusters that the host launches, rather than replays."""
    seen, launch = [], execution.launch_cluster
    monkeypatch.setattr(execution, "launch_cluster", lambda *given: (seen.append(given[0]), launch(*given)))
    return seen


def test_it_traces_once_for_each_kind_of_arguments(gpu):
    traces = []

    @ck.jit
    def scaled(pair, *, factor):
        traces.append(factor)
        return {"sum": (pair[0] + pair[1]) * factor, "factor": factor}

    first = scaled([gpu.array([1, 2]), np.int64(1)], factor=2)
    second = scaled([gpu.array([3, 4]), np.int64(2)], factor=2)
    assert_array_equal(first["sum"].numpy(), [4, 6])
    assert_array_equal(second["sum"].numpy(), [10, 12])
    assert scaled([gpu.array([3, 4]), np.int64(2)], factor=2.0)["sum"].dtype == np.float32
    assert (traces, second["factor"]) == ([2, 2.0], 2)


def test_a_layer_is_three_kernels_and_then_one_replay(gpu, launches):
    layer = ck.jit(lambda x, w, b: ops.layer_norm(ops.gelu(x @ w + b) @ w) * b + 1, device=gpu)
    x, w, b = normal(5, 8), normal(8, 8, seed=1), normal(8, seed=2)
    first = layer(x, w, b)
    assert len(launches) == 3
    kept = first.numpy()
    second = layer(-x, w, b)
    assert len(launches) == 3
    assert_array_equal(first.numpy(), kept)
    assert_allclose(
        second.numpy(), (ops.layer_norm(ops.gelu(gpu.array(-x) @ w + b) @ w) * b + 1).numpy(), atol=1e-5
    )


def swap(a, b):
    kept = a.copy()
    a[...] = b
    b[...] = kept


def shift(a, b):
    a[1:] = a[:-1]
    a[0] = 9
    return a + b


def through_a_view(a, b):
    corner = b.T[1:, :2]
    b += a
    corner *= 2
    return corner[0] + b[1, 1:]


def from_own_product(a, b):
    a[...] = a @ a + b
    b -= b[0]


@pytest.mark.parametrize("change", [swap, shift, through_a_view, from_own_product])
@pytest.mark.parametrize("way", ["at once", "arguments", "enclosed"])
def test_assignments_mean_what_they_do_in_numpy(gpu, change, way):
    expected = [np.arange(9, dtype=np.int32).reshape(3, 3), np.arange(9, 0, -1, np.int32).reshape(3, 3)]
    a, b = gpu.array(expected[0]), gpu.array(expected[1].T).T
    jitted, enclosing = ck.jit(change), ck.jit(lambda: change(a, b))
    run = {"at once": lambda: change(a, b), "arguments": lambda: jitted(a, b), "enclosed": enclosing}[way]
    for _ in range(2):
        result, wanted = run(), change(*expected)
        assert_array_equal(a.numpy(), expected[0])
        assert_array_equal(b.numpy(), expected[1])
        assert_array_equal(result if wanted is None else result.numpy(), wanted)


def test_an_array_made_inside_starts_afresh_at_each_call(gpu):
    @ck.jit
    def total(x):
        result = gpu.zeros(2)
        result += x
        return result

    total(np.ones(2, np.float32))
    assert_array_equal(total(np.ones(2, np.float32)).numpy(), [1, 1])


def test_it_can_be_recorded(gpu):
    x = gpu.zeros(2)
    step = ck.jit(lambda: x.__iadd__(1))
    with gpu.record() as recording:
        step()
    recording.replay()
    recording.replay()
    assert_array_equal(x.numpy(), [2, 2])


@ck.kernel
def clear(x):
    x[0] = 0


def test_what_a_replay_would_skip_is_refused(gpu):
    x, escaped = gpu.zeros(1), []
    with pytest.raises(TypeError, match=r"ops\.where"):
        ck.jit(lambda y: y if y > 0 else -y)(x)
    with pytest.raises(TypeError, match="reading an array"):
        ck.jit(lambda: float(x))()
    with pytest.raises(TypeError, match=r"ops\.call"):
        ck.jit(lambda: clear.over(1)(x))()
    with pytest.raises(TypeError, match="hashable"):
        ck.jit(lambda _: x)({1})
    ck.jit(escaped.append)(x)
    with pytest.raises(TypeError, match="has ended"):
        escaped[0] + 1


def test_arrays_on_two_devices_are_refused(gpu, any_device):
    with pytest.raises(ValueError, match="on both"):
        ck.jit(lambda a, b: a + b)(gpu.zeros(1), any_device.zeros(1))


def test_independent_launches_may_run_in_any_order(gpu, monkeypatch):
    def backwards(commands):
        sizes.extend(map(len, waves(commands)))
        return record([command for wave in waves(commands) for command in reversed(wave)])

    def totals(x):
        sums = ops.concat([ops.sum(x * factor, axis=0) for factor in range(5)])
        x += sums[-2:]
        return sums

    sizes, record, ones = [], gpu._queue.driver.record, np.ones((2000, 2), np.int32)
    monkeypatch.setenv("CAULK_DEBUG", "0")
    monkeypatch.setattr(gpu._queue.driver, "record", backwards)
    jitted, x = ck.jit(totals), gpu.array(ones)
    for _ in range(2):
        x[...] = ones
        assert_array_equal(jitted(x).numpy(), np.repeat(np.arange(5) * 2000, 2))
        with gpu.record() as recording:
            sums = jitted(x)
    x[...] = ones
    recording.replay()
    assert_array_equal(sums.numpy(), np.repeat(np.arange(5) * 2000, 2))
    assert (sizes[-3:], x.numpy().min(), x.numpy().max()) == ([5, 5, 1], 8001, 8001)


def test_padding_in_a_product_is_not_taken_for_an_index(gpu):
    a = np.full((3, 1), 3, np.int32)
    looked_up = ck.jit(lambda x: ops.take(np.array([7, 8]), x @ x.T - 8), device=gpu)(a)
    assert_array_equal(looked_up.numpy(), np.full((3, 3), 8))


def test_many_small_sums_are_joined_before_their_parts_are_added(gpu, launches):
    x = np.random.default_rng(0).integers(-9, 9, (256, 4), np.int32)

    def statistics(xp, x):
        products = [x[:, at:].T @ x[:, :3] for at in range(4)]
        return xp.concat([*products, *(xp.sum(x * at, axis=0, dtype=np.int32) for at in range(4))], axis=None)

    assert_array_equal(ck.jit(statistics, device=gpu)(ops, x).numpy(), statistics(np, x))
    assert (len(launches), type(launches[-1].root)) == (9, ColumnReduce)


def test_a_name_that_is_bound_again_gives_one_warning(any_device):
    front, back = any_device.zeros(2), any_device.zeros(2)

    @ck.jit
    def step():
        back[...] = front + 1

    step()
    front, back = back, front
    with pytest.warns(RuntimeWarning, match="back, front have changed.*step.*pass what changes") as caught:
        step()
        step()
    assert [each.filename for each in caught] == [__file__]
    assert front.tolist() == [1, 1]


def test_an_attribute_that_is_bound_again_gives_a_warning(any_device):
    class Model:
        rate = 2.0

        @ck.jit
        def step(self, x):
            return x * self.rate

    model, x = Model(), any_device.array(np.float32([1]))
    model.step(x)
    model.rate = 3.0
    with pytest.warns(RuntimeWarning, match="rate has changed"):
        assert model.step(x).tolist() == [2]


def test_equal_arguments_of_other_types_are_traced_apart(any_device):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        gain: float

    x = any_device.array(np.int32([3]))
    by_field, by_key = ck.jit(lambda settings: x * settings.gain), ck.jit(lambda table: x * next(iter(table)))
    assert [by_field(Settings(gain)).dtype for gain in (2, 2.0)] == [np.int32, np.float32]
    assert [by_key({gain: None}).dtype for gain in (2, 2.0)] == [np.int32, np.float32]
