"""The math library, against NumPy's float64 and mpmath."""

import math
import runpy

import numpy as np
import pytest
from support import ROOT

import caulk as ck
from caulk._lower.routines.elementary import BY_NAME

accuracy = runpy.run_path(str(ROOT / "tools/measure_math.py"))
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


def test_float64_is_within_4_ulp(native):
    assert_accurate(native, NAMES, np.float64)


@ck.kernel
def familiar_values(x, out):
    out[0] = math.tanh(x[0])
    out[1] = math.exp(x[1])
    out[2] = math.log(x[2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tanh_of_45_is_one(device, dtype):
    out = np.empty(3, dtype)
    familiar_values.over(1, device=device)(np.array([45, 0, 1], dtype), out)
    assert out.tolist() == [1, 1, 0]
