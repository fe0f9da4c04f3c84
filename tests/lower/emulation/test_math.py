"""The math library, against NumPy's float64 and mpmath."""

import re
import runpy

import numpy as np
import pytest
from support import ROOT, SOFTWARE, require_device, vendor_compile

import caulk as ck
from caulk._lower.routines.elementary import BY_NAME

accuracy = runpy.run_path(str(ROOT / "tools/measure_math.py"))
NAMES, measure = accuracy["NAMES"], accuracy["measure"]
COMMONEST = ["exp", "log", "sin", "cos", "pow", "tanh", "erf"]
SAMPLES = 3000  # for two arguments, about half are pairs of edge values


def assert_accurate(device, names, dtype):
    worst = measure(device, names, SAMPLES, dtype)
    limits = {name: 0 if name in ("fmod", "copysign") else 4 for name in names}
    assert {name: each for name, each in worst.items() if not each.error <= limits[name]} == {}


def test_every_routine_is_measured():
    assert set(NAMES) == BY_NAME.keys()


def test_float32_is_within_4_ulp(device):
    assert_accurate(device, NAMES, np.float32)


@pytest.mark.parametrize("name", NAMES)
def test_float64_is_within_4_ulp(native, name):
    assert_accurate(native, [name], np.float64)


@pytest.mark.parametrize("name", COMMONEST)
def test_software_float64_on_native_int64_is_within_4_ulp(name):
    assert_accurate(ck.device(require_device(SOFTWARE["lavapipe"]), "intel-tgl"), [name], np.float64)


@pytest.mark.parametrize("name", COMMONEST)
def test_the_pi_compiles_software_float64(name, tmp_path):
    """Its compiler's time grows with the square of the length."""
    module, row = tmp_path / "function.spv", np.zeros((1, 1))
    module.write_bytes(accuracy["kernel_for"]([name]).compile("pi5", row, row.copy(), row.copy()).code)
    assert int(re.search(r"Instruction Count=(\d+)", vendor_compile("pi5", module))[1]) < 4000
