"""A binary function's basic blocks, and the edges between them."""

from collections import Counter
from dataclasses import dataclass, field

from caulk._spirv.binary import Statement, ids_in, invalid

_TERMINATORS = frozenset(("Branch", "BranchConditional", "Switch", "Return", "ReturnValue", "Unreachable"))


@dataclass(slots=True)
class BasicBlock:
    terminator: Statement
    merge: Statement | None = None
    phis: list[Statement] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)  # each once


def split_blocks(statements: list[Statement]) -> dict[int, BasicBlock]:
    """The blocks of a function's body by label, the entry block first."""
    starts = [at for at, statement in enumerate(statements) if statement.op == "Label"]
    if starts[:1] != [0]:
        raise invalid("a function's body does not begin with a label")
    spans = zip(starts, [*starts[1:], len(statements)], strict=True)
    blocks = {statements[start].result: _block(statements[start:end]) for start, end in spans}
    for block in blocks.values():
        for label in [*block.successors, *(ids_in(block.merge.operands) if block.merge else ())]:
            if label not in blocks:
                raise invalid(f"a branch leads to %{label}, which is not a block of its function")
    return blocks


def _block(statements: list[Statement]) -> BasicBlock:
    label, *inner = statements
    if not inner or inner[-1].op not in _TERMINATORS:
        raise invalid(f"block %{label.result} does not end in a branch or a return")
    block = BasicBlock(inner.pop())
    if inner and inner[-1].op in ("SelectionMerge", "LoopMerge"):
        block.merge = inner.pop()
    for statement in inner:
        if statement.op in _TERMINATORS or statement.op.endswith("Merge"):
            raise invalid(f"block %{label.result} has an Op{statement.op} before its end")
        (block.phis if statement.op == "Phi" else block.statements).append(statement)
    op, _, _, operands = block.terminator
    if op.startswith(("Branch", "Switch")):
        block.successors = list(dict.fromkeys(ids_in(operands[op != "Branch" :])))
    return block


def count_arrivals(blocks: dict[int, BasicBlock]) -> Counter[int]:
    """How many reachable blocks branch to each block, leaving out the back edges of loops."""
    entry = next(iter(blocks))
    arrivals: Counter[int] = Counter()
    open_labels, stack = {entry}, [(entry, iter(blocks[entry].successors))]
    while stack:
        for label in stack[-1][1]:
            if label not in open_labels:
                arrivals[label] += 1
                if arrivals[label] == 1:
                    open_labels.add(label)
                    stack.append((label, iter(blocks[label].successors)))
                    break
        else:
            open_labels.remove(stack.pop()[0])
    return arrivals
