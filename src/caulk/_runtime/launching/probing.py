"""Asks a device how its cooperative matrices lie in registers, the first time that tiles could use them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from caulk._lang.tiles import fragments
from caulk._runtime.array.device import Device
from caulk._runtime.launching.observers import current_observer
from caulk._system.scopes import AttributeScope, VariableScope
from caulk._target import FragmentLayout, MatrixShape, Target


def with_fragment_layouts(probe: Any, device: Device, shapes: Iterable[MatrixShape]) -> Target:
    """`probe` is the kernel of `fragments.report_elements`."""
    found = (_layout(probe, device, shape) for shape in shapes)
    return replace(device.target, _fragments=tuple(each for each in found if each))


@cache
def _layout(probe: Any, device: Device, shape: MatrixShape) -> FragmentLayout | None:
    lanes = device.limits.subgroup_size

    def report(use: str) -> fragments.Report:
        found, *constants = fragments.arguments_for(shape, use, lanes)
        with AttributeScope(device._queue.local, "recording", None), VariableScope(current_observer, None):
            probe.over(lanes, lanes, device)(found, *constants)
        return found.tolist()  # type: ignore[no-any-return]

    could_be_alike = shape.k == shape.n and np.dtype(shape.operand).itemsize == 2
    return fragments.layout_of(shape, report("accumulator"), report("a") if could_be_alike else None)
