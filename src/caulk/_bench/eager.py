"""Operations called one at a time: the host's share of small ones, and the whole of a large product."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from caulk import ops
from caulk._bench.measuring import Measurement, check, enqueuing_clock, host_clock, race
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
        clock, peers = enqueuing_clock(ours, device.synchronize), {}
        if torch:
            theirs = partial(work, torch.torch, torch.tensor(data))
            peers["PyTorch"] = enqueuing_clock(theirs, torch.torch.cuda.synchronize)
        yield race(f"host time of {name}, {_SMALL}×{_SMALL}", clock, peers, rounds=31)
    if device.target.schedule != "large":
        return
    pair = random.standard_normal((2, _LARGE, _LARGE), np.float32).astype(np.float16)
    a, b = map(device.array, pair)
    name = f"eager float16 {_LARGE}³"
    check(name, (a @ b)[:64].numpy(), pair[0, :64].astype(np.float64) @ pair[1].astype(np.float64), 2e-3)
    clock, peers = host_clock(lambda: a @ b, device.synchronize), {}
    if torch:
        left, right = map(torch.tensor, pair)
        peers[torch.blas] = host_clock(lambda: left @ right, torch.torch.cuda.synchronize)
    yield race(name, clock, peers, 2 * _LARGE**3 / 1e12, "TFLOP/s", rounds=15)
