"""How a tensor's elements lie in memory."""

from collections.abc import Sequence

import torch

from caulk._runtime.layout import Layout, Sizes


def changes_signs(tensor: torch.Tensor) -> bool:
    """Whether it is a view that stands for the negative or the conjugate of its memory."""
    return bool(tensor.is_conj() or tensor.is_neg())


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes, outermost first. One whose place makes no difference stays where it is."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in moving else axis for axis in range(len(shape))]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def dense(shape: Sizes, order: Sequence[int]) -> Layout:
    """With no gaps. As in PyTorch, an empty axis counts as one element."""
    filled = Layout.packed(tuple(max(shape[axis], 1) for axis in order))
    return Layout(shape, filled.permuted(inverse(order)).strides)


def densified(layout: Layout) -> Layout:
    """The same strides if they leave no gaps, and otherwise the same order."""
    order = memory_order(*layout[:2])
    return layout._replace(offset=0) if layout.permuted(order).is_packed else dense(layout.shape, order)
