import cmath
import math
from typing import NamedTuple

import numpy as np
import pytest
import random_kernel_gradients
import support
from numpy.testing import assert_allclose

import caulk as ck
from caulk import ops


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def differences(function, x, step=1e-6):
    moves = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([(function(x + each) - function(x - each)) / (2 * step) for each in moves], x.shape)


def mapped(kernel, x, *others, group=None):
    return ops.call(kernel.over(len(x), group), [x, *others], [(x.shape, x.dtype)])[0]


@pytest.mark.parametrize("seed", range(4))
def test_random_kernels_agree_with_finite_differences(check, seed):
    assert random_kernel_gradients.check(seed, check) is None


@ck.kernel
def pull(position, mass, out):
    i, total = ck.global_id(0), 0
    for j in range(len(mass)):
        away = position[j] - position[i]
        distance = ck.norm(away)
        if distance > 0:
            total += mass[j] * away / distance**3
    out[i] = total


def test_forces_between_bodies(native):
    def in_numpy(position, mass):
        away = position[None] - position[:, None]
        cubes = (np.linalg.norm(away, axis=-1) + np.eye(len(mass)))[..., None] ** 3
        return np.sum((mass[:, None] * away / cubes).sum(1) ** 2)

    position, mass = normal(7, 3), normal(7)
    gradient = ck.jit(ck.grad(lambda *given: ops.sum(mapped(pull, *given) ** 2), argnums=(0, 1)))
    found = gradient(native.array(position, ck.float32), native.array(mass, ck.float32))
    assert_allclose(found[0], differences(lambda each: in_numpy(each, mass), position), rtol=2e-4)
    assert_allclose(found[1], differences(lambda each: in_numpy(position, each), mass), rtol=2e-4)


@ck.func
def swung(angle, damping, steps):
    speed = 0.0
    for _ in range(steps):
        speed -= 0.01 * (angle - angle**3 / 6 + damping * speed)
        angle += 0.01 * speed
    return angle


@ck.kernel
def swing(angles, damping, steps, out):
    out[ck.global_id(0)] = swung(angles[ck.global_id(0)], damping, steps[ck.global_id(0)])


def test_a_long_loop_that_carries_its_state(native):
    angles, steps = np.linspace(0.2, 1, 7), np.int32([0, 1, 31, 32, 33, 100, 1500])
    gradient = ck.grad(lambda *given: ops.sum(mapped(swing, *given, steps)), argnums=(0, 1))
    found = gradient(native.array(angles, ck.float32), 0.1)
    in_python = np.vectorize(swung)
    assert_allclose(found[0], differences(lambda x: in_python(x, 0.1, steps).sum(), angles), rtol=1e-4)
    assert_allclose(
        found[1], differences(lambda x: in_python(angles, x, steps).sum(), np.array(0.1)), rtol=1e-4
    )


def test_float64_sums_on_a_device_without_64_bit_atomics():
    @ck.kernel
    def scale(x, gains, out):
        out[ck.global_id(0)] = x[ck.global_id(0)] * gains[ck.global_id(0) % 4]

    device = ck.device(support.require_device(support.SOFTWARE["lavapipe"]), "pi5")
    count = 1 << 16
    x = np.stack(
        [np.full(count, 0.1), normal(count) * 1e-200, np.geomspace(1e-9, 1e9, count), normal(count)], 1
    )
    x[5, 3] = np.inf
    found = ck.grad(lambda gains: ops.sum(mapped(scale, x.ravel(), gains)))(device.array(np.ones(4)))
    assert_allclose(found, [math.fsum(each) for each in x.T], rtol=1e-13)


class Grid(NamedTuple):
    values: ck.Array
    spacing: float


@ck.kernel
def deposit(position, weight, grid):
    cell = int(position[ck.global_id(0)] / grid.spacing)
    share = position[ck.global_id(0)] / grid.spacing - cell
    ck.atomic_add(grid.values, cell, weight * (1 - share))
    ck.atomic_add(grid.values, cell + 1, weight * share)


@ck.kernel
def smooth(source, result):
    i = ck.global_id(0) + 1
    result[i] += source[i - 1] * source[i + 1]


def test_a_launch_function_with_several_kernels_and_array_operations(check):
    def launch(position, weight, out):
        history = position.device.zeros((3, 6), position.dtype)
        deposit.over(len(position))(position, weight, Grid(history[0], 0.25))
        history[1] = ops.sin(history[0])
        for step in range(2):
            smooth.over(4)(history[step], history[step + 1])
        out[...] = history[2]

    def loss(position):
        return ops.sum(ops.call(launch, [position[::-1], 1.5], [(6, position.dtype)])[0] ** 2)

    position = np.random.default_rng(0).uniform(0, 1.2, 9)
    expected = differences(lambda each: float(loss(check.array(each))), position)
    assert_allclose(ck.grad(loss)(check.array(position)), expected, rtol=1e-6)
    jitted = ck.jit(ck.grad(loss))
    for _ in range(2):
        assert_allclose(jitted(check.array(position)), expected, rtol=1e-6)


class Spring(NamedTuple):
    rest: ck.Array
    stiffness: float
    power: int = 2


