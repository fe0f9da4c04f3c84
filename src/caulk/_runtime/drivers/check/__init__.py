"""The `check` device: an interpreter of the IR, which needs no driver and finds bugs in kernels.

A command has finished when its call returns, and new memory counts as unwritten.
"""

import numpy as np

from caulk._runtime.drivers.check.driver import CheckDriver
from caulk._runtime.drivers.check.items import MOST_ITEMS, SUBGROUP_SIZE
from caulk._runtime.drivers.interface import DeviceInfo, Driver
from caulk._target import Feature, Limits, Target

_FEATURES = """
    int8 int16 int64 float16 bfloat16 float64 storage8 storage16 math_library multiply_high float_controls
    float64_controls float16_rounding long_loops subgroup_basic subgroup_vote subgroup_ballot subgroup_shuffle
    subgroup_arithmetic subgroup_extended_types
"""
_MEMORY_BYTES = 1 << 34

# As generous as the largest GPU, so that any kernel that runs somewhere can be checked.
_LIMITS = Limits(
    group_items=MOST_ITEMS,
    group_counts=(2**31 - 1, 65535, 65535),
    shared_bytes=227 << 10,
    storage_buffers=256,
    buffer_bytes=_MEMORY_BYTES,
    push_constant_bytes=2048,
    subgroup_size=SUBGROUP_SIZE,
)


def discover() -> list[DeviceInfo]:
    features = {*map(Feature, _FEATURES.split()), *(each for each in Feature if "_atomic" in each)}
    target = Target("check", "spirv", (1, 3), frozenset(features), _LIMITS, interpreted=True)
    driver = f"NumPy {np.__version__}"
    return [DeviceInfo("check", 0, "check", "Caulk", "cpu", None, driver, _MEMORY_BYTES, target)]


def connect(info: DeviceInfo) -> Driver:
    return CheckDriver()
