"""Makes each item a subgroup of its own, which is exact where items have no way to exchange values."""

from math import prod
from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir import opcodes
from caulk._ir.builder import word
from caulk._ir.needs import SUBGROUP_BUILTINS, subgroup_feature
from caulk._ir.nodes import TRUE, Constant, Instruction, Value, Variable, root_of
from caulk._ir.opcodes import SUBGROUP_PREFIX
from caulk._ir.rewrite import TargetRewriter
from caulk._ir.types import U32
from caulk._lower.emulation.subgroups import BALLOT, equal, identity
from caulk._target import Feature

_SIZE_MODES = ("LocalSize", "LocalSizeId")
_CONSTANT_BUILTINS = {
    "SubgroupSize": 1,
    "SubgroupLocalInvocationId": 0,
    **{f"Subgroup{order}Mask": int(order in ("Eq", "Ge", "Le")) for order in ("Eq", "Ge", "Gt", "Le", "Lt")},
}


def _subgroup_builtin(value: Any) -> str | None:
    name = value.builtin if isinstance(value, Variable) else None
    return name if name in SUBGROUP_BUILTINS else None


class LoneItemLowering(TargetRewriter):
    def retained(self, values: list[Value]) -> list[Value]:
        return super().retained([each for each in values if not _subgroup_builtin(each)])

    def instruction(self, old: Instruction) -> Any:
        if old.op.startswith(SUBGROUP_PREFIX):
            return self._operation(
                old, old.op.removeprefix(SUBGROUP_PREFIX), *self.operands(old.operands[1:])
            )
        first = old.operands[0] if old.operands else None
        if name := isinstance(first, Value) and _subgroup_builtin(root_of(first)):
            return self._read(old, name) if old.op == "Load" else None
        return self.copy(old)

    def _read(self, load: Instruction, name: str) -> Value:
        builder, pointer = self.builder, load.operands[0]
        if name == "SubgroupId":  # a Python kernel's groups have one axis
            is_flat = self.target.language != "spirv"
            value = self.coordinate("LocalInvocationId") if is_flat else self.builtin("LocalInvocationIndex")
        elif name == "NumSubgroups":
            value = self._group_items(load)
        else:
            value = word(_CONSTANT_BUILTINS[name])
        if name.endswith("Mask") and isinstance(pointer, Variable):
            value = self._ballot(value)
        elif name.endswith("Mask"):
            value = builder.select(builder.test("IEqual", self.value(pointer.operands[1]), 0), value, 0)
        return builder.bitcast(value, load.type)

    def _group_items(self, load: Instruction) -> Value:
        builder, builtin = self.builder, self.module.size_builtin
        modes = (mode for entry in self.module.entry_points for mode in entry.modes)
        shapes = {mode[1:] for mode in modes if mode[0] in _SIZE_MODES}
        if not builtin and len(shapes) != 1:
            raise self._refusal(load, "NumSubgroups, in a module whose entry points differ in size,")
        sizes = builder.lanes(self.value(builtin)) if builtin else self.operands(shapes.pop())
        total: Value = word(prod(each for each in sizes if isinstance(each, int)))
        for each in sizes:
            total = total if isinstance(each, int) else builder.multiply(total, builder.bitcast(each, U32))
        return total

    def _ballot(self, low: Value) -> Value:
        return self.builder.construct(BALLOT, low, word(0), word(0), word(0))

    def _operation(self, old: Instruction, name: str, *operands: Any) -> Value:
        builder, feature = self.builder, subgroup_feature(old)
        if feature is None or feature is Feature.SUBGROUP_QUAD:
            raise self._refusal(old, f"Op{old.op}")
        if name == "Elect":
            return TRUE
        if name == "Ballot":
            return builder.bitcast(self._ballot(builder.select(operands[0], word(1), 0)), old.type)
        if name == "AllEqual":
            return equal(builder, operands[0], operands[0])
        if "Ballot" in name:
            return self._ask_ballot(old, name, *operands)
        if isinstance(operands[0], int):  # arithmetic
            kind, value, *cluster = operands
            self._require_no_neighbours(old, [each for each in cluster if getattr(each, "bits", 1) != 1])
            return identity(name, value.type) if kind == opcodes.EXCLUSIVE_SCAN else value
        value, *lanes = operands
        self._require_no_neighbours(old, [each for each in lanes if isinstance(each, Constant) and each.bits])
        assert isinstance(value, Value)
        return value

    def _ask_ballot(self, old: Instruction, name: str, *operands: Any) -> Value:
        builder = self.builder
        if name.startswith("BallotFind") or operands[0] == opcodes.EXCLUSIVE_SCAN:
            return Constant(old.type, 0)
        ballot = operands[name == "BallotBitCount"]
        bit = builder.apply("BitwiseAnd", builder.extract(ballot, 0), 1)
        return (
            builder.bitcast(bit, old.type) if name == "BallotBitCount" else builder.test("INotEqual", bit, 0)
        )

    def _require_no_neighbours(self, old: Instruction, evidence: list[Value]) -> None:
        """A module that names another lane, and never asks how many there are, takes a size for granted."""
        if evidence and "SubgroupSize" not in self.builtins:
            raise self._refusal(old, f"Op{old.op}, which counts on other lanes,")

    def _refusal(self, old: Instruction, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"{what} cannot be emulated: on {self.target.name} each item is a subgroup of its own",
            location=old.location,
        )
