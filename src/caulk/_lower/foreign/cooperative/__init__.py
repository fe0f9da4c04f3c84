"""Lowers cooperative matrices, Khronos's and NVIDIA's second extension, to plain arithmetic.

The items of a matrix's scope are its team. They take its elements in turn, counting along the rows, and each
keeps its own in an array. Sizes stay open to specialisation, and a subgroup may have any size.
"""

from caulk._lower.foreign.cooperative.lowering import (
    MATRIX_CAPABILITIES,
    CooperativeLowering,
    has_misfit_matrices,
)

__all__ = ["MATRIX_CAPABILITIES", "CooperativeLowering", "has_misfit_matrices"]
