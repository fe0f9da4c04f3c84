"""Freezes specialisation constants whose type is emulated, since only a scalar can be specialised.

An expression over frozen constants is folded. One that also depends on a constant that stays open, and
involves an emulated type, is computed at the start of each function that uses it.
"""

import math
import sys
from collections.abc import Collection, Mapping
from typing import Any

from caulk._errors import InputError, UnsupportedError
from caulk._ir.builder import Builder, word
from caulk._ir.contents import Contents, contents_of
from caulk._ir.fold import fold
from caulk._ir.needs import arithmetic_feature
from caulk._ir.nodes import (
    FALSE,
    TRUE,
    Constant,
    Function,
    Global,
    Instruction,
    Module,
    Value,
    Variable,
    integer,
    types_of,
)
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import (
    BOOL,
    U32,
    Float,
    Int,
    Type,
    Vector,
    decoration,
    nested_types,
    part_of,
    type_name,
    width_of,
)
from caulk._lang import dtypes
from caulk._spirv import grammar
from caulk._spirv.binary import name_of
from caulk._spirv.definitions import bits_of
from caulk._target import Feature

Number = bool | int | float
Setting = Number | bytes | None  # bytes are as Vulkan takes them, and None is the constant's default


def open_constants(contents: Contents) -> list[tuple[int, Global]]:
    """The constants that the host can set, with their ids."""
    found = (
        (decoration(each.decorations, "SpecId"), each) for each in contents.instructions if each.decorations
    )
    return sorted(
        ((id[0], each) for id, each in found if id and isinstance(each, Global)), key=lambda x: x[0]
    )


def default_of(constant: Global) -> Constant:
    if constant.type is BOOL:
        return TRUE if constant.op == "SpecConstantTrue" else FALSE
    return Constant(constant.type, bits_of(constant.operands, constant.type))


def specialised(op: str, type: Type, *operands: Value) -> Value:
    """An expression over constants, which the host may yet set."""
    return fold(op, type, operands) or Global("SpecConstantOp", type, (grammar.number("Op", op), *operands))


def as_word(size: Value) -> Value:
    if isinstance(size, Constant):
        return word(size.bits)
    return size if size.type is U32 else specialised("IAdd", U32, size, word(0))


def settled(value: Value) -> Value:
    """A built-in group size as a plain constant, once nothing in it is open."""
    if isinstance(value, Global) and value.op.endswith("ConstantComposite"):
        return fold("CompositeConstruct", value.type, value.operands) or value
    return value


def frozen_warning(id: int, constant: Global, reason: str = "") -> str:
    return (
        f"specialisation constant {id} ({' '.join(filter(None, [type_name(constant.type), constant.name]))}) "
        f"is frozen at its default, {number_of(default_of(constant))}{reason}, "
        f"and the host can no longer set it; choose its value with --spec {id}=VALUE"
    )


def number_of(constant: Constant) -> Number:
    number: Number = dtypes.constant_value(constant, dtypes.as_dtype(type_name(constant.type)))
    return number


def _constant_for(id: int, type: Type, setting: Number | bytes) -> Constant:
    if isinstance(setting, bytes):
        bits = int.from_bytes(setting, sys.byteorder)
        if type is BOOL:
            return TRUE if bits else FALSE
        if 8 * len(setting) == width_of(type):
            return Constant(type, bits)
        raise InputError(
            f"specialisation constant {id} has type {type_name(type)}, and is given {len(setting)} bytes"
        )
    if isinstance(type, Float) and not isinstance(setting, bool) and not 2**1023 < abs(setting) < math.inf:
        rounded = dtypes.constant(setting, dtypes.as_dtype(type_name(type)))
        if math.isfinite(number_of(rounded)) == math.isfinite(setting):
            return rounded
    elif isinstance(type, Int) and not isinstance(setting, bool | float):
        # Compilers of OpenCL C declare every integer unsigned, so an unsigned one may be given as negative.
        if -(1 << type.width - 1) <= setting < 1 << type.width - type.signed:
            return integer(type, setting)
    elif type is BOOL and setting in (0, 1):
        return TRUE if setting else FALSE
    raise InputError(f"specialisation constant {id} has type {type_name(type)}, which cannot hold {setting}")


