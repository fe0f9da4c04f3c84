"""Checks that the tests of several emulations have in common."""

import numpy as np
import pytest
import support

import caulk as ck


def flushes_float64(device):
    """lavapipe's own float64 has no subnormals, which Vulkan allows."""
    return "llvmpipe" in device.name and "float64" in device.features


def assert_same_floats(got, expected):
    """Equal bit for bit, except that any NaN will do for a NaN."""
    assert got.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(got), is_nan)
    bits = f"u{got.itemsize}"
    np.testing.assert_array_equal(got[~is_nan].view(bits), expected[~is_nan].view(bits))


def assert_compiles_everywhere(folder, *calls):
    """Each call is a kernel and its arguments, for the Pi's, the Radeon's and NVIDIA's compilers."""

    def compiled(target):
        return [kernel.compile(target, *arguments, group=64).code for kernel, *arguments in calls]

    for profile in ("pi5", "rx6600"):
        paths = [folder / f"{profile}-{index}.spv" for index in range(len(calls))]
        for path, code in zip(paths, compiled(ck.target(profile)), strict=True):
            path.write_bytes(code)
            support.validate_spirv(path)
        support.vendor_compile(profile, *paths)

    nvrtc = pytest.importorskip("caulk._runtime.drivers.cuda.nvrtc")
    hopper = ck.target("sm_90")
    for target in (hopper, *(hopper.restricted_to(ck.target(name), name) for name in ("pi5", "minimal"))):
        for code in compiled(target):
            assert nvrtc.compile_cubin(code, target)
