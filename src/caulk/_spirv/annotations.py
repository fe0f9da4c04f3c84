"""Collects the names and decorations of a binary's ids."""

from collections import defaultdict
from dataclasses import replace

from caulk._ir.types import Decoration
from caulk._spirv.binary import SOURCE_DEBUG_SETS, Binary, Statement, name_of

Subject = int | tuple[int, int]  # an id, or a struct's id and a member's position

DECORATING = frozenset(("Decorate", "DecorateId", "DecorateString", "MemberDecorate", "MemberDecorateString"))


def normalised(binary: Binary) -> Binary:
    """Without source-level debug information, and with decoration groups spelled out."""
    imports = binary.all("ExtInstImport")
    debug_sets = {each.result for each in imports if each.operands[0].startswith(SOURCE_DEBUG_SETS)}
    groups: dict[int, list[Statement]] = {each.result: [] for each in binary.all("DecorationGroup")}
    kept = []
    for statement in binary.statements:
        op, _, result, operands = statement
        if op in DECORATING and operands[0] in groups:
            groups[operands[0]].append(statement)
        elif op in ("GroupDecorate", "GroupMemberDecorate"):
            prefix, step = ("Member", 2) if op == "GroupMemberDecorate" else ("", 1)
            kept += [
                Statement(prefix + each.op, 0, 0, operands[at : at + step] + each.operands[1:])
                for at in range(1, len(operands), step)
                for each in groups[operands[0]]
            ]
        elif not op.startswith("ExtInst") or debug_sets.isdisjoint((result, operands[0])):
            kept.append(statement)
    return replace(binary, statements=[each for each in kept if each.result not in groups])


class Annotations:
    def __init__(self, binary: Binary) -> None:
        self.names: dict[Subject, str] = {}
        found: dict[Subject, dict[Decoration, None]] = defaultdict(dict)
        for op, _, _, operands in binary.all("Name", "MemberName", *DECORATING):
            is_member = op.startswith("Member")
            subject = operands[:2] if is_member else operands[0]
            first, *rest = operands[1 + is_member :]
            if op.endswith("Name"):
                self.names[subject] = first
                continue
            name = name_of("Decoration", first)
            found[subject][(name, name_of("BuiltIn", rest[0])) if name == "BuiltIn" else (name, *rest)] = None
        self.decorations = {subject: tuple(each) for subject, each in found.items()}

    def of(self, subject: Subject) -> tuple[Decoration, ...]:
        return self.decorations.get(subject, ())

    def name(self, subject: Subject) -> str:
        return self.names.get(subject, "")
