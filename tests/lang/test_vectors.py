import math
from typing import NamedTuple

import numpy as np
import pytest
import support

import caulk as ck

GRAVITY = ck.vector(0, -9.8, 0)


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


@ck.kernel
def pull(position, mass, out):
    i = ck.global_id(0)
    here, total = ck.vector(position[i]), ck.vector(0.0, 0.0, 0.0)
    for j in range(len(mass)):
        away = ck.vector(position[j]) - here
        total += mass[j] * away / (ck.dot(away, away) + 1e-3) ** 1.5
    out[i] = total


def pulled(position, mass):
    away = position[None] - position[:, None]
    return (mass[:, None] * away / ((away**2).sum(-1, keepdims=True) + 1e-3) ** 1.5).sum(1)


def test_bodies_pull_each_other(device):
    position, mass, out = normal(20, 3, dtype="f4"), normal(20, dtype="f4"), device.empty((20, 3))
    pull.over(20)(position, mass, out)
    np.testing.assert_allclose(out.numpy(), pulled(position, mass), atol=2e-5)


def test_each_width_compiles_a_variant(check):
    @ck.kernel
    def lengths(rows, out):
        out[ck.global_id(0)] = ck.norm(rows[ck.global_id(0)]) + rows[0].max()

    for width in (2, 5, 2, 3):
        rows, out = normal(4, 6), np.empty(4)
        lengths.over(4)(check.array(rows)[:, :width], out)
        np.testing.assert_allclose(out, np.linalg.norm(rows[:, :width], axis=1) + rows[0, :width].max())


# Each is Python for NumPy as it stands, where a and b have 3 elements, and m and n are 3×3.
EXPRESSIONS = """
    a + b; 2 - a; a * k; k / b; -a; abs(a); a ** 2; a // b; a % 0.3; m * a; m + n; a + (1, 2, 3)
    a @ b; m @ a; a @ m; m @ n; m.T @ n[:, :2]; np.dot(a, b); np.cross(a, b); np.outer(a, b[:2]); a.dot(b)
    np.linalg.norm(a); np.linalg.norm(m); np.linalg.det(m); np.linalg.inv(m); np.linalg.inv(m[:2, :2])
    a[::-1]; a[-1]; a[j]; m[j]; m[j, 0]; m[:, j]; m[1][-j]; m.trace(); m.sum(); a.max(); min(a); sum(a)
    np.sin(a); np.maximum(a, b); np.where(a < b, a, 0); np.clip(m, -0.5, b); np.sign(a); np.floor(m)
    (a < b).any(); (m == m).all(); a.astype(np.int32); np.eye(3) - m; a * 1j @ m; np.linalg.norm(a + 1j * b)
    a if k > 0 else b; sum((a, b, a)); m.sum(0); m.mean(axis=-1); a.mean(); a.prod(0); m[:2].max(1); a.copy()
    (m > 0).any(0); m.diagonal(); m.ndim + m.size; (a + 1j * b).conj(); np.exp(1j * m).imag; a.real + a.imag
    np.sum(a); np.min(m, axis=0); np.all(a > 0); np.any(k > 0); np.prod(m); np.trace(m); np.round(a)
"""


def test_expressions_mean_what_they_do_in_numpy(check):
    expressions = [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";")]
    given = {
        "a": normal(3) * 3,
        "b": normal(6)[:3],
        "m": normal(3, 3),
        "n": normal(4, 3)[:3],
        "k": 0.7,
        "j": 1,
    }
    expected = [np.asarray(eval(each, {"np": np, **given})) for each in expressions]
    source = "@ck.kernel\ndef run(a, b, m, n, k, j, outs):\n"
    source += "    a, b, m, n = ck.vector(a), ck.vector(b), ck.matrix(m), ck.matrix(n)\n"
    source += "".join(f"    outs[{at}][()] = {each}\n" for at, each in enumerate(expressions))
    outs = tuple(map(np.zeros_like, expected))
    support.define(source, np=np)["run"].over(1, device=check)(*given.values(), outs)
    for expression, out, wanted in zip(expressions, outs, expected, strict=True):
        np.testing.assert_allclose(out, wanted, rtol=1e-13, err_msg=expression)


@pytest.mark.parametrize("size", [1, 4, 5])
def test_determinants_and_inverses(check, size):
    @ck.kernel
    def invert(matrices, determinants):
        i = ck.global_id(0)
        determinants[i], matrices[i] = ck.det(matrices[i]), ck.inverse(matrices[i])

    given = normal(6, size, size)
    given[0] = np.eye(size)[::-1]
    given[1, :, 0] = 0
    found, determinants = given.copy(), np.empty(6)
    invert.over(6, device=check)(found, determinants)
    np.testing.assert_allclose(determinants, np.linalg.det(given), rtol=1e-12)
    np.testing.assert_allclose(np.delete(found, 1, 0), np.linalg.inv(np.delete(given, 1, 0)), rtol=1e-10)
    assert not np.isfinite(found[1]).all()


