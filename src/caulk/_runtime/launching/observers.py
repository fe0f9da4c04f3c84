"""Lets a command watch what the launches in a block compile and emulate."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from caulk._system.scopes import VariableScope


@dataclass
class Observer:
    on_compiled: Callable[[str], None] = lambda name: None
    compiled: int = 0
    emulated: set[str] = field(default_factory=set)


current_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observing(observer: Observer) -> Iterator[Observer]:
    with VariableScope(current_observer, observer):
        yield observer


def announce_compiled(name: str) -> None:
    if observer := current_observer.get():
        observer.compiled += 1
        observer.on_compiled(name)


def announce_launched(emulated: Iterable[str]) -> None:
    if observer := current_observer.get():
        observer.emulated.update(emulated)
