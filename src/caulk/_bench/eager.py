"""Operations called one at a time: the host's share of small ones, and the whole of a large product."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from caulk import ops
from caulk._bench.measuring import Clock, Measurement, check, compare, enqueuing_clock
from caulk._bench.peers import torch_on
from caulk._runtime.array.device import Device

_SMALL, _LARGE = 64, 4096
_WORK: dict[str, Callable[[Any, Any], Any]] = {
    "x + x": lambda xp, x: x + x,
    "x * 2.5": lambda xp, x: x * 2.5,
    "sum(x)": lambda xp, x: xp.sum(x),
    "x @ x": lambda xp, x: x @ x,
}


def measure(device: Device) -> Iterator[Measurement]:
    torch, random = torch_on(device), np.random.default_rng(0)
    data = random.random((_SMALL, _SMALL), np.float32)
    for name, work in _WORK.items():
        ours = partial(work, ops, device.array(data))
        check(name, ours().numpy(), work(np, data.astype(np.float64)), 1e-5)
        clocks = [enqueuing_clock(ours, device.synchronize)]
        if torch:
            clocks.append(
                enqueuing_clock(partial(work, torch.torch, torch.tensor(data)), torch.torch.cuda.synchronize)
            )
        seconds, *peer = compare(*clocks, rounds=31)
        yield Measurement(
            f"host time of {name}, {_SMALL}×{_SMALL}", seconds, None, "", "PyTorch" if torch else None, *peer
        )
    if device.target.schedule != "large":
        return
    pair = random.standard_normal((2, _LARGE, _LARGE), np.float32).astype(np.float16)
    a, b = map(device.array, pair)
    name = f"eager float16 {_LARGE}³"
    check(name, (a @ b)[:64].numpy(), pair[0, :64].astype(np.float64) @ pair[1].astype(np.float64), 2e-3)
    clocks = [_waiting_clock(lambda: a @ b, device.synchronize)]
    if torch:
        left, right = map(torch.tensor, pair)
        clocks.append(_waiting_clock(lambda: left @ right, torch.torch.cuda.synchronize))
    seconds, *peer = compare(*clocks, rounds=15)
    yield Measurement(
        name, seconds, 2 * _LARGE**3 / seconds / 1e12, "TFLOP/s", torch.blas if torch else None, *peer
    )


def _waiting_clock(work: Callable[[], Any], wait: Callable[[], Any]) -> Clock:
    """Wall time until the last of the calls has finished."""
    return lambda count: enqueuing_clock(lambda: [*(work() is None for _ in range(count)), wait()], wait)(1)
