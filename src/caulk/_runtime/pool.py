"""Reuses device memory. The queue is in order, so a freed block can be handed out again at once."""

from collections import defaultdict

from caulk._runtime.driver import Driver, Memory, OutOfMemoryError

_GRANULE = 256
_LEAST_KEPT = 256 << 20


class Allocation:
    """Owns a block, and returns it to the pool when the last array or recording that uses it goes."""

    __slots__ = ("__weakref__", "_free_list", "memory", "size")

    def __init__(self, memory: Memory, size: int, free_list: list[Memory]) -> None:
        self.memory = memory
        self.size = size
        self._free_list = free_list

    def __del__(self) -> None:
        self._free_list.append(self.memory)  # atomic, so it needs no lock, which a finaliser must not take


class Pool:
    """The caller holds the queue's lock."""

    def __init__(self, driver: Driver, memory_bytes: int, largest_buffer: int) -> None:
        self._driver = driver
        self._free: defaultdict[int, list[Memory]] = defaultdict(list)
        self._withdrawn: list[Memory] = []
        self.generation = 0  # counts the blocks that have gone back to the driver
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
        allocation._free_list = self._withdrawn

    def _obtain(self, size: int) -> Memory:
        while self._withdrawn:
            self._driver.synchronize()
            self._give_back(self._withdrawn.pop())
        if sum(each * len(blocks) for each, blocks in self._free.items()) > self._most_kept:
            self.trim()
        try:
            return self._driver.allocate(size)
        except OutOfMemoryError:
            self.trim()
            return self._driver.allocate(size)

    def trim(self) -> None:
        """Gives every unused block back to the driver."""
        unused = [blocks.pop() for blocks in self._free.values() for _ in range(len(blocks))]
        self._driver.synchronize()
        for memory in unused:
            self._give_back(memory)

    def _give_back(self, memory: Memory) -> None:
        self.generation += 1
        self._driver.free(memory)
