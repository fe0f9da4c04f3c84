"""Orders Caulk's stream against other libraries', and keeps their memory alive while it is in use."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cu

from caulk._runtime.drivers.cuda.calls import checked


def ordinal_of(address: int) -> int:
    return int(
        checked(cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))
    )


class Sharing:
    """Streams are given as integers, in which 1 is the default stream."""

    def __init__(self, ordinal: int, context: Any, stream: Any) -> None:
        self.ordinal, self.stream, self._context = ordinal, int(stream), context
        self.returned: list[Any] = []  # owners of memory that no array uses any longer
        self._draining: deque[tuple[Any, list[Any]]] = deque()

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        checked(cu.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    def _mark(self, stream: int) -> Any:
        event = checked(cu.cuEventCreate(int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        checked(cu.cuEventRecord(event, cu.CUstream(stream)))
        return event

    def _order(self, first: int, then: int) -> None:
        with self._in_context():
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
        if (idle or not owners) and not self._draining:
            return
        with self._in_context():
            if owners and not idle:
                self._draining.append((self._mark(self.stream), owners))
            while self._draining and not cu.cuEventQuery(self._draining[0][0])[0]:
                cu.cuEventDestroy(self._draining.popleft()[0])
