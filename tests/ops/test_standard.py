"""`caulk.ops` as a namespace of the Array API standard: against `array_api_strict`, and under its users."""

import inspect
import itertools

import array_api_strict as strict
import numpy as np
import pytest
import random_arrays
import support
from numpy.testing import assert_array_equal

import caulk as ck
from caulk import ops

ONLY_THE_REFERENCES = {"ArrayAPIStrictFlags", "__version__"}
ONLY_THE_REFERENCES |= {f"{verb}_array_api_strict_flags" for verb in ("get", "set", "reset")}
NAMES = [
    (space, name)
    for space, module in (("", strict), ("fft", strict.fft), ("linalg", strict.linalg))
    for name in module.__all__
    if name not in ONLY_THE_REFERENCES
]
DTYPES = list(strict.__array_namespace_info__().dtypes())
KINDS = (
    "bool",
    "signed integer",
    "unsigned integer",
    "integral",
    "real floating",
    "complex floating",
    "numeric",
)
ABOUT_TYPES = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}


def functions():
    for space, name in NAMES:
        theirs, ours = (getattr(getattr(xp, space, xp), name) for xp in (strict, ops))
        if inspect.isfunction(theirs):
            yield f"{space}.{name}".lstrip("."), inspect.signature(theirs), inspect.signature(ours)


def test_every_call_that_the_standard_allows_means_the_same():
    for name, theirs, ours in functions():
        for at, wanted in enumerate(theirs.parameters.values()):
            is_named = wanted.kind in (wanted.KEYWORD_ONLY, wanted.POSITIONAL_OR_KEYWORD)
            own = ours.parameters[wanted.name] if is_named else list(ours.parameters.values())[at]
            assert own.kind in (wanted.kind, own.POSITIONAL_OR_KEYWORD), name
            assert wanted.kind == wanted.KEYWORD_ONLY or list(ours.parameters).index(own.name) == at, name
            default = None if "Undef" in repr(wanted.default) else wanted.default
            assert default is wanted.empty or own.default == default, name
        ours.bind(*(None for each in theirs.parameters.values() if each.default is each.empty))


def test_an_array_has_every_attribute():
    wanted = {name for name in vars(type(strict.asarray(0))) if name.startswith("__") or name[0] != "_"}
    assert wanted - set(dir(ck.Array)) == {"__buffer__"}


def test_the_property_test_calls_every_function():
    assert {name for name, _, _ in functions()} - set(random_arrays.NAMES) == {
        *ABOUT_TYPES,
        "__array_namespace_info__",
    }


@pytest.mark.parametrize("seed", range(len(random_arrays.NAMES)), ids=random_arrays.NAMES)
def test_a_random_call_agrees_with_the_reference(seed, check):
    assert random_arrays.check(seed, check) is None


@pytest.mark.parametrize("name", DTYPES)
def test_what_is_said_of_dtypes(name):
    ours, theirs = getattr(ops, name), getattr(strict, name)
    assert [ops.isdtype(ours, kind) for kind in KINDS] == [strict.isdtype(theirs, kind) for kind in KINDS]
    for other in DTYPES:
        assert ops.can_cast(ours, getattr(ops, other)) == strict.can_cast(theirs, getattr(strict, other))
    for other, number in itertools.product(DTYPES, (True, 1, 1.0, 1j)):
        try:
            expected = strict.result_type(theirs, getattr(strict, other), number)
        except TypeError:
            continue
        assert getattr(strict, ops.result_type(ours, getattr(ops, other), number).name) == expected
    if name != "bool":
        found, expected = (
            getattr(xp, "iinfo" if "int" in name else "finfo")(getattr(xp, name)) for xp in (ops, strict)
        )
        assert found._asdict() | {"dtype": getattr(strict, found.dtype.name)} == vars(expected)


def test_inspection(check):
    info, reference = ops.__array_namespace_info__(), strict.__array_namespace_info__()
    assert check.zeros(1).__array_namespace__(api_version="2024.12") is ops
    assert (ops.__array_api_version__, info.capabilities()) == (
        strict.__array_api_version__,
        reference.capabilities(),
    )
    assert all(set(info.dtypes(kind=kind)) == set(reference.dtypes(kind=kind)) for kind in (None, *KINDS))
    assert info.default_dtypes()["real floating"] == ops.zeros(1, device=check).dtype
    assert info.default_device() is ck.device() and info.default_device() in info.devices()
    assert ops.broadcast_shapes((3, 1), (2,), ()) == (3, 2)


def test_copies_are_made_or_refused_as_asked(check):
    x = check.array(np.arange(6, dtype=np.int32).reshape(2, 3))
    for copy in (ops.asarray(x, copy=True), ops.reshape(x, (6,), copy=True), ops.from_dlpack(x, copy=True)):
        copy[...] = 9
    ops.reshape(ops.asarray(x, copy=False), (6,), copy=False)[0] = 7
    assert x.tolist() == [[7, 1, 2], [3, 4, 5]]
    for call in (lambda: ops.reshape(x.T, (6,), copy=False), lambda: ops.asarray([1], copy=False)):
        with pytest.raises(ValueError, match="without a copy"):
            call()


def test_an_empty_vector_has_an_infinite_norm_of_negative_order(check):
    assert ops.linalg.vector_norm(check.zeros((2, 0)), axis=1, ord=-1).tolist() == [np.inf] * 2


def test_isin_of_any_dtype_and_inverted(check):
    """The reference takes only integers, and ignores `invert`."""
    x = np.array([[1, 1j, np.nan], [1 + 1j, -0.0, 1j]], np.complex64)
    for each in (x, x.real):
        assert_array_equal(ops.isin(check.array(each), each[0] - 1, invert=True), ~np.isin(each, each[0] - 1))


def test_scipy_and_scikit_learn_on_a_pi(script):
    script(
        """
        import scipy.fft, scipy.special, scipy.stats, sklearn
        from sklearn.decomposition import PCA
        from sklearn.linear_model import Ridge

        sklearn.set_config(array_api_dispatch=True)
        x = (np.random.default_rng(0).standard_normal((60, 5)) * [5, 4, 3, 2, 1]).astype(np.float32)
        for work in (
            lambda x: scipy.fft.irfft(scipy.fft.rfft(x, axis=0)[:9], 60, axis=0),
            lambda x: scipy.special.softmax(x, axis=1),
            scipy.stats.zscore,
            lambda x: PCA(3, svd_solver="full").fit(x).transform(x),
            lambda x: Ridge(solver="svd").fit(x[:, 1:], x[:, 0]).predict(x[:, 1:]),
        ):
            found = work(ck.ops.asarray(x))
            assert isinstance(found, ck.Array) and found.device.profile == "pi5"
            np.testing.assert_allclose(found, work(x), rtol=1e-4, atol=1e-4, strict=True)
        """,
        SCIPY_ARRAY_API=1,
        CAULK_DEVICE=support.require_device("vulkan:llvmpipe"),
        CAULK_PROFILE="pi5",
    )
