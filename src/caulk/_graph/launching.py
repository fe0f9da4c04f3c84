"""Turns a cluster into an expression with its operands, and launches the kernel that suits it."""

from collections.abc import Callable
from typing import Any

from caulk._graph.fusion import Cluster
from caulk._graph.tensor import Tensor
from caulk._kernels import fused
from caulk._kernels.fused import Expression, Operands, Term
from caulk._kernels.matmul.planner import multiply
from caulk._runtime.array import Array
from caulk._runtime.layout import Layout
from caulk._target import Target

_SHORTEST_SHARED_ROW = 24  # a shorter row is not worth a group
_PLENTY_OF_ROWS = 8192


class _Assembler:
    """Collects the steps of one expression, and the arrays and numbers that they refer to."""

    def __init__(self, cluster: Cluster, grid: tuple[int, int], array_of: Callable[[Tensor], Array]) -> None:
        self.rows, self.columns = grid
        self.reads_across_rows = False
        self._cluster, self._array_of = cluster, array_of
        self._steps: list[fused.Step] = []
        self._per_row: list[int] = []
        self._arrays: list[Array] = []
        self._numbers: list[Any] = []
        self._known: dict[Any, int] = {}
        self._step_for(cluster.root)

    @property
    def expression(self) -> Expression:
        return Expression(tuple(self._steps), tuple(self._per_row))

    @property
    def operands(self) -> Operands:
        return Operands(tuple(self._arrays), tuple(self._numbers), self.columns)

    def _number(self, value: Any) -> int:
        self._numbers.append(value)
        return len(self._numbers) - 1

    def terms(self, layout: Layout) -> tuple[Term, ...]:
        """Where the layout has each cell, or each row if it has one element a row."""
        runs = layout.runs()
        if _count(runs) != self.rows * self.columns:
            return self._terms_along("row", runs)
        inner: list[tuple[int, int]] = []
        outer = list(runs)
        while (left := self.columns // _count(inner)) > 1:
            size, stride = outer.pop()
            if size % left and left % size:  # the row's end falls inside this run, and out of step with it
                return self._terms_along("flat", runs)
            inner.insert(0, (min(size, left), stride))
            outer += [(size // left, stride * left)] * (size > left)
        self.reads_across_rows |= bool(inner) and abs(inner[-1][1]) > 1
        return self._terms_along("row", outer) + self._terms_along("column", inner)

    def _terms_along(self, coordinate: str, runs: list[tuple[int, int]]) -> tuple[Term, ...]:
        terms = []
        for position, (size, stride) in enumerate(runs):
            if stride:
                divisor = self._number(_count(runs[position + 1 :])) if position + 1 < len(runs) else None
                modulus = self._number(size) if position else None
                terms.append(
                    Term(coordinate, divisor, modulus, None if stride == 1 else self._number(stride))
                )
        return tuple(terms)

    def _source(self, view: Tensor) -> tuple[int, tuple[Term, ...]]:
        self._arrays.append(self._array_of(view)._anchor())
        return len(self._arrays) - 1, self.terms(view.layout)

    def _step_for(self, tensor: Tensor) -> int:
        node = tensor.base
        is_inside = node in self._cluster.nodes or node.kind == "scalar"
        key = node if is_inside else (node, tensor.layout)
        if key not in self._known:
            step = self._make_step(node) if is_inside else fused.Load((), *self._source(tensor))
            if node.kind != "scalar" and (node if is_inside else tensor).size != self.rows * self.columns:
                self._per_row.append(len(self._steps))
            self._known[key] = len(self._steps)
            self._steps.append(step)
        return self._known[key]

    def _make_step(self, node: Tensor) -> fused.Step:
        if node.kind == "scalar":
            return fused.Scalar((), self._number(node.detail))
        if node.kind == "matmul":
            return fused.Product((), node.dtype)
        if node.kind == "gather":
            table, indexes = node.inputs
            size, stride = node.detail
            return fused.Gather(
                (self._step_for(indexes),), *self._source(table), self._number(size), self._number(stride)
            )
        inputs = tuple(map(self._step_for, node.inputs))
        return (
            fused.Reduce(inputs, node.detail)
            if node.kind == "reduce"
            else fused.Apply(inputs, node.detail, node.dtype)
        )


def _count(runs: list[tuple[int, int]]) -> int:
    count = 1
    for size, _ in runs:
        count *= size
    return count


def launch_cluster(cluster: Cluster, out: Array, array_of: Callable[[Tensor], Array]) -> None:
    """`out` has the root's shape, and may be strided. `array_of` gives a tensor outside the cluster."""
    if (product := cluster.product) is not None:
        _launch_product(cluster, product, out, array_of)
    elif cluster.grid is not None and any(node.kind == "reduce" for node in cluster.nodes):
        parts = _Assembler(cluster, cluster.grid, array_of)
        out_terms, team = parts.terms(out._layout), _team(parts, out.device.target)
        launch = fused.map_rows.over(parts.rows * team, team if team > 1 else None)
        launch(out._anchor(), parts.operands, parts.expression, out_terms, team)
    else:
        views = [each for node in cluster.nodes for each in node.inputs if each.base not in cluster.nodes]
        is_flat = all(len(layout.runs()) <= 1 for layout in (out._layout, *(view.layout for view in views)))
        columns = out.size if is_flat else out.shape[-1]
        parts = _Assembler(cluster, (out.size // columns, columns), array_of)
        out_terms = parts.terms(out._layout)
        fused.map_elements.over(out.size)(out._anchor(), parts.operands, parts.expression, out_terms, is_flat)


def _launch_product(
    cluster: Cluster, product: Tensor, out: Array, array_of: Callable[[Tensor], Array]
) -> None:
    layout = out._layout.reshaped(product.shape)
    destination = out.device.empty(product.shape, out.dtype) if layout is None else out._view(layout)
    a, b = map(array_of, product.inputs)
    if len(cluster.nodes) == 1:
        multiply(a, b, destination, product.detail)
    else:
        assert cluster.grid is not None
        parts = _Assembler(cluster, cluster.grid, array_of)
        multiply(a, b, destination, product.detail, parts.expression, parts.operands)
    if layout is None:
        out[...] = destination.reshape(out.shape)


def _team(parts: _Assembler, target: Target) -> int:
    """How many items share a row."""
    has_own_rows = (
        parts.rows >= _PLENTY_OF_ROWS and parts.reads_across_rows
    )  # neighbours then read neighbours
    if target.schedule == "cpu" or parts.columns < _SHORTEST_SHARED_ROW or has_own_rows:
        return 1
    wanted = 32 if parts.columns <= 256 else 128 if parts.columns <= 2048 else 256
    return min(
        wanted if target.schedule == "large" else 16, target.limits.group_items, (2**31 - 1) // parts.rows
    )
