"""Profiles and schedules, held against the drivers and compilers of the hardware that they describe."""

import platform
import sys

import numpy as np
import pytest
import support

import caulk as ck
from caulk import ops

needs_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="Debian builds Intel's tools for x86-64"
)


def _tool(name, *arguments):
    support.require((support.DRIVERS / "ready").exists(), "the vendors' compilers need tools/drivers/setup")
    return support.run_tool(sys.executable, support.ROOT / "tools" / name, *arguments)


@needs_x86
def test_profiles_say_what_their_drivers_report():
    """tools/check_profiles.py also does those whose drivers need an arm64 Python."""
    assert _tool("check_profiles.py", "intel-tgl", "intel-arc", "rx6600", "rx7900").count("agrees") == 4


def test_matrices_that_a_driver_does_in_software_are_not_taken():
    has_units = {
        name: bool(ck.target(name).matrices) for name in ("intel-tgl", "intel-arc", "rx6600", "rx7900")
    }
    assert has_units == {"intel-tgl": False, "intel-arc": True, "rx6600": False, "rx7900": True}


@needs_x86
@pytest.mark.parametrize(
    "choices",
    [
        "intel-tgl --dtype=float32 --work=product --work=attention",
        "intel-arc --dtype=float16 --work=product --work=attention --work=convolution",
        "intel-arc --dtype=float32 --work=product --work=decoding --opencl",
    ],
)
def test_the_library_does_not_spill_on_intel(choices):
    assert ": 0 spills" in _tool("check_spills.py", *choices.split())


@pytest.mark.parametrize(
    ("driver", "profile"),
    [(support.SOFTWARE["lavapipe"], "intel-arc"), (support.WEBGPU["lavapipe"], "apple-m1")],
)
def test_the_medium_schedules_compute_rightly(driver, profile):
    gpu = ck.device(support.require_device(driver), profile)
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 70, 32), np.float32)
    scores = q @ k.mT / np.sqrt(32)
    np.testing.assert_allclose((gpu.array(q) @ gpu.array(k).mT).numpy() / np.sqrt(32), scores, atol=1e-5)
    expected = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(ops.attention(*map(gpu.array, (q, k, v))).numpy(), expected, atol=1e-5)


@ck.kernel
def tally(keys, weights, totals):
    i = ck.global_id(0)
    ck.atomic_max(totals, keys[i] % len(totals), ck.subgroup_sum(weights[i]) + ck.group_sum(weights[i]))


@pytest.mark.parametrize(
    ("gpu", "dtype"), [("adreno", np.float32), ("mali", np.float32), ("rx7900", np.float64)]
)
def test_the_vendors_compiler_takes_what_its_profile_allows(gpu, dtype, tmp_path):
    compiled = tally.compile(gpu, np.zeros(1, np.int64), np.zeros(1, dtype), np.zeros(1, dtype))
    (path := tmp_path / "tally.spv").write_bytes(compiled.code)
    assert "1 of 1 compiled" in support.vendor_compile(gpu, path)


def test_rusticl_runs_software_float64_with_constants(script):
    program = """
        x = np.array([1.5, -2, 1e300])
        gpu = ck.device("opencl:rusticl")
        assert "float64" not in gpu.features
        assert ((gpu.array(x) * 2.5 + 1).numpy() == x * 2.5 + 1).all()
    """
    script(program, **support.rusticl_settings())


def test_rusticl_finishes_a_deep_product(script):
    """Debian 12's stops a kernel's loops after 65,535 iterations in all."""
    program = """
        x = np.arange(8 * 30_000, dtype=np.int32).reshape(8, -1) % 7
        gpu = ck.device("opencl:rusticl")
        assert ((gpu.array(x) @ gpu.array(x.T)).numpy() == x @ x.T).all()
    """
    script(program, **support.rusticl_settings())
