"""Where cells live between steps: in one indexed array, which keeps them out of the GPU's registers."""

from collections.abc import Callable, Iterator

from caulk._ir.builder import Builder, local_variable, word
from caulk._ir.nodes import Value, Variable
from caulk._ir.types import BOOL, PAIR, U32, Array, Pointer, Sequence, Struct, Type, part_of, width_of
from caulk._lower.emulation.memory import part_count
from caulk._lower.emulation.rolling.cells import Cell, Path, fits_slot


class Slots:
    """A cell gets its place when first mentioned. One of under 32 bits has a variable instead."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._array = local_variable(Array(PAIR, 1), "slots")
        self._numbers: dict[Cell, int] = {}
        self._narrow: dict[Cell, Variable] = {}

    def __contains__(self, cell: Cell) -> bool:
        return cell in self._numbers or cell in self._narrow

    def __iter__(self) -> Iterator[Cell]:
        return iter([*self._numbers, *self._narrow])

    def number(self, cell: Cell) -> int:
        if cell not in self._numbers:
            self._numbers[cell] = len(self._numbers)
            self._array.type = Pointer("Function", Array(PAIR, len(self._numbers)))
        return self._numbers[cell]

    def at(self, number: Value | int) -> Value:
        return self._builder.access(self._array, number)

    def read(self, cell: Cell) -> Value:
        if fits_slot(cell.type):
            return from_words(self._builder, self._builder.load(self.at(self.number(cell))), cell.type)
        return self._builder.load(self._narrow.setdefault(cell, local_variable(cell.type)))

    def write(self, cell: Cell, value: Value) -> None:
        if fits_slot(cell.type):
            self._builder.store(self.at(self.number(cell)), to_words(self._builder, value))
        else:
            self._builder.store(self._narrow.setdefault(cell, local_variable(cell.type)), value)

    def save(self, cell: Cell) -> None:
        """Copies from the variable that owns the cell, as `restore` does to it."""
        self.write(cell, self._builder.load(self._builder.access(cell.owner, *cell.path)))

    def restore(self, cell: Cell) -> None:
        self._builder.store(self._builder.access(cell.owner, *cell.path), self.read(cell))


def to_words(builder: Builder, value: Value) -> Value:
    if value.type is PAIR or width_of(value.type) == 64:
        return builder.bitcast(value, PAIR)
    low = builder.select(value, word(1), 0) if value.type is BOOL else builder.bitcast(value, U32)
    return builder.construct(PAIR, low, word(0))


def from_words(builder: Builder, words: Value, type: Type) -> Value:
    if type is PAIR or width_of(type) == 64:
        return builder.bitcast(words, type)
    low = builder.extract(words, 0)
    return builder.test("INotEqual", low, 0) if type is BOOL else builder.bitcast(low, type)


def assemble(builder: Builder, type: Type, scalar_at: Callable[[Path], Value], path: Path = ()) -> Value:
    if not isinstance(type, Sequence | Struct):
        return scalar_at(path)
    parts = (assemble(builder, part_of(type, at), scalar_at, (*path, at)) for at in range(part_count(type)))
    return builder.construct(type, *parts)
