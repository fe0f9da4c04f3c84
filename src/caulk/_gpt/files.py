"""Writes a run's files so that a kill, or a full disk, leaves each one as it was."""

import os
from contextlib import suppress
from pathlib import Path

from caulk._errors import InputError


def replace_file(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")  # one name, so that kills leave at most one behind
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        hint = "The file that was there is unchanged." if path.exists() else ""
        raise InputError(f"{path} cannot be written: {error.strerror}", hint=hint) from None
