"""Builds subgroup operations from ballots and shuffles of words, for any size and any set of active lanes."""

import math
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir import opcodes
from caulk._ir.builder import Builder, local_variable, word
from caulk._ir.needs import is_emulated, is_extended_type, subgroup_feature
from caulk._ir.nodes import FALSE, TRUE, Constant, Function, Instruction, Value, integer
from caulk._ir.opcodes import SUBGROUP_PREFIX, order_of_extreme
from caulk._ir.rewrite import TargetRewriter
from caulk._ir.types import (
    BOOL,
    F32,
    PAIR,
    U32,
    Float,
    Type,
    Vector,
    lanes_of,
    scalar_of,
    type_name,
    width_of,
)
from caulk._lang import dtypes
from caulk._lang.functions import routine_function
from caulk._lower.routines import lanes as ballots
from caulk._target import Feature, Target

BALLOT = Vector(U32, 4)
# How each shuffle finds its source from this lane and its operand.
_SOURCES = {
    **dict.fromkeys(("Shuffle", "Broadcast", "QuadBroadcast"), ""),
    **dict.fromkeys(("ShuffleXor", "QuadSwap"), "BitwiseXor"),
    "ShuffleUp": "ISub",
    "ShuffleDown": "IAdd",
}
_FLOAT_IDENTITIES = {"FAdd": 0.0, "FMul": 1.0, "FMin": math.inf, "FMax": -math.inf}


def lacks_subgroup_operation(instruction: Instruction, target: Target) -> bool:
    """An operation on an emulated type counts, because only its shuffles would survive that emulation."""
    if not instruction.op.startswith(SUBGROUP_PREFIX) or (feature := subgroup_feature(instruction)) is None:
        return False
    types = [each.type for each in instruction.operands if isinstance(each, Value)]
    needed = {feature, *(Feature.SUBGROUP_EXTENDED_TYPES for type in types if is_extended_type(type))}
    return not needed <= target.features or any(is_emulated(type, target.features) for type in types)


def identity(name: str, type: Type) -> Constant:
    """What an exclusive scan gives its first lane."""
    if isinstance(type, Vector):
        return Constant(type, (identity(name, type.element),) * type.length)
    if type is BOOL:
        return TRUE if name == "LogicalAnd" else FALSE
    if isinstance(type, Float):
        return dtypes.constant(_FLOAT_IDENTITIES[name], dtypes.as_dtype(type_name(type)))
    sign = 1 << width_of(type) - 1
    return integer(
        type, {"IMul": 1, "BitwiseAnd": -1, "UMin": -1, "SMin": sign - 1, "SMax": sign}.get(name, 0)
    )


def equal(builder: Builder, a: Value, b: Value) -> Value:
    scalar = scalar_of(a.type)
    op = "LogicalEqual" if scalar is BOOL else "FOrdEqual" if isinstance(scalar, Float) else "IEqual"
    pairs = zip(builder.lanes(a), builder.lanes(b), strict=True)
    return reduce(lambda x, y: builder.apply("LogicalAnd", x, y), (builder.test(op, *pair) for pair in pairs))


def keeps_first(builder: Builder, extreme: str, a: Value, b: Value) -> Value:
    """Whether a minimum or maximum, such as FMin, gives `a`. NaN gives way to a number."""
    holds = builder.test(order_of_extreme(extreme), a, b)
    return builder.apply("LogicalOr", holds, builder.test("IsNan", b)) if extreme[0] == "F" else holds


class SubgroupLowering(TargetRewriter):
    def instruction(self, old: Instruction) -> Any:
        if not lacks_subgroup_operation(old, self.target):
            return self.copy(old)
        builder, feature = self.builder, subgroup_feature(old)
        name, operands = old.op.removeprefix(SUBGROUP_PREFIX), self.operands(old.operands[1:])
        if feature in (Feature.SUBGROUP_ARITHMETIC, Feature.SUBGROUP_CLUSTERED):
            kind, value, *cluster = operands
            return builder.map_lanes(lambda each: self._arithmetic(name, kind, each, *cluster), value)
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
        is_fixed = self.target.language != "spirv"
        return word(self.target.limits.subgroup_size) if is_fixed else self.builtin("SubgroupSize")

    def _routine(self, routine: Any) -> Function:
        function: Function = self.value(routine_function(routine))
        return function

    def _move(self, name: str, value: Value, *operands: Value) -> Value:
        builder, type = self.builder, value.type
        if lanes_of(type) > 1:
            return builder.map_lanes(lambda each: self._move(name, each, *operands), value)
        if type is BOOL:
            return builder.test(
                "INotEqual", self._move(name, builder.select(value, word(1), 0), *operands), 0
            )
        if width_of(type) == 64:
            return builder.bitcast(self._move(name, builder.bitcast(value, PAIR), *operands), type)
        if width_of(type) == 32:
            return builder.subgroup(name, type, value, *operands)
        if isinstance(type, Float):
            return builder.resize_float(self._move(name, builder.resize_float(value, F32), *operands), type)
        return builder.resize(self._move(name, builder.resize(value, U32), *operands), type)

    def _any(self, condition: Value) -> Value:
        builder = self.builder
        if Feature.SUBGROUP_VOTE in self.target.features:
            return builder.subgroup("Any", BOOL, condition)
        voters = builder.call(self._routine(ballots.count), builder.subgroup("Ballot", BALLOT, condition))
        return builder.test("INotEqual", voters, 0)

    def _all(self, condition: Value) -> Value:
        return self.builder.apply("LogicalNot", self._any(self.builder.apply("LogicalNot", condition)))

    def _combine(self, name: str, a: Value, b: Value) -> Value:
        builder = self.builder
        if not name.endswith(("Min", "Max")):
            return builder.apply("LogicalNotEqual" if name == "LogicalXor" else name, a, b)
        return builder.select(keeps_first(builder, name, a, b), a, b)

    def _doubling(self, limit: Value) -> AbstractContextManager[Value]:
        """A loop over the powers of two below `limit`."""
        return self.builder.counting("distance", word(1), limit, "ShiftLeftLogical", 1)

    def _arithmetic(self, name: str, kind: int, value: Value, cluster: Value | None = None) -> Value:
        builder, size = self.builder, self._size()
        span = size if cluster is None else builder.resize(cluster, U32)
        active = builder.subgroup("Ballot", BALLOT, TRUE)
        if kind in (opcodes.INCLUSIVE_SCAN, opcodes.EXCLUSIVE_SCAN):
            return self._scan(name, kind, value, active, span)
        result = local_variable(value.type, "reduced")
        is_full = builder.test("IEqual", builder.call(self._routine(ballots.count), active), size)
        with builder.when(is_full):
            builder.store(result, value)
            with self._doubling(span) as distance:
                mine = builder.load(result)
                builder.store(result, self._combine(name, mine, self._move("ShuffleXor", mine, distance)))
        with builder.otherwise():
            builder.store(result, self._scan(name, kind, value, active, span))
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
