"""Operations that memory should limit, beside a copy of as many bytes: the driver's or a kernel's."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caulk import ops
from caulk._bench.measuring import Measurement, check, compare, device_clock
from caulk._graph.nodes.tensor import from_array
from caulk._graph.nodes.updates import update
from caulk._graph.planning.execution import evaluate
from caulk._graph.tracing.jit import jit
from caulk._runtime.array.device import Device
from caulk._runtime.drivers.interface import Copy
from caulk._runtime.submission.steps import Step

_BYTES = {"large": 1 << 30, "small": 1 << 26, "cpu": 1 << 26}
_COLUMNS = 1024
_DISTINCT_ROWS = 256  # the array repeats these, so that the host can check it cheaply


class _Work(NamedTuple):
    name: str
    passes: int  # over the array, counting reads and writes
    compute: Callable[[Any], Any]
    expected: Callable[[NDArray[Any], int], Any]  # the end of the result, from the rows and their repeats


def _softmax(rows: NDArray[Any], _: int) -> Any:
    return np.exp(rows) / np.exp(rows).sum(1, keepdims=True)


def _layer_norm(rows: NDArray[Any], _: int) -> Any:
    return (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)


_WORK = (
    _Work("2x + 1", 2, lambda x: 2 * x + 1, lambda rows, _: 2 * rows + 1),
    _Work("sum", 1, ops.sum, lambda rows, repeats: rows.sum() * repeats),
    _Work("sum of columns", 1, lambda x: ops.sum(x, axis=0), lambda rows, repeats: rows.sum(0) * repeats),
    _Work("softmax", 2, ops.softmax, _softmax),
    _Work("layer norm", 2, ops.layer_norm, _layer_norm),
    _Work("scan of rows", 2, lambda x: ops.cumulative_sum(x, axis=1), lambda rows, _: rows.cumsum(1)),
    _Work(
        "scan of all",
        2,
        lambda x: ops.cumulative_sum(x.reshape(-1)),
        lambda rows, repeats: rows.cumsum() + rows.sum() * (repeats - 1),
    ),
    _Work(
        "scan of columns",
        2,
        lambda x: ops.cumulative_sum(x, axis=0),
        lambda rows, repeats: rows.cumsum(0) + rows.sum(0) * (repeats - 1),
    ),
)


def measure(device: Device) -> Iterator[Measurement]:
    size = min(_BYTES[device.target.schedule], device.limits.buffer_bytes)
    rows = np.random.default_rng(0).random((_DISTINCT_ROWS, _COLUMNS), np.float32)
    repeats = size // rows.nbytes
    x = ops.tile(device.array(rows), (repeats, 1))
    out = device.empty(x.shape, x.dtype)

    def by_kernel() -> None:
        evaluate(device, [], [update(from_array(out), out._layout, from_array(x))])

    def by_driver(count: int) -> float:
        """Not recorded, which would slow it on CUDA."""
        with device.timer() as timer:
            for _ in range(count):
                device._queue.submit(Step(Copy(out._allocation, 0, x._allocation, 0, x.nbytes)))
        return timer.seconds

    copies = device_clock(device, by_kernel), by_driver
    for work in _WORK:
        expected = np.ravel(work.expected(rows.astype(np.float64), repeats))
        result = work.compute(x)

        def overwrite(work: _Work = work, result: Any = result) -> None:
            result[...] = work.compute(x)

        result[...] = np.nan
        (run := jit(overwrite))()
        name = f"{work.name}, {size >> 20:,} MiB"
        check(name, result.reshape(-1)[-expected.size :].numpy(), expected, 1e-4)
        seconds, *copy_seconds = compare(device_clock(device, run), *copies)
        rate = work.passes * x.nbytes / seconds / 1e9
        yield Measurement(name, seconds, rate, "GB/s", "the faster copy", min(copy_seconds) * work.passes / 2)
