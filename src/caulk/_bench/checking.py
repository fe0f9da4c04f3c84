"""How long the `check` device takes, with every check on."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from caulk._bench.measuring import Measurement, check, host_clock, race
from caulk._lang.builtins.position import global_id, group_id, local_id
from caulk._lang.library.groups import group_scan
from caulk._lang.values import Buffer
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device, device
from caulk._runtime.launching.kernel import kernel

_ITEMS = 1_000_000
_GROUP = 250


@kernel
def scale_and_add(x: Buffer, y: Buffer) -> None:
    i = global_id(0)
    y[i] = 2 * x[i] + y[i]


@kernel
def group_totals(x: Buffer, totals: Buffer) -> None:
    running = group_scan(x[global_id(0)])
    if local_id(0) == _GROUP - 1:
        totals[group_id(0)] = running


def measure(_: Device) -> Iterator[Measurement]:
    interpreter, numbers = device("check"), np.arange(_ITEMS, dtype=np.float32) % 100
    x, y, totals = interpreter.array(numbers), interpreter.array(numbers), interpreter.empty(_ITEMS // _GROUP)
    cases: dict[str, tuple[Callable[[], None], Array, Any]] = {
        "elementwise": (lambda: scale_and_add.over(_ITEMS)(x, y), y, 3 * numbers),
        "shared memory": (
            lambda: group_totals.over(_ITEMS, _GROUP)(x, totals),
            totals,
            numbers.reshape(-1, _GROUP).sum(1),
        ),
    }
    for name, (work, result, expected) in cases.items():
        work()
        check(name, result.numpy(), expected, 0)
        yield race(f"check, {name}, 10⁶ items", host_clock(work), {}, _ITEMS / 1e6, "M items/s")
