"""The disk cache. It only ever saves time: an entry that cannot be read or written is a miss.

When it outgrows its limit, the entries that were used longest ago go. Only files that are named as its
entries are ever counted or removed, since the folder may be one that holds other things.
"""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import platformdirs

from caulk._errors import InputError
from caulk._system.files import PARTIAL_NAME, replacing

# Everything that the content depends on: source, options, target, and compiler and driver version.
Key = Sequence[bytes | str | int]

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DEFAULT_LIMIT = 1024  # MiB
_KINDS = ("cuda", "layer", "opencl", "shim", "translations", "tuning", "vulkan")
_ENTRY_NAME = re.compile("[0-9a-f]{64}|" + PARTIAL_NAME)
# The bytes that this process may add before it measures the cache again.
_rooms: dict[tuple[Path, int], int] = {}


class Entry(NamedTuple):
    last_used: float
    size: int
    kind: str
    path: Path


def directory() -> Path:
    return Path(os.environ.get("CAULK_CACHE_DIR") or platformdirs.user_cache_dir("caulk", appauthor=False))


@functools.cache
def source_digest() -> bytes:
    """Of this installation of Caulk and what it computes with, for the keys of entries that it generates."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(f"{sys.version} {np.__version__} {ml_dtypes.__version__} {package}".encode())
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def limit() -> int:
    """In bytes."""
    given = os.environ.get("CAULK_CACHE_LIMIT", "").strip()
    try:
        size = int(float(given or _DEFAULT_LIMIT) * 2**20)
    except (ValueError, OverflowError):
        size = -1
    if size < 0:
        raise InputError(f"CAULK_CACHE_LIMIT must be a number of MiB, not {given!r}")
    return size


def entries() -> list[Entry]:
    found = []
    for kind in _KINDS:
        with suppress(OSError), os.scandir(directory() / kind) as files:
            for file in files:
                with suppress(OSError):  # another process may have removed it
                    if _ENTRY_NAME.fullmatch(file.name):
                        found.append(Entry(file.stat().st_mtime, file.stat().st_size, kind, Path(file)))
    return found


def remove(unwanted: Iterable[Entry]) -> None:
    for entry in unwanted:
        with suppress(OSError):
            entry.path.unlink()


def _make_room(added: int) -> None:
    """Prunes to three quarters of the limit, so that it is not needed again soon."""
    most = limit()
    place = directory(), most
    _rooms[place] = _rooms.get(place, 0) - added
    if _rooms[place] >= 0:
        return
    kept, unwanted = sorted(entries(), reverse=True), []
    size = sum(each.size for each in kept)
    wanted = size if size <= most else most * 3 // 4
    while size > wanted:
        unwanted.append(kept.pop())
        size -= unwanted[-1].size
    remove(unwanted)
    _rooms[place] = min(most - size, most // 16)  # other processes add to it too


def load(kind: str, key: Key) -> bytes | None:
    return read_entry(directory() / kind / entry_name(key))


def store(kind: str, key: Key, content: bytes) -> None:
    with suppress(OSError):
        write_entry(directory() / kind / entry_name(key), content)
        _make_room(_CHECKSUM_BYTES + len(content))


def read_entry(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, content):
        return None
    with suppress(OSError):
        os.utime(path)
    return content


def write_entry(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, is_durable=False) as file:
        file.write(_checksum(path, content) + content)


def cached(kind: str, key: Key, make: Callable[[], bytes]) -> bytes:
    content = load(kind, key)
    if content is None:
        content = make()
        store(kind, key, content)
    return content


def entry_name(key: Key) -> str:
    digest = hashlib.sha256()
    for part in key:
        encoded = part if isinstance(part, bytes) else str(part).encode()
        digest.update(b"%d:" % len(encoded) + encoded)  # the length keeps ("ab", "c") apart from ("a", "bc")
    return digest.hexdigest()


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()
