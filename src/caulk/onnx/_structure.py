"""A model's graphs as plain data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from caulk._system.printable import printable
from caulk.onnx._values import Value


@dataclass(eq=False)
class Node:
    """An attribute is a number, a string, a tensor, a `Graph`, or a list of those."""

    op: str
    name: str
    opset: int
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    output_types: Sequence[Any] = ()  # as its graph declares them, if it has subgraphs

    @property
    def subgraphs(self) -> list["Graph"]:
        return [each for each in self.attributes.values() if isinstance(each, Graph)]

    @cached_property
    def reads(self) -> list[str]:
        return [*filter(None, self.inputs), *(name for each in self.subgraphs for name in each.captured)]

    def __str__(self) -> str:
        return f"the {printable(self.op)} node {self.name or next(iter(self.outputs), '')!r}"


@dataclass(eq=False)
class Graph:
    inputs: list[str]
    outputs: list[str]
    constants: dict[str, Value]
    nodes: list[Node]
    output_types: list[Any] = field(default_factory=list)  # ONNX's `TypeProto`s, where they are declared
    input_ranks: list[int] = field(default_factory=list)  # 0 where none is declared

    @cached_property
    def captured(self) -> list[str]:
        """The names that it takes from the graph around it."""
        own = {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        used = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return [name for name in dict.fromkeys(used) if name not in own]

    @cached_property
    def steps(self) -> list[tuple[Node, list[str]]]:
        """The nodes that the outputs need, each with the names that nothing reads after it."""
        wanted, steps = set(self.outputs), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                steps.append((node, [name for name in (*node.reads, *node.outputs) if name not in wanted]))
                wanted.update(node.reads)
        return steps[::-1]

    @cached_property
    def may_stop_loop(self) -> bool:
        """As a loop's body: whether it does more with its condition than pass it on."""
        copied = {node.outputs[0]: node.inputs[0] for node in self.nodes if node.op == "Identity"}
        return copied.get(self.outputs[0], self.outputs[0]) != self.inputs[1]

    def giving(self, outputs: Iterable[str]) -> "Graph":
        return replace(self, outputs=list(outputs), output_types=[])


def in_running_order(nodes: Sequence[Node]) -> list[Node]:
    """Files are meant to be sorted already, but onnxruntime accepts those that are not."""
    given = Counter(name for node in nodes for name in node.outputs if name)
    if repeated := [name for name, times in given.items() if times > 1]:
        raise ValueError(f"{repeated[0]!r} is given a value twice")
    pending = set(given)
    ordered: list[Node] = []
    missing: dict[Node, int] = {}  # how many names each still waits for
    waiting: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        awaited = pending.intersection(node.reads)
        missing[node] = len(awaited)
        for name in awaited:
            waiting[name].append(node)
        ready = [] if awaited else [node]
        for each in ready:  # which grows meanwhile
            pending.difference_update(each.outputs)
            for reader in (reader for name in each.outputs for reader in waiting.pop(name, ())):
                missing[reader] -= 1
                ready += [] if missing[reader] else [reader]
        ordered += ready
    if len(ordered) < len(nodes):
        raise ValueError(f"{next(node for node in nodes if missing[node])} waits for a cycle of nodes")
    return ordered
