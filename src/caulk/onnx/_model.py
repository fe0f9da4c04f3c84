"""Reads a model file into plain data, and refuses one that cannot run."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import external_data_helper, helper, numpy_helper

from caulk._errors import InputError, UnsupportedError
from caulk._lang import dtypes
from caulk._lang.dtypes import DType
from caulk.onnx._operators import OPERATORS
from caulk.onnx._operators.registry import Node, element_dtype

_OLDEST_OPSET = 7
_STANDARD_DOMAINS = ("", "ai.onnx")
_LFS_POINTER = b"version https://git-lfs"


class MissingFileError(InputError, FileNotFoundError):
    """There is no file at the path."""


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model. `type` reads like "tensor(float)"; a size that varies is a name or None."""

    name: str
    type: str
    shape: list[int | str | None]
    _dtype: DType = field(repr=False)
    _has_rank: bool = field(repr=False)


@dataclass
class Model:
    inputs: list[NodeArg]  # including those that an initializer gives a default
    outputs: list[NodeArg]
    initializers: dict[str, NDArray[Any]]
    nodes: list[Node]


def load_model(source: str | bytes | os.PathLike[str]) -> Model:
    if isinstance(source, bytes | bytearray | memoryview):
        return _convert(_parse(bytes(source), "the model"), None, "the model")
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a model is given as a path or as bytes, not as {type(source).__name__}")
    path = Path(source)
    try:
        content = path.read_bytes()
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else InputError
        raise kind(f"cannot read the model {path}: {error.strerror}") from None
    return _convert(_parse(content, str(path)), path.parent, str(path))


def _parse(content: bytes, origin: str) -> onnx.ModelProto:
    if content.startswith(_LFS_POINTER):
        raise InputError(f"{origin} is a Git LFS pointer, not the model itself", hint="Run `git lfs pull`.")
    if not content:
        raise InputError(f"{origin} is empty")
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{origin} is not an ONNX model, or is truncated or damaged")
    return model


def _convert(model: onnx.ModelProto, folder: Path | None, origin: str) -> Model:
    graph = model.graph
    opset = next(
        (each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS), _OLDEST_OPSET
    )
    names = {
        node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        for node in graph.node
    }
    if unknown := sorted(names - OPERATORS.keys()):
        raise UnsupportedError(f"{origin} uses operators that Caulk does not support: {', '.join(unknown)}")
    if not _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise UnsupportedError(
            f"{origin} uses opset {opset}; Caulk reads {_OLDEST_OPSET} to {onnx.defs.onnx_opset_version()}"
        )
    if graph.sparse_initializer:
        raise UnsupportedError(f"{origin} has sparse initializers, which Caulk does not support")

    def value_of(attribute: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return _read_tensor(value, folder, origin)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    nodes = [
        Node(
            each.op_type,
            each.name,
            opset,
            list(each.input),
            list(each.output),
            {a.name: value_of(a) for a in each.attribute},
        )
        for each in graph.node
    ]
    initializers = {each.name: _read_tensor(each, folder, origin) for each in graph.initializer}
    result = Model(list(map(_describe, graph.input)), list(map(_describe, graph.output)), initializers, nodes)
    result.nodes = _in_running_order(result, origin)
    return result


def _read_tensor(tensor: onnx.TensorProto, folder: Path | None, origin: str) -> NDArray[Any]:
    dtype = element_dtype(tensor.data_type)
    try:
        if external_data_helper.uses_external_data(tensor):
            return _read_external(tensor, dtype, folder)
        return numpy_helper.to_array(tensor)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"the tensor {tensor.name!r} of {origin} cannot be read: {error}") from None


def _read_external(tensor: onnx.TensorProto, dtype: DType, folder: Path | None) -> NDArray[Any]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if folder is None:
        raise ValueError("it is in a file of its own, so the model must be opened by its path")
    path = (folder / entries["location"]).resolve()
    # A hub's cache keeps the model and its data as links into one store, so that is its folder too.
    allowed = [
        folder.resolve(),
        *(each.resolve().parent for each in folder.glob("*.onnx") if each.is_symlink()),
    ]
    if ".." in Path(entries["location"]).parts or not any(map(path.is_relative_to, allowed)):
        raise ValueError(f"{entries['location']} is outside the model's folder")
    count = int(np.prod(tensor.dims, dtype=np.int64))
    data = np.fromfile(path, dtype, count, offset=int(entries.get("offset", 0)))
    if data.size != count:
        raise ValueError(f"{entries['location']} is truncated")
    return data.reshape(tensor.dims)


def _describe(value: onnx.ValueInfoProto) -> NodeArg:
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"{value.name!r} is not a tensor; Caulk's models take and give only tensors")
    tensor = value.type.tensor_type
    shape = [
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param or None
        for each in tensor.shape.dim
    ]
    dtype = element_dtype(tensor.elem_type)
    name = {dtypes.FLOAT32: "float", dtypes.FLOAT64: "double"}.get(dtype, dtype.name)
    return NodeArg(value.name, f"tensor({name})", shape, dtype, tensor.HasField("shape"))


def _in_running_order(model: Model, origin: str) -> list[Node]:
    """Files are meant to be sorted already, but onnxruntime accepts those that are not."""
    defined = {"", *model.initializers, *(each.name for each in model.inputs)}
    ordered, waiting = [], model.nodes
    while waiting:
        blocked = []
        for node in waiting:
            if defined.issuperset(node.inputs):
                ordered.append(node)
                defined.update(node.outputs)
            else:
                blocked.append(node)
        if len(blocked) == len(waiting):
            break
        waiting = blocked
    needed = [*(name for node in waiting for name in node.inputs), *(each.name for each in model.outputs)]
    if undefined := [name for name in needed if name not in defined]:
        raise InputError(f"{origin} is damaged: nothing in it gives {undefined[0]!r} a value")
    return ordered
