"""The helper process, which serves a program and all that the program starts, for as long as they run."""

import fcntl
import os
import shutil
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from caulk._layer.protocol import SOCKET_VARIABLE, Reply, Request, receive_request, send_reply

_POLL_SECONDS = 0.2
_THREADS = 16  # so that cached answers need not wait for a shader that is being lowered


def start_helper(address: Path, answer: Callable[[Request], Reply]) -> None:
    """Leaves a helper for this process, which removes the address's folder when it ends.

    It is a grandchild in a session of its own, so the program has no child that it does not know of, and a
    Ctrl-C that the program survives does not end the helper.
    """
    program = os.getpid()
    with socket.socket(socket.AF_UNIX) as listener, warnings.catch_warnings():
        listener.bind(os.fspath(address))
        listener.listen(socket.SOMAXCONN)
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads, which are only NumPy's idle ones
        if child := os.fork():
            with suppress(ChildProcessError):  # where SIGCHLD is ignored
                os.waitpid(child, 0)
            return
        try:
            os.setsid()
            if not os.fork():
                try:
                    _serve(_keeping_only(listener), answer, program)
                finally:
                    shutil.rmtree(address.parent, ignore_errors=True)
        finally:
            os._exit(0)


def _keeping_only(listener: socket.socket) -> socket.socket:
    """Lets go of the program's streams, or whoever reads them would wait for the helper too."""
    kept = fcntl.fcntl(listener, fcntl.F_DUPFD, 3)
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, kept}:
        with suppress(OSError):
            os.close(descriptor)
    return socket.socket(fileno=kept)


def _serve(listener: socket.socket, answer: Callable[[Request], Reply], program: int) -> None:
    def answer_requests() -> None:
        while True:
            with suppress(OSError), listener.accept()[0] as connection:
                if request := receive_request(connection):
                    send_reply(connection, answer(request))

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(OSError):
        Path("/proc/self/comm").write_text("caulk-helper")
    for _ in range(_THREADS):
        threading.Thread(target=answer_requests, daemon=True).start()
    mark, user = os.fsencode(f"{SOCKET_VARIABLE}={listener.getsockname()}"), program
    while user:
        time.sleep(_POLL_SECONDS)
        # A process that is starting another can be missed by one look, so there are two.
        user = user if _is_running(user) else _find_user(mark) or _find_user(mark)


def _is_running(process: int) -> bool:
    """A zombie has ended, unless it is only the first of several threads."""
    try:
        state = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[0]
        return state != b"Z" or len(os.listdir(f"/proc/{process}/task")) > 1
    except OSError:
        return False


def _find_user(mark: bytes) -> int:
    """A process that the program left running, known by the variable that it inherited; or 0."""
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if mark in Path("/proc", process, "environ").read_bytes().split(b"\0"):
                return int(process)
    return 0
