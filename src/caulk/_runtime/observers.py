"""Lets a command watch what the launches in a block compile and emulate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from caulk._runtime.compiler import CompiledKernel


@dataclass
class Observer:
    on_compiled: Callable[[CompiledKernel], None] = lambda compiled: None
    emulated: set[str] = field(default_factory=set)


current_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observing(observer: Observer) -> Iterator[Observer]:
    token = current_observer.set(observer)
    try:
        yield observer
    finally:
        current_observer.reset(token)


def announce_compiled(compiled: CompiledKernel) -> None:
    if observer := current_observer.get():
        observer.on_compiled(compiled)


def announce_launched(compiled: CompiledKernel) -> None:
    if observer := current_observer.get():
        observer.emulated.update(compiled.emulated)
