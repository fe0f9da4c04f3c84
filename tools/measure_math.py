"""Prints the worst error of each math function, in ulp, as a Markdown table.

Usage: python tools/measure_math.py [--samples N] [--dtype DTYPE] DEVICE[,PROFILE]...
"""

import argparse
import functools
import math
from typing import NamedTuple

import mpmath as mp
import numpy as np

import caulk as ck

UNARY = """cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh erf erfc""".split()  # noqa: SIM905
BINARY = ["pow", "atan2", "hypot", "fmod", "copysign"]
NAMES = (*UNARY, *BINARY)

_IN_NUMPY = {"pow": np.power, "erf": np.vectorize(math.erf), "erfc": np.vectorize(math.erfc)}
_IN_MPMATH = {
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "pow": mp.power,
}
# For each width, the nearest of all floats to a multiple of π/2, and another that is very near.
_NEAR_QUARTER_TURNS = {
    4: (16367173 * 2.0**72, 252.89820861816406),
    8: (6381956970095103 * 2.0**797, 45.553093477052),
}


class Cases(NamedTuple):
    """The true results are `nearest + excess·ulp`."""

    x: np.ndarray
    y: np.ndarray
    nearest: np.ndarray
    excess: np.ndarray


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [
        0,
        limits.tiny,
        2.0**-30,
        0.25,
        0.5,
        1 - limits.epsneg,
        1,
        1 + limits.eps,
        2,
        3,
        45,
        2.0**limits.nmant + 1,
    ]
    sizes += [math.pi / 2, math.log(limits.max), limits.max, math.inf, *_NEAR_QUARTER_TURNS[limits.bits // 8]]
    sizes += [limits.smallest_subnormal] if dtype is np.float64 else []
    return np.array([*sizes, *(-float(size) for size in sizes), math.nan], dtype)


def spread(random, count, dtype):
    """Numbers of every size, with most where functions change method, cancel or overflow."""
    limits = np.finfo(dtype)
    least = limits.minexp - (limits.nmant if dtype is np.float64 else 0)  # float32 subnormals may flush
    kinds = [
        2 ** random.uniform(least, limits.maxexp - 0.001, count),
        2 ** random.uniform(-limits.nmant - 4, limits.nmant + 8, count),
        random.uniform(0, 1.1, count),
        random.uniform(0, 4, count),
        random.uniform(0, 30, count),
        random.uniform(0, 1.1 * limits.maxexp, count),
        1 + random.choice([-1, 1], count) * 2 ** random.uniform(-limits.nmant, -1, count),
        np.round(2 ** random.uniform(0, 30, count)) * (math.pi / 2),
    ]
    return (np.choose(random.integers(0, len(kinds), count), kinds) * random.choice([-1, 1], count)).astype(
        dtype
    )


def arguments(name, count, dtype):
    random, special = np.random.default_rng(NAMES.index(name)), edges(dtype)
    x, y = spread(random, count, dtype), spread(random, count, dtype)
    if name in ("log", "log2", "log10", "acosh"):
        x = abs(x)
    if name == "pow":  # results over the whole range, and negative bases with whole exponents
        y = (random.uniform(-1.1, 1.1, count) * np.finfo(dtype).maxexp / np.log2(abs(x))).astype(dtype)
        y = np.where(x < 0, np.round(y), y)
    if name in ("atan2", "hypot"):  # like sizes, at every scale
        y[::2] = x[::2] * random.uniform(-3, 3, len(x[::2]))
        y[abs(y) < np.finfo(dtype).tiny * (dtype is np.float32)] = 0
    fixed = [each.ravel() for each in np.meshgrid(special, special)] if name in BINARY else [special] * 2
    return np.concatenate([fixed[0], x])[:count], np.concatenate([fixed[1], y])[:count]


def ulp(values):
    limits = np.finfo(values.dtype)
    return np.ldexp(1.0, np.frexp(np.maximum(abs(values), limits.tiny))[1] - limits.nmant - 1)


@functools.cache
def cases(name, count, dtype):
    """NumPy's float64 is exact enough for float32, and gives the special cases; mpmath refines the rest."""
    with np.errstate(all="ignore"), mp.workprec(100):
        x, y = arguments(name, count, dtype)
        given = (x, y)[: 1 + (name in BINARY)]
        function = _IN_NUMPY.get(name) or getattr(np, "arc" + name[1:] if name[0] == "a" else name)
        double = function(*(each.astype(np.float64) for each in given))
        nearest = double.astype(dtype)
        units = ulp(nearest)
        excess = np.where(np.isfinite(nearest), (double - nearest) / units, 0)
        if dtype is np.float64 and name not in ("fmod", "copysign"):
            exact = _IN_MPMATH.get(name) or getattr(mp, name)
            ordinary = np.all([np.isfinite(each) & (each != 0) for each in (*given, nearest)], axis=0)
            for at in np.flatnonzero(ordinary & ((abs(x) < 1e6) | (name != "erfc") & (name != "expm1"))):
                excess[at] = (exact(*(mp.mpf(each[at]) for each in given)) - nearest[at]) / units[at]
    return Cases(x, y, nearest, excess)


def errors(found, wanted, flushes):
    """In ulp. A wrong infinity, NaN or sign is an infinite error. With `flushes`, subnormals may be zero."""
    nearest = wanted.nearest
    with np.errstate(all="ignore"):
        distance = abs((found.astype(np.float64) - nearest) / ulp(nearest) - wanted.excess)
    distance = np.where(np.isinf(nearest), np.where(found == nearest, 0, np.inf), distance)
    tiny = np.finfo(nearest.dtype).tiny * flushes
    distance[(found == 0) & (abs(nearest) < tiny)] = 0
    distance[np.isnan(found) | (np.signbit(found) != np.signbit(nearest))] = np.inf
    distance = np.where(np.isnan(nearest), np.where(np.isnan(found), 0, np.inf), distance)
    return np.where(np.any([(each != 0) & (abs(each) < tiny) for each in wanted[:2]], axis=0), 0, distance)


def kernel_for(names):
    """A kernel that applies each function to its own row."""
    functions = tuple((getattr(math, name), name in BINARY) for name in names)

    @ck.kernel
    def evaluate(x, y, out):
        i = ck.global_id(0)
        for row, (function, is_binary) in enumerate(functions):
            out[row, i] = function(x[row, i], y[row, i]) if is_binary else function(x[row, i])

    return evaluate


class Worst(NamedTuple):
    error: float
    x: float
    y: float
    found: float


def measure(device, names, count, dtype):
    wanted = [cases(name, count, dtype) for name in names]
    x, y = (np.stack(column) for column in list(zip(*wanted, strict=True))[:2])
    out = np.empty_like(x)
    kernel_for(names).over(count, device=device)(x, y, out)
    flushes = dtype is np.float32 or ("llvmpipe" in device.name and "float64" in device.features)
    worst = {}
    for name, found, each in zip(names, out, wanted, strict=True):
        distances = errors(found, each, flushes)
        at = distances.argmax()
        worst[name] = Worst(*(float(column[at]) for column in (distances, each.x, each.y, found)))
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--dtype", choices=["float32", "float64"], action="append")
    options = parser.parse_args()
    columns = [(dtype, spec) for dtype in options.dtype or ("float32", "float64") for spec in options.devices]
    print("| Function |", " | ".join(f"{dtype} on {spec}" for dtype, spec in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name in NAMES:
        cells = []
        for dtype, spec in columns:
            worst = measure(ck.device(*spec.split(",")), [name], options.samples, getattr(np, dtype))[name]
            where = (worst.x, worst.y)[: 1 + (name in BINARY)]
            cells.append(f"{worst.error:.1f}" + (f" ({worst.found} at {where})" if worst.error > 4 else ""))
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
