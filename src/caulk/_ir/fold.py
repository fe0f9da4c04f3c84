"""Integer constant folding and identities. Floats are left alone: their rounding is the device's."""

import operator
from collections.abc import Callable
from typing import Any

from caulk._ir.nodes import FALSE, TRUE, Constant, Instruction, Value, integer
from caulk._ir.opcodes import ORDERS
from caulk._ir.types import BOOL, Bool, Float, Int, Type, Vector


def _truncating_division(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ON_UNSIGNED: dict[str, Callable[..., int]] = {
    "IAdd": operator.add,
    "ISub": operator.sub,
    "IMul": operator.mul,
    "UDiv": operator.floordiv,
    "UMod": operator.mod,
    "SNegate": operator.neg,
    "Not": operator.invert,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "ShiftLeftLogical": lambda a, b: a << min(b, 64),
    "ShiftRightLogical": operator.rshift,
    "UConvert": int,
    "IEqual": operator.eq,
    "INotEqual": operator.ne,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "LogicalNot": operator.not_,
    "LogicalEqual": operator.eq,
    "LogicalNotEqual": operator.ne,
    **{f"U{name}": order for name, order in ORDERS.items()},
}
_ON_SIGNED: dict[str, Callable[..., int]] = {
    "SDiv": _truncating_division,
    "SRem": lambda a, b: a - b * _truncating_division(a, b),
    "SMod": operator.mod,
    "ShiftRightArithmetic": lambda a, b: a >> (b & 127),
    "SConvert": int,
    **{f"S{name}": order for name, order in ORDERS.items()},
}
_RIGHT_IDENTITY = {
    **dict.fromkeys(("IAdd", "ISub", "BitwiseOr", "BitwiseXor", "LogicalOr"), 0),
    **dict.fromkeys(("ShiftLeftLogical", "ShiftRightLogical", "ShiftRightArithmetic"), 0),
    **dict.fromkeys(("IMul", "UDiv", "SDiv", "LogicalAnd"), 1),
}
_ABSORBING = {"IMul": 0, "BitwiseAnd": 0, "LogicalAnd": 0, "LogicalOr": 1}


def fold(op: str, type: Type, operands: tuple[Any, ...]) -> Value | None:
    """An existing value or a constant that equals the instruction, if one is known."""
    if simplify := _STRUCTURAL.get(op):
        return simplify(type, *operands)
    if not operands or not isinstance(last := operands[-1], Constant) or not isinstance(type, Int | Bool):
        return None
    first = operands[0]
    if isinstance(first, Constant):
        return _evaluate(op, type, operands)
    if _RIGHT_IDENTITY.get(op) == last.bits and first.type is type:
        return first  # type: ignore[no-any-return]
    return Constant(type, last.bits) if _ABSORBING.get(op) == last.bits else None


def _evaluate(op: str, type: Type, operands: tuple[Constant, ...]) -> Value | None:
    try:
        if op in _ON_UNSIGNED:
            result = _ON_UNSIGNED[op](*(operand.bits for operand in operands))
        elif op in _ON_SIGNED:
            result = _ON_SIGNED[op](*(operand.signed for operand in operands))
        else:
            return None
    except ZeroDivisionError:
        return None
    return (TRUE if result else FALSE) if type is BOOL else integer(type, result)


def _select(type: Type, condition: Value, yes: Value, no: Value) -> Value | None:
    if condition is TRUE or yes is no:
        return yes
    if condition is FALSE:
        return no
    return condition if yes is TRUE and no is FALSE else None


def _bitcast(type: Type, value: Value) -> Value | None:
    if value.type is type:
        return value
    if isinstance(value, Constant) and isinstance(value.type, Int | Float) and isinstance(type, Int | Float):
        return Constant(type, value.bits)
    if isinstance(value, Instruction) and value.op == "Bitcast" and value.operands[0].type is type:
        return value.operands[0]  # type: ignore[no-any-return]
    return None


def _extract(type: Type, composite: Value, *indexes: int) -> Value | None:
    if len(indexes) != 1:
        return None
    if isinstance(composite, Constant) and composite.bits is not None:
        parts = composite.bits
    elif isinstance(composite, Instruction) and composite.op == "CompositeConstruct":
        parts = composite.operands
    else:
        return None
    if isinstance(composite.type, Vector) and len(parts) != composite.type.length:
        return None
    return parts[indexes[0]] if indexes[0] < len(parts) else None


def _construct(type: Type, *parts: Value) -> Value | None:
    whole = not isinstance(type, Vector) or len(parts) == type.length
    return Constant(type, parts) if whole and all(isinstance(part, Constant) for part in parts) else None


_STRUCTURAL: dict[str, Callable[..., Value | None]] = {
    "Select": _select,
    "Bitcast": _bitcast,
    "CompositeExtract": _extract,
    "CompositeConstruct": _construct,
}
