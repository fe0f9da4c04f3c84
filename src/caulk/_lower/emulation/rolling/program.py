"""Flattens a stretch of structured code, and the functions that it calls, into numbered steps."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from caulk._ir.builder import local_variable
from caulk._ir.nodes import (
    Block,
    Constant,
    Function,
    If,
    Instruction,
    Loop,
    Parameter,
    Switch,
    Value,
    Variable,
    is_local,
    mentioned_in,
    types_of,
)
from caulk._ir.opcodes import opcode
from caulk._ir.rewrite import Copier
from caulk._ir.types import BOOL, PAIR, U32, VOID, Decoration, Pointer, Type, lanes_of, scalar_of
from caulk._lower.emulation.rolling.cells import (
    Cell,
    Path,
    cell_of,
    cells_behind,
    fits_slot,
    is_address,
    is_view,
    paths_in,
)
from caulk._lower.emulation.rolling.survey import Survey, cost_of

MOST_SOURCES = 3
_LONGEST_TABLED = 4  # a longer sequence of cheap instructions runs faster as it is
_MOST_CONSTANTS = 32  # in a block, since the Pi's compiler would give each a register for the whole loop


class Operation(NamedTuple):
    """A scalar instruction without its operands."""

    op: str
    type: Type
    operand_types: tuple[Type, ...]
    decorations: tuple[Decoration, ...] = ()


# These serve all types, since a slot holds any as two words.
_MOVE = Operation("CopyObject", PAIR, (PAIR,))
_CHOOSE = Operation("Select", PAIR, (BOOL, PAIR, PAIR))


class Row(NamedTuple):
    """A step that shares its code with every other that has its operation."""

    operation: Operation
    destination: Cell
    sources: tuple[Cell, ...]
    origin: Instruction


Step = Row | Block  # a block keeps its own code


@dataclass(eq=False)
class Label(Value):
    """The number of a step."""

    position: int = 0
    type: Type = U32


class _Subroutine(NamedTuple):
    start: Label
    inputs: dict[Value, Variable]
    result: Variable
    link: Variable  # where it returns to


class Program:
    """After a step comes the next, unless it stores to `counter`. The steps take over the stretch's nodes."""

    def __init__(self, stretch: Block, survey: Survey) -> None:
        self.steps: list[Step] = []
        self.counter = local_variable(U32, "step")
        self._survey = survey
        self._pending: Block = []
        self._subroutines: dict[tuple[Value, ...], _Subroutine] = {}
        self._falls_through = True
        self._nodes(stretch, {})
        self._flush()

    def _nodes(self, nodes: Block, targets: dict[str, Any]) -> None:
        """`targets` has the label that each kind of jump leads to, and under "Return" the subroutine."""
        for node in nodes:
            facts = self._survey.of(node)
            if isinstance(node, Instruction):
                self._instruction(node, targets)
            elif not (facts.cost or facts.exits):
                self._pending.append(node)
            elif isinstance(node, If):
                self._if(node, targets)
            elif isinstance(node, Loop):
                self._loop(node, targets)
            else:
                self._switch(node, targets)

    def _instruction(self, node: Instruction, targets: dict[str, Any]) -> None:
        if node.op in ("Return", "ReturnValue"):
            for value in node.operands:
                self._store(targets["Return"].result, value)
            self._jump(self._emit("Load", U32, targets["Return"].link))
        elif opcode(node.op).jumps:
            if node.op != "Unreachable":
                self._jump(targets[node.op])
        elif (
            node.op == "FunctionCall"
            and self._survey.of(node).cost
            and all(map(_can_pass, node.operands[1:]))
        ):
            self._call(node)
        elif cost_of(node) and (rows := _rows(node)):
            self._flush()
            self.steps += rows
        elif not (is_address(node) or is_view(node)):
            self._pending.append(node)

    def _if(self, node: If, targets: dict[str, Any]) -> None:
        then, otherwise, end = Label(), Label(), Label()
        match node.then:
            case [Instruction("Break" | "Continue" | "BreakSwitch" as jump)]:
                self._branch(node.condition, targets[jump], otherwise)
            case _:
                self._branch(node.condition, then, otherwise)
                self._place(then)
                self._nodes(node.then, targets)
                if node.otherwise:
                    self._jump(end)
        self._place(otherwise)
        self._nodes(node.otherwise, targets)
        self._place(end)

    def _loop(self, node: Loop, targets: dict[str, Any]) -> None:
        top, continuing, end = Label(), Label(), Label()
        inner = targets | {"Break": end, "Continue": continuing if node.continuing or node.repeat_if else top}
        self._place(top)
        self._nodes(node.body, inner)
        if inner["Continue"] is continuing:
            self._place(continuing)
        self._nodes(node.continuing, inner)
        if node.repeat_if:
            self._branch(node.repeat_if, top, end)
        self._jump(top)
        self._place(end)

    def _switch(self, node: Switch, targets: dict[str, Any]) -> None:
        starts, end = [Label() for _ in node.cases], Label()
        chosen: Value = next(
            (at for at, case in zip(starts, node.cases, strict=True) if case.is_default), end
        )
        for start, case in zip(starts, node.cases, strict=True):
            for literal in case.values:
                matches = self._emit("IEqual", BOOL, node.selector, Constant(node.selector.type, literal))
                chosen = self._emit("Select", U32, matches, start, chosen)
        self._jump(chosen)
        for start, case in zip(starts, node.cases, strict=True):
            self._place(start)
            self._nodes(case.body, targets | {"BreakSwitch": end})
        self._place(end)

    def _call(self, call: Instruction) -> None:
        """A function's steps stand once for each choice of the variables that it is given."""
        function, *arguments = call.operands
        given: dict[Value, Value] = dict(zip(function.parameters, arguments, strict=True))
        pointers = {each: value for each, value in given.items() if isinstance(each.type, Pointer)}
        key, after = (function, *pointers.values()), Label()
        if is_new := key not in self._subroutines:
            inputs = {each: local_variable(each.type) for each in given if each not in pointers}
            self._subroutines[key] = _Subroutine(
                Label(), inputs, local_variable(function.type), local_variable(U32)
            )
        subroutine = self._subroutines[key]
        for parameter, variable in subroutine.inputs.items():
            self._store(variable, given[parameter])
        self._store(subroutine.link, after)
        if is_new:
            self._define(subroutine, function, pointers)
        else:
            self._jump(subroutine.start)
        self._place(after)
        if function.type is not VOID:
            call.op, call.operands = "Load", (subroutine.result,)
            self._pending.append(call)

    def _define(self, subroutine: _Subroutine, function: Function, pointers: dict[Value, Value]) -> None:
        self._place(subroutine.start)
        copier = Copier()
        copier.values |= pointers
        for parameter, variable in subroutine.inputs.items():
            copier.values[parameter] = self._emit("Load", parameter.type, variable)
        for variable in filter(is_local, mentioned_in(function.body)):
            copier.values[variable] = replace(variable, initializer=None)
            if variable.initializer:
                self._store(copier.values[variable], variable.initializer)
        self._nodes(copier.block(function.body), {"Return": subroutine})

    def _emit(self, op: str, type: Type, *operands: Value) -> Instruction:
        self._pending.append(instruction := Instruction(op, type, operands))
        return instruction

    def _store(self, variable: Variable, value: Value) -> None:
        self._emit("Store", VOID, variable, value)

    def _place(self, label: Label) -> None:
        self._flush()
        label.position, self._falls_through = len(self.steps), True

    def _jump(self, target: Value) -> None:
        """`target` is a label, or was just computed for this jump alone."""
        if self._falls_through:
            self._store(self.counter, target)
            self._flush()
            match self.steps[-2:]:
                case [Row() as choice, Row()] if choice.destination.owner is target:
                    self.steps[-2:] = [choice._replace(destination=Cell(self.counter))]
        self._falls_through = False

    def _branch(self, condition: Value, yes: Label, no: Label) -> None:
        self._jump(self._emit("Select", U32, condition, yes, no))

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        tabled = [_rows(node) if isinstance(node, Instruction) else [] for node in pending]
        is_short = all(tabled) and sum(map(len, tabled)) <= _LONGEST_TABLED
        if (
            not is_short
            and sum(isinstance(each, Constant) for each in mentioned_in(pending)) <= _MOST_CONSTANTS
        ):
            self.steps.append(pending)
            return
        for has_rows, group in groupby(zip(pending, tabled, strict=True), lambda pair: bool(pair[1])):
            if has_rows:
                self.steps += (row for _, rows in group for row in rows)
            else:
                self.steps.append([node for node, _ in group])


