"""Finds which elements of a cooperative matrix each lane holds, so that tiles can stay in its registers.

Vulkan leaves that to the driver, and drivers have changed it between versions. So a kernel loads a matrix of
its elements' numbers and reports what each lane gets.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from caulk._integers import ceil_div
from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.memory import shared, shared_barrier
from caulk._lang.builtins.position import group_size, local_id
from caulk._lang.library.groups import doublings
from caulk._lang.tiles.layouts import Arrangement, Block
from caulk._lang.values import Buffer, Const
from caulk._target import FragmentLayout, MatrixShape

Report = Sequence[Sequence[int]]  # for each lane, how many elements it has, and then their numbers


def report_elements(found: Buffer, dtype: Const, shape: Const, use: Const, count: Const) -> None:
    """The body of a kernel, for one subgroup."""
    numbers = shared(shape[0] * shape[1], dtype)
    for at in range(local_id(0), len(numbers), group_size(0)):
        numbers[at] = at
    shared_barrier()
    fragment = units.load_fragment(numbers, 0, shape[1], dtype, shape, use, False)
    found[local_id(0), 0] = units.fragment_length(fragment)
    for at, number in enumerate(units.fragment_elements(fragment, dtype, count)):
        found[local_id(0), 1 + at] = number


def arguments_for(shape: MatrixShape, use: str, lanes: int) -> tuple[Any, ...]:
    """For `report_elements`."""
    dtype, sizes = (shape.operand, (shape.m, shape.k)) if use == "a" else (shape.accumulator, shape[:2])
    count = ceil_div(sizes[0] * sizes[1], lanes)
    return np.zeros((lanes, 1 + count), np.int32), np.dtype(dtype), sizes, use, count


def _order(block: Block, report: Report) -> tuple[int, ...] | None:
    """If every lane holds what the block says, and in one order: where each element is among a layout's."""
    layout = Arrangement.of_blocks(block, (1, 1)).layout(block.shape)
    steps = [row * block.shape[1] + column for row in layout.rows.steps for column in layout.columns.steps]
    first = list(report[0][1:])
    for lane, (length, *numbers) in enumerate(report):
        down, across = divmod(lane, block.lanes[1])
        start = down * block.runs[0] * block.shape[1] + across * block.runs[1]
        if length != len(steps) or [each - start for each in numbers] != first:
            return None
    return tuple(map(steps.index, first)) if sorted(first) == steps else None


def layout_of(shape: MatrixShape, accumulator: Report, operand: Report | None) -> FragmentLayout | None:
    """None unless the accumulators lie as a tile can."""
    lanes = len(accumulator)
    for across, *runs in product(doublings(2 * lanes), doublings(2 * shape.m), doublings(2 * shape.n)):
        block = Block(shape[:2], (lanes // across, across), (runs[0], runs[1]))
        is_whole = not any(size % (count * run) for size, count, run in zip(*block, strict=True))
        if is_whole and (order := _order(block, accumulator)):
            return FragmentLayout(
                shape, block.lanes, block.runs, order, (operand and _order(block, operand)) or None
            )
    return None
