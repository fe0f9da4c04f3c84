"""Moves a widening conversion past the views of its result, so that it fuses into whatever reads them."""

from dataclasses import replace

from caulk._graph.nodes.elementwise import identity
from caulk._graph.nodes.tensor import Map, Tensor, rewritten


def widens(node: Tensor) -> bool:
    """Such a conversion is cheaper to repeat wherever it is needed than to store."""
    is_conversion = isinstance(node, Map) and node.function is identity
    return is_conversion and node.dtype.itemsize > node.inputs[0].dtype.itemsize


def widen_last(outputs: list[Tensor]) -> list[Tensor]:
    def change(_: Tensor, node: Tensor) -> Tensor:
        if not isinstance(node, Map):
            return node
        inputs = tuple(map(_widened_last, node.inputs))
        return node if inputs == node.inputs else replace(node, inputs=inputs)

    return rewritten(outputs, change)


def _widened_last(view: Tensor) -> Tensor:
    if view.is_reshape or not widens(view.base):
        return view
    narrow = view.base.inputs[0]
    layout = narrow.layout.through(view.layout)
    return view if layout is None else Map.conversion(narrow.viewed(layout), view.dtype)
