"""The sizes past which a model is refused.

Each is far above what real models have. Without them, a small file could stand for any amount of work.
"""

from collections.abc import Sequence
from math import prod

from caulk._errors import CaulkError, UnsupportedError
from caulk._runtime.layout import MOST_ELEMENTS

MOST_NESTING = 64  # of function calls and sub-graphs together; tracing takes several Python frames for each
MOST_NODES = 1_000_000  # with every function's body in the place of its call
MOST_UNROLLED = 10_000_000  # nodes of one plan, with those of a loop counted at every round
MOST_FILE_BYTES = 2**31 - 1  # which protobuf can hold
MOST_AXES = 64  # as in NumPy
MOST_TENSOR_BYTES = 32 << 30  # of one that is stored; a weight may be larger than any buffer
MOST_SPARSE_BYTES = 4 << 30  # of all the sparse tensors, filled in
MOST_READINGS = 2  # of a file of external data, by tensors that overlap in it


class HostMemoryError(CaulkError, MemoryError):
    """A model that is within the limits does not fit in the computer's memory."""


def check_limit(subject: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise UnsupportedError(f"{subject} exceeds the limit of {limit:,} {unit}")


def check_unrolled(nodes: int) -> None:
    check_limit("with its loops unrolled, the model", nodes, MOST_UNROLLED, "nodes")


def elements_of(subject: str, shape: Sequence[int]) -> int:
    check_limit(subject, len(shape), MOST_AXES, "axes")
    return prod(shape)


def check_shape(subject: str, shape: Sequence[int]) -> None:
    """That of a tensor which is fed or computed. Kernels count its elements in 32 bits."""
    check_limit(subject, elements_of(subject, shape), MOST_ELEMENTS, "elements in a tensor")
