"""Runs ONNX models, behind the interface of onnxruntime's `InferenceSession`, and generates text."""

try:
    import onnx as _onnx  # noqa: F401
except ImportError as _error:
    raise ImportError("caulk.onnx needs the onnx package, which Caulk's `onnx` extra installs") from _error

from caulk.onnx import backend
from caulk.onnx._reading.model import ModelMetadata, NodeArg
from caulk.onnx._session.replacing import replace_onnxruntime
from caulk.onnx._session.session import InferenceSession
from caulk.onnx._text.generator import Completion, Generator

__all__ = [
    "Completion",
    "Generator",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "backend",
    "replace_onnxruntime",
]
