"""Tells arrays and kernels that a function is being traced, when its work is noted down rather than done."""

from contextvars import ContextVar
from typing import Any

current_trace: ContextVar[Any] = ContextVar("trace", default=None)


def refuse_while_tracing(action: str, hint: str) -> None:
    if current_trace.get() is not None:
        raise TypeError(f"{action} is not possible inside ck.jit or ck.grad; {hint}")