def _can_pass(argument: Value) -> bool:
    return bool(paths_in(argument.type)) or (
        isinstance(argument, Variable | Parameter) and isinstance(argument.type, Pointer)
    )


def _rows(node: Instruction) -> list[Row]:
    """One for each scalar that the instruction gives, or none if it has no place in the table."""
    if node.op in ("Load", "Store"):
        value = node if node.op == "Load" else node.operands[1]
        stored, held = cells_behind(node.operands[0]), [cell_of(value, path) for path in paths_in(value.type)]
        if len(stored) != len(held) or not all(fits_slot(cell.type) for cell in held):
            return []
        pairs = zip(held, stored, strict=True) if node.op == "Load" else zip(stored, held, strict=True)
        return [Row(_MOVE, destination, (source,), node) for destination, source in pairs]
    if not all(isinstance(each, Value) for each in node.operands) or len(node.operands) > MOST_SOURCES:
        return []
    result, *given = types = types_of(node)
    if cost_of(node):
        result, *given = types = list(map(scalar_of, types))
    if not (cost_of(node) or opcode(node.op).pure) or not all(map(fits_slot, types)):
        return []
    operation = _CHOOSE if node.op == "Select" else Operation(node.op, result, tuple(given), node.decorations)
    return [
        Row(operation, Cell(node, lane), tuple(_lane_of(each, lane) for each in node.operands), node)
        for lane in paths_in(node.type)
    ]


def _lane_of(value: Value, lane: Path) -> Cell:
    return cell_of(value, lane if lanes_of(value.type) > 1 else ())
