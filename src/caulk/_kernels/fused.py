"""Kernels that evaluate an expression over a grid of rows and columns, reducing along rows where it says so.

An expression is a compile-time list of steps, each of which may use earlier ones. It holds no sizes: those
are among the `Operands`, so a new shape needs no new kernel.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._lang.builtins.faults import fault
from caulk._lang.builtins.memory import as_flat
from caulk._lang.builtins.position import global_id, group_id, local_id
from caulk._lang.library.groups import reduce_group
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.kernel import kernel


class Operands(NamedTuple):
    arrays: tuple[Any, ...]
    numbers: tuple[Any, ...]
    columns: Number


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


@func
def _position(terms: Any, operands: Operands, row: Number, column: Number) -> Number:
    return sum((term.evaluate(operands, row, column) for term in terms), int32(0))


@dataclass(frozen=True)
class Step:
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class Load(Step):
    array: int
    terms: tuple[Term, ...]

    @func
    def evaluate(self, inputs: Any, operands: Operands, row: Number, column: Number) -> Number:
        return as_flat(operands.arrays[self.array])[_position(self.terms, operands, row, column)]


@dataclass(frozen=True)
class Gather(Load):
    """A load that moves along one more axis by its input, which counts from the end if negative."""

    size: int
    stride: int

    @func
    def evaluate(self, inputs: Any, operands: Operands, row: Number, column: Number) -> Number:
        index, size = inputs[0], operands.numbers[self.size]
        inside = (index >= -size) & (index < size)
        if not inside:
            fault("an index is out of range for the axis that it gathers along")
        place = (int32(index) + size if index < 0 else int32(index)) if inside else 0
        start = _position(self.terms, operands, row, column)
        return as_flat(operands.arrays[self.array])[start + place * operands.numbers[self.stride]]


@dataclass(frozen=True)
class Scalar(Step):
    number: int

    @func
    def evaluate(self, inputs: Any, operands: Operands, row: Number, column: Number) -> Number:
        return operands.numbers[self.number]


@dataclass(frozen=True)
class Apply(Step):
    function: Any
    dtype: Any

    @func
    def evaluate(self, inputs: Any, operands: Operands, row: Number, column: Number) -> Number:
        return self.dtype(self.function(*inputs))


@dataclass(frozen=True)
class Reduce(Step):
    """Combines its first input along the row, starting from its second. The kernel works these out."""

    combine: Any


@dataclass(frozen=True)
class Product(Step):
    """The element of a matrix product, where the expression is its epilogue."""

    dtype: Any


@dataclass(frozen=True)
class Expression:
    """The result is the last step."""

    steps: tuple[Step, ...]
    per_row: tuple[int, ...] = ()  # steps that are the same for a whole row

    def missing(self, wanted: int, known: tuple[Any, ...]) -> tuple[int, ...]:
        needed = {wanted}
        for index in range(wanted, -1, -1):
            if index in needed and known[index] is None:
                needed.update(self.steps[index].inputs)
        return tuple(index for index in sorted(needed) if known[index] is None)

    @func
    def evaluate(self, wanted: int, known: Any, operands: Operands, row: Number, column: Number) -> Any:
        """`known` has each step's value, or None. Gives it back with `wanted` filled in."""
        for index in self.missing(wanted, known):
            step: Any = self.steps[index]
            known = _with(
                known, index, step.evaluate(tuple(known[at] for at in step.inputs), operands, row, column)
            )
        return known

    @func
    def apply(self, value: Number, operands: Operands, row: Number, column: Number) -> Number:
        known = tuple(step.dtype(value) if isinstance(step, Product) else None for step in self.steps)
        return self.evaluate(len(self.steps) - 1, known, operands, row, column)[-1]


@func
def _with(values: Any, index: int, value: Number) -> Any:
    return (*values[:index], value, *values[index + 1 :])


@kernel
def map_elements(out: Buffer, operands: Any, expression: Const, out_terms: Const, is_flat: Const) -> None:
    row, column = (int32(0), global_id(0)) if is_flat else divmod(uint32(global_id(0)), operands.columns)
    row, column = int32(row), int32(column)
    as_flat(out)[_position(out_terms, operands, row, column)] = expression.apply(None, operands, row, column)


@kernel
def map_rows(out: Buffer, operands: Any, expression: Const, out_terms: Const, team: Const) -> None:
    """`team` items share each row: one, or a whole group."""
    row, first = (global_id(0), 0) if team == 1 else (group_id(0), local_id(0))
    known: Any = (None,) * len(expression.steps)
    for index, step in enumerate(expression.steps):
        if isinstance(step, Reduce):
            total = expression.evaluate(step.inputs[1], known, operands, row, 0)[step.inputs[1]]
            for column in range(first, operands.columns, team):
                values = expression.evaluate(step.inputs[0], known, operands, row, int32(column))
                total = step.combine(total, values[step.inputs[0]])
            known = _with(known, index, total if team == 1 else reduce_group(total, step.combine))
        elif index in expression.per_row:
            known = expression.evaluate(index, known, operands, row, 0)
    if known[-1] is None:
        for column in range(first, operands.columns, team):
            value = expression.evaluate(len(known) - 1, known, operands, row, int32(column))[-1]
            as_flat(out)[_position(out_terms, operands, row, int32(column))] = value
    elif first == 0:
        as_flat(out)[_position(out_terms, operands, row, 0)] = known[-1]
