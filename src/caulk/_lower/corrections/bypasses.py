"""Keeps SwiftShader's compile time linear in the number of branches in a loop.

It searches each loop breadth first, and queues a block again unless it has already left the queue. So every
branch whose arms are about equally long doubles the work for all that follows: thirty take gigabytes. Inside
an outer branch, the empty arm reaches the end first and the copies stop there. The outer condition is
`x == x`, which SwiftShader keeps until then, and which other drivers fold away.
"""

from caulk._ir.contents import Contents
from caulk._ir.nodes import Block, Function, If, Instruction, Loop, Node, blocks_of, walk
from caulk._ir.opcodes import ends_in_jump
from caulk._ir.rewrite import Rewriter

_MOST_BRANCHES = 12
_MOST_NESTED = 32  # so that the deepest kernel stays within the 127 braces that wgpu allows


def _rejoins(node: Node) -> bool:
    if not isinstance(node, If):
        return False
    return not (ends_in_jump(node.then) or ends_in_jump(node.otherwise))


def crowded_branches(contents: Contents) -> set[If]:
    """Those in loops that have too many, counting the ones that calls bring in."""
    counts: dict[Function, int] = {}
    crowded: list[Block] = []

    def count(block: Block) -> int:
        total = 0
        for node in block:
            if isinstance(node, Instruction):
                total += counts[node.operands[0]] if node.op == "FunctionCall" else 0
                continue
            inside = sum(map(count, blocks_of(node)))
            if isinstance(node, Loop) and inside > _MOST_BRANCHES:
                crowded.append([node])
            total += inside + _rejoins(node)
        return total

    for function in contents.functions if contents.has_loops else ():
        counts[function] = count(function.body)
    seen: set[Node] = set()
    while crowded:
        block = crowded.pop()
        for node in () if block and block[0] in seen else walk(block):
            seen.add(node)
            if isinstance(node, Instruction) and node.op == "FunctionCall":
                crowded.append(node.operands[0].body)
    return {node for node in seen if isinstance(node, If) and _rejoins(node)}


class Bypasses(Rewriter):
    def __init__(self, branches: set[If]) -> None:
        super().__init__()
        self._branches, self._nested = branches, 0

    def branch(self, old: If) -> If:
        if old not in self._branches or self._nested == _MOST_NESTED:
            return super().branch(old)
        self._nested += 1
        new = super().branch(old)
        self._nested -= 1
        group = self.coordinate("WorkgroupId")
        return If(self.builder.test("IEqual", group, group), [new], [])
