"""The math library, against NumPy's float64 and mpmath."""

import numpy as np
import pi_math
import pytest
from pi_math import COMMONEST, accuracy
from support import SOFTWARE, require_device

import caulk as ck
from caulk._lower.routines.elementary import BY_NAME

NAMES, measure = accuracy["NAMES"], accuracy["measure"]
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


@pytest.mark.parametrize("name", ["exp", "sin"])
def test_the_pi_compiles_software_float64(name):
    """The shortest and the longest. `tools/sweep.py pi-math` compiles the others."""
    assert not pi_math.check(COMMONEST.index(name))
