"""Orders Caulk's stream against other libraries', and keeps their memory alive while it is in use."""

from collections import deque
from typing import Any

from cuda.bindings import driver as cu

from caulk._runtime.drivers.cuda.calls import checked, in_context, untimed_event


def ordinal_of(address: int) -> int:
    return int(
        checked(cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))
    )


class Sharing:
    """Streams are given as integers, in which 1 is the default stream."""

    def __init__(self, ordinal: int, context: Any, stream: Any) -> None:
        self.ordinal, self.stream, self.context = ordinal, int(stream), context
        self.returned: list[Any] = []  # owners of memory that no array uses any longer
        self._draining: deque[tuple[Any, list[Any]]] = deque()

    def _mark(self, stream: int) -> Any:
        event = untimed_event()
        checked(cu.cuEventRecord(event, cu.CUstream(stream)))
        return event

    @in_context
    def _order(self, first: int, then: int) -> None:
        event = self._mark(first)
        checked(cu.cuStreamWaitEvent(cu.CUstream(then), event, 0))
        cu.cuEventDestroy(event)

    def precede(self, stream: int) -> None:
        """What that stream is given from now on waits for Caulk's work so far."""
        self._order(self.stream, stream)

    def follow(self, stream: int) -> None:
        self._order(stream, self.stream)

    def release_finished(self, *, idle: bool = False) -> None:
        """Lets go of the returned memory that no queued work can be using."""
        owners = [self.returned.pop() for _ in range(len(self.returned))]
        if (owners and not idle) or self._draining:
            self._drain([] if idle else owners)

    @in_context
    def _drain(self, owners: list[Any]) -> None:
        if owners:
            self._draining.append((self._mark(self.stream), owners))
        while self._draining and not cu.cuEventQuery(self._draining[0][0])[0]:
            cu.cuEventDestroy(self._draining.popleft()[0])
