"""What a way of splitting looks like."""

from typing import Any, NamedTuple, Protocol

from caulk._kernels.matmul.problem import Problem
from caulk._lang.dtypes import DType
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Sizes
from caulk._target import Target

QUAD = 4  # lines, and samples of a line, are padded to a multiple of this


class Pieces(NamedTuple):
    """An operand after splitting. Its batch axes are one."""

    planes: Any  # (plane, matrix, line, depth): what is multiplied
    scales: Any  # (matrix, line): what undoes the scaling
    records: Any  # (matrix, line, field): a `Summary`, and then magnitudes from along the line


class Summary(NamedTuple):
    """Of one line. Sizes are in units of 2 ** exponent."""

    exponent: Any  # of the largest element; far out of range if only the ordinary product will do
    weight: Any  # the sum of the magnitudes
    loss: Any  # the most error that splitting gives an element, beyond what the method allows for anyway
    scale: Any


class Method(Protocol):
    """Frozen data. Each also has two kernel functions.

    `scaling(exponent, least, squares, depth)` gives a line's loss and its scale, from the exponent of its
    largest element and, in units of that, its least that is not zero and the sum of their squares.
    `store(planes, place, run, values, scale)` writes a run of elements of the line at (matrix, line).
    """

    @property
    def dtype(self) -> DType:
        """Of the product that it stands in for."""

    @property
    def carrier(self) -> DType:
        """Of the planes."""

    @property
    def run(self) -> int:
        """The elements that an item stores at once."""

    @property
    def least_exponent(self) -> int:
        """Of a line's largest element, for it to be scaled."""

    @property
    def plane_count(self) -> int: ...

    @property
    def result_bytes(self) -> int:
        """Of workspace, for each element of the result."""

    def plane_depth(self, depth: int) -> int: ...

    def new_planes(self, like: Array, shape: Sizes, is_right: bool) -> Array: ...

    def samples(self, depth: int) -> int: ...

    def tolerance(self, depth: int) -> float:
        """The error that the lines' losses may cause, in roundoffs of |a| @ |b|."""

    def clocks(self, problem: Problem, target: Target) -> float:
        """Of `multiply`."""

    def multiply(self, a: Pieces, b: Pieces, out: Array, epilogue: Any, operands: Any) -> None: ...
