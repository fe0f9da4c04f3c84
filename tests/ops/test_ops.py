"""What each function of `caulk.ops` means, against NumPy's of the same name."""

import math

import numpy as np
import pytest
from array_references import normal, softmax
from numpy.testing import assert_allclose, assert_array_equal

import caulk as ck
from caulk import ops
from caulk._graph.nodes import elementwise

X, Y = normal(2, 3, 4), normal(3, 1, seed=1)
COUNTS = np.arange(-5, 7, dtype=np.int32).reshape(3, 4)
SPECIAL = np.array([-math.inf, -2.5, -0.5, -0.0, 0.0, 0.75, 1.5, 3, math.inf, math.nan], np.float32)
BEYOND_NUMPY = {
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """The interpreter starts at once, and reports any stray access."""
    monkeypatch.setenv("CAULK_DEVICE", "check")


@pytest.mark.parametrize("name", sorted(set(ops.__all__) & set(elementwise.FUNCTIONS) - {"gelu"}))
def test_elementwise(name):
    function, reference = getattr(ops, name), BEYOND_NUMPY.get(name) or getattr(np, name)
    values = np.arange(10, dtype=np.int32) if name.startswith("bitwise") else SPECIAL
    operands = (values, values[:, None])[: function.__code__.co_argcount]
    with np.errstate(all="ignore"):
        assert_allclose(function(*operands).numpy(), reference(*operands), rtol=2e-6)


CALLS = [
    lambda xp: xp.where(X > 0, X, Y),
    lambda xp: xp.clip(X, -0.5, Y),
    lambda xp: xp.floor(COUNTS),
    lambda xp: xp.arange(7, -3, -2),
    lambda xp: xp.arange(0.5, 2, 0.25),
    lambda xp: xp.arange(2**40, 2**40 + 3),
    lambda xp: xp.arange(0),
    lambda xp: xp.linspace(1, 2, 7),
    lambda xp: xp.linspace(1, 2, 1),
    lambda xp: xp.linspace(1, 2, 4, endpoint=False),
    lambda xp: xp.eye(3, 4, k=1),
    lambda xp: xp.full((2, 3), 7),
    lambda xp: xp.ones_like(COUNTS),
    lambda xp: xp.asarray([[1, 2], [3, 4]]),
    lambda xp: xp.tril(X, k=-1),
    lambda xp: xp.triu(COUNTS),
    lambda xp: xp.reshape(xp.permute_dims(X, (2, 0, 1)), (6, -1)),
    lambda xp: xp.moveaxis(X, (0, 1), (2, 0)),
    lambda xp: xp.broadcast_arrays(X, Y)[1],
    lambda xp: xp.squeeze(xp.expand_dims(Y, axis=-1), axis=(1, 2)),
    lambda xp: xp.flip(X, axis=(0, 2)),
    lambda xp: xp.unstack(X, axis=1)[2],
    lambda xp: xp.concat([X, X[:, :0], 2 * X], axis=1),
    lambda xp: xp.concat([X, Y], axis=None),
    lambda xp: xp.stack([X, -X], axis=-1),
    lambda xp: xp.roll(X, (1, -5), axis=(1, 2)),
    lambda xp: xp.roll(X, 3),
    lambda xp: xp.tile(Y, (2, 1, 3)),
    lambda xp: xp.repeat(X, 2, axis=1),
    lambda xp: xp.take(X, np.array([[2, -1], [0, 0]]), axis=1),
    lambda xp: xp.take_along_axis(X, np.array([[[3, 0]]]), axis=2),
    lambda xp: xp.sum(X, axis=(0, 2), keepdims=True),
    lambda xp: xp.sum(X, axis=()),
    lambda xp: xp.sum(X[:, :0], axis=1),
    lambda xp: xp.sum(np.full(9, 2**30, np.int32)),
    lambda xp: xp.sum(COUNTS > 0, 1),
    lambda xp: xp.prod(X, axis=1),
    lambda xp: xp.max(X, axis=0),
    lambda xp: xp.min(SPECIAL),
    lambda xp: xp.mean(COUNTS, axis=1),
    lambda xp: xp.var(X, axis=-1, correction=1),
    lambda xp: xp.std(X),
    lambda xp: xp.all(COUNTS, axis=0),
    lambda xp: xp.any(COUNTS > 5, axis=1),
    lambda xp: xp.count_nonzero(COUNTS),
    lambda xp: xp.argmax(X, axis=1),
    lambda xp: xp.argmin(X, keepdims=True),
    lambda xp: xp.argmax(np.array([1, 7, 7], np.uint8)),
    lambda xp: xp.argmin(np.array([1, math.nan, 0, math.nan], np.float32)),
    lambda xp: xp.cumulative_sum(X, axis=1, include_initial=True),
    lambda xp: xp.cumulative_prod(X, axis=2),
    lambda xp: xp.diff(X, n=2),
    lambda xp: xp.sort(X, axis=1),
    lambda xp: xp.argsort(COUNTS % 3, stable=True),
    lambda xp: xp.vecdot(X, X[0]),
    lambda xp: xp.tensordot(X, X, axes=([0, 2], [0, 2])),
    lambda xp: xp.matmul(xp.matrix_transpose(X), Y),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: "-".join(call.__code__.co_names[:2]))
def test_at_once_and_under_jit(call):
    expected = call(np)
    for found in (call(ops), ck.jit(lambda: call(ops))()):
        assert (found.shape, found.dtype.kind) == (np.shape(expected), np.asarray(expected).dtype.kind)
        assert_allclose(found.numpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "names an axis twice", lambda: ops.sum(X, axis=(0, -3))),
        (ValueError, "has no axis 3", lambda: ops.softmax(X, axis=3)),
        (ValueError, "has no maximum", lambda: ops.max(X[:0])),
        (ValueError, "needs an axis", lambda: ops.cumulative_sum(X)),
        (ValueError, "broadcast", lambda: ops.add(X, X.T)),
        (ValueError, "cannot be joined", lambda: ops.concat([X, Y])),
        (ValueError, "do not fit together", lambda: ops.attention(X, Y, Y)),
        (ValueError, "cannot be broadcast", lambda: ops.layer_norm(Y, X)),
        (TypeError, "not str", lambda: ops.exp("1")),
        (TypeError, "not None", lambda: ops.sum(None)),
        (TypeError, "must be integers", lambda: ops.take(X, Y)),
        (ck.KernelError, "out of range", lambda: ops.take(X, [3], axis=1).numpy()),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_rearranging_gives_a_view():
    x = ops.zeros((2, 3))
    ops.flip(ops.reshape(x, (6,)))[0] = 5
    assert_array_equal(x.numpy(), [[0, 0, 0], [0, 0, 5]])


def test_a_broadcast_array_cannot_be_assigned_to():
    with pytest.raises(ValueError, match="broadcast"):
        ops.broadcast_to(ops.zeros(3), (2, 3))[...] = np.eye(2, 3)


def test_random_is_the_generator_of_kernels():
    @ck.kernel
    def draw(out):
        out[ck.global_id(0)] = ck.random(2**40 + 7, ck.global_id(0) + 5)

    expected = np.zeros(6, np.float32)
    draw.over(6)(expected)
    assert_array_equal(ops.random(2**40 + 7, (2, 3), start=5).numpy().ravel(), expected)


def test_layers():
    assert_allclose(ops.softmax(X * 100, axis=1).numpy(), softmax(X.mT * 100).mT, atol=1e-6)
    assert_allclose(ops.log_softmax(X).numpy(), np.log(softmax(X)), atol=1e-6)
    exact = X * (1 + BEYOND_NUMPY["erf"](X / math.sqrt(2))) / 2
    assert_allclose(ops.gelu(X).numpy(), exact, atol=1e-6)
    usual = X * (1 + np.tanh(math.sqrt(2 / math.pi) * (X + 0.044715 * X**3))) / 2
    assert_allclose(ops.gelu(X, approximate=True).numpy(), usual, atol=1e-6)


@pytest.mark.parametrize("depth", [4, 260], ids=["fused", "too deep to fuse"])
def test_a_query_that_sees_no_key_gives_zeros(depth):
    x, mask = normal(3, depth), np.array([[0, 0, 0], [1, 0, 1], [1, 1, 1]], bool)
    expected = softmax(np.where(mask, x @ x.T / math.sqrt(depth), -1e9)) @ x * mask.any(1, keepdims=True)
    assert_allclose(ops.attention(x, x, x, mask).numpy(), expected, atol=1e-5)


def test_gelu_of_every_float16(any_device):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.abs(x) < 60000]
    expected = np.array([each * math.erfc(-each / math.sqrt(2)) / 2 for each in x.tolist()])
    errors = np.abs(ops.gelu(any_device.array(x)).numpy() - expected)
    assert (errors <= 0.53 * np.spacing(np.abs(expected).astype(np.float16)).astype(float)).all()
