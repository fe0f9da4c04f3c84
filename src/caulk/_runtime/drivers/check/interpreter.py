"""Runs a module for a batch of work items, all in step. A branch or loop masks off those that skip it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from caulk._errors import KernelError, Location, UnsupportedError
from caulk._ir import opcodes
from caulk._ir.nodes import Block, Constant, Function, Global, If, Instruction, Loop, Value, Variable, walk
from caulk._ir.opcodes import opcode
from caulk._ir.types import Vector, natural_size
from caulk._lang.reports import Report
from caulk._runtime.drivers.check.arithmetic import OPERATIONS, constant_values
from caulk._runtime.drivers.check.atomics import apply_atomic
from caulk._runtime.drivers.check.hazards import Hazards
from caulk._runtime.drivers.check.items import Active, Batch, Values, union
from caulk._runtime.drivers.check.memory import Buffer, Place, padded, unwritten_bytes
from caulk._runtime.drivers.check.program import Program, binding_of
from caulk._runtime.drivers.check.subgroups import across_subgroups
from caulk._runtime.drivers.reports import also_in, fault_error, name_items

_TRIPS_BETWEEN_PROGRESS_CHECKS = 256
_START = np.zeros(1, np.int64)


@dataclass
class _Exits:
    """The items that have left the current trip of a loop."""

    broken: Active | None = None
    continued: Active | None = None


class Interpreter:
    """`watch` gives the launch's `Hazards`, and is told whether this batch holds the launch's first item."""

    def __init__(
        self,
        program: Program,
        batch: Batch,
        buffers: list[Buffer],
        scalars: bytes,
        watch: Callable[[bool], Hazards],
    ) -> None:
        self._program, self._batch, self._buffers, self._watch = program, batch, buffers, watch
        self._everyone = Active(np.ones(batch.size, np.bool_), batch.size)
        self._hazards: Hazards | None = None
        self._ids = np.atleast_2d(np.arange(batch.size))  # until the kernel says better
        self._loops: list[_Exits] = []
        self._result: Values | None = None
        self._changes = 0  # to memory
        self._values: dict[Any, Any] = dict(program.constants)
        self._registers: dict[Value, Values] = {}
        for variable in program.contents.variables:
            if variable not in program.registers:
                self._values[variable] = self._allocate(variable, scalars)
            elif variable.builtin:
                self._registers[variable] = batch.builtin(variable.builtin)
            elif variable.initializer:
                self._registers[variable] = self._values[variable.initializer]
        for each in reversed(program.contents.instructions):
            if isinstance(each, Global):  # the group's size is the only specialisation constant
                size = np.array([[batch.group_items], [1], [1]], np.uint32)
                self._values[each] = size if isinstance(each.type, Vector) else size[0]

    def run(self) -> None:
        with np.errstate(all="ignore"):
            self._block(self._program.function.body, self._everyone)

    def _allocate(self, variable: Variable, scalars: bytes) -> Place:
        storage, type, batch = variable.type.storage, variable.type.pointee, self._batch
        if (binding := binding_of(variable)) is not None:
            return Place(self._buffers[binding].data, _START, type)
        if storage == "PushConstant":
            return Place(np.frombuffer(scalars.ljust(padded(len(scalars))), np.uint8), _START, type)
        if storage == "Input" or variable.initializer:
            raise UnsupportedError(f"the check device cannot index the variable {variable.name}")
        owners = batch.group if storage == "Workgroup" else np.arange(batch.size)
        size = padded(natural_size(type))
        return Place(unwritten_bytes(size * (owners[-1] + 1)), owners * size, type)

    def _block(self, block: Block, active: Active | None) -> Active | None:
        """Gives the items that reach the end."""
        values = self._values
        for node in block:
            if active is None:
                break
            if isinstance(node, Instruction):
                operands = [values.get(each, each) for each in node.operands]
                if operation := OPERATIONS.get(node.op):
                    values[node] = operation(node.type, *operands)
                elif opcode(node.op).jumps:
                    self._jump(node.op, operands, active)
                    return None
                else:
                    values[node] = self._effect(node, operands, active)
            elif isinstance(node, If):
                yes, no = active.split(values[node.condition])
                after = self._block(node.then, yes), self._block(node.otherwise, no)
                active = active if after == (yes, no) else union(*after)
            elif isinstance(node, Loop):
                active = self._loop(node, active)
            else:
                raise UnsupportedError("the check device cannot run a switch")
        return active

    def _jump(self, op: str, operands: list[Values], active: Active) -> None:
        if op == "Break":
            self._loops[-1].broken = union(self._loops[-1].broken, active)
        elif op == "Continue":
            self._loops[-1].continued = union(self._loops[-1].continued, active)
        elif op == "ReturnValue":
            self._result = active.assign(operands[0], self._result)

    def _loop(self, loop: Loop, active: Active | None) -> Active | None:
        self._loops.append(exits := _Exits())
        for trip in count(1):
            if active is None:
                break
            is_watched = trip % _TRIPS_BETWEEN_PROGRESS_CHECKS == 0
            before = (active.count, self._changes), dict(self._registers) if is_watched else {}
            active = self._block(loop.body, active)
            active, exits.continued = self._block(loop.continuing, union(active, exits.continued)), None
            if active and loop.repeat_if:
                active, finished = active.split(self._values[loop.repeat_if])
                exits.broken = union(exits.broken, finished)
            if is_watched and active and before[0] == (active.count, self._changes):
                self._require_progress(loop, before[1], active)
        return self._loops.pop().broken

    def _require_progress(self, loop: Loop, before: dict[Value, Values], active: Active) -> None:
        def bits(values: Values | None) -> bytes | None:
            return None if values is None else active.select(values).tobytes()

        if all(bits(now) == bits(before.get(variable)) for variable, now in self._registers.items()):
            places = (node.location for node in walk(loop.body) if isinstance(node, Instruction))
            raise KernelError(
                f"this loop never ends for {self._name(active.items)}: each trip leaves everything as it was",
                location=next(filter(None, places), None),
                hint="An item cannot wait for its own group or a later one: a GPU need not run those.",
            )

    def _effect(self, node: Instruction, operands: list[Any], active: Active) -> Any:
        op = node.op
        if op == "Load":
            if isinstance(operands[0], Place):
                return operands[0].load()
            held = self._registers.get(operands[0])
            return constant_values(Constant(node.type, None)) if held is None else held
        if op == "Store":
            self._store(operands[0], operands[1], active)
        elif op in ("AccessChain", "InBoundsAccessChain"):
            place = operands[0]
            for index in operands[1:]:
                place = place.part(index)
            return place
        elif op == "FunctionCall":
            return self._call(operands[0], operands[1:], active)
        elif op.startswith("Check."):
            self._check(op, operands, active)
        elif opcode(op).atomic:
            given = operands[4:] if op == "AtomicCompareExchange" else operands[3:]
            old, has_changed = apply_atomic(op, operands[0], given, active)
            self._changes += has_changed
            return old
        elif op == "ControlBarrier":
            if operands[0][0] == opcodes.GROUP_SCOPE:
                self._barrier(int(operands[2][0]), node.location, active)
        elif op == "MemoryBarrier":
            if self._hazards:
                self._hazards.fence(active)
        else:
            return self._across_subgroups(node, operands[1:], active)
        return None

    def _across_subgroups(self, node: Instruction, operands: list[Any], active: Active) -> Any:
        if node.op.startswith(opcodes.SUBGROUP_PREFIX):
            result = across_subgroups(
                node.op.removeprefix(opcodes.SUBGROUP_PREFIX), operands, self._batch, active
            )
            if result is not None:
                return result
        raise UnsupportedError(f"the check device cannot run {node.op}", location=node.location)

    def _store(self, target: Place | Variable, values: Values, active: Active) -> None:
        if isinstance(target, Place):
            target.store(values, active)
            self._changes += 1
        else:
            self._registers[target] = active.assign(values, self._registers.get(target))

    def _call(self, function: Function, arguments: list[Any], active: Active) -> Values | None:
        self._values.update(zip(function.parameters, arguments, strict=True))
        outer, self._result = self._result, None
        self._block(function.body, active)
        result, self._result = self._result, outer
        return result

    def _check(self, op: str, operands: list[Any], active: Active) -> None:
        if op == "Check.Access":
            assert self._hazards, "a kernel says who its items are before they touch memory"
            self._hazards.access(operands[0], operands[1], operands[2:], active)
        elif op == "Check.Report":
            self._report(operands[0], operands[1:], active)
        else:
            self._ids = np.stack(list(map(self._everyone.select, operands)))
            self._hazards = self._watch(not self._ids[:, 0].any())
            self._hazards.begin(self._batch, self._ids, self._program.usages, self._buffers)

    def _report(self, report: Report, words: list[Values], active: Active) -> None:
        rows = np.array(list(map(active.select, words))).reshape(len(words), active.count).T.tolist()
        if not report.is_fault:
            print("".join(map(report.text, rows)), end="", flush=True)
            return
        raise fault_error(report, rows[0], also_in(list(map(report.item, rows[1:]))))

    def _barrier(self, semantics: int, location: Location | None, active: Active) -> None:
        batch = self._batch
        arrived = active.mask.reshape(batch.groups, batch.group_items)
        some = np.asarray(arrived.any(axis=1))
        if not active.is_everyone and (torn := some & ~arrived.all(axis=1)).any():
            members = np.flatnonzero(batch.group == torn.argmax())
            here, absent = (self._name(members[active.mask[members] == side]) for side in (True, False))
            raise KernelError(
                f"this barrier is reached by {here}, but not by {absent} of the same group",
                location=location,
                hint="All must reach the same barrier, equally often. Move it out of the branch or loop, "
                "and do not return before it.",
            )
        if self._hazards:
            self._hazards.barrier(some, semantics)

    def _name(self, items: Values) -> str:
        return name_items(list(map(tuple, self._ids[:, items].T.tolist())))