class Freezing(Rewriter):
    """Also freezes every constant in `settings`, whatever its type."""

    def __init__(self, missing: Collection[Feature], settings: Mapping[int, Setting]) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self._missing, self._settings = missing, settings
        self._deferred: set[Value] = set()
        self._computed: dict[Value, Value] = {}
        self._prologue: Builder | None = None  # of the function being copied

    def applies_to(self, contents: Contents) -> bool:
        ids = {id for id, _ in open_constants(contents)}
        if unknown := self._settings.keys() - ids:
            raise InputError(
                f"the module has no specialisation constant {min(unknown)}",
                hint=f"It has {', '.join(map(str, sorted(ids))) or 'none'}.",
            )
        constants = (each for each in contents.instructions if each.op.startswith("SpecConstant"))
        return bool(self._settings) or any(map(self._involves_emulation, constants))

    def run(self, module: Module, contents: Contents) -> Module:
        self.retained(module.retained)  # so that warnings come in the module's order
        return super().run(module, contents)

    def retained(self, values: list[Value]) -> list[Value]:
        return [each for each in super().retained(values) if not isinstance(each, Constant)]

    def _involves_emulation(self, constant: Instruction) -> bool:
        parts = (part for type in types_of(constant) for part in nested_types(type))
        return any(arithmetic_feature(part) in self._missing for part in parts)

    def global_instruction(self, old: Global) -> Value:
        if not old.op.startswith("SpecConstant"):
            return super().global_instruction(old)
        if old.op in ("SpecConstant", "SpecConstantTrue", "SpecConstantFalse"):
            return self._scalar(old)
        value, type = super().value, self.type(old.type)
        operands = tuple(settled(value(each)) if isinstance(each, Value) else each for each in old.operands)
        new = Global(old.op, type, operands, old.decorations, name=old.name)
        is_builtin = decoration(old.decorations, "BuiltIn") is not None
        if not is_builtin and (folded := _folded(*_as_instruction(new), type)):
            return folded
        if self._involves_emulation(old) or not self._deferred.isdisjoint(operands):
            self._deferred.add(new)
        return new

    def _scalar(self, old: Global) -> Value:
        (id,) = decoration(old.decorations, "SpecId") or (None,)
        if id in self._settings:
            setting = self._settings[id]
            return default_of(old) if setting is None else _constant_for(id, old.type, setting)
        if not self._involves_emulation(old):
            return old
        if id is not None:
            self.warnings.append(frozen_warning(id, old))
        return default_of(old)

    def value(self, value: Value) -> Any:
        found = super().value(value)
        if found not in self._deferred:
            return found
        if self._prologue is None:
            raise self._not_constant(found)
        return self._compute(found, self._prologue)

    def _compute(self, value: Any, builder: Builder) -> Any:
        if value not in self._deferred:
            return value
        if value not in self._computed:
            op, operands = _as_instruction(value)
            operands = tuple(self._compute(each, builder) for each in operands)
            self._computed[value] = builder.append(op, value.type, operands)
        return self._computed[value]

    def operands(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(map(self._operand, operands))

    def function(self, old: Function) -> Function:
        self._computed, self._prologue = {}, Builder()
        new = super().function(old)
        new.body[:0] = self._prologue.block
        self._prologue = None
        return new

    def lower_type(self, type: Type) -> Type:
        prologue, self._prologue = self._prologue, None
        lowered = super().lower_type(type)
        self._prologue = prologue
        return lowered

    def length(self, length: Any) -> Any:
        """SPIR-V has no empty array, and no program can tell one from an array that it never touches."""
        found = self.value(length) if isinstance(length, Value) else None
        if isinstance(found, Constant) and getattr(found.type, "signed", False) and found.signed < 0:
            raise InputError(f"with these specialisation constants, an array has {found.signed} elements")
        return 1 if isinstance(found, Constant) and not found.bits else super().length(length)

    def variable(self, variable: Variable) -> Any:
        prologue, self._prologue = self._prologue, None
        copy = super().variable(variable)
        self._prologue = prologue
        return copy

    def _not_constant(self, value: Value) -> UnsupportedError:
        ids = [id for id, _ in open_constants(contents_of(value))]
        return UnsupportedError(
            "a size or an initialiser is computed with an emulated type from specialisation constants",
            hint=f"Freeze them with {' '.join(f'--spec {id}=VALUE' for id in ids)}." if ids else "",
        )


def _as_instruction(constant: Global) -> tuple[str, tuple[Any, ...]]:
    if constant.op == "SpecConstantOp":
        return name_of("Op", constant.operands[0]), constant.operands[1:]
    return constant.op.replace("SpecConstantComposite", "CompositeConstruct"), constant.operands


def _folded(op: str, operands: tuple[Any, ...], type: Type) -> Value | None:
    if not all(isinstance(each, Constant | int) for each in operands):
        return None
    if op == "CompositeExtract":
        part = operands[0]
        for index in operands[1:]:
            part = part and fold(op, part_of(part.type, index), (part, index))
        return part  # type: ignore[no-any-return]
    if op == "VectorShuffle":
        lanes = operands[0].bits + operands[1].bits
        return Constant(type, tuple(lanes[at if at < len(lanes) else 0] for at in operands[2:]))
    if isinstance(type, Vector) and not op.startswith("Composite"):
        columns = [each.bits if isinstance(each.bits, tuple) else (each,) * type.length for each in operands]
        folded = tuple(fold(op, type.element, lane) for lane in zip(*columns, strict=True))
        return Constant(type, folded) if all(folded) else None
    return fold(op, type, operands)
