"""Writes the modules that commands produce."""

import os
import secrets
import shutil
from pathlib import Path

from caulk._errors import InputError


def write_module(path: Path, code: bytes) -> None:
    """Replaces the file in one step, so that a failure leaves what was there."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(code)
        else:
            _replace(Path(os.path.realpath(path)), code)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None


def _replace(path: Path, code: bytes) -> None:
    partial = path.with_name(f".caulk-{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(code)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
