"""Memory for the intermediate values of plans. The queue runs one plan at a time, so they all share it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Protocol
from weakref import WeakSet

from caulk._runtime.submission.pool import Allocation

_LEAST_ALLOWANCE = 256 << 20
_SMALL_BLOCK = 1 << 16  # any smaller need may take one


class Borrower(Protocol):
    def return_scratch(self) -> None: ...


class Scratch:
    """A block lasts while some plan holds it. The caller holds the queue's lock."""

    def __init__(self, allocate: Callable[[int], Allocation], memory_bytes: int) -> None:
        self._allocate = allocate
        self._allowance = max(_LEAST_ALLOWANCE, memory_bytes // 16)
        self._blocks: WeakSet[Allocation] = WeakSet()
        self._borrowers: WeakSet[Borrower] = WeakSet()

    def lend(self, borrower: Borrower, sizes: Sequence[int]) -> list[Allocation]:
        """A different block for each size."""
        spare, taken = sorted(self._blocks, key=lambda block: block.size), []
        for size in sizes:
            at = bisect_left(spare, size, key=lambda block: block.size)
            fits = at < len(spare) and spare[at].size <= max(2 * size, _SMALL_BLOCK)
            taken.append(spare.pop(at) if fits else None)
        if sum(block.size for block in spare) > max(self._allowance, sum(sizes)):
            self.recall()
        spare.clear()
        blocks = [block or self._allocate(size) for block, size in zip(taken, sizes, strict=True)]
        self._blocks.update(blocks)
        self._borrowers.add(borrower)
        return blocks

    def recall(self) -> None:
        """Has every plan let go, until it next runs."""
        for borrower in list(self._borrowers):
            borrower.return_scratch()
        self._borrowers.clear()
