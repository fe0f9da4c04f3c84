"""Nodes of the graph, whose shapes are all known when it is traced."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

from caulk._lang.dtypes import DType
from caulk._runtime.array import Array
from caulk._runtime.layout import Layout, Sizes

Kind = Literal["array", "scalar", "view", "map", "reduce", "gather", "matmul", "concat", "call", "part"]


@dataclass(eq=False, slots=True)
class Tensor:
    """What `inputs` and `detail` hold depends on the kind.

    array    detail: a packed `Array`
    scalar   detail: a NumPy scalar
    view     one input, never itself a view; detail: a `Layout` over that input's elements in order
    map      inputs of this shape; detail: a kernel function of their elements
    reduce   an input, whose last axis is combined, and a scalar to start from; detail: the combining function
    gather   a view of the table at index 0, and indexes, both of this shape; detail: the size and stride
    matmul   two inputs with equal batch axes; detail: the accumulators' dtype
    concat   the pieces; detail: the `Layout` of each within the result
    call     any inputs, and no value of its own; detail: a `Call`
    part     one result of its input, which is a call
    """

    kind: Kind
    shape: Sizes
    dtype: DType
    inputs: tuple["Tensor", ...] = ()
    detail: Any = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def base(self) -> "Tensor":
        return self.inputs[0] if self.kind == "view" else self

    @property
    def layout(self) -> Layout:
        return self.detail if self.kind == "view" else Layout.packed(self.shape)  # type: ignore[no-any-return]

    @property
    def is_reshape(self) -> bool:
        """Whether it has its base's elements, all of them and in order."""
        return self.kind != "view" or (self.size == self.base.size and self.detail.is_packed)

    def viewed(self, layout: Layout) -> "Tensor":
        return (
            self if layout == self.layout else Tensor("view", layout.shape, self.dtype, (self.base,), layout)
        )

    def __getitem__(self, key: Any) -> "Tensor":
        return self.viewed(self.layout.indexed(key))


def from_array(array: Array) -> Tensor:
    if array._layout.is_packed:
        return Tensor("array", array.shape, array.dtype, (), array)
    first, end = array._layout.extent()
    whole = from_array(array._view(Layout((end - first,), (1,), first)))
    return whole.viewed(array._layout._replace(offset=array._offset - first))


def in_order(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The nodes that `outputs` need, views aside, each after its inputs. An empty node needs nothing."""
    ordered: list[Tensor] = []
    seen: set[Tensor] = set()
    pending = [(output.base, False) for output in outputs][::-1]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += [(each.base, False) for each in reversed(node.inputs) if node.size]
    return ordered
