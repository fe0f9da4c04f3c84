#!/usr/bin/env python3
"""Checks split products against exact arithmetic, on every driver and profile.

    tools/check_split.py [--device SPEC]... [--profile NAME]... [--depth K]... [--factorisations]

Every product is split, whether or not that pays. Each line gives the worst error of each case, in roundoffs
of |a| @ |b|. The bound is the depth. It fails if any passes that, or if a special value comes out differently
from the ordinary product's. To save time on software drivers, four cases there share each deep product.
"""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import split_cases
import support

import caulk as ck
from caulk._graph.planning import fusion
from caulk._kernels.split import planner
from caulk._kernels.split.redo import is_emulated
from caulk._target import Feature
from caulk._target.catalogue import profile_names

PROFILES = "native", *profile_names()
RUSTICL = "opencl:llvmpipe"
DEPTHS = 131, 1_000_000
DEEP = 10_000
FEW_LINES = 4  # of a deep product. A GPU gets each thrice, since it has other kernels for so few.
BLENDS = ("positive", "normal", "cancelling", "mixed"), ("opposed", "widely_mixed", "crossed", "scaled")


def devices(spec, profiles):
    for profile in profiles:
        yield profile, ck.device(spec, None if profile == "native" else profile)
    device = ck.device(spec)
    if device.target.schedule == "cpu" and device.target.matrices and "native" in profiles:
        byte_dots = {"features": device.features | {Feature.BYTE_DOT_PRODUCT}, "matrices": ()}
        for name, changes in (("matrix units", {}), ("byte dots", byte_dots)):
            target = replace(device.target, name=name, schedule="large", **changes)
            yield f"as a GPU with {name}", support.with_target(device, target)


@cache
def problem(cases, dtype, depth):
    """Where there are several cases, each gives one row and one column."""
    sizes = (36, 68) if depth < DEEP else (FEW_LINES,) * 2
    a, b = split_cases.operands(cases[0], *sizes, depth, dtype)
    for line, case in enumerate(cases[1:], 1):
        rows, columns = split_cases.operands(case, *sizes, depth, dtype)
        a[line], b[:, line] = rows[line], columns[:, line]
    return a, b, split_cases.Exact(a, b)


def worst_errors(device, dtype, depth):
    is_gpu = device.spec in support.gpu_specs()
    for cases in BLENDS if depth >= DEEP and not is_gpu else zip(split_cases.CASES):
        (a, b, exact), copies = problem(cases, dtype, depth), 3 if depth >= DEEP and is_gpu else 1
        factors = map(device.array, (np.tile(a, (copies, 1)), np.tile(b, (1, copies))))
        result = ck.matmul(*factors, precision="split").numpy()[-len(a) :, -b.shape[1] :]
        yield "+".join(cases), exact.errors(result).max()


def has_ordinary_specials(device, dtype):
    """Emulated float64 is alike under every profile, and a CPU takes minutes to compile its tiled product."""
    factors, is_slow = split_cases.with_specials(dtype), device.spec not in support.gpu_specs()
    plain = ck.device(device.spec, "minimal") if is_slow and is_emulated(dtype, device.target) else device
    found = ck.matmul(*map(device.array, factors), precision="split").numpy()
    return split_cases.agree_on_specials(found, ck.matmul(*map(plain.array, factors)).numpy())


def results(device, depths):
    """Of each check, what to say and whether it passed."""
    for dtype in filter(lambda each: planner.method_of(each, 128, device.target), map(np.dtype, "fd")):
        for depth in depths:
            worst = dict(worst_errors(device, dtype, depth))
            figures = "  ".join(f"{case} {error:.2g}" for case, error in worst.items())
            yield f"{dtype}, depth {depth}: {figures}", max(worst.values()) <= depth
        yield f"{dtype}: special values", has_ordinary_specials(device, dtype)


def fails_on_rusticl():
    """Which needs a process of its own."""
    command = [sys.executable, *sys.argv, "--device", RUSTICL]
    return subprocess.run(command, env=os.environ | support.rusticl_settings(), check=False).returncode != 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", action="append")
    parser.add_argument("--profile", action="append", choices=PROFILES)
    parser.add_argument("--depth", action="append", type=int)
    parser.add_argument("--factorisations", action="store_true", help="check those instead, on one device")
    options, failures = parser.parse_args(), 0
    support.expose_installed_drivers()
    specs = options.device or [*support.SOFTWARE.values(), *support.WEBGPU.values(), *support.gpu_specs()]
    if options.factorisations:
        errors = split_cases.factorisation_errors(ck.device(specs[0], "intel-tgl"), 300)
        print("solve {:.2g}  qr {:.2g}  orthogonality {:.2g}".format(*errors))
        sys.exit("failed" if max(errors) > 1e-14 else 0)
    planner.method_for = split_cases.method_however_small
    if specs == [RUSTICL]:  # whose compiler takes over 10 GB for one kernel that adds a deep product's parts
        fusion._MOST_NODES = 2
    for spec in specs:
        for name, device in devices(spec, options.profile or PROFILES):
            for text, has_passed in results(device, options.depth or DEPTHS):
                failures += not has_passed
                print(f"{spec} {name}, {text}  {'ok' if has_passed else 'FAILED'}", flush=True)
    if not options.device:
        failures += fails_on_rusticl()
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
