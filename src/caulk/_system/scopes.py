"""`with` blocks that give something another value, and put the old one back wherever Ctrl-C falls.

Python handles a signal as a function starts, so it can abandon an `__exit__` before any `try` protects it. A
`with` statement, though, fetches `__exit__` before it enters, and holds the only reference to what it got
until it is left. So the end of that object marks the end of the block, even if it was never called.
"""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any


class _WatchedExit:
    def __get__(self, scope: "Scope | None", owner: type["Scope"]) -> Callable[..., None]:
        if scope is None:
            return owner._leave
        leave = partial(owner._leave, scope)
        if scope._undo is None:  # a look at it from inside the block, as by a debugger, means nothing
            scope._watch = weakref.ref(leave, scope._restore)
        return leave


class Scope:
    """A subclass calls `_assign` in its `__enter__`."""

    __exit__ = _WatchedExit()
    _undo: Callable[[], Any] | None = None
    _watch: Any = None

    def _assign(self, write: Callable[[Any], Any], before: Any, during: Any) -> None:
        self._undo = partial(write, before)
        write(during)

    def _leave(self, *exception: Any) -> None:
        self._restore()

    def _restore(self, _: Any = None) -> None:
        if self._undo is not None:
            self._undo()
        self._undo = self._watch = None


class AttributeScope(Scope):
    def __init__(self, owner: Any, name: str, value: Any) -> None:
        self._owner, self._name, self._value = owner, name, value

    def __enter__(self) -> None:
        owner, name = self._owner, self._name
        self._assign(partial(setattr, owner, name), getattr(owner, name), self._value)


class VariableScope(Scope):
    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._assign(self._variable.set, self._variable.get(), self._value)
