"""Expressions over a grid of rows and columns, which `fused_loops` and the matrix product evaluate.

An expression is a compile-time list of steps, each of which may use earlier ones. It holds no sizes: those
are among the `Operands`, so a new shape needs no new kernel. An item works on several `Cells` of one row at
once, so a step's value is a tuple: a number for each cell, or a single number that serves them all.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._kernels.arithmetic import replaced
from caulk._lang.builtins.faults import fault
from caulk._lang.builtins.memory import as_flat, as_vectors, vector
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Number

LANES = 4  # the neighbouring elements that one instruction loads or stores
_GATHER_FAULT = "an index is out of range for the axis that it gathers along"


class Operands(NamedTuple):
    arrays: tuple[Any, ...]
    numbers: tuple[Any, ...]
    columns: Number


class Cells(NamedTuple):
    """Runs of `lanes` neighbouring columns. A run that is not `live` may be read, but has no effect."""

    row: Number
    starts: tuple[Number, ...]
    lanes: int
    live: tuple[Number, ...] = (True,)


class Term(NamedTuple):
    """(coordinate // divisor % modulus) * stride. The three are places in `Operands.numbers`, or None."""

    coordinate: str  # "row", "column", or "flat" for row * columns + column
    divisor: int | None
    modulus: int | None
    stride: int | None

    @func
    def evaluate(self, operands: Operands, row: Number, column: Number) -> Number:
        if self.coordinate == "flat":
            position = row * operands.columns + column
        else:
            position = row if self.coordinate == "row" else column
        if self.divisor is not None:
            position = int32(uint32(position) // operands.numbers[self.divisor])
        if self.modulus is not None:
            position = int32(uint32(position) % operands.numbers[self.modulus])
        return position if self.stride is None else position * operands.numbers[self.stride]


@dataclass(frozen=True)
class Place:
    """Where each cell lies in an array."""

    terms: tuple[Term, ...]
    has_vectors: bool = False  # whether each aligned run of `LANES` columns is an aligned vector

    @property
    def varies_along_row(self) -> bool:
        return any(term.coordinate != "row" for term in self.terms)

    @func
    def position(self, operands: Operands, row: Number, column: Number) -> Number:
        return sum((term.evaluate(operands, row, int32(column)) for term in self.terms), int32(0))

    @func
    def positions(self, operands: Operands, cells: Cells) -> Any:
        if not self.varies_along_row:
            return (self.position(operands, cells.row, 0),)
        return tuple(
            self.position(operands, cells.row, start + lane)
            for start in cells.starts
            for lane in range(cells.lanes)
        )

    @func
    def vector_at(self, operands: Operands, cells: Cells, start: Number) -> Number:
        return int32(uint32(self.position(operands, cells.row, start)) // cells.lanes)


def spread(values: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    return values * count if len(values) == 1 else values


def _together(*values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operands of each cell in turn."""
    count = max(map(len, values))
    return tuple(zip(*(spread(each, count) for each in values), strict=True))


@dataclass(frozen=True)
class Step:
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class Position(Step):
    """The position that a load would read, plus the number at `first`."""

    place: Place
    first: int

    @func
    def evaluate(self, inputs: Any, operands: Operands, cells: Cells) -> Any:
        return tuple(each + operands.numbers[self.first] for each in self.place.positions(operands, cells))


@dataclass(frozen=True)
class Load(Step):
    array: int
    place: Place

    @func
    def evaluate(self, inputs: Any, operands: Operands, cells: Cells) -> Any:
        array = as_flat(operands.arrays[self.array])
        if cells.lanes == 1 or not self.place.has_vectors:
            return tuple(array[position] for position in self.place.positions(operands, cells))
        vectors = as_vectors(array, array.dtype, cells.lanes)
        return tuple(
            value for start in cells.starts for value in vectors[self.place.vector_at(operands, cells, start)]
        )


@dataclass(frozen=True)
class Store(Step):
    array: int
    place: Place
    is_per_row: bool

    @func
    def write(self, inputs: Any, operands: Operands, cells: Cells) -> None:
        array, place, lanes, values = as_flat(operands.arrays[self.array]), self.place, cells.lanes, inputs[0]
        if self.is_per_row:
            if cells.live[0] & (cells.starts[0] == 0):
                array[place.position(operands, cells.row, 0)] = values[0]
            return
        values = spread(values, len(cells.starts) * lanes)
        for run, start in enumerate(cells.starts):
            if cells.live[run]:
                if lanes > 1 and place.has_vectors:
                    whole = vector(*values[run * lanes : (run + 1) * lanes])
                    as_vectors(array, array.dtype, lanes)[place.vector_at(operands, cells, start)] = whole
                else:
                    for lane in unrolled(lanes):
                        array[place.position(operands, cells.row, start + lane)] = values[run * lanes + lane]


@dataclass(frozen=True)
class Scatter(Store):
    """A store that moves along one more axis by its second input. An index out of range stores nothing."""

    size: int
    stride: int

    @func
    def write(self, inputs: Any, operands: Operands, cells: Cells) -> None:
        array, size = as_flat(operands.arrays[self.array]), operands.numbers[self.size]
        for start, value, index in _together(self.place.positions(operands, cells), *inputs):
            if (index >= -size) & (index < size):
                move = int32(index) + size if index < 0 else int32(index)
                array[start + move * operands.numbers[self.stride]] = value
            else:
                fault("an index is out of range for the axis that it stores along")


@func
def checked_index(index: Number, size: Number, message: str = _GATHER_FAULT) -> Number:
    """An index that counts from the end if it is negative. One out of range is a fault, and gives 0."""
    inside = (index >= -size) & (index < size)
    if not inside:
        fault(message)
    return (int32(index) + size if index < 0 else int32(index)) if inside else int32(0)


@dataclass(frozen=True)
class Gather(Step):
    """A load that moves along one more axis by its input."""

    array: int
    place: Place
    size: int
    stride: int

    @func
    def evaluate(self, inputs: Any, operands: Operands, cells: Cells) -> Any:
        size, stride = operands.numbers[self.size], operands.numbers[self.stride]
        # Where a run is not live its index may come from padding, and must not be a fault.
        indexes = (
            index if cells.live[at // cells.lanes] else index.dtype(0) for at, index in enumerate(inputs[0])
        )
        moves = tuple(checked_index(index, size) * stride for index in indexes)
        pairs = _together(self.place.positions(operands, cells), moves)
        return tuple(as_flat(operands.arrays[self.array])[start + move] for start, move in pairs)


@dataclass(frozen=True)
class Scalar(Step):
    number: int

    @func
    def evaluate(self, inputs: Any, operands: Operands, cells: Cells) -> Any:
        return (operands.numbers[self.number],)


@dataclass(frozen=True)
class Apply(Step):
    function: Any
    dtype: Any

    @func
    def evaluate(self, inputs: Any, operands: Operands, cells: Cells) -> Any:
        return tuple(self.dtype(self.function(*each)) for each in _together(*inputs))


@dataclass(frozen=True)
class Reduce(Step):
    """Combines its first input along a row or a column, starting from its second. Kernels work these out."""

    combine: Any


@dataclass(frozen=True)
class Product(Step):
    """The element of a matrix product, where the expression is its epilogue."""

    dtype: Any


@dataclass(frozen=True)
class Expression:
    """The last step is the result, for a kernel that stores one by itself."""

    steps: tuple[Step, ...]
    stores: tuple[Store, ...] = ()
    per_row: tuple[int, ...] = ()  # steps that are the same for a whole row
    has_whole_runs: bool = False  # whether the columns are a multiple of `LANES`

    @property
    def nothing_known(self) -> tuple[None, ...]:
        return (None,) * len(self.steps)

    def stored_steps(self, *, per_row: bool | None = None) -> tuple[int, ...]:
        return tuple(at for each in self.stores if per_row in (None, each.is_per_row) for at in each.inputs)

    def missing(self, wanted: tuple[int, ...], known: tuple[Any, ...]) -> tuple[int, ...]:
        needed = set(wanted)
        for index in reversed(range(len(self.steps))):
            if index in needed and known[index] is None:
                needed.update(self.steps[index].inputs)
        return tuple(index for index in sorted(needed) if known[index] is None)

    @func
    def evaluate(self, wanted: Any, known: Any, operands: Operands, cells: Cells) -> Any:
        """`known` has each step's value, or None. Gives it back with the `wanted` steps filled in."""
        for index in self.missing(wanted, known):
            step: Any = self.steps[index]
            inputs = tuple(known[at] for at in step.inputs)
            known = replaced(known, index, step.evaluate(inputs, operands, cells))
        return known

    @func
    def store(self, known: Any, operands: Operands, cells: Cells, per_row: bool | None = None) -> None:
        """Reads everything before it writes anything, so that a result may replace its own operand."""
        known = self.evaluate(self.stored_steps(per_row=per_row), known, operands, cells)
        for store in self.stores:
            if per_row is None or per_row == store.is_per_row:
                store.write(tuple(known[at] for at in store.inputs), operands, cells)

    @func
    def apply_run(
        self, values: Any, operands: Operands, row: Number, column: Number, is_inside: Any = None
    ) -> Any:
        """As an epilogue, for neighbouring columns from a multiple of their count, a power of two.

        With `is_inside`, which says whether the row is the product's own, the columns may pass the edge.
        """
        lanes = min(len(values), LANES) if self.has_whole_runs else 1
        starts = tuple(column + start for start in range(0, len(values), lanes))
        cells = Cells(row, starts, lanes, (True,) * len(starts))
        if is_inside is not None:
            live = tuple(is_inside & (start < operands.columns) for start in starts)
            cells = Cells(row, tuple(min(start, operands.columns - lanes) for start in starts), lanes, live)
        known = tuple(
            tuple(step.dtype(value) for value in values) if isinstance(step, Product) else None
            for step in self.steps
        )
        known = self.evaluate((len(known) - 1,), known, operands, cells)
        self.store(known, operands, cells)
        return spread(known[-1], len(values))
