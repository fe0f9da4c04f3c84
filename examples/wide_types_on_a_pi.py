"""Runs int64 and float64 code as a Raspberry Pi 5 would, whose GPU has neither, on any device."""

import math

import numpy as np

import caulk as ck


@ck.kernel
def square_roots(numbers, roots):
    i = ck.global_id(0)
    roots[i] = math.sqrt(numbers[i] * 1_000_003)


pi = ck.device(profile="pi5")
numbers, roots = np.arange(1000, dtype=np.int64) << 20, np.empty(1000, np.float64)
square_roots.over(1000, device=pi)(numbers, roots)
np.testing.assert_array_equal(roots, np.sqrt(numbers * 1_000_003))
print("every bit matches NumPy; emulated:", ", ".join(square_roots.compile("pi5", numbers, roots).emulated))
