"""A second process translates nothing, unless something that a kernel reads has changed."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys
import numpy as np
import caulk as ck
import helper
from caulk import ops

@ck.kernel
def scale(x):
    i = ck.global_id(0)
    assert x[i] >= 0, "negative"
    x[i] = helper.change(x[i]) * FACTOR
    if i == 0:
        print("first", x[i])

FACTOR = int(sys.argv[1])
device = ck.device(sys.argv[2])
x = device.array(np.int32([1, 2]))
scale.over(2)(x)
print(ops.sum(x @ x.reshape(2, 1)).item())
try:
    scale.over(2)(device.array(np.int32([1, -1])))
    device.synchronize()
except ck.CaulkError as error:
    print("negative" in str(error) and "main.py" in str(error))
print("caulk._lower" in sys.modules)
"""
HELPER = "import caulk as ck\nSHIFT = {}\n@ck.func\ndef change(x):\n    return x {} SHIFT\n"


@pytest.fixture
def run(tmp_path, any_device):
    (tmp_path / "main.py").write_text(PROGRAM)
    settings = {
        "CAULK_CACHE_DIR": str(tmp_path / "cache"),
        "CAULK_DEBUG": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }

    def run(factor, shift, operator):
        (tmp_path / "helper.py").write_text(HELPER.format(shift, operator))
        command = [sys.executable, tmp_path / "main.py", str(factor), any_device.spec]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=True)
        lines = done.stdout.splitlines()
        return lines[0], int(lines[1]), lines[-2] == "True", "compiled" if lines[-1] == "True" else "cached"

    return run


def test_results_prints_and_faults_come_from_the_cache_until_something_changes(run):
    assert run(2, 1, "+") == ("first 4", 52, True, "compiled")
    assert run(2, 1, "+") == ("first 4", 52, True, "cached")
    assert run(3, 1, "+") == ("first 6", 117, True, "compiled")
    assert run(2, 2, "+") == ("first 6", 100, True, "compiled")
    assert run(2, 1, "-") == ("first 0", 4, True, "compiled")
