"""What a kernel reads from outside itself stays as it first was, and a change to it is told once."""

import functools
import math
import types
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import caulk as ck
from caulk._lang.constants import constant_key
from caulk._lang.enclosed import Watch

pytestmark = pytest.mark.filterwarnings("error")
GAIN, shape = 2.0, None


@pytest.fixture(params=["driver", "check"])
def result(request, any_device, monkeypatch):
    """Runs one item of a kernel whose first argument is its output. From the second time, by a shortcut."""
    monkeypatch.setenv("CAULK_DEBUG", "0")
    device = any_device if request.param == "driver" else ck.device("check")

    def run(kernel, *arguments, dtype=np.float32):
        kernel.over(1)(out := device.zeros(1, dtype), *arguments)
        return out.numpy().item()

    return run


def test_a_rebound_name_is_told_once_at_the_users_line(result, monkeypatch):
    offset = 1

    @ck.func
    def shifted(x):
        return x + offset

    @ck.kernel
    def fill(out):
        out[out.shape[0] - 1] = shifted(GAIN)

    assert result(fill) == result(fill) == 3
    monkeypatch.setitem(globals(), "shape", 5)  # an attribute of that name is all that the kernel reads
    monkeypatch.setitem(globals(), "GAIN", float("2"))
    assert result(fill) == 3
    monkeypatch.setitem(globals(), "GAIN", 2)
    with pytest.warns(RuntimeWarning, match="GAIN has changed.*Define fill again") as caught:
        assert result(fill) == 3
    assert [each.filename for each in caught] == [__file__]
    offset = 10
    with pytest.warns(RuntimeWarning, match="^offset has"):
        assert result(fill, dtype=np.int32) == 3
    offset, shifted = 20, abs  # noqa: F811
    with pytest.warns(RuntimeWarning, match="^shifted has"):
        assert result(fill) == 3
    assert result(fill) == result(fill, dtype=np.int16) == 3


def test_each_kernel_reads_a_funcs_names_at_its_own_first_use(result):
    gain = 2

    @ck.func
    def current():
        return gain

    def fill(out):
        out[0] = 10 * gain + current()

    assert result(ck.kernel(fill)) == 22
    gain = 3
    assert result(ck.kernel(fill)) == 33


def test_attributes_and_items_keep_their_first_values_in_every_variant(result):
    module = types.ModuleType("settings")
    module.gain, module.extra, table = 2, 100, {"steps": [10, 20], "unread": 0}

    @ck.func
    def extra(settings):
        return settings.extra

    def fill(out):
        out[0] = module.gain + table["steps"][1] + (extra(module) if out.dtype == ck.int32 else 0)

    kernel = ck.kernel(fill)
    assert result(kernel) == 22
    table["unread"] = 1
    assert result(kernel) == 22
    module.gain, module.extra, table["steps"][1] = 3, 200, 30
    with pytest.warns(RuntimeWarning, match=r"module\.extra, module\.gain, table\['steps'\]\[1\] have"):
        assert result(kernel, dtype=np.int32) == 122
    assert result(ck.kernel(fill), dtype=np.int32) == 233  # not the other's, from the disk cache


def test_a_func_that_is_passed_as_a_constant_is_watched_apart(result):
    gain = 2

    def make():
        return ck.func(current)

    def current():
        return gain

    @ck.kernel
    def apply(out, function: ck.Const):
        out[0] = function()

    first = make()
    assert result(apply, first) == 2
    gain = 3
    assert result(apply, make()) == 3
    with pytest.warns(RuntimeWarning, match="gain has.*passed as function"):
        assert result(apply, first) == 2


def test_a_locals_annotation_is_read_like_any_name(result, monkeypatch):
    def fill(out):
        value: GAIN = 2.75
        out[0] = value

    for dtype, expected in [(ck.int32, 2), (ck.float32, 2.75)]:
        monkeypatch.setitem(globals(), "GAIN", dtype)
        assert result(ck.kernel(fill)) == expected


def test_a_kernel_that_failed_to_compile_sees_the_correction(result):
    @ck.kernel
    def fill(out):
        out[0] = late

    with pytest.raises(ck.CompileError, match="late is not defined"):
        result(fill)
    late = 4
    assert result(fill) == 4


def test_a_watch_follows_plain_functions_methods_and_wrappers():
    rate, log = 0.1, []

    class Model:
        def __call__(self, x):
            return self.layer(x)

        def layer(self, x):
            return x * self.weights

    def loss(x):
        log.append(x)
        return functools.partial(scaled)(model(x))

    def scaled(x):
        return np.sum(x) * rate

    model, watch = Model(), Watch("loss", "Start again.")
    model.weights, model.steps = np.ones(2), 0
    watch.follow(ck.grad(loss))
    loss(1)
    model.steps, model.weights[0] = 1, 5
    watch.check()
    rate, model.weights = 0.2, np.ones(2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        watch.check()
        watch.follow(loss)
        rate = 0.3
        watch.check()
    (message,) = (str(each.message) for each in caught)
    assert message.startswith("rate, model.weights have changed since the first use of loss")
    assert message.endswith("Start again.")


class Pair(NamedTuple):
    first: float
    second: float = 0

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


@dataclass(frozen=True)
class Settings:
    first: float


def test_constants_that_are_equal_have_keys_of_their_own():
    numbers = [1, 1.0, True, np.int8(1), np.float32(1), np.float64(1), 0.0, -0.0, np.float16(-0.0), math.nan]
    wrappers = [lambda x: x, lambda x: (x,), Pair, Settings, lambda x: frozenset([Settings((x,))])]
    keys = [{constant_key(wrap(each)) for wrap in wrappers for each in numbers} for _ in range(2)]
    assert len(keys[0]) == len(numbers) * len(wrappers)
    assert keys[0] == keys[1]


@pytest.mark.parametrize("record", [Pair, Settings])
def test_a_constant_record_compiles_for_the_types_that_it_holds(result, record):
    @ck.kernel
    def scale(out, settings: ck.Const):
        out[0] = ck.uint8(200) * settings.first

    values = [2, 2.0, np.int16(2), 3]
    assert [result(scale, record(each)) for each in values] == [144, 400, 400, 88]


def test_a_named_tuple_argument_is_known_by_its_class_and_items(result):
    class Reversed(NamedTuple):
        second: float
        first: float

    @ck.kernel
    def double(out, pair):
        out[0] = ck.uint8(100) * pair.first

    pairs = [Pair(3, 1), Reversed(3, 1), Pair(3.0, 1)]
    assert [result(double, each) for each in pairs] == [44, 100, 300]


def test_a_size_of_floats_is_refused_after_an_equal_one_of_ints():
    kernel = ck.kernel(lambda: None)
    kernel.over((4, 4), group=(2, 2))
    for size, group in [((4.0, 4), (2, 2)), ((4, 4), (2, 2.0))]:
        with pytest.raises(TypeError, match="whole numbers"):
            kernel.over(size, group=group)
