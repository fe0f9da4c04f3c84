"""Split products, with all their splitting and checking, beside the ordinary ones."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from caulk._bench import minilm
from caulk._bench.measuring import Clock, Measurement, check, device_clock, race
from caulk._bench.peers import torch_on
from caulk._graph.tracing.arithmetic import matmul
from caulk._runtime.array.device import Device, devices
from caulk._runtime.array.device import device as open_device
from caulk._target import Feature

_TOLERANCES = {"float32": 1e-6, "float64": 5e-15}
_ROWS_CHECKED = 16
_WITHOUT_FLOAT64 = "pi5", "intel-tgl"


def measure(device: Device, model: str) -> Iterator[Measurement]:
    is_large, ways = device.target.schedule == "large", _ways_to(device)
    for kind, size in product(_TOLERANCES if is_large else (), (4096, 8192)):
        for label, each in ways.items():
            if kind == "float32" or Feature.FLOAT64 in each.features:
                yield _beside_native(f"{label}split {kind} {size}³", each, _normal(size, kind))
    for (label, each), profile in product(ways.items(), _WITHOUT_FLOAT64):
        if each.backend != "cuda":
            size = 2048 if is_large else 256
            name = f"{label}float64 {size}³ under {profile}"
            yield _emulated(name, open_device(each, profile), _normal(size, "float64"))
    _normal.cache_clear()
    if is_large:
        yield from minilm.measure_batches(device, model, (64,), "split")


def _ways_to(device: Device) -> dict[str, Device]:
    """By the start of their rows' names. A CUDA device's GPU is measured through Vulkan too."""
    twins = [each for each in devices() if each.backend == "vulkan" and each.name == device.name]
    return {"": device} | ({"Vulkan: ": open_device(twins[0])} if twins and device.backend == "cuda" else {})


@lru_cache(maxsize=1)
def _normal(size: int, kind: str) -> NDArray[Any]:
    return np.random.default_rng(0).standard_normal((2, size, size), np.dtype(kind))


def _clock(name: str, device: Device, factors: NDArray[Any], precision: Literal["split"] | None) -> Clock:
    (a, b), size = map(device.array, factors), factors.shape[-1]
    out, rows = device.empty(a.shape, a.dtype), np.linspace(0, size - 1, _ROWS_CHECKED).astype(int)
    out[...] = np.nan
    result, tolerance = matmul(a, b, out, precision).numpy(), _TOLERANCES[a.dtype.name]
    expected = factors[0, rows].astype(np.float64) @ factors[1].astype(np.float64)
    check(name, result[rows], expected, tolerance if precision else 10 * tolerance)
    check(name, np.isnan(result), np.zeros(result.shape, bool), 0)
    return device_clock(device, lambda: matmul(a, b, out, precision))


def _beside_native(name: str, device: Device, factors: NDArray[Any]) -> Measurement:
    size, peer = factors.shape[-1], torch_on(device)
    if peer is None:
        peers = {"the ordinary product": _clock(name, device, factors, None)}
    else:
        x, y, z = map(peer.tensor, (*factors, factors[0]))
        peers = {peer.blas: peer.clock(lambda: peer.torch.matmul(x, y, out=z))}
    return race(name, _clock(name, device, factors, "split"), peers, 2 * size**3 / 1e9, "GFLOP/s")


def _emulated(name: str, device: Device, factors: NDArray[Any]) -> Measurement:
    size, peers = factors.shape[-1], {"float32": _clock(name, device, factors.astype(np.float32), None)}
    return race(name, _clock(name, device, factors, None), peers, 2 * size**3 / 1e9, "GFLOP/s")
