"""Moves instructions down to their uses, so that their values take a register for less time."""

from collections.abc import Collection

from caulk._ir.nodes import Block, Instruction, Node, blocks_of, mentioned_in, operands_of


def sink(block: Block, instructions: Collection[Instruction]) -> None:
    """Puts each in the innermost block that has all of its uses. Its value must not depend on where."""
    block[:] = [node for node in block if node not in instructions]
    users: dict[Instruction, list[Node]] = {}
    for node in block:
        for each in mentioned_in([node]):
            if isinstance(each, Instruction) and each in instructions:
                users.setdefault(each, []).append(node)
    placed: Block = []
    for node in block:
        first = [each for each, found in users.items() if found[0] is node]
        inner = () if isinstance(node, Instruction) else blocks_of(node)
        used = [set(mentioned_in(each)) for each in inner]
        for part, mentioned in zip(inner, used, strict=True):
            own = {
                each
                for each in first
                if each in mentioned and len(users[each]) == sum(each in x for x in used) == 1
            }
            if own := own - set(operands_of(node)):
                sink(part, own)
                first = [each for each in first if each not in own]
        placed += [*first, node]
    block[:] = placed