def test_a_named_tuple_holds_inputs_and_a_closure_cannot(check):
    @ck.kernel
    def energy(x, spring, out):
        i = ck.global_id(0)
        out[i] = spring.stiffness * (x[i] - spring.rest[i]) ** spring.power

    def enclosing(spring):
        return ops.call(lambda x, out: energy.over(2)(x, spring, out), [x], [(2, x.dtype)])[0].sum()

    x, given = check.array([1, 4], ck.float32), (check.array([0, 2], ck.float32), np.float32(3))
    of_rest, of_stiffness = ck.grad(lambda pair: mapped(energy, x, Spring(*pair)).sum())(given)
    assert (of_rest.tolist(), float(of_stiffness)) == ([-6, -12], 5)
    with pytest.raises(TypeError, match="make it one of the inputs"):
        ck.grad(lambda pair: enclosing(Spring(*pair)))(given)


def test_a_sum_into_an_output_starts_from_zero(check):
    @ck.kernel
    def misfit(x: ck.ArrayOf[ck.float32], target: float, loss):
        ck.atomic_add(loss, 0, (x[ck.global_id(0)] - target) ** 2)

    def loss(x, target):
        return ops.call(misfit.over(2), [x, target], [(1, ck.float32)])[0][0]

    x = check.array([1, 4], ck.float32)
    assert [float(loss(x, 2.0)) for _ in range(2)] == [5, 5]
    value, (of_x, of_target) = ck.jit(ck.value_and_grad(loss, (0, 1)))(x, np.float32(2))
    assert (float(value), of_x.tolist(), float(of_target)) == (5, [-2, 4], -2)


def test_sums_over_a_group(native):
    @ck.kernel
    def normalise(x, out):
        i = ck.global_id(0)
        out[i] = x[i] / ck.group_sum(x[i] * x[i])

    x, weights = normal(11), normal(12)[:11]
    gradient = ck.grad(lambda x: ops.sum(mapped(normalise, x, group=8) * weights.astype("f4")))

    def in_numpy(x):
        return np.concatenate([part / (part @ part) for part in (x[:8], x[8:])]) @ weights

    assert_allclose(gradient(native.array(x, ck.float32)), differences(in_numpy, x), rtol=1e-4, atol=1e-6)


def test_halves_constants_and_one_array_given_twice(check):
    @ck.kernel
    def combine(a, b, function: ck.Const, scale, out):
        i = ck.global_id(0)
        out[i] = function(a[i]) * b[i] * scale[()]

    x = check.array([0.5, 1, 2], ck.float16)
    found = ck.grad(lambda x: ops.sum(mapped(combine, x, ops.stop_gradient(x), np.exp, 2)))(x)
    assert found.dtype == ck.float16
    assert_allclose(found, 2 * np.exp([0.5, 1, 2]) * [0.5, 1, 2], rtol=2e-3)


def test_complex_arrays_between_kernels(check):
    @ck.kernel
    def wave(x, z):
        z[ck.global_id(0)] = cmath.log(cmath.exp(1j * x[ck.global_id(0)]) + 2)

    @ck.kernel
    def power(z, out):
        out[ck.global_id(0)] = abs(z[ck.global_id(0)] ** 2) + z.imag[ck.global_id(0)]

    def loss(x):
        (z,) = ops.call(wave.over(3), [x], [(3, ck.complex128)])
        return ops.sum(ops.call(power.over(2), [z[1:]], [(2, ck.float64)])[0])

    x = normal(3)
    expected = differences(lambda each: float(loss(check.array(each))), x)
    assert_allclose(ck.grad(loss)(check.array(x)), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("out[i] = x[i]; x[i] = 0  # here", "overwrites x, which is an input"),
        ("out[i] = x[i]; counts[i] += 1  # here", "overwrites counts, which is an input"),
        ("out[i] = x[i]; out[i] *= x[i]  # here", "a value of out that line 4 may have overwritten"),
        ("out[i] = 1; for k in range(2):;     out[i] *= x[i]  # here", "a value of out"),
        ("out[i] = 0; ck.atomic_max(out, i, x[i])  # here", "other than atomic_add"),
        ("out[i] = 0; old = ck.atomic_add(out, i, x[i])  # here; out[i] = old", "order of the items"),
        ("out[i] = ck.bitcast(ck.bitcast(x[i], ck.int64) + 1, ck.float64)  # here", "bits of another"),
        ("s = ck.shared(2, x.dtype); s[i] = x[i]; ck.barrier(); out[i] = s[1 - i]  # here", "between items"),
        ("out[i] = x[i]; ck.barrier(); y = out[1 - i]  # here; ck.barrier(); out[i] = y", "between items"),
        ("y = ck.group_max(x[i])  # here; out[i] = y", "between items"),
        ("t = ck.load_tile(x, (0,), (2,))  # here; ck.store_tile(out, (0,), t)", "tiles"),
    ],
)
def test_what_cannot_be_differentiated_is_refused_at_its_line(check, body, message):
    lines = "".join(f"    {each}\n" for each in body.split("; "))
    kernel = support.define(f"@ck.kernel\ndef run(x, counts, out):\n    i = ck.global_id(0)\n{lines}")["run"]
    with pytest.raises(ck.UnsupportedError, match=message) as caught:
        ck.grad(lambda x: ops.sum(mapped(kernel, x, check.zeros(2, ck.int32), group=2)))(
            check.array([1.0, 2])
        )
    assert caught.value.location.text.endswith("# here")


def test_a_kernel_may_not_have_what_it_writes_as_another_argument(check):
    def launch(x, out):
        out[...] = x
        smooth.over(2)(out, out)

    with pytest.raises(ck.UnsupportedError, match="overwrites result, whose memory"):
        ck.grad(lambda x: ops.sum(ops.call(launch, [x], [(4, x.dtype)])[0]))(check.zeros(4))
