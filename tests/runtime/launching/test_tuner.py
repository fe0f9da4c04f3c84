import numpy as np
import pytest

import caulk as ck
from caulk._runtime.launching import tuner


@ck.kernel
def add_one(x, waste):
    i, noise = ck.global_id(0), ck.uint32(1)
    for _ in range(waste):
        noise = noise * noise + ck.uint32(i)
    x[i] += 1 if noise != 12345 else 0


def make_tuned(seen):
    @ck.autotune(waste=[20_000, 0], group=[64, 10**6])
    def increment(x, waste, group):
        seen.append((waste, group))
        add_one.over(len(x), group)(x, waste)
        return waste

    return increment


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAULK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuner, "_stored", {})


def test_tuning_is_asked_for_harmless_and_remembered(any_device, monkeypatch):
    seen, x = [], any_device.zeros(256, ck.int32)
    assert make_tuned(seen)(x) == 20_000
    assert seen == [(20_000, 64)]
    with ck.tuning():
        assert make_tuned(seen)(x) == 0
    assert x.numpy().tolist() == [2] * 256

    monkeypatch.setattr(tuner, "_stored", {})  # as in a new process
    seen.clear()
    make_tuned(seen)(x)
    make_tuned(seen)(x[:100])
    make_tuned(seen)(x, waste=3)
    assert seen == [(0, 64), (20_000, 64), (3, 64)]


def test_bad_choices():
    with pytest.raises(TypeError, match="at least one"):
        ck.autotune(tile=[])
    with pytest.raises(TypeError, match="no parameter tile"):
        ck.autotune(tile=[1])(make_tuned)


def test_a_tuned_product_is_right(any_device, monkeypatch, tmp_path):
    monkeypatch.setenv("CAULK_TUNE", "1")
    monkeypatch.setattr("caulk._kernels.matmul.planner._MOST_TUNED", 2)
    device = ck.device(any_device, "rx6600")
    a = np.random.default_rng(0).integers(-9, 9, (36, 52)).astype(ck.float32)
    np.testing.assert_array_equal((device.array(a) @ device.array(a.T.copy())).numpy(), a @ a.T)
    assert len(list((tmp_path / "tuning").iterdir())) == 1
