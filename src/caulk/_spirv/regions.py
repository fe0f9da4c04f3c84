"""Rebuilds a function's structured regions by following the merge annotations that Vulkan requires.

A phi becomes a local variable. Each predecessor stores into it just before branching, and the phi's block
loads all its phis before anything else, so phis that exchange values cannot overwrite one another.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from caulk._errors import InputError
from caulk._ir.builder import local_variable
from caulk._ir.nodes import FALSE, TRUE, Block, Case, If, Instruction, Loop, Switch, Value, Variable
from caulk._ir.types import BOOL, VOID, Int
from caulk._spirv.binary import Statement, invalid
from caulk._spirv.blocks import BasicBlock, count_arrivals, split_blocks
from caulk._spirv.definitions import Definitions, bits_of
from caulk._spirv.escapes import carry_escaping_values
from caulk._spirv.slots import Slot

DEEPEST_NESTING = 200


@dataclass
class _Construct:
    """The arms of a selection, one case of a switch, or one half of a loop."""

    ends: set[int]  # labels that are reached by running off the construct's end
    jumps: dict[int, str]  # labels that are reached by a jump, with its opcode
    ended_at: set[int] = field(default_factory=set)
    back_edge: tuple[Loop, int] | None = None  # in a loop's continuing half: the loop and its merge
    # Blocks where branches meet before the merge, and those of them that every branch has now reached.
    arrivals: Counter[int] = field(default_factory=Counter)
    ready: list[int] = field(default_factory=list)


class _Phi(NamedTuple):
    slot: Slot
    incoming: dict[int, int]  # the value from each predecessor


def read_body(statements: list[Statement], definitions: Definitions) -> Block:
    return _RegionReader(split_blocks(statements), definitions).read()


class _RegionReader:
    def __init__(self, blocks: dict[int, BasicBlock], definitions: Definitions) -> None:
        self._blocks, self._definitions = blocks, definitions
        self._arrivals = count_arrivals(blocks)
        self._phis = {
            phi.result: _Phi(
                Slot(definitions.type(phi.type), definitions.version),
                dict(zip(phi.operands[1::2], phi.operands[::2], strict=True)),
            )
            for block in blocks.values()
            for phi in block.phis
        }
        self._read: set[int] = set()
        self._reached: set[int] = set()  # the ends and the targets of jumps that control can get to
        self._flags: dict[int, Variable] = {}
        self._depth = 0

    def read(self) -> Block:
        body: Block = []
        construct = _Construct(set(), {})
        self._sequence(next(iter(self._blocks)), body, construct)
        self._finish(body, construct)
        if unread := self._arrivals.keys() - self._read:
            raise _unstructured(min(unread))
        if self._flags:
            carry_escaping_values(body, self._definitions.version)
        return body

    def _sequence(
        self, label: int | None, out: Block, construct: _Construct, in_header: bool = False
    ) -> None:
        """Reads blocks from `label` on, until control leaves the construct."""
        if self._depth > DEEPEST_NESTING:
            raise InputError(f"control flow is nested more than the limit of {DEEPEST_NESTING} deep")
        self._depth += 1
        while label is not None:
            block = self._blocks[label]
            merge = None if in_header else block.merge
            in_header = False
            if label in self._read:
                raise _unstructured(label)
            if merge and merge.op == "LoopMerge":
                self._loop(label, merge, out)
            else:
                self._statements(label, block, out)
                if not merge:
                    label = self._terminator(label, block, out, construct)
                    continue
                self._selection(label, block, merge, out, construct)
            label = self._after(merge.operands[0], out, construct)
        self._depth -= 1

    def _statements(self, label: int, block: BasicBlock, out: Block) -> None:
        definitions = self._definitions
        meanings, name = definitions.meanings, definitions.annotations.name
        self._read.add(label)
        for phi in block.phis:
            loaded = meanings[phi.result] = self._phis[phi.result].slot.load(out)
            loaded.decorations, loaded.name = definitions.decorations(phi.result), name(phi.result)
        for statement in block.statements:
            result = statement.result
            op, operands = definitions.operation(statement)
            type = definitions.type(statement.type) if statement.type else VOID
            instruction = Instruction(op, type, operands, definitions.decorations(result), None, name(result))
            out.append(instruction)
            if result:
                meanings[result] = instruction
        for successor in block.successors:
            for phi in self._blocks[successor].phis:
                slot, incoming = self._phis[phi.result]
                if label not in incoming:
                    raise invalid(f"phi %{phi.result} has no value for block %{label}")
                slot.store(out, definitions.value(incoming[label]))

    def _terminator(self, label: int, block: BasicBlock, out: Block, construct: _Construct) -> int | None:
        """Reads a terminator that opens no construct, and gives the block that follows it in `out`."""
        op, _, _, operands = block.terminator
        targets = block.successors
        if not targets:
            out.append(Instruction(op, VOID, self._definitions.operands(operands)))
            return None
        if len(targets) == 1:
            return self._branch(targets[0], out, construct)
        if op == "Switch":
            raise _unstructured(label)
        condition = self._condition(operands[0])
        if construct.back_edge and set(targets) == {*construct.ends, construct.back_edge[1]}:
            loop, merge = construct.back_edge
            if targets[0] == merge:
                condition = Instruction("LogicalNot", BOOL, (condition,))
                out.append(condition)
            loop.repeat_if, construct.back_edge = condition, None
            self._reached.add(merge)
            return None
        node = If(condition, [], [])
        out.append(node)
        arms = list(zip(targets, (node.then, node.otherwise), strict=True))
        for (target, arm), (other, _) in (arms, arms[::-1]):
            if target in construct.jumps and target not in construct.ends:
                self._branch(target, arm, construct)
                return self._branch(other, out, construct)
        for target, arm in arms:
            self._sequence(self._branch(target, arm, construct), arm, construct)
        return None

    def _branch(self, label: int, out: Block, construct: _Construct) -> int | None:
        """Gives `label` back if its block is simply the next one to read."""
        if self._leaves(label, out, construct):
            return None
        if self._arrivals[label] < 2:
            return label
        flag = self._flags.setdefault(label, local_variable(BOOL))
        flag.initializer = FALSE
        out.append(Instruction("Store", VOID, (flag, TRUE)))
        construct.arrivals[label] += 1
        if construct.arrivals[label] == self._arrivals[label]:
            construct.ready.append(label)
        return None

    def _leaves(self, label: int, out: Block, construct: _Construct) -> bool:
        if label in construct.ends:
            construct.ended_at.add(label)
        elif label in construct.jumps:
            out.append(Instruction(construct.jumps[label], VOID, ()))
        else:
            return False
        self._reached.add(label)
        return True

    def _after(self, merge: int, out: Block, construct: _Construct) -> int | None:
        if merge not in self._reached:
            out.append(Instruction("Unreachable", VOID, ()))
            return None
        return None if self._leaves(merge, out, construct) else merge

    def _finish(self, out: Block, construct: _Construct) -> None:
        """Reads the blocks where the construct's branches meet early, each guarded by its flag."""
        while construct.ready:
            label = construct.ready.pop()
            taken = Instruction("Load", BOOL, (self._flags[label],))
            guarded = If(taken, [Instruction("Store", VOID, (self._flags[label], FALSE))], [])
            out += (taken, guarded)
            self._sequence(label, guarded.then, construct)

    def _condition(self, id: int) -> Value:
        condition = self._definitions.value(id)
        if condition.type is not BOOL:
            raise invalid(f"a branch depends on %{id}, which is not a boolean")
        return condition

    def _selection(
        self, label: int, block: BasicBlock, merge: Statement, out: Block, outer: _Construct
    ) -> None:
        end, control = merge.operands[0], merge.operands[1:]
        if block.terminator.op == "Switch":
            out.append(self._switch(block.terminator, end, control, outer))
            return
        if block.terminator.op != "BranchConditional":
            raise _unstructured(label)
        construct = _Construct({end}, outer.jumps)
        is_split = len(block.successors) == 2
        node = If(self._condition(block.terminator.operands[0]) if is_split else TRUE, [], [], control)
        out.append(node)
        for target, arm in zip(block.successors, (node.then, node.otherwise), strict=False):
            self._sequence(self._branch(target, arm, construct), arm, construct)
        if not is_split:
            node.otherwise.append(Instruction("Unreachable", VOID, ()))
        self._finish(out, construct)

    def _switch(self, terminator: Statement, end: int, control: tuple[int, ...], outer: _Construct) -> Switch:
        selector_id, default, *table = terminator.operands
        selector = self._definitions.value(selector_id)
        if not isinstance(selector.type, Int):
            raise invalid(f"a switch depends on %{selector_id}, which is not an integer")
        step = 3 if selector.type.width > 32 else 2
        values: dict[int, list[int]] = {} if default == end else {default: []}
        for at in range(0, len(table), step):
            *words, target = table[at : at + step]
            values.setdefault(target, []).append(bits_of(tuple(words), selector.type))
        jumps = {label: op for label, op in outer.jumps.items() if op != "BreakSwitch"} | {end: "BreakSwitch"}
        starts = values.keys() - jumps.keys()
        self._reached |= {end} if default == end else set()
        cases, falls_into = {}, {}
        for label, literals in values.items():
            case = cases[label] = Case(tuple(literals), label == default, [])
            construct = _Construct(starts, jumps)
            self._sequence(
                label if label in starts else self._branch(label, case.body, construct), case.body, construct
            )
            self._finish(case.body, construct)
            if len(construct.ended_at) > 1:
                raise _unstructured(label)
            if construct.ended_at:
                falls_into[label] = construct.ended_at.pop()
            elif construct.arrivals:  # its flags open a path to the end that is never taken
                case.body.append(Instruction("Unreachable", VOID, ()))
        return Switch(
            selector, [cases[label] for label in _in_falling_order(list(cases), falls_into)], control
        )

    def _loop(self, header: int, merge: Statement, out: Block) -> None:
        end, continuing = merge.operands[:2]
        loop = Loop([], control=self._definitions.operands(merge.operands[2:]))
        out.append(loop)
        body = _Construct({continuing}, {end: "Break", continuing: "Continue"})
        self._sequence(header, loop.body, body, in_header=True)
        self._finish(loop.body, body)
        if continuing != header and continuing in self._reached:
            construct = _Construct({header}, {}, back_edge=(loop, end))
            self._sequence(continuing, loop.continuing, construct)
            self._finish(loop.continuing, construct)
            if loop.repeat_if is not None and construct.ended_at:
                raise _unstructured(continuing)


def _in_falling_order(labels: list[int], falls_into: dict[int, int]) -> list[int]:
    """The cases, with each one directly before the one that it falls into."""
    fallen_into = set(falls_into.values())
    if len(fallen_into) < len(falls_into):
        raise invalid("two cases of a switch fall through to the same one")
    ordered = []
    for first in labels:
        label = None if first in fallen_into else first
        while label is not None:
            ordered.append(label)
            label = falls_into.get(label)
    if len(ordered) < len(labels):
        raise invalid("the cases of a switch fall through in a circle")
    return ordered


def _unstructured(label: int) -> InputError:
    return invalid(f"the control flow at block %{label} is not structured as Vulkan requires")
