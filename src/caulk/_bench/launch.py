"""The host's time for one warm launch of a small kernel."""

from collections.abc import Iterator

import numpy as np

from caulk._bench.measuring import Clock, Measurement, check, enqueuing_clock, race
from caulk._lang.builtins.position import global_id
from caulk._lang.values import Buffer, Number
from caulk._runtime.array.device import Device
from caulk._runtime.launching.kernel import kernel

_SIZE = 1024
_PEER_SOURCE = """extern "C" __global__ void scale(const float* x, float* out, float factor, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) out[i] = x[i] * factor;
}"""


@kernel
def scale(x: Buffer, out: Buffer, factor: Number) -> None:
    out[global_id(0)] = x[global_id(0)] * factor


def _raw_kernel_clock(device: Device) -> Clock | None:
    """CuPy's, where it is installed and can use the same GPU through the same interface."""
    try:
        import cupy
    except ImportError:
        return None
    if device.target.language != "cuda":
        return None
    raw, x, out = cupy.RawKernel(_PEER_SOURCE, "scale"), cupy.ones(_SIZE, "f"), cupy.empty(_SIZE, "f")
    factor, size = np.float32(2), np.int32(_SIZE)
    return enqueuing_clock(
        lambda: raw((_SIZE // 256,), (256,), (x, out, factor, size)), cupy.cuda.Device().synchronize
    )


def measure(device: Device) -> Iterator[Measurement]:
    data = np.random.default_rng(0).random(_SIZE, np.float32)
    x, out = device.array(data), device.zeros(_SIZE)
    clock = enqueuing_clock(lambda: scale.over(_SIZE)(x, out, 2.0), device.synchronize)
    clock(2)
    check("a launch", out.numpy(), data * 2, 0)
    peer = _raw_kernel_clock(device)
    yield race("a warm launch", clock, {"CuPy's RawKernel": peer} if peer else {}, rounds=31)
