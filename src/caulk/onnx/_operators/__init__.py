"""ONNX's operators, in terms of the tensor graph. Importing a family registers it."""

from caulk.onnx._operators import arithmetic, networks, shapes
from caulk.onnx._operators.registry import OPERATORS

__all__ = ["OPERATORS", "arithmetic", "networks", "shapes"]
