"""What an operator is given, and the table of them.

An operator is a function of a `Call`, the node's inputs, and its attributes as keyword-only parameters. An
input's annotation says how it is wanted: `Tensor` on the device, `Host` or `Ints` on the host, `Value` as it
comes. An omitted input is None, unless an attribute has its name, as in older opsets. An omitted attribute
has the default of ONNX's schema, so writing that out changes nothing.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from onnx import defs, helper

from caulk._graph.builder import Tensor
from caulk._lang.dtypes import FLOAT32, DType, is_half
from caulk._runtime.layout import Layout
from caulk._target import Target
from caulk.onnx._lengths import Growth
from caulk.onnx._structure import Graph, Node
from caulk.onnx._values import Coded, Host, Value, on_host

Ints = list[int]
FUNCTION = "function body"  # the attribute of a node that runs as one, and the operator that runs it
_ALIGNMENT = 64
_Shared = TypeVar("_Shared")


class Tracer(Protocol):
    precision: str | None
    target: Target
    origins: dict[Tensor, tuple[Node, Sequence[Value]]]
    growth: Growth
    ends_are_checked: bool

    def tensor(self, value: Value, dtype: DType | None = None) -> Tensor: ...

    def rearranged(self, value: Value, dtype: DType, layout: Layout) -> Tensor: ...

    def host(self, value: Value) -> Host: ...

    def run(self, graph: Graph, inputs: Sequence[Value], *, keeps_growth: bool = False) -> list[Value]: ...

    def rehearse(self, graph: Graph, inputs: Sequence[Value]) -> list[Value] | None: ...

    def apply(self, node: Node, inputs: list[Value]) -> tuple[Value, ...]: ...

    def shared(self, key: Hashable, make: Callable[[], _Shared]) -> _Shared: ...

    def write_in_place(self, cache: Tensor, updated: Tensor) -> None: ...

    def keep(self, values: list[Value]) -> None: ...

    def random_seed(self, seed: float | None) -> Tensor: ...


@cache
def _defaults(op: str, opset: int) -> dict[str, Any]:
    declared = defs.get_schema(op, opset).attributes.items() if defs.has(op, opset) else ()
    values = {
        name: helper.get_attribute_value(a.default_value) for name, a in declared if a.default_value.type
    }
    return {name: each.decode() if isinstance(each, bytes) else each for name, each in values.items()}


@dataclass(slots=True)
class Call:
    """One node, while it is being traced."""

    node: Node
    trace: Tracer

    @property
    def growth(self) -> Growth:
        return self.trace.growth

    @property
    def attributes(self) -> dict[str, Any]:
        return _defaults(self.node.op, self.node.opset) | self.node.attributes

    def tensor(self, value: Value, dtype: DType | None = None) -> Tensor:
        return self.trace.tensor(value, dtype)

    def widened(self, value: Value) -> Value:
        """A tensor of 16-bit floats as float32, and any other value as it is."""
        if value is None or not is_half(value.dtype):
            return value
        return value.astype(FLOAT32) if on_host(value) else self.tensor(value, FLOAT32)

    def host(self, value: Value) -> Host:
        """Waits for the device if the value is there, and makes the plan depend on it."""
        return self.trace.host(value)

    def integers(self, value: Value) -> Ints:
        return [int(each) for each in self.host(value).flat]

    def pieces(self, value: Value, axis: int) -> list[Value]:
        """A constant that is too large for one of the device's buffers, cut along an axis."""
        if not isinstance(value, np.ndarray) or value.nbytes <= self.trace.target.limits.buffer_bytes:
            return [value]
        most = max(self.trace.target.limits.buffer_bytes // (value.nbytes // value.shape[axis]), 1)
        step = most - most % _ALIGNMENT or most
        return np.split(value, range(step, value.shape[axis], step), axis)

    def wants(self, output: int) -> bool:
        return any(self.node.outputs[output : output + 1])


OPERATORS: dict[str, Callable[[Call, list[Value]], Any]] = {}
GROWING: set[str] = set()
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Option = TypeVar("_Option")
_CONVERSIONS: dict[Any, Callable[[Call, Value], Any]] = {
    form: convert
    for wanted, convert in ((Tensor, Call.tensor), (Host, Call.host), (Ints, Call.integers))
    for form in (wanted, wanted | None)
}


def operator(*names: str, moves: bool = False, grows: bool = False) -> Callable[[_Function], _Function]:
    """Registers a function. One that only `moves` its first input's elements also serves for coded types.

    One that `grows` is given growing values as they are, where it asks for a `Value`.
    """
    GROWING.update(names if grows else ())

    def register(function: _Function) -> _Function:
        invoke = _invoker(function)
        OPERATORS.update(dict.fromkeys(names, _for_coded(invoke) if moves else invoke))
        return function

    return register


class Extension(NamedTuple):
    """What Caulk accepts of one of onnxruntime's own operators, for which ONNX has no schema."""

    attributes: frozenset[str]
    only: Mapping[str, Sequence[Any]]  # attributes that may be present with a value that asks for nothing
    inputs: int
    outputs: int

    def honours(self, attribute: str, value: Any) -> bool:
        return attribute in self.attributes or any(
            np.array_equal(value, each) for each in self.only.get(attribute, ())
        )


EXTENSIONS: dict[str, Extension] = {}


def extension(
    *names: str, ignored: str = "", outputs: int = 1, grows: bool = False, **only: Sequence[Any]
) -> Callable[[_Function], _Function]:
    """Like `operator`. A name is in the domain com.microsoft, unless it begins with a dot."""

    def register(function: _Function) -> _Function:
        spec = inspect.getfullargspec(function)
        form = Extension(frozenset([*spec.kwonlyargs, *ignored.split()]), only, len(spec.args) - 1, outputs)
        full_names = [name[1:] if name[0] == "." else f"com.microsoft.{name}" for name in names]
        EXTENSIONS.update(dict.fromkeys(full_names, form))
        return operator(*full_names, grows=grows)(function)

    return register


def chosen(name: str, /, **options: _Option) -> _Option:
    """What a string attribute selects."""
    if name not in options:
        raise ValueError(f"{name!r} is not one of {', '.join(options)}")
    return options[name]


def _invoker(function: Callable[..., Any]) -> Callable[[Call, list[Value]], Any]:
    spec = inspect.getfullargspec(function)
    formals = [(name, _CONVERSIONS.get(spec.annotations[name])) for name in spec.args[1:]]
    rest = _CONVERSIONS.get(spec.annotations[spec.varargs]) if spec.varargs else None

    def invoke(call: Call, inputs: list[Value]) -> Any:
        attributes, arguments = call.attributes, []
        for position, (name, convert) in enumerate(formals):
            if position >= len(inputs) and name in attributes:
                value: Value = np.asarray(attributes[name])
            else:
                value = inputs[position] if position < len(inputs) else None
            arguments.append(value if value is None or convert is None else convert(call, value))
        arguments += [rest(call, each) if rest else each for each in inputs[len(formals) :] if spec.varargs]
        return function(
            call, *arguments, **{name: attributes[name] for name in spec.kwonlyargs if name in attributes}
        )

    return invoke


def _for_coded(invoke: Callable[[Call, list[Value]], Any]) -> Callable[[Call, list[Value]], Any]:
    def invoke_on_bytes(call: Call, inputs: list[Value]) -> Any:
        if not isinstance(inputs[0], Coded):
            return invoke(call, inputs)
        results = invoke(call, [each.bytes if isinstance(each, Coded) else each for each in inputs])
        return tuple(
            Coded(each, inputs[0].dtype) for each in (results if type(results) is tuple else [results])
        )

    return invoke_on_bytes
