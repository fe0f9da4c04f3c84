"""Builds the loop that runs a program's steps. Each item keeps its own place in the table."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any

from caulk._ir.builder import Builder, local_variable, word
from caulk._ir.nodes import (
    Block,
    Constant,
    Global,
    If,
    Instruction,
    Loop,
    Parameter,
    Value,
    Variable,
    operands_of,
    walk,
)
from caulk._ir.rewrite import Copier
from caulk._ir.types import PAIR, Pointer
from caulk._lower.rolling.cells import Cell, cell_of, cells_behind, is_address, paths_in
from caulk._lower.rolling.program import MOST_SOURCES, Label, Operation, Program, Row
from caulk._lower.rolling.slots import Slots, assemble, from_words, to_words
from caulk._lower.rolling.table import look_up


class LoopBuilder:
    """`block` replaces the stretch, and `results` those of its values that are in `outside`.

    A local variable that several steps share lives in slots too. A block of code copies it in and out.
    """

    def __init__(self, program: Program, outside: set[Value]) -> None:
        self._builder = builder = Builder()
        self._program, self._slots = program, Slots(builder)
        self._rows = [step for step in program.steps if isinstance(step, Row)]
        self._blocks = [step for step in program.steps if not isinstance(step, Row)]
        self._in_slots = self._shared_variables(outside)
        self._copied: list[tuple[Block, Copier, Block]] = []

        loop = self._loop()
        with builder.inside([]) as after:
            copier = Copier(builder)
            self.results = {
                old: self._provide(new, copier) for old, new in program.copies.items() if old in outside
            }
            for cell in self._slots:
                if isinstance(cell.owner, Variable) and (cell.owner in outside or cell.owner.initializer):
                    builder.store(self._address(cell), self._slots.read(cell))
        made = self._save_results() | {row.destination.owner for row in self._rows}
        for cell in self._slots:
            if isinstance(cell.owner, Variable):
                if cell.owner in outside or cell.owner.initializer:
                    self._slots.write(cell, builder.load(self._address(cell)))
            elif cell.owner not in made:
                self._slots.write(cell, self._scalar(cell.owner, cell))
        builder.store(program.counter, word(0))
        self.block = [*builder.block, loop, *after]

    def _shared_variables(self, outside: set[Value]) -> set[Value]:
        users = Counter(
            owner for block in self._blocks for owner in {cell.owner for _, cell in _accesses(block)}
        )
        shared = {owner for owner, count in users.items() if count + (owner in outside) > 1}
        shared |= {cell.owner for row in self._rows for cell in (row.destination, *row.sources)}
        return shared - {self._program.counter}

    def _loop(self) -> Loop:
        builder, counter = self._builder, self._program.counter
        examples = {row.operation: row.origin for row in reversed(self._rows)}
        with builder.inside([]) as body:
            place = builder.load(counter)
            kind, destination, *sources = look_up(builder, self._table(list(examples)), place)
            builder.store(counter, builder.add(place, word(1)))
            cases = [self._copy(block) for block in self._blocks]
            if examples:
                with builder.inside([]) as tabled:
                    self._run_row(examples, kind, destination, sources)
            if examples and cases:
                is_row = builder.test("ULessThan", kind, len(examples))
                body.append(If(is_row, tabled, self._one_of(cases, kind, len(examples))))
            else:
                body += tabled if examples else self._one_of(cases, kind, 0)
        with builder.inside([]) as continuing:
            goes_on = builder.test("ULessThan", builder.load(counter), len(self._program.steps))
        return Loop(body, continuing, goes_on)

    def _table(self, operations: list[Operation]) -> list[tuple[int, ...]]:
        """For each step its kind, then the slots of its result and its operands. Slot 0 is the counter."""
        self._slots.number(Cell(self._program.counter))
        block_kinds = iter(range(len(operations), len(operations) + len(self._blocks)))
        table = []
        for step in self._program.steps:
            if isinstance(step, Row):
                fields = [
                    operations.index(step.operation),
                    *map(self._slots.number, (step.destination, *step.sources)),
                ]
            else:
                fields = [next(block_kinds)]
            table.append((*fields, *[0] * (2 + MOST_SOURCES - len(fields))))
        return table

    def _run_row(
        self, examples: dict[Operation, Instruction], kind: Value, destination: Value, sources: list[Value]
    ) -> None:
        builder, counter, result = self._builder, self._program.counter, local_variable(PAIR, "result")
        operands = [builder.load(self._slots.at(source)) for source in sources]
        cases = []
        for (op, type, operand_types, decorations), example in examples.items():
            builder.location = example.location
            with builder.inside([]) as case:
                given = (from_words(builder, *pair) for pair in zip(operands, operand_types, strict=False))
                value = (
                    builder.select(*given)
                    if op == "Select"
                    else builder.emit(op, type, *given, decorations=decorations)
                )
                builder.store(result, to_words(builder, value))
            cases.append(case)
        builder.block += self._one_of(cases, kind, 0)
        words = builder.load(result)
        builder.store(self._slots.at(destination), words)
        jumps = builder.test("IEqual", destination, 0)
        builder.store(counter, builder.select(jumps, builder.extract(words, 0), builder.load(counter)))

    def _one_of(self, cases: list[Block], kind: Value, first: int) -> Block:
        """A binary search, since Mesa turns a switch into a test for every case."""
        if len(cases) == 1:
            return cases[0]
        half = len(cases) // 2
        with self._builder.inside([]) as block:
            is_early = self._builder.test("ULessThan", kind, first + half)
        early, late = self._one_of(cases[:half], kind, first), self._one_of(cases[half:], kind, first + half)
        return [*block, If(is_early, early, late)]

    def _copy(self, block: Block) -> Block:
        builder, copier = self._builder, Copier(self._builder)
        accesses = [(op, cell) for op, cell in _accesses(block) if cell.owner in self._in_slots]
        with builder.inside([]) as copy:
            for cell in dict.fromkeys(cell for _, cell in accesses):
                builder.store(self._address(cell), self._slots.read(cell))
            for node in block:
                inner = dict.fromkeys(walk([node]))
                for operand in (
                    operand for each in inner for operand in operands_of(each) if operand not in inner
                ):
                    self._provide(operand, copier)
                copier.nodes([node])
            for cell in dict.fromkeys(cell for op, cell in accesses if op != "Load"):
                self._slots.write(cell, builder.load(self._address(cell)))
        self._copied.append((copy, copier, block))
        return copy

    def _save_results(self) -> set[Any]:
        """Has each block store those of its values that are read elsewhere, and gives all of them."""
        made: set[Any] = set()
        for copy, copier, block in self._copied:
            made.update(walk(block))
            with self._builder.inside(copy, detached=True):
                for node in (each for each in walk(block) if isinstance(each, Instruction)):
                    for cell in (Cell(node, path) for path in paths_in(node.type)):
                        if cell in self._slots:
                            self._slots.write(cell, self._scalar(copier.value(node), cell))
        return made

    def _provide(self, value: Any, copier: Copier) -> Any:
        """Makes an operand available to the code that `copier` is building."""
        if isinstance(value, Label):
            copier.values[value] = word(value.position)
        elif (
            value in copier.values
            or isinstance(value, Global)
            or not isinstance(value, Instruction | Parameter)
        ):
            pass
        elif is_address(value):
            copier.values[value] = copier.copy(
                value, tuple(self._provide(each, copier) for each in value.operands)
            )
        elif paths_in(value.type):
            copier.values[value] = assemble(
                self._builder, value.type, lambda path: self._read(cell_of(value, path), copier)
            )
        return copier.values.get(value, value)

    def _read(self, cell: Cell, copier: Copier) -> Value:
        if cell.owner in copier.values or isinstance(cell.owner, Constant):
            return self._scalar(copier.value(cell.owner), cell)
        return self._slots.read(cell)

    def _scalar(self, whole: Value, cell: Cell) -> Value:
        return (
            word(whole.position)
            if isinstance(whole, Label)
            else reduce(self._builder.extract, cell.path, whole)
        )

    def _address(self, cell: Cell) -> Value:
        return self._builder.access(cell.owner, *cell.path)


def _accesses(block: Block) -> Iterator[tuple[str, Cell]]:
    """Each cell of a local variable that the block may touch, with the opcode that does."""
    for node in walk(block):
        if isinstance(node, Instruction) and not is_address(node):
            pointers = (each for each in node.operands if isinstance(getattr(each, "type", None), Pointer))
            yield from ((node.op, cell) for pointer in pointers for cell in cells_behind(pointer))
