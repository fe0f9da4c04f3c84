"""The disk cache. It only ever saves time: an entry that cannot be read or written is a miss."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

# Everything that the content depends on: source, options, target, and compiler and driver version.
Key = Sequence[bytes | str | int]

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    return Path(os.environ.get("CAULK_CACHE_DIR") or platformdirs.user_cache_dir("caulk", appauthor=False))


def load(kind: str, key: Key) -> bytes | None:
    path = _path(kind, key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return content if checksum == _checksum(path, content) else None


def store(kind: str, key: Key, content: bytes) -> None:
    path = _path(kind, key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(path, content) + content)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)


def cached(kind: str, key: Key, make: Callable[[], bytes]) -> bytes:
    content = load(kind, key)
    if content is None:
        content = make()
        store(kind, key, content)
    return content


def _path(kind: str, key: Key) -> Path:
    digest = hashlib.sha256()
    for part in key:
        encoded = part if isinstance(part, bytes) else str(part).encode()
        digest.update(b"%d:" % len(encoded) + encoded)  # the length keeps ("ab", "c") apart from ("a", "bc")
    return directory() / kind / digest.hexdigest()


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()
