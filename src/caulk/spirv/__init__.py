"""Inspects, repairs and links the SPIR-V that other compilers made."""

from caulk.spirv._lowering import Lowered, lower

__all__ = ["Lowered", "lower"]
