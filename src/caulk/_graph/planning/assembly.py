"""Turns a cluster into an expression, with the arrays and numbers that its steps refer to."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

from caulk._graph.nodes.tensor import Gather, Map, Product, Range, Reduction, Scalar, Scatter, Tensor
from caulk._graph.planning.fusion import Cluster, Grid
from caulk._kernels import fused
from caulk._kernels.fused import LANES, Expression, Operands, Place, Term
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Layout

Runs = list[tuple[int, int]]
ArrayOf = Callable[[Tensor], Array]


def allows_vectors(array: Array) -> bool:
    """Whether vectors can be loaded from where the array starts."""
    is_native = array.dtype.itemsize < 4 and array.dtype.name in array.device.features
    return (array.dtype.itemsize == 4 or is_native) and array._offset % LANES == 0


def _count(runs: Runs) -> int:
    return prod(size for size, _ in runs)


class Assembly:
    """`stored` has an array, perhaps strided, for each node that the expression itself is to write."""

    def __init__(
        self, cluster: Cluster, grid: Grid, stored: Mapping[Tensor, Array], array_of: ArrayOf
    ) -> None:
        self.rows, self.columns = grid
        self.reads_across_rows = False
        self._cluster, self._array_of = cluster, array_of
        self._steps: list[fused.Step] = []
        self._per_row: list[int] = []
        self._arrays: list[Array] = []
        self._numbers: list[Any] = []
        self._known: dict[Any, int] = {}
        if not isinstance(cluster.root, Scatter):  # which has no value of its own
            self._step_for(cluster.root)
        stores = tuple(self._store(node, array) for node, array in stored.items())
        self.expression = Expression(
            tuple(self._steps), stores, tuple(self._per_row), self.columns % LANES == 0
        )
        self.operands = Operands(tuple(self._arrays), tuple(self._numbers), self.columns)

    def _store(self, node: Tensor, array: Array) -> fused.Store:
        if not isinstance(node, Scatter):
            return fused.Store((self._known[node],), *self._located(array), self._is_per_row(node))
        inputs, axis = tuple(map(self._step_for, node.inputs)), map(self._number, (node.length, node.stride))
        return fused.Scatter(inputs, *self._located(array), False, *axis)

    def _is_per_row(self, tensor: Tensor) -> bool:
        return tensor.size != self.rows * self.columns

    def _number(self, value: Any) -> int:
        self._numbers.append(value)
        return len(self._numbers) - 1

    def _located(self, array: Array) -> tuple[int, Place]:
        self._arrays.append(array._anchor())
        return len(self._arrays) - 1, self._place(array._layout, allows_vectors(array))

    def _place(self, layout: Layout, is_aligned: bool = False) -> Place:
        """Where the layout has each cell, or each row if it has one element a row."""
        runs = layout.runs()
        if _count(runs) != self.rows * self.columns:
            return Place(self._terms("row", runs))
        inner: Runs = []
        outer = list(runs)
        while (left := self.columns // _count(inner)) > 1:
            size, stride = outer.pop()
            if size % left and left % size:  # the row's end falls inside this run, and out of step with it
                return Place(self._terms("flat", runs))
            inner.insert(0, (min(size, left), stride))
            outer += [(size // left, stride * left)] * (size > left)
        self.reads_across_rows |= bool(inner) and abs(inner[-1][1]) > 1
        others = outer + inner[:-1]
        has_vectors = (
            is_aligned
            and bool(inner)
            and inner[-1][1] == 1
            and (not others or inner[-1][0] % LANES == 0)
            and all(stride % LANES == 0 and stride >= 0 for _, stride in others)
        )
        return Place(self._terms("row", outer) + self._terms("column", inner), has_vectors)

    def _terms(self, coordinate: str, runs: Runs) -> tuple[Term, ...]:
        terms = []
        for position, (size, stride) in enumerate(runs):
            if stride:
                divisor = self._number(_count(runs[position + 1 :])) if position + 1 < len(runs) else None
                modulus = self._number(size) if position else None
                terms.append(
                    Term(coordinate, divisor, modulus, None if stride == 1 else self._number(stride))
                )
        return tuple(terms)

    def _step_for(self, tensor: Tensor) -> int:
        node = tensor.base
        is_inside = node in self._cluster.nodes or isinstance(node, Scalar)
        key = node if is_inside else (node, tensor.layout)
        if key not in self._known:
            step = self._computed(node) if is_inside else self._fetched(tensor)
            if not isinstance(node, Scalar) and self._is_per_row(node if is_inside else tensor):
                self._per_row.append(len(self._steps))
            self._known[key] = len(self._steps)
            self._steps.append(step)
        return self._known[key]

    def _fetched(self, tensor: Tensor) -> fused.Step:
        if isinstance(tensor.base, Range):
            return fused.Position((), self._place(tensor.layout), self._number(tensor.layout.offset))
        return fused.Load((), *self._located(self._array_of(tensor)))

    def _computed(self, node: Tensor) -> fused.Step:
        if isinstance(node, Scalar):
            return fused.Scalar((), self._number(node.value))
        if isinstance(node, Product):
            return fused.Product((), node.dtype)
        if isinstance(node, Gather):
            table, indexes = node.inputs
            located = self._located(self._array_of(table))
            return fused.Gather(
                (self._step_for(indexes),), *located, *map(self._number, (node.length, node.stride))
            )
        inputs = tuple(map(self._step_for, node.inputs))
        if isinstance(node, Map):
            return fused.Apply(inputs, node.function, node.dtype)
        assert isinstance(node, Reduction)
        return fused.Reduce(inputs, node.combine)
