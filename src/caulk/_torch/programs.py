"""A traced piece of PyTorch, planned for inputs of certain shapes, strides and dtypes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from caulk._graph.builder import Tensor, from_array, in_order, make_plan, ops, rewritten
from caulk._lang.dtypes import INT64, DType
from caulk._runtime.array.array import Array, bytes_needed
from caulk._runtime.array.device import Device
from caulk._runtime.layout import Layout
from caulk._runtime.plans.slots import Group, slots_for
from caulk._runtime.submission.queue import Slot
from caulk._torch import generators, private
from caulk._torch.dtypes import caulk_dtype
from caulk._torch.layouts import changes_signs, densified, layout_of
from caulk._torch.tracer import Tracer, contents_of, stand_in_for, value_of

_MOST_SEEDS = 1 << 16


class Output(NamedTuple):
    """Where a tensor lies in one of the plan's results; or, if it `is_input`, from the start of an input."""

    position: int
    is_input: bool
    dtype: DType
    layout: Layout


class Builder:
    """Operators are applied to `inputs` through `tracer`, and each tensor that is wanted goes to `output`."""

    def __init__(self, device: Device, arrays: Sequence[Array], groups: list[Group]) -> None:
        self.tracer, self._device = Tracer(device, self._seed), device
        places = zip(arrays, slots_for(arrays, groups), strict=True)
        self._arrays = [Array(device, slot, array.dtype, layout) for array, (slot, layout) in places]
        self.inputs = [self.tracer.input(array, at) for at, array in enumerate(self._arrays)]
        self._seeds, self._seeds_used = Slot(_MOST_SEEDS * INT64.itemsize), 0
        self._results: dict[Any, tuple[int, Tensor]] = {}

    def _seed(self, generator: Any) -> Tensor:
        self._seeds_used += 1
        return from_array(Array(self._device, self._seeds, INT64, Layout((), (), self._seeds_used - 1)))

    def output(self, stand_in: torch.Tensor) -> Output:
        """With the stand-in's own strides, and sharing memory with what it shares storage with."""
        contents, dtype = contents_of(stand_in), caulk_dtype(stand_in.dtype)
        if contents is None or not stand_in.numel() or changes_signs(stand_in):
            return self.copied_output(stand_in)
        if contents.source is not None:
            return Output(contents.source, True, dtype, layout_of(stand_in))
        whole = contents.memory.read(Layout.packed((contents.memory.size,)))
        return Output(self._position(contents.memory, whole), False, dtype, layout_of(stand_in))

    def copied_output(self, stand_in: torch.Tensor) -> Output:
        """In memory of its own, with no gaps."""
        value, layout = value_of(stand_in), densified(layout_of(stand_in))
        contents = contents_of(stand_in_for(value, layout))
        assert contents is not None
        return Output(self._position(object(), contents.memory.version), False, value.dtype, layout)

    def loose_output(self, stand_in: torch.Tensor) -> Output:
        """With whatever strides save a copy."""
        contents, value = contents_of(stand_in), value_of(stand_in)
        is_input = contents is not None and contents.source is not None
        if is_input or not value.base.inputs or not value.size or min(value.layout.strides, default=0) < 0:
            return self.output(stand_in)
        return Output(self._position(value.base, value.base), False, value.dtype, value.layout)

    def _position(self, key: Any, value: Tensor) -> int:
        return self._results.setdefault(key, (len(self._results), value))[0]

    def finish(self, *, lasting: bool) -> "Program":
        seeds = Array(self._device, self._seeds, INT64, Layout.packed((self._seeds_used,)))
        values = [ops.reshape(value, (value.size,)) for _, value in self._results.values()]
        values += self.tracer.checks
        writes = self.tracer.trace.writes()
        wanted, tables = [*values, *writes.values()], list[_Table]()
        if lasting:
            wanted, tables = _with_numbers_in_tables(self._device, wanted)
        inputs = [*self._arrays, *[seeds] * bool(seeds.size), *(each.stand_in for each in tables)]
        plan = make_plan(self._device, inputs, wanted[: len(values)], wanted[len(values) :], lasting=lasting)
        written = [at for at, array in enumerate(self._arrays) if array._allocation in writes]
        return Program(self._device, plan.run_soon, seeds.size, written, tables)


class _Table(NamedTuple):
    """The numbers that a program takes in one dtype."""

    stand_in: Array
    slots: list[int]

    def filled(self, numbers: Sequence[Any]) -> Array:
        with np.errstate(over="ignore"):
            return self.stand_in.device.array(
                np.array([numbers[at] for at in self.slots], self.stand_in.dtype)
            )


def _with_numbers_in_tables(device: Device, outputs: list[Tensor]) -> tuple[list[Tensor], list[_Table]]:
    """They are then no part of a recording, which outlasts a change in an optimiser's step size."""
    by_dtype, tables = defaultdict[DType, list[Tensor]](list), []
    for node in in_order(outputs):
        if ops.bound_slot(node) is not None:
            by_dtype[node.dtype].append(node)
    loads: dict[Tensor, Tensor] = {}
    for dtype, nodes in by_dtype.items():
        nodes.insert(0, nodes[0])  # the first place stays unused, since reading that takes another kernel
        whole = Array(
            device, Slot(bytes_needed(device, (len(nodes),), dtype)), dtype, Layout.packed((len(nodes),))
        )
        loads |= {node: from_array(whole._view(Layout((), (), at))) for at, node in enumerate(nodes)}
        tables.append(_Table(whole, [ops.bound_slot(each) or 0 for each in nodes]))
    return rewritten(outputs, loads.get) if loads else outputs, tables


class Program(NamedTuple):
    device: Device
    start: Callable[[Sequence[Array], Sequence[Any]], list[Array]]
    seeds: int
    written: list[int]  # the inputs that it changes
    tables: list[_Table]

    def run(self, arrays: list[Array], numbers: Sequence[Any], generator: Any = None) -> list[Array]:
        if self.seeds:
            with private.plain_dispatch():
                seeds = generators.draw(generator or generators.generator_of(self.device), self.seeds)
                arrays = [*arrays, self.device.array(seeds.numpy())]
        if self.tables:
            return self.start([*arrays, *(each.filled(numbers) for each in self.tables)], ())
        return self.start(arrays, numbers)
