"""Nodes of the graph, whose shapes are all known when it is traced."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, Literal

from caulk._graph.elementwise import identity
from caulk._lang.dtypes import DType
from caulk._runtime.array import Array
from caulk._runtime.layout import Layout, Sizes

Kind = Literal[
    "array", "scalar", "range", "view", "map", "reduce", "fold", "gather", "matmul", "concat", "call", "part"
]


def _both_ways(name: str) -> tuple[Callable[["Tensor", Any], "Tensor"], Callable[["Tensor", Any], "Tensor"]]:
    return lambda a, b: Tensor._apply(name, a, b), lambda a, b: Tensor._apply(name, b, a)


@dataclass(eq=False, slots=True)
class Tensor:
    """What `inputs` and `detail` hold depends on the kind.

    array    detail: a packed `Array`
    scalar   detail: a NumPy scalar
    range    the integers from 0
    view     one input, never itself a view; detail: a `Layout` over that input's elements in order
    map      inputs of this shape; detail: a kernel function of their elements
    reduce   an input, whose last axis is combined, and a scalar to start from; detail: the combining function
    fold     the same, for the middle of an input's three axes
    gather   a view of the table at index 0, and indexes, both of this shape; detail: the size and stride
    matmul   two inputs with equal batch axes; detail: the accumulators' dtype, and the precision
    concat   the pieces; detail: the `Layout` of each within the result
    call     any inputs, and no value of its own; detail: a `Call`
    part     one result of its input, which is a call
    """

    kind: Kind
    shape: Sizes
    dtype: DType
    inputs: tuple["Tensor", ...] = ()
    detail: Any = None
    origin: Any = None  # on a view: where its gradient goes instead of to its base; see `origins`

    _apply: ClassVar[Callable[..., "Tensor"]]  # `ops.apply`, which registers itself
    __array_ufunc__ = None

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
        return self.detail if self.kind == "view" else Layout.packed(self.shape)

    @property
    def is_reshape(self) -> bool:
        """Whether it has its base's elements, all of them and in order."""
        return self.kind != "view" or (self.size == self.base.size and self.detail.is_packed)

    @property
    def is_copy(self) -> bool:
        return self.detail is identity and self.dtype == self.inputs[0].dtype

    def viewed(self, layout: Layout) -> "Tensor":
        if layout == self.layout:
            return self
        return Tensor("view", layout.shape, self.dtype, (self.base,), layout, self.origin)

    def __getitem__(self, key: Any) -> "Tensor":
        return self.viewed(self.layout.indexed(key))

    # Not ==, because nodes are kept in sets and so compare by identity.
    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return Tensor._apply("matmul", self, other)

    def __neg__(self) -> "Tensor":
        return Tensor._apply("negative", self)

    def __invert__(self) -> "Tensor":
        return Tensor._apply("bitwise_invert", self)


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
