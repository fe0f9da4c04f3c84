"""ONNX's operators, in terms of the tensor graph. Importing a family registers it."""

import importlib
import pkgutil

from caulk.onnx._operators.randomness import RANDOM
from caulk.onnx._operators.registry import EXTENSIONS, FUNCTION, GROWING, OPERATORS

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["EXTENSIONS", "FUNCTION", "GROWING", "OPERATORS", "RANDOM"]
