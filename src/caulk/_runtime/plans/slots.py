"""Stand-ins for the arrays that a plan will be bound to, and the memory that its other slots share.

A plan made for one array serves every array of the same `_kind`: one that differs only in its buffer, and in
its offset by a multiple of `ALIGNMENT`, which no choice of kernel depends on.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from caulk._runtime.array.array import ALIGNMENT, Array
from caulk._runtime.drivers.interface import waves
from caulk._runtime.layout import Layout
from caulk._runtime.submission.pool import Allocation
from caulk._runtime.submission.queue import Slot
from caulk._runtime.submission.steps import Step

Group = tuple[int, ...]  # positions of arrays that share memory
_NEAR = 2 * ALIGNMENT  # a slot begins at most so many elements before its array


def sharing_groups(arrays: Sequence[Array]) -> list[Group]:
    """The arrays that overlap or nearly do, which a plan that writes must see in one slot."""
    if len({each._allocation for each in arrays}) == len(arrays):
        return []
    spans = defaultdict(list)
    for at, each in enumerate(arrays):
        if each.size:
            first, end = (position * each.dtype.itemsize for position in each._layout.extent())
            spans[each._allocation].append((first - _NEAR * each.dtype.itemsize, end, at))
    groups: list[list[int]] = []
    for neighbours in spans.values():
        reached = None
        for first, end, at in sorted(neighbours):
            if reached is None or first >= reached:
                groups.append([])
            groups[-1].append(at)
            reached = max(end, reached or 0)
    return sorted(tuple(sorted(group)) for group in groups if len(group) > 1)


def sharing_key(arrays: Sequence[Array], groups: list[Group]) -> Hashable:
    return tuple((group, *(arrays[at]._offset - _first(arrays, group) for at in group)) for group in groups)


def _first(arrays: Sequence[Array], group: Group) -> int:
    if len({arrays[at].dtype for at in group}) > 1:
        return 0
    return min(arrays[at]._layout.extent()[0] for at in group)


def slots_for(
    arrays: Sequence[Array], groups: list[Group], *, tight: bool = False
) -> list[tuple[Slot, Layout]]:
    """For each array a slot, and its place there: one of the same kind, or if `tight` the very start."""
    found: dict[int, tuple[Slot, Layout]] = {}
    grouped = {at for group in groups for at in group}
    for group in (*groups, *((at,) for at in range(len(arrays)) if at not in grouped)):
        first = _first(arrays, group)
        lead = first if tight else max(first // ALIGNMENT - 1, 0) * ALIGNMENT
        layouts = [arrays[at]._layout._replace(offset=arrays[at]._offset - lead) for at in group]
        ends = (
            layout.extent()[1] * arrays[at].dtype.itemsize if arrays[at].size else 0
            for at, layout in zip(group, layouts, strict=True)
        )
        slot = Slot(max(ends))
        found.update((at, (slot, layout)) for at, layout in zip(group, layouts, strict=True))
    return [found[at] for at in range(len(arrays))]


def assign_blocks(steps: Sequence[Step], bound: Collection[Allocation]) -> tuple[list[int], dict[Slot, int]]:
    """The sizes of the blocks that the slots which are not `bound` need, and which block each takes.

    A block is free again after the wave in which its slot is last used.
    """
    uses = [
        [each for command in wave for each in command.buffers if _is_scratch(each) and each not in bound]
        for wave in waves(step.command for step in steps)
    ]
    last_use = {slot: at for at, slots in enumerate(uses) for slot in slots}
    sizes: list[int] = []
    blocks: dict[Slot, int] = {}
    free: list[int] = []
    for at, slots in enumerate(uses):
        for slot in slots:
            if slot not in blocks:
                blocks[slot] = _block_for(slot.size, sizes, free)
        free += [blocks[slot] for slot in dict.fromkeys(slots) if last_use[slot] == at]
    return sizes, blocks


def _is_scratch(allocation: Allocation) -> bool:
    return isinstance(allocation, Slot) and not allocation.is_constant


def _block_for(needed: int, sizes: list[int], free: list[int]) -> int:
    fitting = [block for block in reversed(free) if needed <= sizes[block] <= 4 * needed + 256]
    if not fitting:
        sizes.append(needed)
        return len(sizes) - 1
    best = min(fitting, key=sizes.__getitem__)  # of equals the newest, which is likeliest to be in cache
    free.remove(best)
    return best
