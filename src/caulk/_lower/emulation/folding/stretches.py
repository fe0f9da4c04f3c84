"""Cuts a kernel into stretches that have no barrier, each of which ends by naming the next.

They come in the order of the source, so one pass over them, which repeats only the loops, runs every item as
far as any other before a barrier. No branch need be uniform.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from caulk._ir.builder import local_variable
from caulk._ir.contents import Contents
from caulk._ir.nodes import (
    TRUE,
    Block,
    Case,
    Function,
    If,
    Instruction,
    Loop,
    Node,
    Switch,
    Value,
    Variable,
    blocks_of,
    is_local,
    mentioned_in,
    root_of,
    walk,
)
from caulk._ir.opcodes import SUBGROUP_SCOPE, ends_in_jump, opcode
from caulk._ir.rewrite import Copier
from caulk._ir.types import VOID
from caulk._spirv.escapes import carry_escaping_values

FINISHED, FIRST = 0, 1  # the numbers of no stretch, and of the one where items start
_MOST_REPEATED = 8  # instructions that are cheaper to run again than their result is to keep


@dataclass(eq=False)
class Stretch:
    number: int
    nodes: Block = field(default_factory=list)
    barrier: Instruction | None = None  # which items pass on their way in
    is_repeated: bool = False

    @property
    def gotos(self) -> list[Instruction]:
        return [each for each in walk(self.nodes) if isinstance(each, Instruction) and each.op == "Goto"]

    @property
    def successors(self) -> set[int]:
        return {each.operands[0] for each in self.gotos}


@dataclass(eq=False)
class Repetition:
    """Goes on while any item is to run the stretch `head`."""

    head: int
    steps: list["Stretch | Repetition"] = field(default_factory=list)


Step = Stretch | Repetition
Targets = Mapping[str, int]  # the stretch that each kind of jump leads to


def stretches_in(steps: list[Step]) -> Iterator[Stretch]:
    for step in steps:
        yield from (step,) if isinstance(step, Stretch) else stretches_in(step.steps)


def jumps_caught_by(region: If | Loop | Switch) -> set[str]:
    if isinstance(region, Loop):
        return {"Break", "Continue", "BreakSwitch"}
    return {"BreakSwitch"} if isinstance(region, Switch) else set()


def _goto(number: int) -> Instruction:
    return Instruction("Goto", VOID, (number,))


def _store(variable: Variable, value: Value) -> Instruction:
    return Instruction("Store", VOID, (variable, value))


def _is_barrier(node: Node) -> bool:
    is_control = isinstance(node, Instruction) and node.op == "ControlBarrier"
    return is_control and getattr(node.operands[0], "bits", None) != SUBGROUP_SCOPE  # type: ignore[union-attr]


class Splitter:
    """Works on a copy of the kernel, into which it copies the functions that have barriers."""

    def __init__(self, kernel: Function, contents: Contents, version: tuple[int, int]) -> None:
        self.inlined: set[Function] = set()
        for function in contents.functions:
            if self._waits(function.body):
                self.inlined.add(function)
        self.steps: list[Step] = []
        self._numbers, self._open, self._depth = count(FIRST), self.steps, 0
        self._start(next(self._numbers))
        self._nodes += [
            _store(each, each.initializer) for each in contents.variables_in("Private") if each.initializer
        ]
        self._inline(kernel, (), FINISHED)
        _skip_empty(self.steps)
        regions: Block = [If(TRUE, each.nodes, []) for each in stretches_in(self.steps)]
        carry_escaping_values(regions, version, _positions_in(regions))

    def _waits(self, block: Block) -> bool:
        calls = (each for each in walk(block) if isinstance(each, Instruction) and each.op == "FunctionCall")
        return any(map(_is_barrier, walk(block))) or any(each.operands[0] in self.inlined for each in calls)

    def _start(self, number: int, barrier: Instruction | None = None) -> None:
        stretch = Stretch(number, [], barrier, self._depth > 0)
        self._open.append(stretch)
        self._nodes = stretch.nodes

    def _leave_for(self, number: int) -> None:
        if not ends_in_jump(self._nodes):
            self._nodes.append(_goto(number))

    def _run_into(self, number: int, barrier: Instruction | None = None) -> None:
        self._leave_for(number)
        self._start(number, barrier)

    def _inline(self, function: Function, arguments: tuple[Value, ...], end: int) -> Variable:
        """Gives the variable that takes the result."""
        copier, result = Copier(), local_variable(function.type)
        copier.values.update(zip(function.parameters, arguments, strict=True))
        for old in filter(is_local, mentioned_in(function.body)):
            copier.values[old] = new = Variable(old.type, old.name, old.decorations)
            self._nodes += [_store(new, old.initializer)] if old.initializer else []
        body = copier.block(function.body)
        _store_results(body, result)
        self._split(body, {"Return": end})
        self._leave_for(end)
        return result

    def _split(self, block: Block, targets: Targets) -> None:
        for node in block:
            if not self._waits([node]):
                self._nodes += _redirected([node], targets)
            elif isinstance(node, If):
                self._branch(node, targets)
            elif isinstance(node, Loop):
                self._loop(node, targets)
            elif isinstance(node, Switch):
                self._switch(node, targets)
            elif _is_barrier(node):
                self._run_into(next(self._numbers), node)
            else:
                self._call(node)

    def _call(self, call: Instruction) -> None:
        end = next(self._numbers)
        result = self._inline(call.operands[0], call.operands[1:], end)
        self._start(end)
        if call.type is not VOID:
            call.op, call.operands = "Load", (result,)
            self._nodes.append(call)

    def _branch(self, node: If, targets: Targets) -> None:
        end = next(self._numbers)
        otherwise = next(self._numbers) if node.otherwise else end
        self._nodes.append(If(node.condition, [], [_goto(otherwise)]))
        self._split(node.then, targets)
        if node.otherwise:
            self._leave_for(end)
            self._start(otherwise)
            self._split(node.otherwise, targets)
        self._run_into(end)

    def _switch(self, node: Switch, targets: Targets) -> None:
        end, starts = next(self._numbers), [next(self._numbers) for _ in node.cases]
        cases = zip(node.cases, starts, strict=True)
        self._nodes.append(
            Switch(node.selector, [Case(x.values, x.is_default, [_goto(at)]) for x, at in cases])
        )
        self._leave_for(end)
        for case, start in zip(node.cases, starts, strict=True):
            self._run_into(start)
            self._split(case.body, {**targets, "BreakSwitch": end})
        self._run_into(end)

    def _loop(self, node: Loop, targets: Targets) -> None:
        head, continuing, end = (next(self._numbers) for _ in range(3))
        outer, repetition = self._open, Repetition(head)
        outer.append(repetition)
        self._open, self._depth = repetition.steps, self._depth + 1
        self._run_into(head)
        is_joined = ends_in_jump(node.body) or any(
            getattr(x, "op", "") == "Continue" for x in walk(node.body)
        )
        self._split(node.body, {**targets, "Break": end, "Continue": continuing})
        if is_joined:
            self._run_into(continuing)
        self._split(node.continuing, targets)
        if node.repeat_if is not None:
            self._nodes.append(If(node.repeat_if, [], [_goto(end)]))
        self._leave_for(head)
        self._open, self._depth = outer, self._depth - 1
        self._start(end)


def _skip_empty(steps: list[Step]) -> None:
    """In place, removes the stretches that only name the next, unless the kernel or a loop starts there."""
    onward: dict[int, int] = {}

    def sweep(steps: list[Step]) -> None:
        for step in steps[:]:
            if isinstance(step, Repetition):
                sweep(step.steps)
            elif step is not steps[0] and not step.barrier and step.nodes == step.gotos:
                onward[step.number] = step.nodes[0].operands[0]  # type: ignore[union-attr]
                steps.remove(step)

    sweep(steps)
    for goto in (each for stretch in stretches_in(steps) for each in stretch.gotos):
        while goto.operands[0] in onward:
            goto.operands = (onward[goto.operands[0]],)


def _positions_in(block: Block) -> dict[Value, int]:
    """The values that follow from built-ins and constants in a few instructions, and how many."""
    costs: dict[Value, int] = {}
    for node in (each for each in walk(block) if isinstance(each, Instruction)):
        is_builtin = node.op == "Load" and getattr(root_of(node.operands[0]), "builtin", None)
        parts = (each for each in node.operands if type(each) is Instruction)
        if is_builtin or opcode(node.op).cheap:
            cost = 1 + sum(costs.get(each, _MOST_REPEATED) for each in parts)
            if cost <= _MOST_REPEATED:
                costs[node] = cost
    return costs


def _store_results(block: Block, result: Variable) -> None:
    for node in block:
        for inner in () if isinstance(node, Instruction) else blocks_of(node):
            _store_results(inner, result)
    if block and isinstance(last := block[-1], Instruction) and last.op == "ReturnValue":
        block[-1:] = _store(result, last.operands[0]), Instruction("Return", VOID, ())


def _redirected(block: Block, targets: Targets) -> Block:
    """In place, makes each jump that leaves the block name its stretch."""
    for at, node in enumerate(block):
        if isinstance(node, Instruction):
            block[at] = _goto(targets[node.op]) if node.op in targets else node
            continue
        own = jumps_caught_by(node)
        for inner in blocks_of(node):
            _redirected(inner, {op: number for op, number in targets.items() if op not in own})
    return block
