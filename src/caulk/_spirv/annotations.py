"""Collects the names and decorations of a binary's ids, with decoration groups spelled out."""

from collections import defaultdict

from caulk._ir.types import Decoration
from caulk._spirv.binary import Binary, name_of

Subject = int | tuple[int, int]  # an id, or a struct's id and a member's position

DECORATING = frozenset(("Decorate", "DecorateId", "DecorateString", "MemberDecorate", "MemberDecorateString"))
GROUPING = frozenset(("DecorationGroup", "GroupDecorate", "GroupMemberDecorate"))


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
        for op, _, _, (group, *targets) in binary.all("GroupDecorate", "GroupMemberDecorate"):
            members = zip(targets[::2], targets[1::2], strict=False)
            for subject in targets if op == "GroupDecorate" else members:
                found[subject].update(found[group])
        self.decorations = {subject: tuple(each) for subject, each in found.items()}

    def of(self, subject: Subject) -> tuple[Decoration, ...]:
        return self.decorations.get(subject, ())

    def name(self, subject: Subject) -> str:
        return self.names.get(subject, "")
