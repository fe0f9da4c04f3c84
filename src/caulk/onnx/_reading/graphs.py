"""Turns ONNX's graphs and functions into `Graph`s, noting whatever in them cannot run.

An operator without an implementation of its own runs as its function body, whether the model or ONNX defines
that. ONNX's bodies may depend on the types of the inputs, so they are read when the node is traced.
"""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cache, partial
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper

from caulk._errors import UnsupportedError
from caulk.onnx._operators import EXTENSIONS, FUNCTION, OPERATORS
from caulk.onnx._reading.functions import Argument, Functions, Scope, callee_of, name_of
from caulk.onnx._reading.stored_tensors import StoredTensors
from caulk.onnx._structure import Graph, Node, in_running_order
from caulk.onnx._values import Value, from_host

OLDEST_OPSET = 7
NEWEST_KNOWN_OPSET = 29  # a later definition of an operator may mean something else
_WIDENINGS = (AttributeProto.INT, AttributeProto.FLOAT), (AttributeProto.INTS, AttributeProto.FLOATS)
_Attributes = Mapping[str, Argument]


def versions_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


@cache
def _schema(op: str, version: int, domain: str) -> Any:
    try:
        return defs.get_schema(op, version, domain)
    except defs.SchemaError:
        return None


def _is_outdated(schema: Any) -> bool:
    successor = _schema(schema.name, OLDEST_OPSET, "")
    return bool(successor and successor.since_version > schema.since_version)


@cache
def _definition(op: str, version: int, domain: str) -> Any:
    """The schema that has the function body. An old one may borrow that of a successor with its signature."""
    own = _schema(op, version, domain)
    for later in range(version, max(version, NEWEST_KNOWN_OPSET) + 1) if own else ():
        schema = _schema(op, later, domain)
        is_alike = (set(schema.attributes), schema.max_input) == (set(own.attributes), own.max_input)
        if is_alike and (schema.has_function or schema.has_context_dependent_function):
            return schema
    return None


class Reader:
    """Calls with the same attributes share one reading of a function's body. All share its tensors."""

    def __init__(self, versions: Mapping[str, int], functions: Functions, tensors: StoredTensors) -> None:
        self.unsupported: set[str] = set()
        self.outermost = Scope(versions)
        self._functions, self._tensors = functions, tensors
        self._bodies: dict[Hashable, tuple[Graph, _Attributes]] = {}
        self._values: dict[Hashable, tuple[Any, Argument]] = {}

    def graph(self, proto: onnx.GraphProto, scope: Scope) -> Graph:
        """Types are copied, because a part of a message would keep the whole file in memory."""
        constants = {each.name: self._tensors.dense(each) for each in proto.initializer}
        constants |= {each.values.name: self._tensors.sparse(each) for each in proto.sparse_initializer}
        nodes = [self._node(each, scope) for each in proto.node]
        declared = {each.name: each.type for each in (*proto.value_info, *proto.output)}
        for node in (each for each in nodes if each.subgraphs):
            node.output_types = [deepcopy(declared.get(name, onnx.TypeProto())) for name in node.outputs]
        return Graph(
            [each.name for each in proto.input],
            [each.name for each in proto.output],
            {name: from_host(data) for name, data in constants.items()},
            in_running_order(nodes),
            [deepcopy(each.type) for each in proto.output],
            [len(each.type.tensor_type.shape.dim) for each in proto.input],
        )

    def body(
        self, proto: onnx.FunctionProto, wanted: Sequence[str], given: _Attributes, scope: Scope
    ) -> Graph:
        """`wanted` has the names of the calling node's outputs."""
        key = name_of(proto), tuple(map(bool, wanted)), *((name, each.key) for name, each in given.items())
        if key not in self._bodies:
            versions = ChainMap(versions_of(proto.opset_import), self.outermost.versions)  # type: ignore[arg-type]
            inner = scope.calling(proto, given, versions)
            outputs = [name for name, is_wanted in zip(proto.output, wanted, strict=False) if is_wanted]
            nodes = in_running_order([self._node(each, inner) for each in proto.node])
            self._bodies[key] = Graph(list(proto.input), outputs, {}, nodes), given
        return self._bodies[key][0]

    def _node(self, proto: onnx.NodeProto, scope: Scope) -> Node:
        domain, given = _domain(proto.domain), scope.attributes_of(proto)
        op, version = f"{domain}.{proto.op_type}".lstrip("."), scope.versions.get(domain, 1)
        node = Node(op, proto.name, version, list(proto.input), list(proto.output))
        schema = _schema(proto.op_type, version, domain)
        if local := self._functions.get(callee_of(proto)):
            if any(node.outputs[len(local.output) :]):
                raise ValueError(f"{node} has more outputs than its function")
            body = self.body(local, node.outputs, given, scope)
            if body.captured:
                raise ValueError(f"nothing in the function {local.name!r} gives {body.captured[0]!r} a value")
            node.attributes = {FUNCTION: lambda inputs: body}
        elif schema and not domain and _is_outdated(schema):
            self.unsupported.add(f"{op} of opset {version} (older than {OLDEST_OPSET})")
        elif not schema and op in EXTENSIONS:
            node.attributes = {name: self._value(each) for name, each in given.items()}
            self.unsupported.update(f"{op} with {each}" for each in _surplus(node))
        elif schema and op in OPERATORS and schema.since_version <= NEWEST_KNOWN_OPSET:
            _check(node, given, schema)
            node.attributes = {name: self._value(each) for name, each in given.items()}
        elif definition := _definition(proto.op_type, version, domain):
            _check(node, given, schema)
            detached = onnx.NodeProto(op_type=proto.op_type, input=node.inputs, output=node.outputs)
            detached.attribute.extend(_renamed(each.proto, name) for name, each in given.items())
            node.attributes = {FUNCTION: partial(_standard_body, definition, detached, scope.versions)}
        else:
            self.unsupported.add(f"{op} of opset {version}" if op in OPERATORS else op)
        return node

    def _value(self, argument: Argument) -> Any:
        def converted(value: Any) -> Any:
            if isinstance(value, onnx.TensorProto):
                return from_host(self._tensors.dense(value))
            if isinstance(value, onnx.SparseTensorProto):
                return from_host(self._tensors.sparse(value))
            if isinstance(value, onnx.GraphProto):
                return self.graph(value, argument.scope)
            if isinstance(value, list):
                return list(map(converted, value))
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        if (key := argument.key) not in self._values:
            self._values[key] = converted(helper.get_attribute_value(argument.proto)), argument
        return self._values[key][0]


