"""Reads the tensors that a model stores, in its own file or beside it."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import external_data_helper, numpy_helper

from caulk._integers import ceil_div
from caulk.onnx._limits import MOST_READINGS, MOST_SPARSE_BYTES, MOST_TENSOR_BYTES, check_limit, elements_of
from caulk.onnx._reading.functions import graphs_in
from caulk.onnx._values import Host, element_dtype, is_coded


class StoredTensors:
    """Those of one model, whose `path` is known if it came from a file."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._files: dict[str, Path] = {}  # by the location that the model gives
        self._ranges: dict[tuple[Path, int, int], Host] = {}  # tied weights share one
        self._bytes_read = Counter[Path]()
        self._sparse_bytes = 0

    def dense(self, tensor: onnx.TensorProto) -> Host:
        dtype = element_dtype(tensor.data_type)
        with _reading(tensor.name) as subject:
            size = _elements(subject, tensor.dims) * dtype.itemsize
            check_limit(subject, size, MOST_TENSOR_BYTES, "bytes in a stored tensor")
            if not external_data_helper.uses_external_data(tensor):
                return numpy_helper.to_array(tensor)
            entries = {entry.key: entry.value for entry in tensor.external_data}
            path, offset = self._file(entries["location"]), int(entries.get("offset", 0))
            if not is_coded(dtype):
                return self._range(path, offset, size).view(dtype).reshape(tensor.dims)
            length = int(entries.get("length", path.stat().st_size - offset))  # elements may share a byte
            packed = self._range(path, offset, min(length, size)).tobytes()
            return numpy_helper.to_array(
                onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed)
            )

    def sparse(self, tensor: onnx.SparseTensorProto) -> Host:
        values, indexes = self.dense(tensor.values), self.dense(tensor.indices)
        with _reading(tensor.values.name) as subject:
            self._sparse_bytes += _elements(subject, tensor.dims) * values.itemsize
            check_limit(subject, self._sparse_bytes, MOST_SPARSE_BYTES, "bytes in all the sparse tensors")
            if indexes.dtype.kind not in "iu" or indexes.shape[:1] != (values.size,) or (indexes < 0).any():
                raise ValueError("it needs one index, from 0 up, for each value")
            dense = np.zeros(tensor.dims, values.dtype)
            places = indexes if indexes.ndim == 1 else np.ravel_multi_index(indexes.T, dense.shape)
            dense.flat[places] = values
            return dense

    def _file(self, location: str) -> Path:
        if self._path is None:
            raise ValueError("it is in a file of its own, so the model must be opened by its path")
        if location not in self._files:
            self._files[location] = _locate(location, self._path)
        return self._files[location]

    def _range(self, path: Path, offset: int, length: int) -> Host:
        if (path, offset, length) not in self._ranges:
            size = path.stat().st_size
            if min(offset, length) < 0 or offset + length > size:
                raise ValueError(f"{path.name} is truncated, or is a Git LFS pointer")
            self._bytes_read[path] += length
            check_limit(
                f"the overlap of its tensors in {path.name!r}",
                ceil_div(self._bytes_read[path], max(size, 1)),
                MOST_READINGS,
                "times the file's size",
            )
            self._ranges[path, offset, length] = np.fromfile(path, np.uint8, length, offset=offset)
        return self._ranges[path, offset, length]


@contextmanager
def _reading(name: str) -> Iterator[str]:
    subject = f"the tensor {name!r}"
    try:
        yield subject
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{subject} cannot be read: {error}") from None


def _elements(subject: str, dims: Iterable[int]) -> int:
    shape = list(dims)
    if min(shape, default=0) < 0:
        raise ValueError("its shape has a negative size")
    return elements_of(subject, shape)


def _locate(location: str, model: Path) -> Path:
    path, blobs = Path(os.path.realpath(model.parent / location)), _hub_blobs(model)
    is_inside = path.is_relative_to(os.path.realpath(model.parent))
    if not is_below(location) or not (is_inside or (blobs and blobs == _hub_blobs(model.parent / location))):
        raise ValueError(f"{location} is outside the model's folder")
    with suppress(FileNotFoundError):
        if stat.S_ISREG(path.stat().st_mode):
            return path
    raise ValueError(f"there is no file {location} beside the model")


def is_below(location: str) -> bool:
    return ".." not in PurePath(location).parts and not PurePath(location).anchor


def _hub_blobs(path: Path) -> Path | None:
    """The Hugging Face cache keeps a repository's files as links into one folder of blobs."""
    folder = Path(os.path.realpath((path.parent / path.readlink()).parent)) if path.is_symlink() else None
    return folder if folder and folder.name == "blobs" else None


def external_files(model: Path) -> set[str]:
    """Where the model says that its tensors are. Loading it reports whatever is wrong with it."""
    with suppress(OSError, DecodeError):
        if b"\x08location" in (content := model.read_bytes()):
            proto = onnx.ModelProto.FromString(content)
            inside = (each for function in proto.functions for each in _tensors_of_nodes(function.node))
            entries = (entry for each in (*_tensors_of(proto.graph), *inside) for entry in each.external_data)
            return {each.value for each in entries if each.key == "location" and isinstance(each.value, str)}
    return set()


def _tensors_of(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (part for each in graph.sparse_initializer for part in (each.values, each.indices))
    yield from _tensors_of_nodes(graph.node)


def _tensors_of_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for each in (attribute for node in nodes for attribute in node.attribute):
        yield from (each.t, each.sparse_tensor.values, each.sparse_tensor.indices)
        for graph in graphs_in(each):
            yield from _tensors_of(graph)
