"""Copies the steps that keep their own code, so that they take and leave their values in slots."""

from collections.abc import Container, Iterator
from typing import Any

from caulk._ir.builder import Builder, word
from caulk._ir.nodes import Block, Constant, Global, Instruction, Parameter, Value, mentioned_in, walk
from caulk._ir.rewrite import Copier
from caulk._ir.types import Pointer
from caulk._lower.emulation.rolling.cells import Cell, Path, cell_of, cells_behind, is_address, paths_in
from caulk._lower.emulation.rolling.program import Label
from caulk._lower.emulation.rolling.slots import Slots, assemble


class BlockCopy(Copier):
    def __init__(self, builder: Builder, slots: Slots) -> None:
        super().__init__(builder)
        self._slots = slots
        self.code: Block = []
        self.made: list[Instruction] = []

    def fill(self, block: Block, shared: Container[Value]) -> None:
        """A variable that is `shared` with other steps is copied from its slots and back."""
        touched = [(op, cell) for op, cell in accesses(block) if cell.owner in shared]
        with self.builder.inside(self.code):
            for cell in dict.fromkeys(cell for _, cell in touched):
                self._slots.restore(cell)
            for node in block:
                inner = dict.fromkeys(walk([node]))
                for operand in mentioned_in([node]):
                    if operand not in inner:
                        self.provide(operand)
                self.nodes([node])
                self.made += (each for each in inner if isinstance(each, Instruction))
            for cell in dict.fromkeys(cell for op, cell in touched if op != "Load"):
                self._slots.save(cell)

    def save_results(self) -> None:
        """Once every reader has been built, the values that have slots are those that some step needs."""
        cells = (Cell(each, path) for each in self.made for path in paths_in(each.type))
        with self.builder.inside(self.code, detached=True):
            for cell in filter(self._slots.__contains__, cells):
                self._slots.write(cell, scalar_in(self.builder, self.value(cell.owner), cell.path))

    def provide(self, value: Any) -> Any:
        """What stands for a value from elsewhere."""
        if value in self.values or isinstance(value, Global):
            return self.value(value)
        if isinstance(value, Label):
            self.values[value] = word(value.position)
        elif is_address(value):
            self.values[value] = self.copy(value, tuple(map(self.provide, value.operands)))
        elif isinstance(value, Instruction | Parameter) and paths_in(value.type):
            self.values[value] = assemble(self.builder, value.type, lambda at: self._read(cell_of(value, at)))
        return self.value(value)

    def _read(self, cell: Cell) -> Value:
        if cell.owner in self.values or isinstance(cell.owner, Constant):
            return scalar_in(self.builder, self.value(cell.owner), cell.path)
        return self._slots.read(cell)


def scalar_in(builder: Builder, whole: Value, path: Path) -> Value:
    return word(whole.position) if isinstance(whole, Label) else builder.extract(whole, *path)


def accesses(block: Block) -> Iterator[tuple[str, Cell]]:
    """Each cell of a local variable that the block may touch, with the opcode that does."""
    for node in walk(block):
        if isinstance(node, Instruction) and not is_address(node):
            pointers = (each for each in node.operands if isinstance(getattr(each, "type", None), Pointer))
            yield from ((node.op, cell) for pointer in pointers for cell in cells_behind(pointer))
