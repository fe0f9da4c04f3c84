"""Finds the declarations of several modules that are the same thing."""

from collections.abc import Hashable, Iterable
from typing import Any

from caulk._errors import InputError
from caulk._spirv import grammar
from caulk._spirv.binary import Id, Statement, ids_in
from caulk._spirv.definitions import DEEPEST_DEFINITION, TOO_DEEP
from caulk._spirv.units import NAMING, Unit


def representatives(units: list[Unit]) -> dict[int, int]:
    """For each type, constant and host-supplied variable, the first one that equals it.

    Types can be recursive, so this starts from what looks alike and separates it by what it mentions, until
    nothing more comes apart.
    """
    looks: dict[int, Hashable] = {}
    mentions: dict[int, list[int]] = {}
    for unit in units:
        for statement in (*unit.head["ExtInstImport"], *unit.globals):
            if _can_be_shared(unit, statement):
                notes = [each for each in unit.notes.get(statement.result, ()) if each.op not in NAMING]
                decorations = frozenset((each.op, *each.operands[1:]) for each in notes)
                literals = tuple(None if type(each) is Id else each for each in statement.operands)
                looks[statement.result] = statement.op, literals, decorations
                mentions[statement.result] = [statement.type, *ids_in(statement.operands)]
    same = _first_alike(looks.items())
    for _ in range(2 * DEEPEST_DEFINITION):
        finer = _first_alike((id, (same[id], *(same.get(x, x) for x in mentions[id]))) for id in same)
        if finer == same:
            return same
        same = finer
    raise InputError(TOO_DEEP)


def _can_be_shared(unit: Unit, statement: Statement) -> bool:
    if statement.op != "Variable":
        return bool(statement.result) and statement.op.startswith(_BY_VALUE)
    is_push_constant = statement.operands[0] == grammar.number("StorageClass", "PushConstant")
    is_supplied = any(unit.decoration(statement.result, name) for name in ("BuiltIn", "Binding"))
    return is_push_constant or is_supplied


_BY_VALUE = ("Type", "Constant", "SpecConstant", "Undef", "ExtInstImport")


def _first_alike(keyed: Iterable[tuple[int, Any]]) -> dict[int, int]:
    first: dict[Any, int] = {}
    return {id: first.setdefault(key, id) for id, key in keyed}
