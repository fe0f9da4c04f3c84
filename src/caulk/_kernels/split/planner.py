"""Chooses whether and how to split a product."""

from collections.abc import Callable
from math import prod

from caulk._kernels.matmul.planner import ranked_plans
from caulk._kernels.matmul.problem import LAUNCH_CLOCKS, Problem
from caulk._kernels.matmul.reshaping import clocks_to_move
from caulk._kernels.split.halves import SHALLOWEST, Halves
from caulk._kernels.split.lines import bytes_of_planes
from caulk._kernels.split.method import Method
from caulk._kernels.split.redo import is_emulated
from caulk._kernels.split.residues import Residues
from caulk._lang.dtypes import FLOAT32, FLOAT64, DType
from caulk._target import Feature, Target

_DEEPEST = 49152  # within the margins of `guard`. The graph cuts a deeper product into several.
_NARROWEST = 32  # of a product's three sizes
_SMALLEST_EMULATED = 1 << 21  # multiplications
_LEAST_GAIN = 1.25  # by the estimates, which measure about a fifth kinder to splitting
_CHECKING_BYTES = 4  # that could be moved while the guard checks one element


def is_wanted(dtype: DType, precision: str | None, target: Target) -> bool:
    """Whether to consider splitting such sums at all."""
    return precision == "split" or is_emulated(dtype, target)


def method_of(dtype: DType, depth: int, target: Target) -> Method | None:
    """The one that keeps the bound of such sums on this target, however slowly."""
    if dtype == FLOAT64 and _NARROWEST <= depth <= _DEEPEST:
        return Residues.suiting(depth, target)
    has_units = target._multiplies_in_hardware("float16") and Feature.FLOAT16 in target.features
    return Halves() if dtype == FLOAT32 and has_units and SHALLOWEST <= depth <= _DEEPEST else None


def method_for(
    problem: Problem, target: Target, clocks_to_beat: Callable[[], float] | None = None
) -> Method | None:
    """None where the ordinary product, or whatever else takes the `clocks_to_beat`, is the one to use."""
    shape, dtype = problem.out.layout.shape, problem.accumulator
    if min(shape[-2:]) < _NARROWEST or not is_wanted(dtype, problem.precision, target):
        return None
    method = method_of(dtype, problem.depth, target)
    if is_emulated(dtype, target):
        return method if prod(shape) * problem.depth >= _SMALLEST_EMULATED else None
    if method is None or not target._policy.has_many_processors:
        return None
    ordinary = (
        clocks_to_beat() if clocks_to_beat else ranked_plans(problem, target)[0].clocks(problem, target)
    )
    return method if _LEAST_GAIN * _clocks(method, problem, target) < ordinary else None


def _clocks(method: Method, problem: Problem, target: Target) -> float:
    shapes = problem.a.layout.shape, problem.b.transposed.layout.shape
    moved = (2 * prod(each) * method.dtype.itemsize + bytes_of_planes(method, each) for each in shapes)
    splitting = sum(clocks_to_move(size, target) for size in moved)
    checking = clocks_to_move(_CHECKING_BYTES * prod(problem.out.layout.shape), target) + LAUNCH_CLOCKS
    return splitting + checking + method.clocks(problem, target)
