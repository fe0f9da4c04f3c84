"""Square matrix products on random data."""

from collections.abc import Iterator

import numpy as np

from caulk._bench.measuring import Measurement, check, compare, device_clock, host_clock
from caulk._bench.peers import Torch, torch_on
from caulk._graph.eager import matmul
from caulk._lang.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from caulk._runtime.device import Device

_TOLERANCES = {FLOAT16: 1e-3, BFLOAT16: 8e-3, FLOAT32: 1e-5}
_ROWS_CHECKED = 64


def measure(device: Device) -> Iterator[Measurement]:
    size, peer = 4096 if device.target.schedule == "large" else 1024, torch_on(device)
    with_units = {shape.operand for shape in device.target.matrices if device.target.schedule != "cpu"}
    for dtype in _TOLERANCES:
        if dtype == FLOAT32 or dtype.name in with_units:
            yield measure_one(device, peer, dtype, size, size, size)


def measure_one(device: Device, peer: Torch | None, dtype: DType, m: int, n: int, k: int) -> Measurement:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32).astype(dtype) for shape in ((m, k), (k, n)))
    left, right, out = device.array(a), device.array(b), device.array(np.full((m, n), np.nan, dtype))
    name = f"matmul {dtype} {m}×{n}×{k}"
    result, rows = matmul(left, right, out).numpy(), random.choice(m, min(m, _ROWS_CHECKED), replace=False)
    check(name, result[rows], a[rows].astype(np.float64) @ b.astype(np.float64), _TOLERANCES[dtype])
    check(name, np.isnan(result), np.zeros(result.shape, bool), 0)

    clocks, peer_name = [device_clock(device, lambda: matmul(left, right, out))], None
    if peer is not None:
        x, y, z = map(peer.tensor, (a, b, result))
        clocks.append(peer.clock(lambda: peer.torch.matmul(x, y, out=z)))
        peer_name = peer.blas
    elif dtype == FLOAT32:
        clocks.append(host_clock(lambda: np.matmul(a, b, out=result)))
        peer_name = "NumPy"
    seconds, *peer_seconds = compare(*clocks)
    return Measurement(name, seconds, 2 * m * n * k / seconds / 1e9, "GFLOP/s", peer_name, *peer_seconds)
