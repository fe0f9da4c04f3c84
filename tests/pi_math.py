"""Software float64 functions must be short, since the Pi's compiler takes time with the length squared."""

import re
import runpy
import tempfile
from pathlib import Path

import numpy as np
from support import ROOT, vendor_compile

accuracy = runpy.run_path(str(ROOT / "tools/measure_math.py"))
COMMONEST = ["exp", "log", "sin", "cos", "pow", "tanh", "erf"]


def count_instructions(name):
    row = np.zeros((1, 1))
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "function.spv")
        module.write_bytes(accuracy["kernel_for"]([name]).compile("pi5", row, row.copy(), row.copy()).code)
        return int(re.search(r"Instruction Count=(\d+)", vendor_compile("pi5", module))[1])


def check(seed, _device=None):
    """Each of the first seeds takes one function."""
    counts = {name: count_instructions(name) for name in COMMONEST[seed : seed + 1]}
    return next((f"{name} has {count} instructions" for name, count in counts.items() if count >= 4000), None)
