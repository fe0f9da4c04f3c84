"""Runs a command so that, however it ends, it does so with at most one message."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TextIO

from caulk._errors import CaulkError
from caulk._system.printable import printable


def run_to_end(program: str, command: Callable[[], int | None]) -> NoReturn:
    sys.stdout, sys.stderr = _tolerant(sys.stdout), _tolerant(sys.stderr)
    warnings.formatwarning = lambda message, *_, **__: f"{program}: warning: {printable(str(message))}\n"
    try:
        try:
            status = command()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has all that it wants
        status = 1
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        print(f"{program}: {message_for(error)}", file=sys.stderr)
        status = 1
    _drop_unwritable_output()
    sys.exit(status)


def _tolerant(stream: TextIO | None) -> TextIO:
    """One that spells out the characters that its encoding lacks. A process may start with none."""
    stream = stream or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return stream


def message_for(error: BaseException) -> str:
    if isinstance(error, CaulkError):
        return printable(str(error), keep="\n\t")
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, MemoryError):
        return "the work does not fit in the computer's memory"
    if isinstance(error, OSError) and error.strerror:
        return printable(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"unexpected {type(error).__name__} at {Path(place.filename).name}:{place.lineno}: "
        f"{printable(str(error))}\nThis is a bug in Caulk. PYTHONDEVMODE=1 shows how it came about."
    )


def _drop_unwritable_output() -> None:
    """Or Python would try it again as it exits, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
