"""Keeps values in float16 on their way from one product to the next, where those have that precision.

Only an *activation* is rounded, and only where it goes to memory anyway: within a kernel it stays float32. An
activation comes from such a product by operations that keep its magnitude, so a sum, a square or an
exponential never is one. Nor is what no later product needs, such as a model's output.
"""

from collections.abc import Container
from dataclasses import replace

from caulk._graph.nodes import elementwise
from caulk._graph.nodes.tensor import (
    Call,
    Concat,
    Convolution,
    Gather,
    Map,
    Product,
    Stencil,
    Tensor,
    Update,
    in_order,
    rewritten,
)
from caulk._graph.planning.conversions import widens
from caulk._lang.dtypes import FLOAT16, FLOAT32

_GENTLE = "positive negative abs add subtract multiply divide minimum maximum sigmoid tanh erf gelu gelu_tanh"
_FUNCTIONS = {elementwise.where, *(elementwise.FUNCTIONS[name] for name in _GENTLE.split())}


def find_activations(outputs: list[Tensor]) -> set[Tensor]:
    nodes, after, before = in_order(outputs), set[Tensor](), set[Tensor]()
    for node in nodes:
        if node.dtype == FLOAT32 and (_is_half_product(node) or (after and _passes_on(node, after))):
            after.add(node)
    for node in reversed(nodes) if after else ():
        if node in before or _is_half_product(node):
            before.update(each.base for each in node.inputs)
    return (after & before) - {each.base for each in outputs}


def _is_half_product(node: Tensor) -> bool:
    return isinstance(node, Product) and node.precision == "float16"


def _pooling(node: Tensor) -> object:
    """The function that it pools with, if it does."""
    return node.pooling[0] if isinstance(node, Stencil) and node.pooling else None


def _passes_on(node: Tensor, activations: Container[Tensor]) -> bool:
    bases = [each.base for each in node.inputs]
    if isinstance(node, Map):
        is_square = node.function is elementwise.FUNCTIONS["multiply"] and bases[0] is bases[1]
        is_gentle = node.function in _FUNCTIONS and not is_square
    else:
        is_gentle = isinstance(node, Concat | Gather) or _pooling(node) is max
    return is_gentle and any(each in activations for each in bases)


def stored_as_halves(outputs: list[Tensor], activations: set[Tensor], stored: set[Tensor]) -> list[Tensor]:
    """Each activation that is `stored` becomes float16, and is widened again by whatever reads it."""
    pieces = {piece for node in in_order(outputs) if isinstance(node, Concat) for piece in node.inputs}

    def change(old: Tensor, new: Tensor) -> Tensor:
        inputs = tuple(_without_widening(new, each) for each in new.inputs)
        new = new if inputs == new.inputs else replace(new, inputs=inputs)
        if isinstance(new, Map) and new.function is elementwise.gelu and old in activations:
            new = replace(new, function=elementwise.gelu_for_float16)
        if isinstance(new, Gather) and inputs[0].dtype != new.dtype:
            return Map.conversion(replace(new, dtype=FLOAT16), FLOAT32)
        if old not in activations or old not in stored or old in pieces:
            return new
        if isinstance(new, Concat):
            halves = tuple(Map.conversion(each.inputs[0], FLOAT16) for each in inputs)
            return Map.conversion(replace(new, dtype=FLOAT16, inputs=halves), FLOAT32)
        return Map.conversion(Map.conversion(new, FLOAT16), FLOAT32)

    return rewritten(outputs, change)


def _without_widening(reader: Tensor, view: Tensor) -> Tensor:
    """The float16 values themselves, if `view` rounds them again after widening, or the reader can widen."""
    if isinstance(reader, Update):  # which would write in them
        return view
    wide, base = view, view.base
    if isinstance(base, Map) and base.function is elementwise.identity and base.dtype == FLOAT16:
        wide = base.inputs[0]
    elif not (_pooling(reader) or isinstance(reader, Gather)):
        return view
    if not widens(wide.base) or (narrow := wide.base.inputs[0]).dtype != FLOAT16 or wide.dtype != FLOAT32:
        return view
    if narrow.is_reshape and (wide is view or wide.is_reshape):
        return narrow.base.viewed(view.layout)
    takes_views = reader.takes_views if isinstance(reader, Call) else isinstance(reader, Product)
    if not takes_views or isinstance(reader, Convolution):
        return view
    layout = narrow.layout.through(wide.layout)
    layout = layout if wide is view or layout is None else layout.through(view.layout)
    return view if layout is None else narrow.base.viewed(layout)
