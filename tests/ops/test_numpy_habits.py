"""What NumPy's users expect of an array, beyond the standard."""

import random
from operator import attrgetter

import numpy as np
import pytest
from array_references import normal
from numpy.testing import assert_allclose, assert_array_equal

import caulk as ck
from caulk import ops
from caulk.ops import _numpy_names

X = normal(3, 4, 5)
Z = (X + 1j * X[::-1]).astype(np.complex64)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("CAULK_DEVICE", "check")


def random_key(seed):
    """No index repeats, so an assignment has one meaning."""
    draw, key, axis = random.Random(seed), [], 0
    while axis < X.ndim:
        size, pair = X.shape[axis], draw.sample(range(X.shape[axis]), 2)
        mask = np.isin(np.arange(np.prod(X.shape[axis : axis + 2])), pair)
        masks = [np.isin(np.arange(size), pair), mask.reshape(X.shape[axis : axis + 2])]
        others = [None, np.array(True), slice(None, None, -2), -1, np.array(pair) - size, np.array([pair])]
        key.append(item := draw.choice([*masks, *others]))
        axis += item.ndim if getattr(item, "dtype", None) == np.bool else item is not None
    return tuple(key) if draw.random() < 0.7 else (*key[:-1], ...)


@pytest.mark.parametrize("seed", range(30))
def test_keys_read_and_write_as_in_numpy(seed):
    key, expected, x = random_key(seed), X.copy(), ops.asarray(X[::-1])[::-1]
    on_device = tuple(ops.asarray(each) if isinstance(each, np.ndarray) else each for each in key)
    assert_array_equal(x[on_device], X[key], strict=True)

    def write(x):
        x[key] = x[key] * 2 + 1

    write(expected)
    (ck.jit(write) if seed % 2 else write)(x)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("profile", [None, "pi5"])
def test_a_long_mask(spec, profile):
    x, device = normal(5003), ck.device(spec, profile)
    assert_array_equal(device.array(x)[device.array(x > -0.5)], x[x > -0.5])
    assert_array_equal(ops.nonzero(device.array(x.round()))[0], x.round().nonzero()[0])


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [("i1", -128, 127), ("u8", 2**63 - 9000, 2**63 + 9000), ("i4", 2**31 - 9, 2**31 - 1)],
)
def test_the_distinct_among_many_integers(check, dtype, least, most):
    x = np.random.default_rng(0).integers(least, most, (2, 17000), dtype, endpoint=True)
    assert_array_equal(ops.unique_values(check.array(x)), np.unique(x), strict=True)
    x[0, 1] = np.iinfo(dtype).min  # which a sample misses
    assert_array_equal(ops.unique_values(check.array(x)), np.unique(x), strict=True)


def test_one_value_goes_through_a_mask_under_jit():
    @ck.jit
    def clamp(x):
        x[x < 0] = 0
        x[:, x[0, :, 0] > 0] = x[0, 0]

    clamp(x := ops.asarray(X))
    clamp.__wrapped__(expected := X.copy())
    assert_array_equal(x, expected)


def test_records_are_picked_and_placed_whole():
    def shuffle(records):
        records[[0, 3]] = records[[2, 0]]
        records[records["mass"] > 0] = records[1]
        return records[[3, 3, 1]], records[records["mass"] < 0]

    expected = np.zeros(4, [("mass", "f4"), ("velocity", "f4", 3), ("kind", "i4")])
    expected["mass"], expected["velocity"], expected["kind"] = [1, -2, -3, 4], X[0, :, :3], range(4)
    for found, wanted in zip(shuffle(ck.device().array(expected)), shuffle(expected), strict=True):
        assert_array_equal(found.numpy(), wanted)


def test_pythons_own_functions():
    x = ops.arange(4.0)
    assert [each.tolist() for each in divmod(7, x + 2)] == [[3, 2, 1, 1], [1, 1, 3, 2]]
    assert (round(x.mean() / 7, 2), 3 in x, 4 in x, divmod(x, 3)[1].tolist()) == (
        0.21,
        True,
        False,
        [0, 1, 2, 0],
    )


