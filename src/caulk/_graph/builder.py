"""All that a front end may use to build tensor graphs, and to run them.

A front end may rely on this:

- A `Tensor` is immutable, has a known `shape` and `dtype`, and compares by identity. Python's operators
  (but not ==) and indexing build more of them, as do `ops` and the functions here.
- Building launches nothing, and a tensor that no output needs costs nothing. Operands that do not fit raise
  ValueError or TypeError at once. An index out of range is a `KernelError` when the graph runs.
- Every tensor is a `layout` over its `base`, which is itself or what it views. A base with no `inputs` needs
  no work. `viewed`, `is_reshape` and `is_copy` serve to look through views and copies.
- `from_array` brings an array in, unread and uncopied. `evaluate` starts the work for some tensors,
  `make_plan` keeps it to run on other arrays, and `operate` keeps a plan for a function of arrays.
- `from_constant` promises that an array never changes, so that work on it alone may be done once.
- No array changes, unless the result of `put_along_axis` is among the `writes` that a graph is run with.
  A front end with views and writes of its own keeps each buffer's `Memory` in a `Trace`, which lists them.

The classes of nodes, and which of them fuse into a kernel, are not part of the interface.
"""

from collections.abc import Iterable

from caulk._graph.functions.attention import attention, attention_and_totals, attention_gradients
from caulk._graph.functions.contraction import einsum
from caulk._graph.functions.convolution import Arithmetic, convolve, convolve_transposed
from caulk._graph.functions.fourier import to_real as fourier_transform_to_real
from caulk._graph.functions.fourier import transform as fourier_transform
from caulk._graph.functions.indexing import (
    checked,
    coordinate,
    flat_positions,
    put,
    running_count,
    take_at,
)
from caulk._graph.functions.linalg.cholesky import cholesky
from caulk._graph.functions.linalg.elimination import determinant, lu, pivots_and_solution, solve_upper
from caulk._graph.functions.linalg.matrices import diagonal, heights, identity
from caulk._graph.functions.linalg.orthogonal import qr
from caulk._graph.functions.linalg.spectra import eigh, singular_values, svd
from caulk._graph.functions.normalisation import log_softmax, moments, softmax, standardised
from caulk._graph.functions.pooling import average_pool, max_pool, max_pool_places, max_unpool, sum_pool
from caulk._graph.functions.scans import arg_extreme, flip, scan
from caulk._graph.functions.searching import insertion_points, tally, true_positions
from caulk._graph.functions.sorting import sort, top_k
from caulk._graph.functions.statistics import mean, total
from caulk._graph.functions.suppression import unsuppressed
from caulk._graph.functions.windows import extend, fold, pad, slide
from caulk._graph.gradients.autodiff import pullback
from caulk._graph.nodes import elementwise, ops
from caulk._graph.nodes.calls import call
from caulk._graph.nodes.tensor import Map, Source, Tensor, from_array, from_constant, in_order, rewritten
from caulk._graph.nodes.updates import put_along_axis
from caulk._graph.planning.execution import evaluate, make_plan
from caulk._graph.tracing.eager import operate
from caulk._graph.tracing.memory import Memory
from caulk._graph.tracing.parts import Parts
from caulk._graph.tracing.traced import Trace
from caulk._kernels.attention.inputs import OVERWHELMING, Masking
from caulk._kernels.attention.planner import has_kernels as has_attention_kernels
from caulk._kernels.matmul.packed import Packing
from caulk._kernels.windows import Axis
from caulk._runtime.submission.pool import Allocation

__all__ = [
    "OVERWHELMING",
    "Arithmetic",
    "Axis",
    "Masking",
    "Memory",
    "Packing",
    "Parts",
    "Tensor",
    "Trace",
    "allocation_of",
    "allocations_read",
    "arg_extreme",
    "attention",
    "attention_and_totals",
    "attention_gradients",
    "average_pool",
    "call",
    "checked",
    "cholesky",
    "convolve",
    "convolve_transposed",
    "coordinate",
    "determinant",
    "diagonal",
    "eigh",
    "einsum",
    "evaluate",
    "extend",
    "flat_positions",
    "flip",
    "fold",
    "fourier_transform",
    "fourier_transform_to_real",
    "from_array",
    "from_constant",
    "has_attention_kernels",
    "heights",
    "identity",
    "in_order",
    "insertion_points",
    "log_softmax",
    "lu",
    "make_plan",
    "max_pool",
    "max_pool_places",
    "max_unpool",
    "mean",
    "moments",
    "operands_of",
    "operate",
    "ops",
    "pad",
    "pivots_and_solution",
    "pullback",
    "put",
    "put_along_axis",
    "qr",
    "rewritten",
    "running_count",
    "scan",
    "singular_values",
    "slide",
    "softmax",
    "solve_upper",
    "sort",
    "standardised",
    "sum_pool",
    "svd",
    "take_at",
    "tally",
    "top_k",
    "total",
    "true_positions",
    "unsuppressed",
]


def allocation_of(x: Tensor) -> Allocation | None:
    """The memory that `x` views, if it came from an array."""
    return x.base.allocation if isinstance(x.base, Source) else None


def allocations_read(outputs: Iterable[Tensor]) -> set[Allocation]:
    return {each.allocation for each in in_order(outputs) if isinstance(each, Source)}


def operands_of(name: str, x: Tensor) -> tuple[Tensor, ...]:
    """What `ops.apply(name, ...)` was given to make `x`. Nothing, if it was made otherwise."""
    return x.inputs if isinstance(x, Map) and x.function is elementwise.FUNCTIONS[name] else ()
