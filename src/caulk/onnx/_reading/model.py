"""Reads a model file into plain data, and refuses one that cannot run."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from caulk._errors import InputError, InputTypeError, UnsupportedError
from caulk._lang.dtypes import DType
from caulk._system.printable import listed, printable
from caulk.onnx._limits import MOST_FILE_BYTES, HostMemoryError, check_limit, check_shape
from caulk.onnx._reading.functions import by_name, check_expansion
from caulk.onnx._reading.graphs import OLDEST_OPSET, Reader, versions_of
from caulk.onnx._reading.stored_tensors import StoredTensors
from caulk.onnx._structure import Graph
from caulk.onnx._values import element_dtype

_LFS_POINTER = b"version https://git-lfs"
Source = str | bytes | os.PathLike[str] | onnx.ModelProto


class MissingFileError(InputError, FileNotFoundError):
    """There is no file at the path."""


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model. `type` reads like "tensor(float)"; a free size is a name or None."""

    name: str
    type: str
    shape: list[int | str | None]
    _dtype: DType | None = field(repr=False)  # None if the file does not say
    _has_rank: bool = field(repr=False)

    @property
    def _is_optional(self) -> bool:
        return self.type.startswith("optional(")

    @property
    def _is_sequence(self) -> bool:
        return "seq(" in self.type


@dataclass(frozen=True)
class ModelMetadata:
    """What a file says about its model, under onnxruntime's names."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass
class Model:
    inputs: list[NodeArg]  # including those that an initializer gives a default
    outputs: list[NodeArg]
    graph: Graph
    metadata: ModelMetadata
    path: Path | None
    defaults: frozenset[str]  # the inputs that have one


def load_model(source: Source) -> Model:
    try:
        return _load(source)
    except MemoryError:
        raise HostMemoryError("the model does not fit in the computer's memory") from None


def _load(source: Source) -> Model:
    if isinstance(source, onnx.ModelProto):
        return _convert(source, None)
    if isinstance(source, bytes | bytearray | memoryview):
        return _convert(_parse(bytes(source), "the model"), None)
    if not isinstance(source, str | os.PathLike):
        raise InputTypeError(f"a model is given as a path or as bytes, not as {type(source).__name__}")
    path = Path(source)
    return _convert(_parse(_content_of(path), str(path)), path)


def _content_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            check_limit(
                str(path), os.fstat(file.fileno()).st_size, MOST_FILE_BYTES, "bytes in a model's own file"
            )
            return file.read()
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else InputError
        raise kind(f"cannot read the model {path}: {error.strerror}") from None


def _parse(content: bytes, origin: str) -> onnx.ModelProto:
    if content.startswith(_LFS_POINTER):
        raise InputError(f"{origin} is a Git LFS pointer, not the model itself", hint="Run `git lfs pull`.")
    if not content:
        raise InputError(f"{origin} is empty")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise UnsupportedError(
                f"the nesting of sub-graphs in {origin} exceeds protobuf's limit, of about 30 levels"
            ) from None
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{origin} is not an ONNX model, or is truncated or damaged")
    return model


def _convert(model: onnx.ModelProto, path: Path | None) -> Model:
    origin = path or "the model"
    versions, functions = versions_of(model.opset_import), by_name(model.functions)
    reader = Reader(versions, functions, StoredTensors(path))
    opset, newest = versions.setdefault("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise UnsupportedError(
            f"{origin} uses opset {opset}, but the onnx package knows only {newest}", hint="Upgrade it."
        )
    try:
        check_expansion(model.graph, functions)
        graph = reader.graph(model.graph, reader.outermost)
        inputs, outputs = (
            [declared(v.name, v.type) for v in side] for side in (model.graph.input, model.graph.output)
        )
        for each in (each for each in inputs if each.name not in graph.constants):
            check_shape(f"the input {each.name!r}", [size if type(size) is int else 1 for size in each.shape])
    except UnsupportedError as error:
        raise UnsupportedError(f"{origin} cannot be loaded: {error.message}", hint=error.hint) from None
    except (TypeError, UnicodeDecodeError):
        raise InputError(f"{origin} is damaged: a name in it is not text") from None
    except ValueError as error:
        raise InputError(f"{origin} cannot be loaded: {printable(str(error))}") from None
    if unknown := sorted(reader.unsupported):
        raise UnsupportedError(f"{origin} uses operators that Caulk does not support: {listed(unknown)}")
    if graph.captured:
        raise InputError(f"{origin} is damaged: nothing in it gives {graph.captured[0]!r} a value")
    metadata = ModelMetadata(
        model.producer_name,
        model.graph.name,
        model.graph.doc_string,
        model.domain,
        model.doc_string,
        model.model_version,
        {each.key: each.value for each in model.metadata_props},
    )
    defaults = frozenset(each.name for each in inputs if each.name in graph.constants)
    return Model(inputs, outputs, graph, metadata, path, defaults)


def declared(name: str, proto: onnx.TypeProto) -> NodeArg:
    if not isinstance(name, str):  # protobuf gives the bytes of a string that is not UTF-8
        raise TypeError(name)
    form = "{}"
    if proto.HasField("optional_type"):
        form, proto = "optional({})", proto.optional_type.elem_type
    if proto.HasField("sequence_type"):
        form, proto = form.format("seq({})"), proto.sequence_type.elem_type
    if proto.WhichOneof("value") not in (None, "tensor_type"):
        raise UnsupportedError(f"{name!r} is not a tensor, or a sequence of tensors, as Caulk requires")
    tensor = proto.tensor_type
    shape = [
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param or None
        for each in tensor.shape.dim
    ]
    dtype = element_dtype(tensor.elem_type) if tensor.elem_type else None
    element = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    return NodeArg(name, form.format(f"tensor({element})"), shape, dtype, tensor.HasField("shape"))
