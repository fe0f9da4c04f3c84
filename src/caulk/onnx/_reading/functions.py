"""A model's own functions: finding them, passing them attributes, and measuring what they expand to."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from caulk.onnx._limits import MOST_NESTING, MOST_NODES, check_limit

Name = tuple[str, str, str]  # a function's domain, name and overload
Functions = Mapping[Name, FunctionProto]
_LARGE = AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR


@dataclass(eq=False)
class Scope:
    """The main graph, or one call of a function."""

    versions: Mapping[str, int]
    arguments: Mapping[str, "Argument"] = field(default_factory=dict)
    callers: tuple[Name, ...] = ()

    def attributes_of(self, node: NodeProto) -> dict[str, "Argument"]:
        """With each reference to an attribute of the function resolved, or left out if that was not given."""
        found = {
            each.name: self.arguments.get(each.ref_attr_name) if each.ref_attr_name else Argument(each, self)
            for each in node.attribute
        }
        return {name: each for name, each in found.items() if each is not None}

    def calling(
        self, function: FunctionProto, given: Mapping[str, "Argument"], versions: Mapping[str, int]
    ) -> "Scope":
        name = name_of(function)
        if name in self.callers:
            raise ValueError(f"the function {function.name!r} calls itself")
        inner = Scope(versions, {}, (*self.callers, name))
        inner.arguments = {**{each.name: Argument(each, inner) for each in function.attribute_proto}, **given}
        return inner


@dataclass(eq=False, frozen=True)
class Argument:
    """An attribute, and the scope in which it was written, to which the nodes of a graph in it refer."""

    proto: AttributeProto
    scope: Scope

    @property
    def graphs(self) -> Sequence[GraphProto]:
        return graphs_in(self.proto)

    @property
    def key(self) -> Hashable:
        """Two arguments with equal keys mean the same, for as long as both are kept."""
        if self.graphs:
            return self
        return id(self.proto) if self.proto.type in _LARGE else self.proto.SerializeToString()


def name_of(function: FunctionProto) -> Name:
    return function.domain, function.name, function.overload


def callee_of(node: NodeProto) -> Name:
    return node.domain, node.op_type, node.overload


def by_name(functions: Sequence[FunctionProto]) -> Functions:
    return {name_of(each): each for each in reversed(functions)}


def graphs_in(attribute: AttributeProto) -> Sequence[GraphProto]:
    return [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs


class _Extent(NamedTuple):
    nodes: int
    levels: int  # of calls and sub-graphs inside


def check_expansion(graph: GraphProto, functions: Functions) -> None:
    """Refuses recursion, and what is past a limit once inlined. Nothing is inlined to find out.

    Calls share one measurement of a body, unless they pass it different graphs.
    """
    known: dict[Hashable, _Extent] = {}
    total = 0

    def add(nodes: int, depth: int) -> None:
        nonlocal total
        total += nodes
        check_limit("with its functions inlined, it", total, MOST_NODES, "nodes")
        check_limit("the nesting of its functions and sub-graphs", depth, MOST_NESTING, "levels")

    def measure(nodes: Sequence[NodeProto], scope: Scope, depth: int) -> _Extent:
        before = total
        add(len(nodes), depth)
        levels = max((1 + each.levels for each in inner_extents(nodes, scope, depth + 1)), default=0)
        return _Extent(total - before, levels)

    def inner_extents(nodes: Iterable[NodeProto], scope: Scope, depth: int) -> Iterator[_Extent]:
        for node in nodes:
            given, name = scope.attributes_of(node), callee_of(node)
            if name not in functions:
                for argument in given.values():
                    yield from (measure(each.node, argument.scope, depth) for each in argument.graphs)
                continue
            key = name, *((label, each if each.graphs else None) for label, each in given.items())
            if key in known:
                add(known[key].nodes, depth + known[key].levels)
            else:
                known[key] = measure(functions[name].node, scope.calling(functions[name], given, {}), depth)
            yield known[key]

    measure(graph.node, Scope({}), 0)
