"""`range` loops. The counter never passes the bounds, so it cannot wrap."""

from dataclasses import dataclass
from typing import Any

from caulk._errors import CompileError
from caulk._ir.builder import NO_WRAP, local_variable
from caulk._ir.nodes import Value, integer
from caulk._ir.types import U64
from caulk._lang import dtypes, typed_ops, weak_ops
from caulk._lang.context import Context
from caulk._lang.convert import as_number, cast
from caulk._lang.dtypes import INT32, INT64, UINT32, UINT64, DType
from caulk._lang.values import RunTime, Typed, describe, is_integer


@dataclass(eq=False)
class Range(RunTime):
    """A range whose bounds are not all known while compiling."""

    start: Any
    stop: Any
    step: Any


def make_range(*bounds: Any) -> range | Range:
    if not 1 <= len(bounds) <= 3:
        raise CompileError("range() takes one, two or three integers")
    numbers = [as_number(bound) for bound in bounds]
    for number in numbers:
        if not is_integer(number):
            raise CompileError(f"range() needs integers, not {describe(number)}")
    start, stop, step = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    if isinstance(step, int) and step == 0:
        raise CompileError("the step of a range cannot be 0")
    return (
        range(start, stop, step)
        if all(isinstance(each, int) for each in numbers)
        else Range(start, stop, step)
    )


class Counter:
    """Sets up before the loop; `is_running` and `advance` go at the top of its body."""

    def __init__(self, context: Context, steps: range | Range) -> None:
        self._builder = builder = context.builder
        start, stop, step = (
            weak_ops.range_of(context, each) for each in (steps.start, steps.stop, steps.step)
        )
        extremes = min(start[0], stop[0]), max(start[1], stop[1])
        if not isinstance(steps.step, int):
            extremes = min(extremes[0], step[0]), max(extremes[1], step[1])
        elif abs(steps.step) >= 2**31:
            extremes = extremes[0], max(extremes[1], 2**32)
        self._dtype = next((each for each in (INT32, UINT32, INT64) if dtypes.fits(each, *extremes)), UINT64)
        self._least = start[0] if step[0] >= 0 else min(start[0], stop[0] + 1)
        self._most = start[1] if step[1] <= 0 else max(start[1], stop[1] - 1)

        self._start, self._limit = (
            cast(context, each, self._dtype).value for each in (steps.start, steps.stop)
        )
        type = self._start.type
        self._step = (
            integer(type, steps.step)
            if isinstance(steps.step, int)
            else cast(context, steps.step, self._dtype).value
        )
        self._counts_trips = step != (1, 1)
        if self._counts_trips:
            self._limit = self._trips(step)
        self._variable = local_variable(type, "counter")
        self._first = integer(type, 0) if self._counts_trips else self._start
        builder.store(self._variable, self._first)

    def _trips(self, step: tuple[int, int]) -> Value:
        builder, zero = self._builder, integer(self._step.type, 0)
        down = (
            dtypes.constant(step[1] < 0, dtypes.BOOL)
            if step[0] >= 0 or step[1] < 0
            else self._below(self._step, zero)
        )
        low, high = (
            builder.select(down, self._limit, self._start),
            builder.select(down, self._start, self._limit),
        )
        stride = builder.select(down, builder.apply("SNegate", self._step), self._step)
        moves = builder.test("INotEqual", stride, 0)
        gap = builder.apply("ISub", builder.apply("ISub", high, low), 1)
        trips = builder.apply("IAdd", builder.apply("UDiv", gap, builder.select(moves, stride, 1)), 1)
        return builder.select(builder.apply("LogicalAnd", moves, self._below(low, high)), trips, 0)

    def _below(self, a: Value, b: Value, dtype: DType | None = None) -> Value:
        return typed_ops.compare(self._builder, "<", a, b, self._dtype if dtype is None else dtype)

    def is_running(self) -> Value:
        self.count = self._builder.load(self._variable)
        return self._runs(self.count)

    def _runs(self, count: Value) -> Value:
        return self._below(count, self._limit, UINT32 if self._counts_trips else None)

    def later(self, trips: int, *, from_start: bool) -> tuple[Value, Value]:
        """The count so many trips after this one or the first, or else that one's; and whether it is run."""
        builder, count = self._builder, self._first if from_start else self.count
        exists = builder.test("UGreaterThan", builder.apply("ISub", self._limit, count), trips)
        if from_start:
            exists = builder.apply("LogicalAnd", exists, self._runs(count))
        return builder.select(exists, builder.apply("IAdd", count, trips), count), exists

    def advance(self) -> Any:
        """Gives this trip's value, which is a Python int as it would be in Python."""
        builder, value = self._builder, self.count
        signed = self._dtype == INT32 and not self._counts_trips
        builder.store(
            self._variable,
            builder.emit(
                "IAdd", value.type, value, integer(value.type, 1), decorations=NO_WRAP if signed else ()
            ),
        )
        if self._counts_trips:
            value = builder.add(self._start, builder.multiply(value, self._step))
        if self._dtype == UINT64:
            return Typed(value, UINT64)
        if self._dtype == UINT32:
            value = builder.resize(value, U64)
        return weak_ops.weak_int(builder, value, self._least, self._most)
