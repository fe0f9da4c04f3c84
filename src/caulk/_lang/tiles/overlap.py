"""Moves the wait for a warpgroup's product down to its result's first use, so that other work overlaps it."""

from typing import NamedTuple

from caulk._ir.nodes import Block, Instruction, Loop, Node, blocks_of, is_local, operands_of, walk
from caulk._ir.opcodes import opcode
from caulk._ir.types import VOID

_UNPACKING = ("WarpgroupSettle", "CompositeExtract")


class _Unfinished(NamedTuple):
    """A product that has started, with the instructions that take its result apart."""

    results: set[Node]
    deferred: Block


def _is_harmless(node: Node) -> bool:
    """Whether it can neither change what a product reads, nor tell anyone that the reading has finished."""
    if not isinstance(node, Instruction):
        return not isinstance(node, Loop)
    facts = opcode(node.op)
    is_own = node.op == "Store" and is_local(node.operands[0])
    return facts.pure or facts.reads or is_own or node.op.startswith(("Warpgroup", "GroupNonUniform"))


def defer_waits(block: Block) -> None:
    """Works in place, on code in which each product is followed by its wait."""
    kept: Block = []
    unfinished: list[_Unfinished] = []
    started: set[Node] = set()

    def finish(count: int) -> None:
        if count:
            kept.append(Instruction("WarpgroupWait", VOID, (len(unfinished) - count,)))
            kept.extend(node for each in unfinished[:count] for node in each.deferred)
            del unfinished[:count]

    for node in block:
        op, inside = getattr(node, "op", ""), list(walk([node]))
        used = {operand for each in inside for operand in operands_of(each)}
        needed = max(
            (at + 1 for at, each in enumerate(unfinished) if not each.results.isdisjoint(used)), default=0
        )
        is_unpacking = op in _UNPACKING
        if op == "WarpgroupWait":
            unfinished.append(_Unfinished(started, []))
            started = set()
        elif needed and is_unpacking:
            unfinished[needed - 1].results.add(node)
            unfinished[needed - 1].deferred.append(node)
        else:
            has_products = not isinstance(node, Instruction) and any(
                getattr(each, "op", "") == "WarpgroupWait" for each in inside
            )
            finish(needed if all(map(_is_harmless, inside)) and not has_products else len(unfinished))
            if op == "WarpgroupMultiply":
                started.add(node)
            for inner in () if isinstance(node, Instruction) else blocks_of(node):
                defer_waits(inner)
            kept.append(node)
    finish(len(unfinished))
    block[:] = kept
