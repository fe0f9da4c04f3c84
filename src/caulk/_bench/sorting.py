"""Sorting and selecting, beside PyTorch, whose sort always gives both the values and int64 positions."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from caulk import ops
from caulk._bench.measuring import Measurement, check, device_clock, race
from caulk._bench.peers import torch_on
from caulk._runtime.array.device import Device

_TOP = 50


class _Work(NamedTuple):
    name: str
    length: int | None  # of a row, unless there is only one
    compute: Callable[[Any], Any]


def _top(x: Any) -> Any:
    return ops.top_k(x, _TOP)[1]


_WORK = (
    _Work("sort", None, ops.sort),
    _Work("argsort", None, ops.argsort),
    _Work("argsort", 1024, ops.argsort),
    _Work("argsort", 32, ops.argsort),
    _Work(f"top {_TOP}", None, _top),
    _Work(f"top {_TOP}", 1 << 17, _top),
)


def measure(device: Device) -> Iterator[Measurement]:
    torch, size = torch_on(device), 1 << (24 if device.target._policy.has_many_processors else 20)
    numbers = np.random.default_rng(0).standard_normal(size, np.float32)
    for work in _WORK:
        data, is_top = numbers.reshape(-1, work.length or size), work.compute is _top
        name = f"{work.name}, {len(data):,} × {data.shape[1]:,} float32"
        ours, peers = partial(work.compute, device.array(data)), {}
        if work.compute is ops.sort:
            expected: Any = np.sort(data)
        else:
            expected = np.argsort(-data if is_top else data, kind="stable")[:, : _TOP if is_top else None]
        check(name, ours().numpy(), expected, 0)
        if torch:
            x = torch.tensor(data)
            peers["PyTorch"] = torch.clock(partial(x.topk, _TOP) if is_top else partial(x.sort, stable=True))
        yield race(name, device_clock(device, ours), peers, size / 1e6, "M elements/s")
