"""Reuses device memory. The queue is in order, so a freed block can be handed out again at once."""

from collections import defaultdict
from types import MethodType

from caulk._runtime.driver import Driver, Memory

_GRANULE = 256
_LEAST_KEPT = 256 << 20
_KEPT_WHEN_SHORT = 16 << 20


class Allocation:
    """Owns a block, and returns it to the pool when the last array or recording that uses it goes.

    The finaliser is not written in Python, where it would swallow a Ctrl-C. It is atomic, so needs no lock.
    """

    __slots__ = ("__del__", "__weakref__", "memory", "size")

    def __init__(self, memory: Memory, size: int, free_list: list[Memory]) -> None:
        self.memory = memory
        self.size = size
        self.__del__ = MethodType(free_list.append, memory)  # like `partial`, and quicker


class Pool:
    """The caller holds the queue's lock."""

    def __init__(self, driver: Driver, memory_bytes: int, largest_buffer: int) -> None:
        self._driver = driver
        self._free: defaultdict[int, list[Memory]] = defaultdict(list)
        self._withdrawn: list[Memory] = []
        self.generation = 0  # counts the blocks that have gone back to the driver
        self.is_short = False  # whether the device has run out, and has not been relieved since
        self._most_kept = max(_LEAST_KEPT, memory_bytes // 16)
        self._largest = largest_buffer // _GRANULE * _GRANULE

    def bin_for(self, size: int) -> tuple[list[Memory], int]:
        """The free blocks that suit a size, and their own size."""
        step = max(_GRANULE, 1 << max(size.bit_length() - 4, 0))  # wastes at most an eighth
        rounded = max(-(-size // step), 1) * step
        if rounded > self._largest:
            rounded = -(-size // _GRANULE) * _GRANULE
        return self._free[rounded], rounded

    def allocate(self, size: int) -> Allocation:
        free_list, rounded = self.bin_for(size)
        return Allocation(free_list.pop() if free_list else self._obtain(rounded), rounded, free_list)

    def withdraw(self, allocation: Allocation) -> None:
        """Keeps a block from being reused, since work outside the queue may still be running on it."""
        allocation.__del__ = MethodType(self._withdrawn.append, allocation.memory)

    def _obtain(self, size: int) -> Memory:
        while self._withdrawn:
            self._driver.synchronize()
            self._give_back(self._withdrawn.pop())
        if self._unused_bytes() > self._most_kept:
            self.trim()
        return self._driver.allocate(size)

    def _unused_bytes(self) -> int:
        return sum(each * len(blocks) for each, blocks in self._free.items())

    def relieve(self) -> None:
        """What a program frees after running out goes back, since compilers and the host may need it too."""
        if self.is_short and self._unused_bytes() > _KEPT_WHEN_SHORT:
            self.trim()
            self.is_short = False

    def trim(self) -> None:
        """Gives every unused block back to the driver."""
        self._driver.synchronize()
        for blocks in self._free.values():
            while blocks:
                self._give_back(blocks.pop())

    def _give_back(self, memory: Memory) -> None:
        self.generation += 1
        self._driver.free(memory)
