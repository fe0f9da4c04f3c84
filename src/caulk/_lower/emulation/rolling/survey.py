"""What emulating a stretch of code would cost, and whether it can be rolled."""

from collections.abc import Iterable
from typing import NamedTuple

from caulk._ir.nodes import Block, Function, If, Instruction, Loop, Node, Switch, blocks_of, types_of
from caulk._ir.opcodes import ORDERS, opcode
from caulk._ir.types import F64, VOID, lanes_of, scalar_of
from caulk._lower.emulation.rolling.cells import is_address, paths_in

# Roughly the instructions that each takes on a GPU with 32-bit words.
_COSTS = {
    op: cost
    for cost, ops in {
        350: "GLSL.Fma GLSL.InverseSqrt FRem FMod",
        200: "FDiv GLSL.Sqrt GLSL.Fract",
        130: "FAdd FSub FMul",
        50: """FConvert ConvertSToF ConvertUToF ConvertFToS ConvertFToU GLSL.Ldexp GLSL.Floor GLSL.Ceil
            GLSL.Trunc GLSL.Round GLSL.RoundEven GLSL.Step GLSL.FMin GLSL.FMax GLSL.FClamp GLSL.NMin GLSL.NMax
            GLSL.NClamp""",
        30: " ".join(
            f"F{order}{each}" for order in ("Ord", "Unord") for each in ("Equal", "NotEqual", *ORDERS)
        ),
    }.items()
    for op in ops.split()
}
_LOOP_COST = 400


def cost_of(instruction: Instruction) -> int:
    """Zero, unless it is a long float64 operation, all of which treat a vector's lanes separately."""
    if instruction.op in _COSTS and F64 in map(scalar_of, types_of(instruction)):
        return _COSTS[instruction.op] * lanes_of(instruction.type)
    return 0


class Facts(NamedTuple):
    cost: int = 0  # with every call copied in
    operations: frozenset[str] = frozenset()  # those that cost something
    exits: frozenset[str] = frozenset()  # the jumps that lead out of it
    is_pinned: bool = False  # items must reach it together, or it makes a value that no cell can hold

    @property
    def shrinks(self) -> bool:
        return self.cost > 1.5 * (_LOOP_COST + sum(_COSTS[op] for op in self.operations))


def _joined(parts: Iterable[Facts]) -> Facts:
    costs, operations, exits, pins = zip(Facts(), *parts, strict=True)
    return Facts(sum(costs), frozenset().union(*operations), frozenset().union(*exits), any(pins))


class Survey:
    def __init__(self) -> None:
        self._known: dict[Node | Function, Facts] = {}

    def can_roll(self, node: Node) -> bool:
        facts = self.of(node)
        return not (facts.is_pinned or facts.exits or getattr(node, "op", "") == "Unreachable")

    def of_block(self, block: Block) -> Facts:
        return _joined(map(self.of, block))

    def of_function(self, function: Function) -> Facts:
        if function not in self._known:
            self._known[function] = self.of_block(function.body)._replace(exits=frozenset())
        return self._known[function]

    def of(self, node: Node) -> Facts:
        if node not in self._known:
            self._known[node] = (
                self._of_instruction(node) if isinstance(node, Instruction) else self._of_region(node)
            )
        return self._known[node]

    def _of_instruction(self, node: Instruction) -> Facts:
        if opcode(node.op).jumps:
            return Facts(exits=frozenset({node.op} - {"Unreachable"}))
        can_be_held = node.type is VOID or paths_in(node.type) or is_address(node)
        cost = cost_of(node)
        own = Facts(
            cost,
            frozenset([node.op] if cost else []),
            is_pinned=opcode(node.op).collective or not can_be_held,
        )
        return _joined([own, self.of_function(node.operands[0])]) if node.op == "FunctionCall" else own

    def _of_region(self, node: If | Loop | Switch) -> Facts:
        facts = _joined(map(self.of_block, blocks_of(node)))
        if isinstance(node, Loop):
            return facts._replace(exits=facts.exits - {"Break", "Continue"})
        return facts._replace(exits=facts.exits - {"BreakSwitch"}) if isinstance(node, Switch) else facts
