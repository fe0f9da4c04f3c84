"""Launches split products, and finds the clusters that can split an operand as they compute it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from caulk._graph.nodes.tensor import (
    Call,
    Constant,
    Convolution,
    Map,
    Product,
    Reduce,
    Source,
    Tensor,
)
from caulk._graph.planning.fusion import Cluster, Grid
from caulk._graph.planning.versions import Versions
from caulk._kernels.convolution.planner import problem_of
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.split import panels, planner
from caulk._kernels.split.convolution import convolve_split, method_for_convolution
from caulk._kernels.split.method import Method, Pieces
from caulk._kernels.split.panels import Factor, Panels
from caulk._runtime.array.array import Array
from caulk._target import Target

_MORE_BINDINGS = len(Pieces._fields) + 1  # and one for faults
_MOST_BY_COLUMNS = (
    1 << 22
)  # elements. Narrow strips of a larger operand leave the cache before they are split.


@dataclass(eq=False)
class SplitProduct:
    """A product that is done in one panel, so that its operands can be split ahead of it."""

    method: Method
    pieces: dict[bool, Pieces] = field(default_factory=dict)  # by whether they are the right operand's


class SplitOperand(NamedTuple):
    """One that a cluster stores, and is to split."""

    product: SplitProduct
    is_right: bool
    lines: Tensor  # (…, line, depth)

    @property
    def is_by_rows(self) -> bool:
        return self.lines.is_reshape

    @property
    def grid(self) -> Grid:
        columns = self.lines.shape[-1 if self.is_by_rows else -2]
        return self.lines.size // columns, columns


SplitRole = SplitProduct | SplitOperand


def find_split_roles(
    clusters: Sequence[Cluster], versions: Versions, target: Target
) -> dict[Cluster, SplitRole]:
    """No product or call comes between a producer and its product, so the workspace keeps its bound."""
    roles: dict[Cluster, SplitRole] = {}
    producers: dict[Tensor, Cluster] = {}
    for cluster in clusters:
        if cluster.product is None and not isinstance(cluster.root, Call):
            producers |= dict.fromkeys(cluster.stored, cluster)
            continue
        if cluster.product is not None and (method := _method_for_whole(cluster.product, target)):
            (a, b), product = cluster.product.inputs, SplitProduct(method)
            for operand in (SplitOperand(product, False, a), SplitOperand(product, True, b.mT)):
                producer = producers.get(operand.lines.base)
                if producer and producer not in roles and _can_split(producer, operand, versions, target):
                    roles |= {producer: operand, cluster: product}
        producers = {}
    return roles


def _method_for_whole(product: Product, target: Target) -> Method | None:
    is_plain = type(product) is Product and product.packing is None
    if not is_plain or not planner.is_wanted(product.accumulator, product.precision, target):
        return None
    a, b, out = (Operand(each.dtype, each.layout) for each in (*product.inputs, product))
    problem = Problem(a, b, out, product.accumulator, product.precision)
    if (method := planner.method_for(problem, target)) is None:
        return None
    is_whole = all(Panels(method, panels.largest_array(target)).sides_that_fit(product.shape, problem.depth))
    return method if is_whole else None


def _can_split(cluster: Cluster, operand: SplitOperand, versions: Versions, target: Target) -> bool:
    if not isinstance(cluster.root, Map | Reduce) or cluster.root in versions.updates:
        return False
    if len(cluster.reads) + len(cluster.stored) + _MORE_BINDINGS > target.limits.storage_buffers:
        return False
    if cluster.grid is not None:
        return operand.is_by_rows and cluster.grid == operand.grid
    return operand.is_by_rows or (operand.lines.mT.is_reshape and operand.lines.size <= _MOST_BY_COLUMNS)


def launch_split(
    product: Product, arrays: tuple[Array, Array, Array], epilogue: tuple[Any, Any], ahead: SplitRole | None
) -> bool:
    """Says whether splitting is the way to do it. `arrays` are the operands and the result."""
    (a, b, out), target = arrays, arrays[2].device.target
    arithmetic, most = (product.accumulator, product.precision), panels.largest_array(target)
    if not planner.is_wanted(*arithmetic, target):
        return False
    kept = [_kept(each.base) for each in product.inputs]
    if isinstance(product, Convolution):
        problem = problem_of(a, b, out, product.geometry, *arithmetic)
        if method := method_for_convolution(problem, target):
            convolve_split(Panels(method, most, *epilogue), problem, arrays, kept[1])
        return method is not None
    if isinstance(ahead, SplitProduct):
        method, pieces = ahead.method, ahead.pieces
    else:
        operands = Operand.of(a), Operand.of(b), Operand.of(out)
        method, pieces = planner.method_for(Problem(*operands, *arithmetic), target), {}
    if method is not None:
        left = Factor(a, False, kept[0], pieces.pop(False, None))
        right = Factor(b.mT, True, kept[1], pieces.pop(True, None))
        Panels(method, most, *epilogue).multiply(left, right, out)
    return method is not None


def _kept(node: Tensor) -> dict[Any, Pieces] | None:
    """Where the pieces of an operand that never changes are kept."""
    return node.derived if isinstance(node, Source) else {} if isinstance(node, Constant) else None
