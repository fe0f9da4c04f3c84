"""The exceptions that Caulk raises, and the source locations they point at."""

from typing import NamedTuple


class Location(NamedTuple):
    """A place in a kernel's source. `column` counts characters from 0."""

    filename: str
    line: int
    column: int
    text: str


class CaulkError(Exception):
    """The base of every error that Caulk raises for reasons of its own."""

    def __init__(self, message: str, *, hint: str = "", location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.location = location

    def __str__(self) -> str:
        lines = [self.message]
        if place := self.location:
            code = place.text.strip()
            indent = len(place.text) - len(place.text.lstrip())
            caret = " " * max(place.column - indent, 0) + "^"
            lines = [f"{place.filename}:{place.line}: {self.message}", f"    {code}", f"    {caret}"]
        return "\n".join([*lines, self.hint] if self.hint else lines)


class CompileError(CaulkError):
    """A kernel is not valid in Caulk's subset of Python."""


class UnsupportedError(CaulkError):
    """The work needs something that the device lacks and Caulk cannot emulate exactly."""


class DeviceError(CaulkError):
    """No device could be opened, or its driver failed."""


class KernelError(CaulkError):
    """A running kernel reported a fault."""


class InputError(CaulkError, ValueError):
    """A file or an argument is missing, damaged or of the wrong kind."""


class InputTypeError(InputError, TypeError):
    """An input holds the wrong dtype."""


class LimitError(CompileError, UnsupportedError):
    """A kernel or an array exceeds a limit of the device."""


class RangeError(CompileError, ValueError):
    """An integer, from the source or from an argument, does not fit the type that it meets."""
