"""Turns any failure on a foreign module into one message."""

from collections.abc import Iterator
from contextlib import contextmanager

from caulk._errors import CaulkError, InputError
from caulk._ir.validator import InvalidIRError
from caulk._system.interpreter import collector_paused

# Caulk checks a module's structure but not the types of its operands, so a pass can trip over a bad one.
_TRIPPED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    InvalidIRError,
    LookupError,
    StopIteration,
    TypeError,
    ValueError,
)


@contextmanager
def working_on(label: str) -> Iterator[None]:
    """Names the file in errors."""
    prefix = f"{label}: " if label else ""
    try:
        with collector_paused():
            yield
    except CaulkError as error:
        error.message = prefix + error.message
        error.args = (error.message,)
        raise
    except RecursionError:
        raise InputError(f"{prefix}the module is nested too deeply for Python's recursion limit") from None
    except _TRIPPED as error:
        raise InputError(
            f"{prefix}not valid SPIR-V: an instruction's operands do not fit it ({error!r})",
            hint="spirv-val says which. If it accepts the module, this is a bug in Caulk.",
        ) from error