def _renamed(attribute: AttributeProto, name: str) -> AttributeProto:
    copy = deepcopy(attribute)
    copy.name = name
    return copy


def _surplus(node: Node) -> list[str]:
    """What a node of one of onnxruntime's operators has that Caulk would not honour."""
    form = EXTENSIONS[node.op]
    return [
        *(name for name, value in node.attributes.items() if not form.honours(name, value)),
        *(f"input {at}" for at, name in enumerate(node.inputs) if name and at >= form.inputs),
        *(f"output {at}" for at, name in enumerate(node.outputs) if name and at >= form.outputs),
    ]


def _check(node: Node, given: _Attributes, schema: Any) -> None:
    declared = schema.attributes
    if unknown := sorted(given.keys() - declared.keys()):
        raise ValueError(f"{node} has the attribute {unknown[0]}, which opset {node.opset} does not define")
    if missing := [name for name, each in declared.items() if each.required and name not in given]:
        raise ValueError(f"{node} lacks the attribute {missing[0]}")
    for name, each in given.items():
        kind, wanted = each.proto.type, int(declared[name].type)
        if kind != wanted and (kind, wanted) not in _WIDENINGS:
            raise ValueError(
                f"the attribute {name} of {node} must be {AttributeProto.AttributeType.Name(wanted)}"
            )
    required = zip(node.inputs, schema.inputs, strict=False)
    is_omitted = any(not name and formal.option.name == "Single" for name, formal in required)
    if is_omitted or not schema.min_input <= len(node.inputs) <= schema.max_input:
        raise ValueError(f"{node} cannot have the inputs {node.inputs}")


def _standard_body(
    schema: Any, node: onnx.NodeProto, versions: Mapping[str, int], inputs: list[Value]
) -> Graph:
    def closest(available: list[int]) -> int:
        return max((v for v in available if v <= versions[schema.domain]), default=min(available))

    if schema.has_context_dependent_function:
        version = closest(schema.context_dependent_function_opset_versions)
        types = [_type_of(each).SerializeToString() for each in inputs]
        try:
            expand = schema.get_context_dependent_function_with_opset_version
            body = expand(version, node.SerializeToString(), types)
        except (RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise ValueError(str(error)) from None
    else:
        body = schema.get_function_with_opset_version(closest(schema.function_opset_versions))
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError("ONNX defines no function body for these inputs")
    defaults = {
        name: each.default_value for name, each in schema.attributes.items() if each.default_value.type
    }
    reader = Reader(versions, {}, StoredTensors())
    scope = reader.outermost
    given = {name: Argument(each, scope) for name, each in defaults.items()} | scope.attributes_of(node)
    graph = reader.body(function, node.output, given, scope)
    if reader.unsupported:
        raise UnsupportedError(f"its function body needs {', '.join(sorted(reader.unsupported))}")
    return graph


def _type_of(value: Value) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(next(iter(value), None)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), list(value.shape))