def test_the_gradient_of_paired_indexes():
    rows, columns, expected = [0, 2, 0], [1, -1, 1], np.zeros_like(X)
    np.add.at(expected, (rows, columns), 1)
    assert_array_equal(ck.grad(lambda x: x[rows, columns].sum())(X), expected)


METHODS = [
    lambda x: x.sum(1, keepdims=True) + x.mean() + x.prod(0).max() - x.min((0, 2))[:, None],
    lambda x: x.var(ddof=1) * x.std(0, np.float64),
    lambda x: x.argmax() + x.argmin(1) + x.argsort(None)[:5] + (x > 0).any() + (x > 0).all(1),
    lambda x: x.cumsum() * x.cumprod(1).ravel() + x.T.flatten(),
    lambda x: x.clip(-1, 1).round(1) + (x * 100).astype(np.int32).round(-1),
    lambda x: x[:1, :, :1].squeeze().repeat([1, 0, 2, 3]),
    lambda x: x.swapaxes(0, 2).diagonal(1, 2, 0) + x.trace(-1)[:3],
    lambda x: x.dot(x.mT).take([0, 5]),
    lambda x: (x * 1j + 2).conj().imag + x.imag + x.real,
]


@pytest.mark.parametrize("call", METHODS, ids=lambda call: call.__code__.co_names[0])
def test_methods(call):
    for found in (call(ops.asarray(X)), ck.jit(call)(X)):
        assert_allclose(found.numpy(), call(X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("is_jitted", [False, True])
def test_parts_are_views(is_jitted):
    def write(z):
        z.real[0] = 7
        z.imag[:, [1, 2], [0, 0]] = z.real[:, [2, 3], [1, 1]]
        z *= z.imag
        z[1].imag = 0

    (ck.jit(write) if is_jitted else write)(z := ops.asarray(Z))
    write(expected := Z.copy())
    assert_allclose(z, expected, rtol=1e-6)


CALLS = [
    lambda xp: xp.einsum("ijk,ilk->jl", X, X),
    lambda xp: xp.einsum("...ii->i...", X[..., :4]),
    lambda xp: xp.einsum("ab,cd,bc,d", X[0], X[1], X[2].T, X[0, 0]),
    lambda xp: xp.einsum("...k,...k", Z, X[0]),
    lambda xp: xp.einsum("i,j->ji", X[0, 0], X[0, :, 0]),
    lambda xp: xp.einsum("ij,jk", X[0, :, :0], X[0, :0]),
    lambda xp: xp.pad(X, 1),
    lambda xp: xp.pad(X[0], ((1, 2), (0, 3)), constant_values=((1, 2), (3, 4))),
    *(lambda xp, mode=mode: xp.pad(X[0], (2, 11), mode) for mode in ("edge", "wrap", "reflect", "symmetric")),
    lambda xp: xp.bincount(np.array([3, 0, 3, 1]), minlength=6),
    lambda xp: xp.bincount(np.array([3, 0, 3, 1]), np.array([0.5, 1, 2, 4])),
    lambda xp: xp.diff(X, prepend=0),
    lambda xp: xp.full(2, xp.sum(X)),
    lambda xp: xp.arange(xp.count_nonzero(X > 1)),
    lambda xp: xp.linspace(xp.min(X), xp.max(X), 3),
    lambda xp: xp.asarray([xp.sum(X), 2.5]),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__code__.co_names[0])
def test_functions(call):
    found, expected = call(ops), call(np)
    assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
    assert_allclose(found.numpy(), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (IndexError, "does not match", lambda x: x[x[0] > 0]),
        (IndexError, "cannot be broadcast", lambda x: x[[0, 1], [0, 1, 2]]),
        (IndexError, "too many", lambda x: x[[0], [0], [0], [0]]),
        (ck.KernelError, "out of range", lambda x: x[[0], [4]].numpy()),
        (ValueError, "cannot be broadcast", lambda x: x.__setitem__(x > 0, [1, 2])),
        (TypeError, "depends on the data", ck.jit(lambda x: x[x > 0])),
        (TypeError, "depends on the data", ck.jit(ops.unique_values)),
        (TypeError, "use caulk.ops", ck.jit(np.sin)),
        (ValueError, "does not label", lambda x: ops.einsum("ij", x)),
        (ValueError, "have the sizes 5 and 3", lambda x: ops.einsum("ijk,kji", x, x)),
        (ValueError, "no operand has", lambda x: ops.einsum("ijk->l", x)),
        (ValueError, "cannot be negative", lambda x: ops.pad(x, -1)),
        (ValueError, "negative", lambda x: ops.bincount([-1])),
        (TypeError, "not defined for complex", lambda x: (x * 1j).max()),
        (TypeError, "cannot be converted", lambda x: x.__setitem__(..., x * 1j)),
        (AttributeError, "see ops.fft.fftn", lambda x: ops.fft.fft2(x)),
        (AttributeError, "np.median takes Caulk's arrays", lambda x: ops.median(x)),
        (AttributeError, "no attribute 'nothing'$", lambda x: ops.linalg.nothing(x)),
        (TypeError, "is an index", lambda x: [1, 2][x[0, 0, 0]]),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call(ops.asarray(X))


def test_each_name_that_is_offered_for_one_of_numpys_exists():
    for theirs, ours in _numpy_names._INSTEAD.items():
        assert callable(attrgetter(theirs)(np)) and callable(attrgetter(ours)(ops))
        with pytest.raises(AttributeError, match=f"see ops.{ours}"):
            attrgetter(theirs)(ops)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.asarray([[0.1, 0.7], [0.3, x[0, 0]]]),
        lambda xp, x: xp.stack([x[0, 0], 0.1j]),
        lambda xp, x: xp.einsum(",ij", 0.1, x),
        lambda xp, x: xp.tensordot(x, 0.1, axes=0),
        lambda xp, x: xp.linalg.matrix_rank(x, rtol=1e-50),
    ],
)
def test_a_python_float_beside_a_float64_loses_nothing(call):
    x = np.diag([1, 1e-60])
    for each in (call, ck.jit(call)):
        assert_array_equal(each(ops, ops.asarray(x)), call(np, x))


def test_numpys_functions_work_on_copies():
    x = ops.asarray(X)
    for call in (
        np.sum,
        np.sin,
        np.add.reduce,
        np.median,
        np.shape,
        lambda x: np.hstack([x, X]),
        np.linalg.norm,
    ):
        assert type(call(x)) is type(call(X))
        assert_array_equal(call(x), call(X))
    assert all(isinstance(each, ck.Array) for each in (X + x, np.float32(2) * x, X < x, X @ x.mT))  # noqa: SIM300


def test_what_numpy_writes_reaches_the_array():
    def write(x, host):
        host += x
        assert np.multiply(x, 2, out=x) is x
        np.fill_diagonal(x[0], 5)
        np.add.at(x, [1, 1], 1)
        np.cumsum(x[2], 0, None, x[1])
        return host

    x, expected, host = ops.asarray(X), X.copy(), X.copy()
    assert write(x, host) is host
    assert_array_equal(host, write(expected, X.copy()))
    assert_array_equal(x, expected)


def test_an_array_shows_its_values():
    assert repr(ops.arange(3.0)) == "Array([0., 1., 2.], dtype=float32, device='check:0')"
    assert f"{ops.asarray(0.25):.1%}" == "25.0%"
    for shape in ((), (0, 2), (3, 2000), (2, 1100, 1000)):
        x = np.broadcast_to(np.arange(shape[-1] if shape else 1, dtype=np.int8).squeeze(), shape)
        assert str(ops.asarray(x)) == str(x)
