"""Reads the tensors that a model stores, in its own file or beside it."""

from collections.abc import Iterator
from contextlib import suppress
from math import prod
from pathlib import Path, PurePath

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import external_data_helper, numpy_helper

from caulk.onnx._values import Host, element_dtype, is_coded


def read_tensor(tensor: onnx.TensorProto, model: Path | None) -> Host:
    """`model` is the path of the model, if it came from a file."""
    dtype = element_dtype(tensor.data_type)
    try:
        if not external_data_helper.uses_external_data(tensor):
            return numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path, offset = _locate(entries["location"], model), int(entries.get("offset", 0))
        if is_coded(dtype):  # several elements may share a byte
            packed = _read(path, offset, int(entries.get("length", path.stat().st_size - offset)))
            whole = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed.tobytes())
            return numpy_helper.to_array(whole)
        return _read(path, offset, prod(tensor.dims) * dtype.itemsize).view(dtype).reshape(tensor.dims)
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"the tensor {tensor.name!r} cannot be read: {error}") from None


def read_sparse_tensor(tensor: onnx.SparseTensorProto, model: Path | None) -> Host:
    values, indexes = read_tensor(tensor.values, model), read_tensor(tensor.indices, model)
    dense = np.zeros(tensor.dims, values.dtype)
    try:
        dense.flat[indexes if indexes.ndim == 1 else np.ravel_multi_index(indexes.T, dense.shape)] = values
    except IndexError as error:
        raise ValueError(f"the tensor {tensor.values.name!r} cannot be read: {error}") from None
    return dense


def _locate(location: str, model: Path | None) -> Path:
    if model is None:
        raise ValueError("it is in a file of its own, so the model must be opened by its path")
    path = (model.parent / location).resolve()
    is_inside = path.is_relative_to(model.parent.resolve())
    blobs = _hub_blobs(model)
    if not is_below(location) or not (is_inside or (blobs and blobs == _hub_blobs(model.parent / location))):
        raise ValueError(f"{location} is outside the model's folder")
    if not path.is_file():
        raise ValueError(f"there is no file {location} beside the model")
    return path


def is_below(location: str) -> bool:
    return ".." not in PurePath(location).parts and not PurePath(location).anchor


def _hub_blobs(path: Path) -> Path | None:
    """The Hugging Face cache keeps a repository's files as links into one folder of blobs."""
    folder = (path.parent / path.readlink()).parent.resolve() if path.is_symlink() else None
    return folder if folder and folder.name == "blobs" else None


def external_files(model: Path) -> set[str]:
    """Where the model says that its tensors are. Loading it reports whatever is wrong with it."""
    content = model.read_bytes()
    if b"\x08location" not in content:
        return set()
    with suppress(DecodeError):
        return set(_locations(onnx.ModelProto.FromString(content).graph))
    return set()


def _locations(graph: onnx.GraphProto) -> Iterator[str]:
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes)):
        yield from (entry.value for entry in tensor.external_data if entry.key == "location")
    for each in attributes:
        yield from _locations(each.g)


def _read(path: Path, offset: int, length: int) -> Host:
    if min(offset, length) < 0 or offset + length > path.stat().st_size:
        raise ValueError(f"{path.name} is truncated, or is a Git LFS pointer")
    return np.fromfile(path, np.uint8, length, offset=offset)
