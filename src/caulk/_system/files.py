"""Writes files.

A regular file is replaced in one step, so a failure or a kill leaves what was there. A link is followed, and
stays. A device, a pipe or a name for an open descriptor, such as /dev/stdout, is written to as it is.
"""

import os
import re
import secrets
import stat
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from caulk._errors import InputError

PARTIAL_NAME = r"\.caulk-[0-9a-f]{8}-[0-9a-f]{16}\.partial"
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/\d+)/fd/(\d+)")


def write_file(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    with explaining(f"{path} cannot be written"), _opened(path) as file:
        yield file


def check_destination(path: Path) -> None:
    """Refuses a name that no file can have, before the work of filling it is done."""
    with explaining(f"{path} cannot be written"):
        mode = _mode_of(path)
        if not _followed(path).parent.is_dir() or (mode is not None and stat.S_ISDIR(mode)):
            raise InputError(f"{path} cannot be written: it must name a file in a folder that exists")


def discard_unfinished(path: Path) -> None:
    """Removes what killed writers of a file left beside it. No other may be at work."""
    with suppress(OSError):
        target = Path(os.path.realpath(path))
        for partial in target.parent.glob(_partial_name(target, "*")):
            partial.unlink()


@contextmanager
def explaining(problem: str, hint: str = "") -> Iterator[None]:
    """Turns an `OSError` into an `InputError` that states the problem, and then the system's reason."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{problem}: {error.strerror or error}", hint=hint) from None


def _mode_of(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except FileNotFoundError:
        return None


def _followed(path: Path) -> Path:
    """Where links that hold no loop lead. A descriptor is the end, whatever it is open on."""
    path = Path(os.path.realpath(path.parent), path.name)
    is_end = not path.is_symlink() or _DESCRIPTOR.fullmatch(str(path))
    return path if is_end else _followed(path.parent / path.readlink())


def _opened(path: Path) -> AbstractContextManager[BinaryIO]:
    mode, target = _mode_of(path), _followed(path)
    if descriptor := _DESCRIPTOR.fullmatch(str(target)):
        # Opening one of this process's anew would empty a file that the shell is appending to.
        is_own = target.parent == Path("/dev/fd").resolve()
        return open(os.dup(int(descriptor[1])) if is_own else target, "wb")
    return replacing(target, mode) if mode is None or stat.S_ISREG(mode) else open(target, "wb")


def _partial_name(target: Path, token: str) -> str:
    """Short, because the target's own name may be as long as names can be."""
    return f".caulk-{zlib.crc32(os.fsencode(target.name)):08x}-{token}.partial"


@contextmanager
def replacing(target: Path, mode: int | None = None, *, is_durable: bool = True) -> Iterator[BinaryIO]:
    partial = target.with_name(_partial_name(target, secrets.token_hex(8)))
    try:
        with partial.open("xb") as file:
            if mode is not None:
                with suppress(OSError):  # some file systems have no modes
                    partial.chmod(stat.S_IMODE(mode))
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()
