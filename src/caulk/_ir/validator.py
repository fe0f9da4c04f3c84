"""Checks the invariants that every pass may assume and must keep. It runs under `CAULK_DEBUG`.

- A value is defined once, before its uses, in their block or in one that encloses it.
- A jump is the last node of its block, and has somewhere to go.
- Operands have the types that their opcode calls for.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from caulk._ir.contents import Contents
from caulk._ir.nodes import (
    Block,
    Function,
    Global,
    If,
    Instruction,
    Loop,
    Parameter,
    Value,
    blocks_of,
    operands_of,
)
from caulk._ir.opcodes import opcode
from caulk._ir.types import BOOL, VOID, Bool, Float, Int, Opaque, Pointer, Type, lanes_of, scalar_of, width_of

_KINDS = {"i": Int, "j": Int, "f": Float, "g": Float, "b": Bool}


class InvalidIRError(RuntimeError):
    """A pass broke an invariant, or was given a fault that this check does not see."""


def first_violation(contents: Contents) -> str | None:
    for function in contents.functions:
        scope = _Scope(function)
        for violation in scope.check(function.body, frozenset({"Return", "ReturnValue", "Unreachable"})):
            return f"in {function.name}, {violation}"
    return None


class _Scope:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._visible: set[Any] = set(function.parameters)
        self._defined: set[Instruction] = set()

    def check(self, block: Block, jumps: frozenset[str]) -> Iterator[str]:
        """What `block` defines stays visible, for a loop's later parts to use."""
        for node in block:
            if isinstance(node, Instruction):
                yield from self._check_uses(node)
                if node in self._defined:
                    yield f"one {node.op} stands in two places"
                if opcode(node.op).jumps and (node.op not in jumps or node is not block[-1]):
                    yield f"{node.op} is out of place"
                if not _is_well_typed(node, self._function):
                    types = [each.type if isinstance(each, Value) else each for each in node.operands]
                    yield f"{node.op} cannot make {node.type} of {types}"
                self._defined.add(node)
                self._visible.add(node)
            elif isinstance(node, Loop):
                yield from self.check(node.body, jumps - {"BreakSwitch"} | {"Break", "Continue"})
                yield from self.check(node.continuing, frozenset())
                yield from self._check_uses(node)
                self._visible.difference_update(node.body, node.continuing)
            else:
                yield from self._check_uses(node)
                for inner in blocks_of(node):
                    yield from self.check(inner, jumps if isinstance(node, If) else jumps | {"BreakSwitch"})
                    self._visible.difference_update(inner)

    def _check_uses(self, node: Any) -> Iterator[str]:
        user = getattr(node, "op", type(node).__name__)
        for each in operands_of(node):
            if (
                isinstance(each, Instruction | Parameter)
                and not isinstance(each, Global)
                and each not in self._visible
            ):
                yield f"{user} uses {getattr(each, 'op', 'a parameter')} out of its scope"
            if isinstance(node, If | Loop) and each.type is not BOOL:
                yield f"{user} tests {each.type}"


@lru_cache(maxsize=4096)
def _fits(signature: str, *types: Type) -> bool:
    """The result's type comes first."""
    letters, widths = signature.replace("=", ""), dict[str, int]()
    return len(types) >= len(letters) and all(
        isinstance(scalar_of(type), _KINDS[letter])
        and lanes_of(type) == lanes_of(types[0])
        and widths.setdefault(letter, width_of(type)) == width_of(type)
        for letter, type in zip(letters, types, strict=False)
    )


def _is_well_typed(node: Instruction, function: Function) -> bool:
    op, result = node.op, node.type
    types = [each.type for each in node.operands if isinstance(each, Value)]
    if (signature := opcode(op).signature) and not isinstance(result, Opaque):
        return _fits(signature, result, *types)
    match op, types:
        case "Load", [Pointer(pointee=stored), *_]:
            return stored is result
        case "Store", [Pointer(pointee=stored), value, *_]:
            return stored is value
        case "Select", [condition, yes, no]:
            return scalar_of(condition) is BOOL and yes is no is result
        case "Bitcast", [source]:
            bits = [width_of(each) * lanes_of(each) for each in (source, result)]
            return bits[0] == bits[1] or not all(bits)
        case "FunctionCall", [returned, *arguments]:
            return returned is result and arguments == [each.type for each in node.operands[0].parameters]
        case (("Return" | "ReturnValue"), _):
            return (types or [VOID]) == [function.type]
    if opcode(op).chains:
        return isinstance(result, Pointer) and result.storage == getattr(types[0], "storage", None)
    return op not in ("Load", "Store", "Select")
