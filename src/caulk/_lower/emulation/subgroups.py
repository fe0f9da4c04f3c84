"""Builds subgroup operations from ballots and shuffles of words, for any size and any set of active lanes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir import opcodes
from caulk._ir.builder import Builder, local_variable, word
from caulk._ir.needs import arithmetic_feature, is_extended_type, subgroup_feature
from caulk._ir.nodes import FALSE, TRUE, Constant, Function, If, Instruction, Value, integer
from caulk._ir.opcodes import SUBGROUP_PREFIX
from caulk._ir.types import BOOL, F32, PAIR, U32, Float, Type, Vector, lanes_of, scalar_of, width_of
from caulk._lang import dtypes
from caulk._lang.functions import routine_function
from caulk._lower.emulation.builtin_inputs import BuiltinReader
from caulk._lower.routines import lanes as ballots
from caulk._target import Feature, Target

BALLOT = Vector(U32, 4)
_KEEPS_FIRST = {
    "SMin": "SLessThan",
    "UMin": "ULessThan",
    "FMin": "FOrdLessThan",
    "SMax": "SGreaterThan",
    "UMax": "UGreaterThan",
    "FMax": "FOrdGreaterThan",
}
# How each shuffle finds its source from this lane and its operand.
_SOURCES = {
    **dict.fromkeys(("Shuffle", "Broadcast", "QuadBroadcast"), ""),
    **dict.fromkeys(("ShuffleXor", "QuadSwap"), "BitwiseXor"),
    "ShuffleUp": "ISub",
    "ShuffleDown": "IAdd",
}
_FLOAT_IDENTITIES = {"FAdd": 0.0, "FMul": 1.0, "FMin": math.inf, "FMax": -math.inf}
_FLOAT_DTYPES = {type: dtype for dtype, type in dtypes.IR_TYPES.items() if isinstance(type, Float)}


def lacks_subgroup_operation(instruction: Instruction, target: Target) -> bool:
    """An operation on an emulated type counts, because only its shuffles would survive that emulation."""
    if not instruction.op.startswith(SUBGROUP_PREFIX) or (feature := subgroup_feature(instruction)) is None:
        return False
    needed = {feature}
    for type in (scalar_of(each.type) for each in instruction.operands if isinstance(each, Value)):
        needed.add(arithmetic_feature(type) or feature)
        needed.add(Feature.SUBGROUP_EXTENDED_TYPES if is_extended_type(type) else feature)
    return not needed <= target.features


def identity(name: str, type: Type) -> Constant:
    """What an exclusive scan gives its first lane."""
    if isinstance(type, Vector):
        return Constant(type, (identity(name, type.element),) * type.length)
    if type is BOOL:
        return TRUE if name == "LogicalAnd" else FALSE
    if isinstance(type, Float):
        return dtypes.constant(_FLOAT_IDENTITIES[name], _FLOAT_DTYPES[type])
    sign = 1 << width_of(type) - 1
    return integer(
        type, {"IMul": 1, "BitwiseAnd": -1, "UMin": -1, "SMin": sign - 1, "SMax": sign}.get(name, 0)
    )


def equal(builder: Builder, a: Value, b: Value) -> Value:
    scalar = scalar_of(a.type)
    op = "LogicalEqual" if scalar is BOOL else "FOrdEqual" if isinstance(scalar, Float) else "IEqual"
    pairs = zip(builder.lanes(a), builder.lanes(b), strict=True)
    return reduce(lambda x, y: builder.apply("LogicalAnd", x, y), (builder.test(op, *pair) for pair in pairs))


class SubgroupLowering(BuiltinReader):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def instruction(self, old: Instruction) -> Any:
        if not lacks_subgroup_operation(old, self._target):
            return self.copy(old)
        builder, feature = self.builder, subgroup_feature(old)
        name, operands = old.op.removeprefix(SUBGROUP_PREFIX), self.operands(old.operands[1:])
        if feature in (Feature.SUBGROUP_ARITHMETIC, Feature.SUBGROUP_CLUSTERED):
            kind, value, *cluster = operands
            return self._each_lane(value, lambda each: self._arithmetic(name, kind, each, *cluster))
        if name in ("Any", "All"):
            return self._any(operands[0]) if name == "Any" else self._all(operands[0])
        if name == "AllEqual":
            return self._all(equal(builder, operands[0], self._move("BroadcastFirst", operands[0])))
        value, *rest = operands
        if name == "BroadcastFirst":
            return self._move(name, value)
        if name not in _SOURCES:
            raise UnsupportedError(f"Op{old.op} cannot be emulated on this type", location=old.location)
        return self._move("Shuffle", value, self._source(name, builder.resize(rest[0], U32)))

    def _source(self, name: str, operand: Value) -> Value:
        """The lane that a shuffle of any kind reads."""
        builder = self.builder
        if name == "QuadBroadcast":
            return builder.apply("BitwiseOr", builder.apply("BitwiseAnd", self._lane(), ~3), operand)
        if name == "QuadSwap":
            operand = builder.apply("IAdd", operand, 1)
        op = _SOURCES[name]
        return builder.apply(op, self._lane(), operand) if op else operand

    def _lane(self) -> Value:
        return self.builtin("SubgroupLocalInvocationId")

    def _size(self) -> Value:
        """A Vulkan driver may choose another size for each pipeline."""
        is_fixed = self._target.language != "spirv"
        return word(self._target.limits.subgroup_size) if is_fixed else self.builtin("SubgroupSize")

    def _native(self, name: str, type: Type, *operands: Value) -> Value:
        return self.builder.emit(SUBGROUP_PREFIX + name, type, word(opcodes.SUBGROUP_SCOPE), *operands)

    def _routine(self, routine: Any) -> Function:
        function: Function = self.value(routine_function(routine))
        return function

    def _each_lane(self, value: Value, build: Callable[[Value], Value]) -> Value:
        results = list(map(build, self.builder.lanes(value)))
        return results[0] if len(results) == 1 else self.builder.construct(value.type, *results)

    def _move(self, name: str, value: Value, *operands: Value) -> Value:
        builder, type = self.builder, value.type
        if lanes_of(type) > 1:
            return self._each_lane(value, lambda each: self._move(name, each, *operands))
        if type is BOOL:
            return builder.test(
                "INotEqual", self._move(name, builder.select(value, word(1), 0), *operands), 0
            )
        if width_of(type) == 64:
            return builder.bitcast(self._move(name, builder.bitcast(value, PAIR), *operands), type)
        if width_of(type) == 32:
            return self._native(name, type, value, *operands)
        if isinstance(type, Float):
            return builder.emit(
                "FConvert", type, self._move(name, builder.emit("FConvert", F32, value), *operands)
            )
        return builder.resize(self._move(name, builder.resize(value, U32), *operands), type)

    def _any(self, condition: Value) -> Value:
        if Feature.SUBGROUP_VOTE in self._target.features:
            return self._native("Any", BOOL, condition)
        voters = self.builder.call(self._routine(ballots.count), self._native("Ballot", BALLOT, condition))
        return self.builder.test("INotEqual", voters, 0)

    def _all(self, condition: Value) -> Value:
        return self.builder.apply("LogicalNot", self._any(self.builder.apply("LogicalNot", condition)))

    def _combine(self, name: str, a: Value, b: Value) -> Value:
        builder = self.builder
        if name not in _KEEPS_FIRST:
            return builder.apply("LogicalNotEqual" if name == "LogicalXor" else name, a, b)
        keeps_first = builder.test(_KEEPS_FIRST[name], a, b)
        if isinstance(a.type, Float):
            keeps_first = builder.apply("LogicalOr", keeps_first, builder.test("IsNan", b))
        return builder.select(keeps_first, a, b)

    @contextmanager
    def _doubling(self, limit: Value) -> Iterator[Value]:
        """A loop over the powers of two below `limit`."""
        builder, counter = self.builder, local_variable(U32, "distance")
        builder.store(counter, word(1))
        with builder.loop():
            distance = builder.load(counter)
            builder.break_if(builder.test("UGreaterThanEqual", distance, limit))
            yield distance
            builder.store(counter, builder.apply("ShiftLeftLogical", distance, 1))

    def _arithmetic(self, name: str, kind: int, value: Value, cluster: Value | None = None) -> Value:
        builder, size = self.builder, self._size()
        span = size if cluster is None else builder.resize(cluster, U32)
        active = self._native("Ballot", BALLOT, TRUE)
        if kind in (opcodes.INCLUSIVE_SCAN, opcodes.EXCLUSIVE_SCAN):
            return self._scan(name, kind, value, active, span)
        result = local_variable(value.type, "reduced")
        is_full = builder.test("IEqual", builder.call(self._routine(ballots.count), active), size)
        with builder.inside([]) as full:
            builder.store(result, value)
            with self._doubling(span) as distance:
                mine = builder.load(result)
                builder.store(result, self._combine(name, mine, self._move("ShuffleXor", mine, distance)))
        with builder.inside([]) as partial:
            builder.store(result, self._scan(name, kind, value, active, span))
        builder.block.append(If(is_full, full, partial))
        return builder.load(result)

    def _scan(self, name: str, kind: int, value: Value, active: Value, span: Value) -> Value:
        """Each lane links to the active lane before it, and each step doubles the reach of its link.

        A lane with nothing left before it links to itself, so no shuffle reads an inactive lane.
        """
        builder, lane, last_between = self.builder, self._lane(), self._routine(ballots.last_between)
        start = builder.apply("BitwiseAnd", lane, builder.apply("SNegate", span))
        previous = builder.call(last_between, active, start, lane, lane)
        total, link = local_variable(value.type, "scanned"), local_variable(U32, "link")
        builder.store(total, value)
        builder.store(link, previous)
        with self._doubling(span):
            mine, source = builder.load(total), builder.load(link)
            combined = self._combine(name, self._move("Shuffle", mine, source), mine)
            onward = self._move("Shuffle", source, source)
            builder.store(total, builder.select(builder.test("IEqual", source, lane), mine, combined))
            builder.store(link, builder.select(builder.test("IEqual", onward, source), lane, onward))
        inclusive = builder.load(total)
        if kind == opcodes.INCLUSIVE_SCAN:
            return inclusive
        if kind == opcodes.EXCLUSIVE_SCAN:
            before = self._move("Shuffle", inclusive, previous)
            return builder.select(builder.test("IEqual", previous, lane), identity(name, value.type), before)
        last = builder.call(last_between, active, start, builder.apply("IAdd", start, span), lane)
        return self._move("Shuffle", inclusive, last)
