"""The work items that run together, in step.

A value is an array whose last axis runs over the batch's items, or has length 1 where all agree. A vector
has its lanes on a first axis, and an array its elements before those. Integers are unsigned. An item that is
not active holds arbitrary values.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._integers import ceil_div

MOST_ITEMS = 1024  # in a group
SUBGROUP_SIZE = 32

Values = NDArray[Any]


class Batch:
    """Consecutive groups of one dispatch."""

    def __init__(self, first_group: int, groups: int, group_items: int, counts: tuple[int, int, int]) -> None:
        self.groups, self.group_items = groups, group_items
        self.size = groups * group_items
        self.group, self.local = np.divmod(np.arange(self.size), group_items)  # within the batch
        self._first_group, self._counts = first_group, counts

    def builtin(self, name: str) -> Values:
        local, zero = self.local, np.zeros_like(self.local)
        found: Any
        if name == "WorkgroupId":
            ids = np.unravel_index(np.arange(self.groups) + self._first_group, self._counts, order="F")
            found = np.repeat(ids, self.group_items, axis=1)
        else:
            found = {
                "LocalInvocationId": (local, zero, zero),
                "LocalInvocationIndex": local,
                "SubgroupLocalInvocationId": local & (SUBGROUP_SIZE - 1),
                "SubgroupId": local // SUBGROUP_SIZE,
                "NumWorkgroups": [[count] for count in self._counts],
                "SubgroupSize": [SUBGROUP_SIZE],
                "NumSubgroups": [ceil_div(self.group_items, SUBGROUP_SIZE)],
            }[name]
        return np.array(found, np.uint32)


class Active:
    """Some of a batch's items, and at least one."""

    def __init__(self, mask: NDArray[np.bool_], count: int) -> None:
        self.mask, self.count = mask, count
        self.is_everyone = count == len(mask)

    @cached_property
    def items(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.mask)

    def split(self, condition: Values) -> tuple["Active | None", "Active | None"]:
        """Those for which the condition holds, and the others."""
        if len(condition) == 1:
            return (self, None) if condition[0] else (None, self)
        mask = self.mask & condition
        count = int(np.count_nonzero(mask))
        if count in (0, self.count):
            return (self, None) if count else (None, self)
        return Active(mask, count), Active(self.mask ^ mask, self.count - count)

    def select(self, values: Values) -> Values:
        """The values of these items alone."""
        if values.shape[-1] == 1:
            return np.repeat(values, self.count, axis=-1)
        return values if self.is_everyone else values[..., self.items]

    def assign(self, new: Values, old: Values | None) -> Values:
        """`new` for these items, and `old` for the others."""
        return new if self.is_everyone or old is None else np.where(self.mask, new, old)


def union(a: Active | None, b: Active | None) -> Active | None:
    """The two have no item in common."""
    return Active(a.mask | b.mask, a.count + b.count) if a and b else a or b
