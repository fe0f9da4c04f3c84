"""Turns any failure on a foreign module into one message."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from caulk._errors import CaulkError, InputError
from caulk._ir.validator import InvalidIRError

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
    """Names the file in errors, and pauses the garbage collector, whose scans grow with the module."""
    prefix, was_collecting = f"{label}: " if label else "", gc.isenabled()
    gc.disable()
    try:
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
    finally:
        if was_collecting:
            gc.enable()
