"""Keeps PoCL away from damaged files in its own cache, on which it aborts the process.

PoCL gives each program a folder, named by a hash of its source and options. A note in that cache holds the
checksums of the folder's files, and a random mark. If they no longer match, a new mark has PoCL start
another folder. So nothing is removed that another process may be about to load.
"""

import atexit
import hashlib
import heapq
import json
import os
import secrets
import struct
from contextlib import suppress
from pathlib import Path

from caulk._system import cache

_MOST_SEARCHED = 32  # of the newest folders at each level, since other processes add to them too
_ELF_64 = b"\x7fELF\x02\x01"
_watched: dict[Path, "PoclFolder"] = {}  # by note


def _root() -> Path:
    """By PoCL's rules."""
    if given := os.environ.get("POCL_CACHE_DIR"):
        return Path(given).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pocl", "kcache")


class PoclFolder:
    """One program's. Ending its source with `mark` leads PoCL to a folder that is sound or new."""

    def __init__(self, key: cache.Key) -> None:
        self._root = _root()
        self._note = self._root / "caulk" / cache.entry_name(key)
        self._salt, self._name = secrets.token_hex(8), ""
        self._checksums: dict[str, str] = {}
        if noted := cache.read_entry(self._note):
            salt, name, checksums = json.loads(noted)
            with suppress(OSError):
                if all(_is_sound(path, checksums.get(label)) for label, path in self._files(name).items()):
                    self._salt, self._name, self._checksums = salt, name, checksums
        self.mark = f"\nconstant int caulk_build_{self._salt} = 0;\n"

    def watch(self) -> None:
        """Notes the files now and again at exit, since PoCL adds one for each size of group that it runs."""
        self._name = self._name or self._find()
        if self._name:
            _watched[self._note] = self
            self.note_new_files()

    def _find(self) -> str:
        """The folder that a build has just made, whose bitcode holds the mark."""
        for outer in _newest(self._root):
            for folder in _newest(outer):
                with suppress(OSError):
                    if self._salt.encode() in (folder / "program.bc").read_bytes():
                        return f"{outer.name}/{folder.name}"
        return ""

    def note_new_files(self) -> None:
        with suppress(OSError):
            files = self._files(self._name)
            if new := files.keys() - self._checksums.keys():
                # What is already damaged gets a checksum that nothing has.
                self._checksums |= {
                    label: _checksum(files[label]) if _is_sound(files[label], None) else "" for label in new
                }
                cache.write_entry(self._note, json.dumps([self._salt, self._name, self._checksums]).encode())

    def _files(self, name: str) -> dict[str, Path]:
        folder = self._root / name
        paths = *folder.glob("program.bc"), *folder.glob("*/*/*.so")
        return {str(path.relative_to(folder)): path for path in paths}


def _newest(folder: Path) -> list[Path]:
    """Of the folders in it that PoCL made, which it names in capitals."""
    found = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.name.isupper():
                    found.append((entry.stat().st_mtime, entry.path))
    return [Path(path) for _, path in heapq.nlargest(_MOST_SEARCHED, found)]


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_sound(path: Path, checksum: str | None) -> bool:
    """A library lacks a checksum if the process that made it is still running, or was killed."""
    if checksum is not None:
        return _checksum(path) == checksum
    return path.suffix != ".so" or _is_whole_library(path.read_bytes())


def _is_whole_library(content: bytes) -> bool:
    """Whether the table of sections, which comes last, is all there."""
    if len(content) < 64 or not content.startswith(_ELF_64):
        return len(content) >= 64 and content.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe"))  # or Mach-O
    start, entry_bytes, entries = struct.unpack_from("<Q10xHH", content, 40)
    end = start + entry_bytes * entries
    return end <= len(content) and any(content[end - entry_bytes : end])


def _note_all() -> None:
    for folder in list(_watched.values()):
        folder.note_new_files()


atexit.register(_note_all)
