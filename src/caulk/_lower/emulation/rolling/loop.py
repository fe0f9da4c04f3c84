"""Builds the loop that runs a program's steps. Each item keeps its own place in the table."""

from collections import Counter
from itertools import count

from caulk._ir.builder import Builder, local_variable, word
from caulk._ir.nodes import Block, If, Loop, Value, Variable
from caulk._ir.types import PAIR
from caulk._lower.emulation.rolling.blocks import BlockCopy, accesses, scalar_in
from caulk._lower.emulation.rolling.cells import Cell
from caulk._lower.emulation.rolling.program import MOST_SOURCES, Program, Row
from caulk._lower.emulation.rolling.slots import Slots, from_words, to_words
from caulk._lower.emulation.rolling.table import look_up


class LoopBuilder:
    """`code` replaces the stretch, and `results` the values `needed` after it.

    `outside` has the variables that other code mentions.
    """

    def __init__(self, program: Program, needed: list[Value], outside: set[Value]) -> None:
        self._builder = builder = Builder()
        self._program, self._outside, self._slots = program, outside, Slots(builder)
        self._rows = [step for step in program.steps if isinstance(step, Row)]
        self._examples = {row.operation: row.origin for row in self._rows}
        self._blocks = [
            (step, BlockCopy(builder, self._slots)) for step in program.steps if not isinstance(step, Row)
        ]

        loop = self._loop()
        with builder.inside([]) as after:
            self.results = list(map(BlockCopy(builder, self._slots).provide, needed))
            for cell in filter(self._outlives_loop, self._slots):
                self._slots.restore(cell)
        for _, copy in self._blocks:
            copy.save_results()
        self._fill_slots()
        builder.store(program.counter, word(0))
        self.code = [*builder.block, loop, *after]

    def _outlives_loop(self, cell: Cell) -> bool:
        return isinstance(cell.owner, Variable) and (
            cell.owner in self._outside or bool(cell.owner.initializer)
        )

    def _fill_slots(self) -> None:
        """With constants, and with what earlier code made."""
        made = {row.destination.owner for row in self._rows}.union(*(copy.made for _, copy in self._blocks))
        for cell in self._slots:
            if self._outlives_loop(cell):
                self._slots.save(cell)
            elif not (isinstance(cell.owner, Variable) or cell.owner in made):
                self._slots.write(cell, scalar_in(self._builder, *cell))

    def _shared_variables(self) -> set[Value]:
        users = Counter(self._outside)
        for block, _ in self._blocks:
            users.update({cell.owner for _, cell in accesses(block)})
        tabled = {cell.owner for row in self._rows for cell in (row.destination, *row.sources)}
        return (tabled | {variable for variable in users if users[variable] > 1}) - {self._program.counter}

    def _loop(self) -> Loop:
        builder, counter, shared = self._builder, self._program.counter, self._shared_variables()
        with builder.inside([]) as body:
            place = builder.load(counter)
            kind, destination, *sources = look_up(builder, self._table(), place)
            builder.store(counter, builder.add(place, word(1)))
            for block, copy in self._blocks:
                copy.fill(block, shared)
            first, codes = len(self._examples), [copy.code for _, copy in self._blocks]
            tabled = self._row_code(kind, destination, sources) if self._rows else []
            body.append(If(builder.test("ULessThan", kind, first), tabled, self._one_of(codes, kind, first)))
        with builder.inside([]) as continuing:
            goes_on = builder.test("ULessThan", builder.load(counter), len(self._program.steps))
        return Loop(body, continuing, goes_on)

    def _table(self) -> list[tuple[int, ...]]:
        """For each step its kind, then the slots of its result and its operands. Slot 0 is the counter."""
        self._slots.number(Cell(self._program.counter))
        kinds = count()
        row_kinds = {operation: next(kinds) for operation in self._examples}
        table = []
        for step in self._program.steps:
            if isinstance(step, Row):
                fields = [
                    row_kinds[step.operation],
                    *map(self._slots.number, (step.destination, *step.sources)),
                ]
            else:
                fields = [next(kinds)]
            table.append((*fields, *[0] * (2 + MOST_SOURCES - len(fields))))
        return table

    def _row_code(self, kind: Value, destination: Value, sources: list[Value]) -> Block:
        builder, counter, result = self._builder, self._program.counter, local_variable(PAIR, "result")
        with builder.inside([]) as code:
            operands = [builder.load(self._slots.at(source)) for source in sources]
            cases: list[Block] = []
            for (op, type, operand_types, decorations), example in self._examples.items():
                builder.location = example.location
                with builder.inside([]) as case:
                    given = [
                        from_words(builder, *pair) for pair in zip(operands, operand_types, strict=False)
                    ]
                    if op == "Select":
                        value = builder.select(*given)
                    else:
                        value = builder.emit(op, type, *given, decorations=decorations)
                    builder.store(result, to_words(builder, value))
                cases.append(case)
            code += self._one_of(cases, kind, 0)
            words = builder.load(result)
            builder.store(self._slots.at(destination), words)
            jumps = builder.test("IEqual", destination, 0)
            builder.store(counter, builder.select(jumps, builder.extract(words, 0), builder.load(counter)))
        return code

    def _one_of(self, cases: list[Block], kind: Value, first: int) -> Block:
        """A binary search, since Mesa turns a switch into a test for every case."""
        if len(cases) <= 1:
            return cases[0] if cases else []
        half = len(cases) // 2
        with self._builder.inside([]) as block:
            is_early = self._builder.test("ULessThan", kind, first + half)
        early, late = self._one_of(cases[:half], kind, first), self._one_of(cases[half:], kind, first + half)
        return [*block, If(is_early, early, late)]
