"""Runs seeded random kernels and compares them with NumPy. The seeds take the devices in turn.

Usage: python tools/check_random_kernels.py [--first SEED] [--count N] [DEVICE[,PROFILE]]...
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_kernels.checking import ITEMS, check
from support import SOFTWARE, expose_installed_drivers

import caulk as ck


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    everywhere = [spec + profile for spec in SOFTWARE.values() for profile in ("", ",minimal")]
    parser.add_argument("devices", nargs="*", default=everywhere)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    expose_installed_drivers()
    ran, failed, compared = Counter(), Counter(), 0
    for seed in range(options.first, options.first + options.count):
        spec = options.devices[seed % len(options.devices)]
        items, problem = check(seed, ck.device(*spec.split(",")))
        ran[spec] += 1
        compared += items
        if problem:
            failed[spec] += 1
            print(f"seed {seed} on {spec}: {problem}", flush=True)
    for spec, count in ran.items():
        print(f"{spec}: {count - failed[spec]:,} of {count:,} agree")
    print(f"{compared:,} of {ITEMS * ran.total():,} items had one right result, and were compared")
    return bool(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CAULK_CACHE_DIR"] = cache
        sys.exit(main())
