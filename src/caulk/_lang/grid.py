"""Where a work item is in its launch.

Hardware groups are always one-dimensional, which gives every driver the same subgroups. A launch may take
several dispatches, so the host passes `grid = (size, first group, group size)`, each with a number an axis.
"""

from dataclasses import dataclass
from math import prod

from caulk._ir.builder import NO_WRAP, Builder, word
from caulk._ir.nodes import Instruction, Value, Variable
from caulk._ir.types import U32, Pointer, Type, Vector
from caulk._lang.dtypes import INT32
from caulk._lang.host import HostProgram

SIZE_RANGE = (0, 2**31 - 1)


@dataclass(frozen=True)
class Geometry:
    group: tuple[int, ...]
    # Whether this variant runs the smaller groups at the end of a launch, whose size each dispatch gives.
    # Only cooperative kernels have one. In others, the surplus items of a full group return at once.
    edge: bool = False
    is_open: bool = False  # whether a kernel with tiles is only to say what group would suit it


class Grid:
    """Builds ids in the kernel's prologue, where every later instruction can see them."""

    def __init__(self, prologue: Builder, host: HostProgram, geometry: Geometry) -> None:
        self.geometry = geometry
        self.rank = len(geometry.group)
        self.prologue = prologue
        self._host = host
        self._builtins: dict[str, Value] = {}
        self._group_sizes: dict[int, Instruction] = {}

    def builtin(self, name: str, type: Type = U32) -> Value:
        if name not in self._builtins:
            variable = Variable(Pointer("Input", type), name, (("BuiltIn", name),))
            self._builtins[name] = self.prologue.load(variable)
        return self._builtins[name]

    def local_index(self) -> Value:
        return self.prologue.extract(self.builtin("LocalInvocationId", Vector(U32, 3)), 0)

    def local_id(self, axis: int) -> Value:
        if self.geometry.group[axis] == 1:
            return word(0)
        index = self.local_index()
        for faster in range(self.rank - 1, axis, -1):
            index = self.prologue.apply("UDiv", index, self._dispatched_size(faster))
        is_slowest = prod(self.geometry.group[:axis]) == 1
        return index if is_slowest else self.prologue.apply("UMod", index, self._dispatched_size(axis))

    def group_id(self, axis: int) -> Value:
        in_dispatch = self.prologue.extract(self.builtin("WorkgroupId", Vector(U32, 3)), self.rank - 1 - axis)
        return self.prologue.add(in_dispatch, self._from_host(1, axis), NO_WRAP)

    def global_id(self, axis: int) -> Value:
        return self.prologue.add(self._group_start(axis), self.local_id(axis), NO_WRAP)

    def global_size(self, axis: int) -> Value:
        return self._from_host(0, axis)

    def group_size(self, axis: int) -> Value:
        """Its meaning depends on whether the kernel proves cooperative, so `finish` defines it."""
        if axis not in self._group_sizes:
            self._group_sizes[axis] = self.prologue.append("CopyObject", U32, (self._dispatched_size(axis),))
        return self._group_sizes[axis]

    def finish(self, cooperative: bool) -> None:
        if cooperative:
            return
        builder = self.prologue
        for axis, placeholder in self._group_sizes.items():
            left = builder.apply("ISub", self.global_size(axis), self._group_start(axis))
            full = self._dispatched_size(axis)
            placeholder.operands = (builder.select(builder.test("ULessThan", left, full), left, full),)
            builder.block.remove(placeholder)
            builder.block.append(placeholder)
        for axis, items in enumerate(self.geometry.group):
            if items > 1:
                with builder.when(self._is_surplus(axis)):
                    builder.effect("Return")

    def _is_surplus(self, axis: int) -> Value:
        return self.prologue.test("UGreaterThanEqual", self.global_id(axis), self.global_size(axis))

    def _group_start(self, axis: int) -> Value:
        return self.prologue.multiply(self.group_id(axis), word(self.geometry.group[axis]), NO_WRAP)

    def _dispatched_size(self, axis: int) -> Value:
        items = self.geometry.group[axis]
        return self._from_host(2, axis) if self.geometry.edge and items > 1 else word(items)

    def _from_host(self, part: int, axis: int) -> Value:
        return self._host.on_device(
            self._host.compute(f"grid[{part}][{axis}]", always_within=SIZE_RANGE), INT32
        )
