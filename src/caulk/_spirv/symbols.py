"""Matches the symbols that modules import with those that they export."""

from collections.abc import Iterator
from typing import NamedTuple

from caulk._errors import InputError
from caulk._spirv.binary import Statement, name_of
from caulk._spirv.units import Unit


class Symbol(NamedTuple):
    name: str
    linkage: str
    unit: Unit
    declaration: Statement  # an OpFunction or an OpVariable

    @property
    def type(self) -> int:
        return int(
            self.declaration.operands[1] if self.declaration.op == "Function" else self.declaration.type
        )


def symbols_of(unit: Unit) -> Iterator[Symbol]:
    """Leaves out built-in variables, which the OpenCL flavour imports from the driver."""
    for declaration in (*unit.globals, *(body[0] for body in unit.functions.values())):
        linkage = unit.decoration(declaration.result, "LinkageAttributes")
        if linkage and not unit.decoration(declaration.result, "BuiltIn"):
            yield Symbol(linkage[0], name_of("LinkageType", linkage[1]), unit, declaration)


def resolve(units: list[Unit], same: dict[int, int], *, allow_unresolved: bool) -> dict[int, int]:
    """The definition that replaces each import, and each further copy of a link-once symbol."""
    precedence = ("Export", "LinkOnceODR", "Import")
    symbols = [symbol for unit in units for symbol in symbols_of(unit)]
    chosen: dict[str, Symbol] = {}
    replaced, problems = {}, []
    for symbol in sorted(symbols, key=lambda each: precedence.index(each.linkage)):
        first = chosen.setdefault(symbol.name, symbol)
        if first is symbol:
            if symbol.linkage == "Import" and not allow_unresolved:
                problems.append(f"unresolved symbol {symbol.name!r}, imported by {symbol.unit.label}")
        elif symbol.linkage == "Export":
            problems.append(
                f"duplicate symbol {symbol.name!r}, exported by {first.unit.label} and {symbol.unit.label}"
            )
        elif same[symbol.type] != same[first.type]:
            problems.append(
                f"mismatched symbol {symbol.name!r}: it is {_describe(symbol)} in {symbol.unit.label}, "
                f"and {_describe(first)} in {first.unit.label}"
            )
        else:
            replaced[symbol.declaration.result] = first.declaration.result
    entries: dict[tuple[int, str], Unit] = {}
    for unit in units:
        for model, _, name, *_ in (each.operands for each in unit.head["EntryPoint"]):
            if (owner := entries.setdefault((model, name), unit)) is not unit:
                problems.append(f"duplicate entry point {name!r}, in {owner.label} and {unit.label}")
    if problems:
        raise InputError("\n".join(problems))
    return replaced


def _describe(symbol: Symbol) -> str:
    types = {statement.result: statement for statement in symbol.unit.globals}

    def text(id: int, depth: int) -> str:
        op, _, _, operands = types[id]
        if depth == 0:
            return "..."
        if op in ("TypeInt", "TypeFloat"):
            return f"{'float' if op == 'TypeFloat' else 'int' if operands[1] else 'uint'}{operands[0]}"
        if op == "TypePointer":
            return f"{name_of('StorageClass', operands[0])} {text(operands[1], depth - 1)}*"
        if op in ("TypeVector", "TypeMatrix"):
            return f"{text(operands[0], depth - 1)}x{operands[1]}"
        if op in ("TypeArray", "TypeRuntimeArray"):
            length = types[operands[1]].operands[0] if operands[1:] else ""
            return f"{text(operands[0], depth - 1)}[{length}]"
        if op not in ("TypeFunction", "TypeStruct"):
            return op.removeprefix("Type").lower()
        parts = [text(each, depth - 1) for each in operands[:12]] + ["..."] * (len(operands) > 12)
        return f"{parts[0]}({', '.join(parts[1:])})" if op == "TypeFunction" else f"{{{', '.join(parts)}}}"

    return text(symbol.type, 5)
