"""What an operator is given, and the table of them.

A value is a `Tensor` on the device, or a NumPy array on the host. The host holds constants, and does the
arithmetic on shapes, which are small; all other work goes into the graph.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray

from caulk._errors import UnsupportedError
from caulk._graph.tensor import Tensor
from caulk._lang.dtypes import DType, as_dtype

_LARGEST_ON_HOST = 64

Value = Any


@dataclass
class Node:
    op: str
    name: str
    opset: int
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Values(Protocol):
    def tensor(self, value: Value) -> Tensor: ...

    def host(self, value: Value) -> NDArray[Any]: ...


@dataclass
class Call:
    """One node, while it is being traced."""

    node: Node
    values: Values

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.node.attributes:
            raise ValueError(f"the attribute {attribute} is missing")
        return self.node.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def tensor(self, value: Value) -> Tensor:
        return self.values.tensor(value)

    def integers(self, value: Value, attribute: str = "") -> Any:
        """An input as a list of ints; if it is absent, the attribute that older opsets have in its place."""
        return self.get(attribute) if value is None else [int(each) for each in self.values.host(value).flat]


Operator = Callable[..., Any]
OPERATORS: dict[str, Operator] = {}


def operator(*names: str) -> Callable[[Operator], Operator]:
    """Registers a function of a `Call` and the node's inputs, of which absent ones are None."""

    def register(function: Operator) -> Operator:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def on_host(*values: Value) -> bool:
    return all(isinstance(value, np.ndarray) and value.size <= _LARGEST_ON_HOST for value in values)


def element_dtype(code: int) -> DType:
    try:
        return as_dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, TypeError):
        name = next((name for name, number in onnx.TensorProto.DataType.items() if number == code), code)
        raise UnsupportedError(f"Caulk does not support ONNX's element type {name}") from None
