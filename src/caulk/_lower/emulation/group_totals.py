"""Gathers a group's float additions in shared memory, where the buffer's atomics would be emulated.

Emulated additions to a busy cell cost about four atomics each. So a group keeps a direct-mapped table
of cells and their totals, and adds those to the buffer at its end, neighbouring items taking neighbouring
cells. Nothing can notice the delay, because the kernel does nothing else with that buffer.
"""

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any

from caulk._ir import opcodes
from caulk._ir.builder import local_variable, word
from caulk._ir.contents import Contents
from caulk._ir.nodes import (
    FALSE,
    TRUE,
    Block,
    Constant,
    Function,
    Instruction,
    Loop,
    Module,
    Value,
    Variable,
    blocks_of,
    root_of,
)
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import BOOL, F32, U32, VOID, Array, Pointer, decoration, natural_size
from caulk._target import Target

_SLOTS = 256
_COLUMNS = ("cells", U32), ("totals", F32)
_FEWEST_ITEMS = 32
_FREE = word(-1)
_NOTHING = Constant(F32, 1 << 31)  # -0.0, which changes no sum
_IN_GROUP = word(opcodes.GROUP_SCOPE), word(opcodes.RELAXED)


def buffers_to_total(module: Module, contents: Contents, target: Target) -> list[Variable]:
    """Only a large GPU has both fast shared memory and enough items in flight for this to pay."""
    (items, *_) = decoration(module.entry_points[0].modes, "LocalSize") or (0,)
    if (
        not (target._policy.has_fast_shared_memory and target._policy.has_many_processors)
        or items < _FEWEST_ITEMS
    ):
        return []
    operands = {each for user in contents.instructions for each in user.operands}
    only_adds: dict[Any, bool] = defaultdict(lambda: True)  # by binding
    for user in contents.instructions:
        if user.op == "ControlBarrier":
            return []
        is_add = user.op == "AtomicFAddEXT" and user.type is F32 and user not in operands
        for root in (root_of(each) for each in user.operands if isinstance(each, Value)):
            if isinstance(root, Variable) and user.op != "AccessChain":
                only_adds[decoration(root.decorations, "Binding")] &= is_add
    taken = sum(natural_size(each.type.pointee) for each in contents.variables_in("Workgroup"))
    bound = contents.variables_in("StorageBuffer")
    buffers = [each for each in bound if only_adds.get(decoration(each.decorations, "Binding"))]
    return buffers[: max(target.limits.shared_bytes - taken, 0) // (8 * _SLOTS)]


class GroupTotals(Rewriter):
    def __init__(self, buffers: list[Variable]) -> None:
        super().__init__()
        self._tables: dict[Value, list[Variable]] = {
            buffer: [Variable(Pointer("Workgroup", Array(type, _SLOTS)), name) for name, type in _COLUMNS]
            for buffer in buffers
        }

    def run(self, module: Module, contents: Contents) -> Module:
        module = super().run(module, contents)
        (entry,) = module.entry_points
        (items, *_) = decoration(entry.modes, "LocalSize") or ()
        self._surround(entry.function, items)
        return module

    def instruction(self, old: Instruction) -> Any:
        if old.op != "AtomicFAddEXT" or (buffer := root_of(old.operands[0])) not in self._tables:
            return self.copy(old)
        builder, (cells, totals) = self.builder, self._tables[buffer]
        pointer, *_, value = self.operands(old.operands)
        cell = pointer.operands[-1]
        slot = builder.apply("BitwiseAnd", cell, _SLOTS - 1)
        owner = builder.emit(
            "AtomicCompareExchange", U32, builder.access(cells, slot), *_IN_GROUP, _IN_GROUP[1], cell, _FREE
        )
        is_ours = builder.apply("LogicalOr", *(builder.test("IEqual", owner, each) for each in (cell, _FREE)))
        with builder.when(is_ours):
            builder.emit(old.op, F32, builder.access(totals, slot), *_IN_GROUP, value)
        with builder.otherwise():
            self.copy(old)
        return None

    def _surround(self, kernel: Function, items: int) -> None:
        builder, body, returned = self.builder, kernel.body, local_variable(BOOL, "returned")
        with builder.inside([], detached=True) as kernel.body:
            with self._each_slot(items) as slot:
                for cells, totals in self._tables.values():
                    builder.store(builder.access(cells, slot), _FREE)
                    builder.store(builder.access(totals, slot), _NOTHING)
            self._barrier()
            builder.store(returned, FALSE)
            if not opcodes.ends_in_jump(body):
                body.append(Instruction("Return", VOID, ()))
            self._break_for_returns(body, returned)
            builder.block.append(Loop(body))
            self._barrier()
            with self._each_slot(items) as slot:
                for buffer, (cells, totals) in self._tables.items():
                    cell, total = (builder.load(builder.access(each, slot)) for each in (cells, totals))
                    with builder.when(builder.test("INotEqual", cell, _FREE)):
                        pointer = builder.access(self.value(buffer), 0, cell)
                        builder.emit(
                            "AtomicFAddEXT", F32, pointer, word(opcodes.DEVICE_SCOPE), _IN_GROUP[1], total
                        )

    def _break_for_returns(self, block: Block, returned: Variable) -> bool:
        """Every item must reach the last barrier, so it leaves each loop instead. Gives whether any may."""
        builder, nodes, found = self.builder, list(block), False
        block.clear()
        with builder.inside(block, detached=True):
            for node in nodes:
                if isinstance(node, Instruction) and node.op == "Return":
                    builder.store(returned, TRUE)
                    builder.effect("Break")
                    return True
                block.append(node)
                inner = () if isinstance(node, Instruction) else blocks_of(node)
                returns = sum(self._break_for_returns(each, returned) for each in inner) > 0
                if returns and isinstance(node, Loop):
                    builder.break_if(builder.load(returned))
                found |= returns
        return found

    def _barrier(self) -> None:
        scope, semantics = word(opcodes.GROUP_SCOPE), word(opcodes.ACQUIRE_RELEASE | opcodes.SHARED_MEMORY)
        self.builder.effect("ControlBarrier", scope, scope, semantics)

    def _each_slot(self, items: int) -> AbstractContextManager[Value]:
        first = self.coordinate("LocalInvocationId")
        return self.builder.counting("slot", first, word(_SLOTS), "IAdd", items)
