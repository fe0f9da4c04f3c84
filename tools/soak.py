"""Makes many launches, each with new arrays, and fails if the process's memory grows.

Usage: python tools/soak.py [--launches N] SPEC...
"""

import argparse
import gc
import resource
import sys
import time
from pathlib import Path

import numpy as np

import caulk as ck

SIZES = (1, 100, 1000, 5000, 20_000)
ALLOWED_MIB = 8


@ck.kernel
def increment(source, result):
    result[ck.global_id(0)] = source[ck.global_id(0)] + 1


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def churn(device, launches):
    """Only every 10,000th launch waits, so a queue that grew without bound would show too."""
    for launch in range(launches):
        size = SIZES[launch % len(SIZES)]
        source = device.zeros(size, np.int32) if launch % 2 else device.array(np.zeros(size, np.int32))
        result = device.empty(size, np.int32)
        increment.over(1)(source, result)
        if launch % 10_000 == 0:
            assert int(result[0]) == 1
    device.synchronize()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--launches", type=int, default=100_000)
    options, is_flat = parser.parse_args(), True
    for spec in options.specs:
        device = ck.device(spec)
        churn(device, 2000)
        before, start = resident_mib(), time.perf_counter()
        churn(device, options.launches)
        growth, seconds = resident_mib() - before, time.perf_counter() - start
        took = f"{options.launches:,} launches in {seconds:.0f} s"
        print(f"{device.spec} {device.name}: {before:.1f} MiB, {growth:+.1f} MiB after {took}", flush=True)
        is_flat &= growth < ALLOWED_MIB
    sys.exit(not is_flat)


if __name__ == "__main__":
    main()
