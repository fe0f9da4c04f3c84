"""A binary sorted into its sections for linking, with ids that no other module being linked uses.

Linking works on binaries and not on the IR, because the OpenCL flavour has no structured control flow.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from caulk._errors import UnsupportedError
from caulk._spirv import grammar
from caulk._spirv.annotations import DECORATING, normalised
from caulk._spirv.binary import Binary, Id, Statement, name_of

# The sections that precede the names, in the order that SPIR-V requires.
HEAD = ("Capability", "Extension", "ExtInstImport", "MemoryModel", "EntryPoint", "ExecutionMode", "Source")
NAMING = ("Name", "MemberName")

_SECTIONS = {op: op for op in HEAD} | {"ExecutionModeId": "ExecutionMode"}
_SECTIONS |= dict.fromkeys(("String", "SourceContinued", "SourceExtension"), "Source")


@dataclass
class Unit:
    label: str
    version: tuple[int, int]
    head: dict[str, list[Statement]] = field(default_factory=lambda: {section: [] for section in HEAD})
    notes: dict[int, list[Statement]] = field(default_factory=lambda: defaultdict(list))  # names, decorations
    globals: list[Statement] = field(default_factory=list)
    functions: dict[int, list[Statement]] = field(default_factory=dict)
    trailing: list[Statement] = field(default_factory=list)  # non-semantic, and may mention functions

    def decoration(self, id: int, name: str) -> tuple[Any, ...] | None:
        return next((each.operands[2:] for each in self.notes.get(id, ()) if decorates(each, name)), None)

    def undecorate(self, id: int, name: str) -> None:
        self.notes[id] = [each for each in self.notes[id] if not decorates(each, name)]

    @property
    def models(self) -> tuple[str, str]:
        addressing, memory = self.head["MemoryModel"][0].operands
        return name_of("AddressingModel", addressing), name_of("MemoryModel", memory)


def decorates(note: Statement, name: str) -> bool:
    return note.op == "Decorate" and note.operands[1] == grammar.number("Decoration", name)


def renumbered(statement: Statement, new_id: Callable[[int], int]) -> Statement:
    op, type, result, operands = statement
    operands = tuple([Id(new_id(each)) if each.__class__ is Id else each for each in operands])
    return Statement(op, type and new_id(type), result and new_id(result), operands)


def read_unit(label: str, binary: Binary, ids: Iterator[int]) -> Unit:
    unit = Unit(label, binary.version)
    new_ids: dict[int, int] = defaultdict(ids.__next__)
    function: list[Statement] | None = None
    for original in normalised(binary).statements:
        op = original.op
        if op.startswith("Conditional") or op.endswith("ContinuedINTEL") or op == "MemberDecorateIdEXT":
            raise UnsupportedError(f"a module that uses Op{op} cannot be linked")
        statement = renumbered(original, new_ids.__getitem__)
        if op == "Function":
            function = unit.functions[statement.result] = []
        if function is not None:
            function.append(statement)
            function = None if op == "FunctionEnd" else function
        elif op in _SECTIONS:
            unit.head[_SECTIONS[op]].append(statement)
        elif op in DECORATING or op in NAMING:
            unit.notes[statement.operands[0]].append(statement)
        elif op not in ("ModuleProcessed", "Line", "NoLine", "Nop"):
            (unit.trailing if unit.functions else unit.globals).append(statement)
    return unit
