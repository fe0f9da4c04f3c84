"""What each emulation costs, against the same device with the feature left on."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from caulk._bench.measuring import Clock, Measurement, check, device_clock, race
from caulk._lang.builtins.atomics import atomic_add
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.position import global_id
from caulk._lang.builtins.subgroups import subgroup_size, subgroup_sum
from caulk._lang.source import func
from caulk._lang.values import Buffer
from caulk._runtime.array.device import Device
from caulk._runtime.launching.kernel import Kernel, kernel
from caulk._target import Feature

_MULTIPLY_ADDS = 256
_BINS = 256


@kernel
def gather(out: Buffer, table: Buffer, indexes: Buffer) -> None:
    index = indexes[global_id(0)]
    out[global_id(0)] = table[index + len(table) if index < 0 else index]


@kernel
def splitmix(out: Buffer, seeds: Buffer) -> None:
    out[global_id(0)] = _mix(seeds[global_id(0)])


@func
def _mix(z: Any) -> Any:
    z = z + uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> 30) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * uint64(0x94D049BB133111EB)
    return z ^ z >> 31


@kernel
def histogram(out: Buffer, bins: Buffer) -> None:
    atomic_add(out, bins[global_id(0)], 1)


@kernel
def multiply_add(out: Buffer, x: Buffer) -> None:
    value = total = x[global_id(0)]
    for _ in range(_MULTIPLY_ADDS):
        total = fma(total, value, value)
    out[global_id(0)] = total


@kernel
def sine(out: Buffer, x: Buffer) -> None:
    out[global_id(0)] = math.sin(x[global_id(0)])


@kernel
def scale(out: Buffer, x: Buffer) -> None:
    out[global_id(0)] = x[global_id(0)] * 3


@kernel
def subgroup_mean(out: Buffer, x: Buffer) -> None:
    out[global_id(0)] = subgroup_sum(x[global_id(0) // subgroup_size()]) / subgroup_size()


def _without(device: Device, hidden: Callable[[Feature], bool]) -> Device:
    features = frozenset(feature for feature in device.features if not hidden(feature))
    return device._seen_as(replace(device.target, features=features))


def _clock(
    name: str, device: Device, work: Kernel, inputs: Any, expected: NDArray[Any], tolerance: float
) -> Clock:
    arrays, out = list(map(device.array, inputs)), device.zeros(expected.shape, expected.dtype)
    launch = work.over(len(inputs[-1]))
    launch(out, *arrays)
    check(name, out.numpy(), expected, tolerance)
    return device_clock(device, lambda: launch(out, *arrays))


def _against_native(name: str, device: Device, prefixes: tuple[str, ...], *case: Any) -> Measurement:
    emulated = _without(device, lambda feature: any(part in feature for part in prefixes))
    is_native = any(prefixes[0] in feature for feature in device.features)
    peers = {"native": _clock(name, device, *case)} if is_native else {}
    return race(f"{name}, emulated", _clock(name, emulated, *case), peers)


def measure(device: Device) -> Iterator[Measurement]:
    size, random = 1 << (24 if device.target.schedule == "large" else 18), np.random.default_rng(0)
    words, indexes = random.integers(-(2**63), 2**63, size), random.integers(-size, size, size)
    yield _against_native("int64 gather", device, ("int64",), gather, (words, indexes), words[indexes], 0)
    seeds = words.view(uint64)
    yield _against_native("int64 hash", device, ("int64",), splitmix, (seeds,), _mix(seeds), 0)
    bins = random.integers(0, _BINS, size, np.int32)
    counts = np.bincount(bins, minlength=_BINS).astype(np.float32)
    yield _against_native(
        "256-bin float histogram", device, ("float32_atomic_add",), histogram, (bins,), counts, 0
    )
    one_cell = np.full(1, size, np.float32)
    yield _against_native(
        "float adds to one cell", device, ("float32_atomic_add",), histogram, (bins * 0,), one_cell, 0
    )
    yield _against_native(
        "256-bin int64 histogram", device, ("int64",), histogram, (bins,), counts.astype(np.int64), 0
    )
    for dtype, hidden in ((np.uint8, ("storage8", "int8")), (np.float16, ("storage16", "int16", "float16"))):
        values = random.integers(0, 80, size).astype(dtype)
        yield _against_native(f"{values.dtype} scale", device, hidden, scale, (values,), values * 3, 0)
    ones = np.ones(size, np.float32)
    yield _against_native("subgroup sum", device, ("subgroup_arithmetic",), subgroup_mean, (ones,), ones, 0)

    x = random.uniform(-0.9, 0.9, size // 16)
    for name, lacking in (("float64 sine", ("float64",)), ("float64 sine, no int64", ("float64", "int64"))):
        yield _against_native(name, device, lacking, sine, (x * 10,), np.sin(x * 10), 1e-14)
    limit = x / (1 - x)  # what the repeated multiply-add converges to
    emulated = _clock(
        "float64", _without(device, lambda feature: "float64" in feature), multiply_add, (x,), limit, 1e-10
    )
    single = _clock("float32", device, multiply_add, (x.astype(np.float32),), limit.astype(np.float32), 1e-5)
    gigaflop = 2 * _MULTIPLY_ADDS * len(x) / 1e9
    yield race("float64 multiply-add, emulated", emulated, {"float32": single}, gigaflop, "GFLOP/s")
