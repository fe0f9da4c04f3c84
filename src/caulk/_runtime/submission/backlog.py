"""Lets the host go on while the kernels that it has launched are still being compiled."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import Bytes, Command, Driver, Memory
from caulk._runtime.drivers.waiting import wait_while

_MOST_COMMANDS = 1 << 15
_LARGEST_UPLOAD = 1 << 14  # bytes, which are copied
_UNORDERED = {"allocate", "is_compiling", "load", "load_soon", "tensor_map"}


class BackloggedDriver:
    """Stands for a driver. Deferred commands are submitted by a thread that waits for their compilers.

    Any other use of the driver that could depend on them waits for that thread. So must whoever has kept a
    prepared dispatch: it calls `catch_up` unless `backlog` is empty.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.backlog: deque[Callable[[], None]] = deque()  # each stays until it has been submitted
        self._submitting = threading.Lock()
        self._failure: Exception | None = None

    def __getattr__(self, name: str) -> Any:
        if self.backlog and name not in _UNORDERED:
            self.catch_up()
        return getattr(self._driver, name)

    def defer(self, commands: Iterable[Command]) -> None:
        self._add([partial(self._driver.submit, each) for each in commands])

    def upload(self, memory: Memory, offset: int, data: Bytes) -> None:
        if self.backlog and data.size <= _LARGEST_UPLOAD:
            self._add([partial(self._driver.upload, memory, offset, data.copy())])
        else:
            self.catch_up()
            self._driver.upload(memory, offset, data)

    def catch_up(self) -> None:
        """Raises the failure of a deferred command, after which the later ones are dropped."""
        while self.backlog and self._failure is None:
            self._wake()
            wait_while(self._submitting.locked, 0)
        if (failure := self._failure) is not None:
            self.backlog.clear()
            self._failure = None
            raise DeviceError(
                f"an earlier launch failed: {failure}",
                hint="The work that was started since then is lost, and its results are undefined.",
            ) from failure

    def _add(self, work: list[Callable[[], None]]) -> None:
        if len(self.backlog) > _MOST_COMMANDS or self._failure is not None:
            self.catch_up()
        self.backlog += work
        self._wake()

    def _wake(self) -> None:
        if not self._submitting.locked():
            threading.Thread(target=self._submit_all, name="caulk-backlog", daemon=True).start()

    def _submit_all(self) -> None:
        with self._submitting:
            try:
                while self.backlog and self._failure is None:
                    self.backlog[0]()
                    self.backlog.popleft()
            except Exception as failure:
                self._failure = failure
