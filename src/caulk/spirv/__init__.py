"""Inspects, repairs and links the SPIR-V that other compilers made."""

from caulk.spirv._inspection import inspect
from caulk.spirv._linking import link
from caulk.spirv._lowering import Lowered, lower
from caulk.spirv._reports import Binding, EntryPoint, Inspection, Need, SpecConstant

__all__ = [
    "Binding",
    "EntryPoint",
    "Inspection",
    "Lowered",
    "Need",
    "SpecConstant",
    "inspect",
    "link",
    "lower",
]
