"""Appends instructions to a block, folding them and reusing equal ones as it goes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from caulk._errors import Location
from caulk._ir.fold import fold
from caulk._ir.nodes import (
    Block,
    Constant,
    Function,
    If,
    Instruction,
    Loop,
    Value,
    Variable,
    integer,
    part_at,
    pointer_type,
)
from caulk._ir.opcodes import SUBGROUP_PREFIX, SUBGROUP_SCOPE, opcode
from caulk._ir.types import (
    BOOL,
    U32,
    VOID,
    Decoration,
    Int,
    Pointer,
    Type,
    lanes_of,
    part_of,
    vector_of,
    width_of,
)

EXACT: tuple[Decoration, ...] = (("NoContraction",),)
NO_WRAP: tuple[Decoration, ...] = (("CannotOverflow",),)  # Caulk's own, as a hint to C compilers


def word(value: int) -> Constant:
    return integer(U32, value)


def local_variable(type: Type, name: str = "") -> Variable:
    return Variable(Pointer("Function", type), name)


def split_constant(value: Value) -> tuple[Value, int]:
    """`value` as another value plus a signed constant."""
    if isinstance(value, Instruction) and value.op == "IAdd" and isinstance(value.type, Int):
        base, addend = value.operands
        if isinstance(addend, Constant) and base.type is value.type:
            return base, addend.signed
    return value, 0


class Builder:
    def __init__(self, block: Block | None = None) -> None:
        self.block: Block = [] if block is None else block
        self.location: Location | None = None
        self.nesting = 0
        self._known: dict[tuple[Any, ...], Instruction] = {}  # pure instructions in scope, oldest first

    def emit(self, op: str, type: Type, *operands: Any, decorations: tuple[Decoration, ...] = ()) -> Value:
        if not opcode(op).pure:
            return self.append(op, type, operands, decorations)
        if opcode(op).commutative and isinstance(operands[0], Constant):
            operands = operands[::-1]
        if (folded := fold(op, type, operands)) is not None:
            return folded
        key = (op, type, operands, decorations)
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = self.append(op, type, operands, decorations)
        return found

    def append(
        self, op: str, type: Type, operands: tuple[Any, ...], decorations: tuple[Decoration, ...] = ()
    ) -> Instruction:
        """Adds the instruction exactly as given."""
        instruction = Instruction(op, type, operands, decorations, self.location)
        self.block.append(instruction)
        return instruction

    def effect(self, op: str, *operands: Any) -> None:
        self.append(op, VOID, operands)

    @contextmanager
    def inside(self, block: Block, *, detached: bool = False) -> Iterator[Block]:
        """Builds into `block`, which is nested in the current one unless `detached`."""
        outer_block, outer_known, count = self.block, self._known, len(self._known)
        self.block = block
        self.nesting += 1
        if detached:
            self._known = {}
        try:
            yield block
        finally:
            self.block, self._known = outer_block, outer_known
            self.nesting -= 1
            while len(outer_known) > count:
                outer_known.popitem()

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.inside([]) as then:
            yield
        self.block.append(If(condition, then, []))

    def otherwise(self) -> AbstractContextManager[Block]:
        """The other arm of the `when` that has just ended."""
        branch = self.block[-1]
        assert isinstance(branch, If)
        return self.inside(branch.otherwise)

    @contextmanager
    def loop(self) -> Iterator[None]:
        with self.inside([]) as body:
            yield
        self.block.append(Loop(body))

    @contextmanager
    def counting(self, name: str, start: Value, end: Value, op: str, step: int) -> Iterator[Value]:
        """A loop over the words below `end`, each of which `op` makes from the last one and `step`."""
        counter = local_variable(U32, name)
        self.store(counter, start)
        with self.loop():
            current = self.load(counter)
            self.break_if(self.test("UGreaterThanEqual", current, end))
            yield current
            self.store(counter, self.apply(op, current, step))

    def break_if(self, condition: Value) -> None:
        with self.when(condition):
            self.effect("Break")

    def apply(self, op: str, first: Value, *others: Value | int) -> Value:
        """An instruction whose result has the type of `first`; ints become constants of that type."""
        return self.emit(op, first.type, first, *(_like(first, other) for other in others))

    def test(self, op: str, first: Value, *others: Value | int) -> Value:
        """Like `apply`, for an instruction that gives a truth value."""
        result = vector_of(BOOL, lanes_of(first.type))
        return self.emit(op, result, first, *(_like(first, other) for other in others))

    def add(self, a: Value, b: Value, decorations: tuple[Decoration, ...] = ()) -> Value:
        """An integer sum with constants moved outermost, where they become offsets in an address."""
        if lanes_of(a.type) > 1:
            return self.emit("IAdd", a.type, a, b)
        (a, first), (b, second) = split_constant(a), split_constant(b)
        if isinstance(a, Constant):
            a, b = b, a
        if isinstance(b, Constant):
            total, second = a, second + b.signed
        else:
            total = self.emit("IAdd", a.type, a, b, decorations=() if first or second else decorations)
        return self.apply("IAdd", total, first + second)

    def multiply(self, a: Value, b: Value, decorations: tuple[Decoration, ...] = ()) -> Value:
        if isinstance(a, Constant):
            a, b = b, a
        base, addend = split_constant(a)
        if addend and isinstance(b, Constant):
            return self.apply("IAdd", self.apply("IMul", base, b), addend * b.signed)
        return self.emit("IMul", a.type, a, b, decorations=decorations)

    def select(self, condition: Value, yes: Value, no: Value | int) -> Value:
        lanes = lanes_of(yes.type)
        if lanes > lanes_of(condition.type):  # SPIR-V before 1.4 wants a condition for each lane
            condition = self.splat(condition, lanes)
        return self.emit("Select", yes.type, condition, yes, _like(yes, no))

    def choose(self, index: Value, options: Sequence[Value]) -> Value:
        """`options[index]`, or the first where that is out of range."""
        chosen = options[0]
        for position, option in enumerate(options[1:], 1):
            chosen = self.select(self.test("IEqual", index, position), option, chosen)
        return chosen

    def subgroup(self, name: str, type: Type, *operands: Any) -> Value:
        return self.emit(SUBGROUP_PREFIX + name, type, word(SUBGROUP_SCOPE), *operands)

    def bitcast(self, value: Value, type: Type) -> Value:
        return self.emit("Bitcast", type, value)

    def resize(self, value: Value, type: Type, *, signed: bool = False) -> Value:
        """An integer truncated or extended to `type`."""
        if width_of(value.type) == width_of(type):
            return self.bitcast(value, type)
        if signed:
            return self.emit("SConvert", type, value)
        unsigned = vector_of(Int(width_of(type)), lanes_of(type))
        return self.bitcast(self.emit("UConvert", unsigned, value), type)

    def resize_float(self, value: Value, type: Type) -> Value:
        return value if value.type is type else self.emit("FConvert", type, value)

    def construct(self, type: Type, *parts: Value) -> Value:
        return self.emit("CompositeConstruct", type, *parts)

    def join(self, lanes: Sequence[Value]) -> Value:
        """The inverse of `lanes`."""
        return lanes[0] if len(lanes) == 1 else self.construct(vector_of(lanes[0].type, len(lanes)), *lanes)

    def splat(self, value: Value, lanes: int) -> Value:
        return self.join([value] * lanes)

    def extract(self, value: Value, *path: int) -> Value:
        for index in path:
            value = self.emit("CompositeExtract", part_of(value.type, index), value, index)
        return value

    def lanes(self, value: Value) -> list[Value]:
        count = lanes_of(value.type)
        return [value] if count == 1 else [self.extract(value, lane) for lane in range(count)]

    def map_lanes(self, build: Callable[..., Value], *vectors: Value) -> Value:
        return self.join([build(*each) for each in zip(*map(self.lanes, vectors), strict=True)])

    def access(self, base: Value, *indexes: Value | int) -> Value:
        pointer = pointer_type(base)
        values = [word(index) if isinstance(index, int) else index for index in indexes]
        pointee = part_at(pointer.pointee, values)
        return self.emit("AccessChain", Pointer(pointer.storage, pointee), base, *values) if values else base

    def load(self, pointer: Value, *memory_operands: Any) -> Value:
        return self.append("Load", pointer_type(pointer).pointee, (pointer, *memory_operands))

    def store(self, pointer: Value, value: Value, *memory_operands: Any) -> None:
        self.effect("Store", pointer, value, *memory_operands)

    def call(self, function: Function, *arguments: Value) -> Value:
        return self.append("FunctionCall", function.type, (function, *arguments))


def _like(model: Value, value: Value | int) -> Value:
    return integer(model.type, value) if isinstance(value, int) else value
