"""Removes instructions, local variables and branches that cannot affect the result."""

from collections import defaultdict

from caulk._ir.nodes import (
    Block,
    Function,
    If,
    Instruction,
    Node,
    Value,
    Variable,
    blocks_of,
    is_local,
    operands_of,
    root_of,
    walk,
)
from caulk._ir.opcodes import opcode


def remove_dead_code(function: Function) -> None:
    """Works in place, on a function whose callees have no effects, as the front end's do not."""
    stores: dict[Value, list[Node]] = defaultdict(list)
    pending: list[Node | Value] = []
    for node in walk(function.body):
        if not isinstance(node, Instruction):
            pending.append(node)
        elif node.op == "Store" and is_local(root := root_of(node.operands[0])):
            stores[root].append(node)
        elif node.op != "FunctionCall" and not (opcode(node.op).pure or opcode(node.op).reads):
            pending.append(node)

    live: set[Node | Value] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Variable):
            pending += stores.get(item, ())
        elif isinstance(item, Instruction) or not isinstance(item, Value):
            pending += (each for each in operands_of(item) if isinstance(each, Instruction | Variable))
    _sweep(function.body, live)


def _sweep(block: Block, live: set[Node | Value]) -> None:
    kept = []
    for node in block:
        if not isinstance(node, Instruction):
            for inner in blocks_of(node):
                _sweep(inner, live)
        if node in live and not (isinstance(node, If) and not node.then and not node.otherwise):
            kept.append(node)
    block[:] = kept