def test_parts_of_a_vector_are_assigned_as_values(native):
    @ck.kernel
    def change(rows, out, axis):
        v, m = ck.vector(rows[0]), ck.matrix([[1, 0], [0, 1]])
        kept = v
        for k in range(3):
            v[k] += k
            m[k % 2, axis] += 0.5
        if axis > 0:
            v.x = 7
        v[1:] *= 2
        m[0].x = -1
        out[0], out[1], out[2] = v, kept, ck.vector(m[0], m[1].y)
        rows[1].z += rows[0].y

    rows, out = np.float32([[1, 2, 3], [4, 5, 6]]), native.zeros((3, 3))
    change.over(1)(rows, out, 1)
    assert out.tolist() == [[7, 6, 10], [1, 2, 3], [-1, 1, 1.5]]
    assert rows[1].tolist() == [4, 5, 8]


def test_rows_act_as_vectors_and_sums_may_start_from_zero(native):
    @ck.kernel
    def fall(position, velocity, wind, step, total, counts):
        i = ck.global_id(0)
        velocity[i] += step * (GRAVITY + wind)
        position[i] += step * velocity[i]
        moment = 0
        for j in range(i + 1):
            moment += j * wind
        ck.atomic_add(total, 0, moment)
        total[1 + i] = ck.group_sum(ck.vector(i, 1, 0))
        ck.atomic_add(counts, ck.int32(ck.vector(position[i], size=2) > 0), 1)

    position, velocity, wind = normal(4, 3, dtype="f4"), np.zeros((4, 3), "f4"), ck.vector(1, 2, 3.5)
    expected = position + 0.01 * np.add(GRAVITY, wind)
    total, counts = native.zeros((5, 3)), native.zeros((2, 2), ck.int32)
    fall.over(4, group=4)(position, velocity, wind, np.array(0.1, "f4"), total, counts)
    np.testing.assert_allclose(position, expected, rtol=1e-5)
    assert total.tolist() == [[10, 20, 35], *[[6, 4, 0]] * 4]
    assert counts.tolist() == np.histogram2d(*expected[:, :2].T, [[-9, 0, 9]] * 2)[0].tolist()


class Quaternion(NamedTuple):
    real: float
    axis: ck.Vector

    def __mul__(self, v):
        twice = 2 * ck.cross(self.axis, v)
        return v + self.real * twice + ck.cross(self.axis, twice)


def test_a_named_tuples_operator_comes_first_and_python_agrees(check):
    @ck.kernel
    def turn(rotation, points):
        points[0] = ck.normalize(rotation * points[0])
        points[1] = ck.normalize(points[1])

    rotation = Quaternion(math.cos(math.pi / 4), math.sin(math.pi / 4) * ck.vector(0, 0, 1))
    points = np.array([[2.0, 0, 0], [0, 0, 0]])
    turn.over(1, device=check)(rotation, points)
    np.testing.assert_allclose(points, [[0, 1, 0], [0, 0, 0]], atol=1e-15)
    np.testing.assert_allclose(rotation * ck.vector(2, 0, 0), [0, 2, 0], atol=1e-15)


def test_they_compute_outside_kernels():
    m = ck.matrix(normal(5, 5))
    np.testing.assert_allclose(ck.inverse(m) @ m, np.eye(5), atol=1e-13)
    assert repr(np.float64(2) * ck.vector(1, 2.5) > 3) == "vector([np.False_, np.True_])"
    assert repr(ck.matrix([1, 2], [3, 4.0]).T[0]) == "vector([1.0, 3.0])"
    with pytest.raises(ValueError, match="no product"):
        m @ GRAVITY


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("a[0] = v + ck.vector(1, 2)", "a vector of 3 and a vector of 2 cannot be broadcast"),
        ("a[0] = ck.vector(1, 2)", r"a vector of 2 cannot be stored in a place of shape \(3,\)"),
        ("a[0, 0] = v", "one element cannot hold a vector of 3"),
        ("a[0, 0] = v.w", "a vector of 3, which has no .w"),
        ("a[0].w = 1", "a row of 3 has no .w"),
        ("a[0, 0] = v[3]", "a vector of 3 has no item 3"),
        ("v[3] = 0", "no item 3"),
        ("v[v < 0] = 0", "use ck.where"),
        ("a[0, 0] = v.sum(1)", "a constant below 1"),
        ("a[0, 0] = a.sum()", "an array in a kernel has no .sum"),
        ("a[0] = np.zeros(3)", "Use ck.vector"),
        ("a[0] = v if v == v else -v", "neither true nor false"),
        ("a[0] = ck.vector(a.T[0])", r"shape \(40,\) cannot be used as a vector"),
        ("a[0] = ck.vector(a[0], size=4)", "from a row of 3"),
        ("a[0] = ck.cross(v, v[:2])", "no cross product"),
        ("a[0, 0] = ck.det(ck.outer(v, v[:2]))", "not a 3×2 matrix"),
        ("a[0] = ck.matrix([[1, 2], [3]])", "different lengths"),
        ("row = a[0]; row += v", "could mean either"),
        ("GRAVITY.x = 1", "GRAVITY is a constant"),
        ("a[0] = v if a[0, 0] else v[:2]", "a vector of 3 and a vector of 2 on different paths"),
    ],
)
def test_mistakes_are_refused_at_their_line(check, statement, message):
    source = f"@ck.kernel\ndef run(a):\n    v = ck.vector(a[0])\n    {statement}\n"
    with pytest.raises(ck.CompileError, match=message) as caught:
        support.define(source, GRAVITY=GRAVITY, np=np)["run"].over(1, device=check)(np.zeros((40, 3)))
    assert caught.value.location.line == 4
