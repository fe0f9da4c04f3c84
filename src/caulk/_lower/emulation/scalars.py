"""The shared shape of passes that replace one family of scalar types."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

from caulk._errors import UnsupportedError
from caulk._ir.contents import Contents
from caulk._ir.needs import FLOAT_MODES, IEEE_MODES
from caulk._ir.nodes import Function, Instruction, Module, Value
from caulk._ir.opcodes import opcode
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import U32, Decoration, Float, Type, decoration, lanes_of, scalar_of
from caulk._lang.functions import routine_function
from caulk._lang.source import Routine


class Lane(NamedTuple):
    """One lane of an instruction: its new operands, with the scalar types that they and the result had."""

    op: str
    operands: list[Value]
    types: list[Type]
    result: Type


class ScalarLowering(Rewriter, ABC):
    subject: str  # what is being emulated, for messages

    def __init__(self, *, inlines: bool = False) -> None:
        """With `inlines`, routines that have no branches are copied in, which is slower but folds them."""
        super().__init__()
        self._inlines = inlines

    @abstractmethod
    def replacement(self, type: Type) -> Type | None:
        """What stands for a scalar type, or None if it stays."""

    @abstractmethod
    def lane(self, lane: Lane) -> Value | None:
        """Emits one lane of an elementwise instruction, or gives None if it is of no known kind."""

    def run(self, module: Module, contents: Contents) -> Module:
        kept = [replace(each, modes=tuple(filter(self._keeps, each.modes))) for each in module.entry_points]
        return super().run(replace(module, entry_points=kept), contents)

    def _keeps(self, mode: Decoration) -> bool:
        """An emulated float behaves as IEEE 754 says, and has no use for an execution mode."""
        name, *operands = mode
        types = [Float(operands[0])] if name in FLOAT_MODES else operands
        if not any(isinstance(each, Float) and self.replacement(each) for each in types):
            return True
        if name in FLOAT_MODES and name not in IEEE_MODES:
            raise UnsupportedError(
                f"the execution mode {name} cannot be emulated for float{operands[0]}",
                hint=f"Emulated float{operands[0]} rounds to nearest and keeps subnormals.",
            )
        return False

    def changes(self, type: Type) -> bool:
        return self.replacement(type) is not None or super().changes(type)

    def lower_type(self, type: Type) -> Type:
        return self.replacement(type) or super().lower_type(type)

    def instruction(self, old: Instruction) -> Any:
        if not self.involves(old):
            return self.copy(old)
        return self.value(old.operands[0]) if old.op == "ExpectKHR" else self.lower(old)  # a mere hint

    def lower(self, old: Instruction) -> Any:
        if opcode(old.op).moves:
            return self.copy(old)
        if old.op == "Bitcast":
            return self.builder.bitcast(self.value(old.operands[0]), self.type(old.type))
        return self.by_lanes(old)

    def split(self, old: Value) -> list[Value]:
        """The new value of each lane."""
        value, count = self.value(old), lanes_of(old.type)
        return [value] if count == 1 else [self.builder.extract(value, lane) for lane in range(count)]

    def combine(self, old_type: Type, lanes: list[Value]) -> Value:
        return lanes[0] if len(lanes) == 1 else self.builder.construct(self.type(old_type), *lanes)

    def by_lanes(self, old: Instruction) -> Value:
        if not all(isinstance(each, Value) for each in old.operands):
            raise self.refusal(old)
        columns = [self.split(operand) for operand in old.operands]
        types, result = [scalar_of(each.type) for each in old.operands], scalar_of(old.type)
        lanes = []
        for index in range(lanes_of(old.type)):
            value = self.lane(
                Lane(old.op, [column[index % len(column)] for column in columns], types, result)
            )
            if value is None:
                raise self.refusal(old)
            lanes.append(self.builder.bitcast(value, self.type(result)))
        return self.combine(old.type, lanes)

    def call(self, routine: Routine, *arguments: Value) -> Value:
        """Calls a routine whose annotations give its types, which are all unsigned."""
        function = routine_function(routine)
        given = zip(arguments, function.parameters, strict=True)
        values = [self.builder.bitcast(each, parameter.type) for each, parameter in given]
        if self._inlines and _is_straight(function):
            return self._inlined(function, values)
        return self.builder.call(function, *values)

    def _inlined(self, function: Function, arguments: list[Value]) -> Value:
        values: dict[Any, Value] = dict(zip(function.parameters, arguments, strict=True))
        for node in function.body:
            assert isinstance(node, Instruction)
            operands = [values.get(each, each) for each in node.operands]
            if node.op != "ReturnValue":
                values[node] = self.builder.emit(node.op, node.type, *operands, decorations=node.decorations)
        result: Value = operands[0]
        return result

    def word(self, value: Value, *, signed: bool = False) -> Value:
        """An integer of at most 32 bits, as an unsigned word."""
        return self.builder.resize(value, U32, signed=signed)

    def require_nearest(self, old: Instruction) -> None:
        if decoration(old.decorations, "FPRoundingMode") not in (None, (0,)):  # 0 is to nearest even
            raise self.refusal(old, "it asks for a rounding other than to nearest")

    def refusal(self, old: Instruction, why: str = "") -> UnsupportedError:
        name = old.op if "." in old.op else f"Op{old.op}"
        return UnsupportedError(
            f"{name} on {self.subject} cannot be emulated exactly{': ' + why if why else ''}",
            location=old.location,
        )


def _is_straight(function: Function) -> bool:
    return all(isinstance(node, Instruction) for node in function.body)
