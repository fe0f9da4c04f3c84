"""Carries values out of the regions that define them, in a function whose dominance the importer changed."""

from collections.abc import Container
from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir.nodes import Block, If, Instruction, Loop, Value, blocks_of
from caulk._ir.opcodes import opcode
from caulk._ir.types import Opaque, Pointer
from caulk._spirv.slots import Slot

_HANDLES = {"TypeImage", "TypeSampler", "TypeSampledImage", "TypeAccelerationStructureKHR"}


def carry_escaping_values(body: Block, version: tuple[int, int], repeatable: Container[Value] = ()) -> None:
    """Works in place. Afterwards every value is used only inside the region that defines it.

    One that is `repeatable` is worked out again, where the rest pass through variables.
    """
    carrier = _Carrier(version, repeatable)
    carrier.reload(body)
    carrier.save(body)


class _Carrier:
    def __init__(self, version: tuple[int, int], repeatable: Container[Value]) -> None:
        self._version, self._repeatable = version, repeatable
        self._visible: dict[Value, None] = {}
        self._slots: dict[Value, Slot] = {}

    def reload(self, block: Block, last_use: Value | None = None) -> Any:
        """Replaces each use of a value that is out of scope, and returns what stands for `last_use`."""
        nodes, outer_count = block[:], len(self._visible)
        block.clear()
        for node in nodes:
            if isinstance(node, Instruction):
                node.operands = tuple(self._in_scope(block, operand) for operand in node.operands)
                self._visible[node] = None
            elif isinstance(node, Loop):
                self.reload(node.body)
                node.repeat_if = self.reload(node.continuing, node.repeat_if)
            else:
                if isinstance(node, If):
                    node.condition = self._in_scope(block, node.condition)
                else:
                    node.selector = self._in_scope(block, node.selector)
                for inner in blocks_of(node):
                    self.reload(inner)
            block.append(node)
        last_use = self._in_scope(block, last_use)
        while len(self._visible) > outer_count:
            self._visible.popitem()
        return last_use

    def save(self, block: Block) -> None:
        nodes = block[:]
        block.clear()
        for node in nodes:
            block.append(node)
            if not isinstance(node, Instruction):
                for inner in blocks_of(node):
                    self.save(inner)
            elif node in self._slots:
                self._slots[node].store(block, node)

    def _in_scope(self, block: Block, value: Any) -> Any:
        if type(value) is not Instruction or value in self._visible:
            return value
        is_handle = isinstance(value.type, Opaque) and value.type.op in _HANDLES
        is_logical = isinstance(value.type, Pointer) and value.type.storage != "PhysicalStorageBuffer"
        is_derived = opcode(value.op).derives or (is_handle and value.op == "Load")
        if value in self._repeatable or ((is_handle or is_logical) and is_derived):  # no variable holds those
            operands = tuple(self._in_scope(block, operand) for operand in value.operands)
            block.append(Instruction(value.op, value.type, operands, value.decorations))
            return block[-1]
        if is_handle:
            raise UnsupportedError(
                f"the result of an Op{value.op} crosses branches that join before their merge"
            )
        if value not in self._slots:
            self._slots[value] = Slot(value.type, self._version)
        return self._slots[value].load(block)
