"""Gives each kernel's fault to the thread that launched it.

All kernels report to one cell, because recordings and plans hold its address. So it serves one thread at a
time, and is emptied before another thread's kernels may write to it.
"""

import sys
from collections.abc import Callable
from threading import Thread, current_thread

import numpy as np

from caulk._errors import KernelError
from caulk._runtime.drivers import reports
from caulk._runtime.drivers.interface import Bytes, Clear, Driver, Memory
from caulk._runtime.submission.pool import Allocation
from caulk._runtime.submission.steps import Faults


class FaultCell:
    """The caller holds the queue's lock."""

    def __init__(self, driver: Driver, allocate: Callable[[int], Allocation]) -> None:
        self._driver, self._allocate = driver, allocate
        self._allocation: Allocation | None = None
        self._header = np.zeros(reports.HEADER_BYTES, np.uint8)
        self._possible: Faults = {}  # of the kernels launched since it was last read
        self._launcher = current_thread()  # of those kernels
        self._unraised: dict[Thread, KernelError] = {}

    @property
    def allocation(self) -> Allocation:
        if self._allocation is None:
            allocation = self._allocate(reports.BUFFER_BYTES)
            self._driver.submit(Clear(allocation.memory, reports.BUFFER_BYTES))
            self._allocation = allocation
        return self._allocation

    def expect(self, faults: Faults) -> None:
        """Precedes the launch of kernels that may report these."""
        if (thread := current_thread()) is not self._launcher:
            self.collect()
            self._launcher = thread
        self._possible |= faults

    def collect(self) -> None:
        """Waits for the kernels that may report, and takes what they did."""
        if self._possible:
            self._driver.download(self.allocation.memory, 0, self._header)
            self._empty()

    def collect_with(self, memory: Memory, offset: int, into: Bytes) -> None:
        """Also downloads something else, in the same wait."""
        if self._possible:
            self._driver.download_with_start(memory, offset, into, self.allocation.memory, self._header)
            self._empty()
        else:
            self._driver.download(memory, offset, into)

    def _empty(self) -> None:
        """Ctrl-C may cut this short, and then the next wait does it again."""
        if error := reports.fault_in(self._header, self._possible):
            self._unraised.setdefault(self._launcher, error)
        reports.print_and_clear(self._driver, self.allocation.memory, self._header, self._possible)
        self._possible = {}

    def raise_own(self) -> None:
        if self._unraised:
            self.print_unraised(of_the_living=False)
            if current_thread() in self._unraised:
                raise self._unraised.pop(current_thread())

    def print_unraised(self, *, of_the_living: bool) -> None:
        """For threads that will not wait again."""
        for thread in list(self._unraised):
            if of_the_living or not (thread is current_thread() or thread.is_alive()):
                origin = "" if thread is current_thread() else f"in the thread {thread.name}: "
                print(f"caulk: {origin}{self._unraised.pop(thread)}", file=sys.stderr)
