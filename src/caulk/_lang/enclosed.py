"""Finds what a function reads from outside itself, and warns when that is bound to something else.

Whoever compiles a function keeps a `Watch`:

    watch = Watch("step", remedy="Pass it as an argument.")
    watch.check()           # at the start of every call
    watch.follow(function)  # after each time that the function has run or been compiled

The search reads code and runs none, so it gives the same answer when a translation comes from the disk cache.
It covers globals and closure cells; the user's functions, methods, funcs and kernels that those lead to; the
items of lists and dicts; and the attributes that any of that code mentions.
"""

import dis
import inspect
import site
import sys
import sysconfig
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import takewhile
from operator import getitem
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from caulk._lang.constants import is_same_constant
from caulk._lang.records import fields_of
from caulk._lang.source import Source

MISSING = object()
Place = tuple[int, Hashable]  # the id of a namespace, cell or object, and a name or key in it

_PACKAGE = __name__.partition(".")[0]
_FIXED_PACKAGES = {_PACKAGE, "numpy", "ml_dtypes", "builtins"}
_UNBOUND = (LookupError, AttributeError, ValueError)  # the last is an empty cell's
_LEAVES = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, np.ndarray)
_NOT_OPERATORS = {"__init__", "__post_init__", "__repr__", "__str__", "__init_subclass__"}
_MOST_PARTS = 256  # attributes and items that one watch reads at each call; every name is read


@dataclass(eq=False, slots=True)
class Binding:
    label: str
    read: Callable[[], Any]
    is_name: bool
    first: Any
    seen: Any  # the latest object that was found to be as good as the first


class Watch:
    """Warns once for each enclosed name that is bound to something other than it was when followed."""

    def __init__(self, subject: str, remedy: str) -> None:
        self._subject, self._remedy = subject, remedy
        self._bindings: dict[Place, Binding] = {}
        self._reported: set[Place] = set()

    def __bool__(self) -> bool:
        return bool(self._bindings)

    def follow(self, value: Any, label: str = "self", attributes: Iterable[str] = ()) -> "Search":
        """Watches, as it now stands, what a function reads. This replaces what was watched before.

        An object may stand in its place, with the `label` that messages give it and the `attributes` read.
        """
        search = Search(value, label, attributes)
        bound = {
            place: each
            for place, each in search.bindings.items()
            if each.first is not MISSING and place not in self._reported
        }
        unwatched = set([place for place, each in bound.items() if not each.is_name][_MOST_PARTS:])
        self._bindings = {place: each for place, each in bound.items() if place not in unwatched}
        return search

    def check(self) -> None:
        for binding in self._bindings.values():
            try:
                if binding.read() is binding.seen:
                    continue
            except _UNBOUND:
                continue
            return self._report()
        return None

    def _report(self) -> None:
        changed = {}
        for place, binding in self._bindings.items():
            value = _value_of(binding.read)
            if value is binding.seen or value is MISSING or is_same_constant(value, binding.first):
                binding.seen = value
            else:
                changed[place] = binding.label
        if not changed:
            return
        self._reported.update(changed)
        self._bindings = {place: each for place, each in self._bindings.items() if place not in changed}
        labels = list(dict.fromkeys(changed.values()))
        verb, noun = ("has", "value") if len(labels) == 1 else ("have", "values")
        warnings.warn(
            f"{', '.join(labels)} {verb} changed since the first use of {self._subject}, "
            f"which keeps the old {noun}. {self._remedy}",
            RuntimeWarning,
            stacklevel=_callers_level(),
        )


class Mentions(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    keys: frozenset[str]


@lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    names, attributes = set(), set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            attributes.add(instruction.argval)
    own = names, attributes, {each for each in code.co_consts if isinstance(each, str)}
    inner = [mentions(each) for each in code.co_consts if isinstance(each, CodeType)]
    return Mentions(*(frozenset().union(*sets) for sets in zip(own, *inner, strict=True)))


def locate(function: FunctionType, name: str) -> tuple[Place, Callable[[], Any]]:
    """Where a function finds an outer name, and the way to read it."""
    free = function.__code__.co_freevars
    if function.__closure__ and name in free:
        cell = function.__closure__[free.index(name)]
        return (id(cell), name), partial(getattr, cell, "cell_contents")
    return (id(function.__globals__), name), partial(getitem, function.__globals__, name)


def outer_names(function: FunctionType, source: Source | None = None) -> list[str]:
    code = function.__code__
    return sorted({*mentions(code).globals, *code.co_freevars, *(source.annotating_names if source else ())})


def present_value(function: FunctionType, name: str) -> Any:
    """An outer name's value, or `MISSING`. Python's built-in names are not looked for."""
    if name in function.__code__.co_freevars:
        return _value_of(locate(function, name)[1])
    return function.__globals__.get(name, MISSING)


class Search:
    """The bindings that can be reached from a value, nearest first. `holders` may have more attributes."""

    def __init__(self, root: Any, label: str, attributes: Iterable[str]) -> None:
        self.bindings: dict[Place, Binding] = {}
        self.holders: dict[int, Any] = {}
        self.attributes, self._keys = set(attributes), set[str]()
        self._root = inspect.unwrap(root) if isinstance(root, FunctionType) else root
        self._seen: dict[int, Any] = {}
        self._pending: deque[tuple[Any, str]] = deque([(root, label)])
        self._open: list[tuple[Any, str, set[str]]] = []  # holders, and the attributes already looked for
        self._dicts: deque[tuple[dict[Any, Any], str]] = deque()
        while self._pending or self._dicts:
            if self._pending:
                self._visit(*self._pending.popleft())
            else:  # last, when most of the keys that the code mentions are known
                self._visit_dict(*self._dicts.popleft())
            if not self._pending:
                self._visit_attributes()

    def _bind(self, place: Place, label: str, read: Callable[[], Any], *, is_name: bool = False) -> None:
        if place not in self.bindings:
            value = _value_of(read)
            self.bindings[place] = Binding(label, read, is_name, value, value)
            self._reach([value], label)

    def _reach(self, values: Iterable[Any], label: str) -> None:
        self._pending += [(each, label) for each in values if not isinstance(each, _LEAVES)]

    def _visit(self, value: Any, label: str) -> None:
        if value is MISSING or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._visit_function(value, label)
        elif isinstance(value, MethodType):
            self._reach([value.__func__], label)
            self._reach([value.__self__], "self")
        elif isinstance(value, partial):
            self._reach([value.func, *value.args, *value.keywords.values()], label)
        elif isinstance(value, property | cached_property | staticmethod | classmethod):
            self._reach([getattr(value, part, None) for part in ("fget", "func", "__func__")], label)
        elif isinstance(value, dict):
            self._dicts.append((value, label))
        elif isinstance(value, list):
            for at in range(min(len(value), _MOST_PARTS)):
                self._bind((id(value), at), f"{label}[{at}]", partial(getitem, value, at))
            self._reach(value[_MOST_PARTS:], label)
        elif isinstance(value, tuple | frozenset):
            self._reach([*fields_of(value), type(value)], label)
        elif isinstance(value, ModuleType):
            if _package_of(value.__name__) not in _FIXED_PACKAGES | sys.stdlib_module_names:
                self._hold(value, label)
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            self._visit_object(value, label)

    def _visit_function(self, function: FunctionType, label: str, source: Source | None = None) -> None:
        code = function.__code__
        self._reach([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()], label)
        is_asked_for = source is not None or function is self._root
        if _is_caulks(function.__globals__) or (_is_installed(code.co_filename) and not is_asked_for):
            enclosed = [present_value(function, name) for name in code.co_freevars]
            self._reach(filter(callable, enclosed), label)  # it may be a wrapper round the user's function
            return
        self.attributes |= mentions(code).attributes
        self._keys |= mentions(code).keys
        for name in outer_names(function, source):
            place, read = locate(function, name)
            self._bind(place, name, read, is_name=True)

    def _visit_class(self, cls: type) -> None:
        """Operators are called without being mentioned."""
        if _package_of(cls.__module__) not in _FIXED_PACKAGES:
            special = [name for name in vars(cls) if name.startswith("__") and name not in _NOT_OPERATORS]
            self._reach(filter(callable, map(vars(cls).get, special)), cls.__name__)
            self._reach(cls.__bases__, cls.__name__)
            self._hold(cls, cls.__name__)

    def _visit_object(self, value: Any, label: str) -> None:
        own, kind = getattr(value, "__dict__", {}), type(value)
        if isinstance(source := own.get("_source"), Source):
            self._visit_function(source.function, label, source)
        elif "__wrapped__" in own:
            self._reach([own["__wrapped__"]], label)
        elif _package_of(kind.__module__) not in _FIXED_PACKAGES:
            self._reach([kind], label)
            self._hold(value, label)
        elif is_dataclass(value) and kind.__dataclass_params__.frozen:
            self._reach([getattr(value, each.name) for each in fields(value)], label)

    def _visit_dict(self, items: dict[Any, Any], label: str) -> None:
        """Code that names some of the keys is taken to read those alone."""
        keys = sorted(self._keys & items.keys()) or list(items)
        for key in keys[:_MOST_PARTS]:
            self._bind((id(items), key), f"{label}[{key!r}]", partial(dict.get, items, key, MISSING))
        self._reach(items.values(), label)

    def _hold(self, holder: Any, label: str) -> None:
        self.holders[id(holder)] = holder
        self._open.append((holder, label, set()))

    def _visit_attributes(self) -> None:
        for holder, label, done in self._open:
            for name in sorted(self.attributes - done):
                found = inspect.getattr_static(holder, name, MISSING)
                is_class = isinstance(holder, type)
                is_stored = name in getattr(holder, "__dict__", ()) or type(found) is MemberDescriptorType
                if found is MISSING or (hasattr(type(found), "__get__") and (is_class or not is_stored)):
                    self._reach([found], f"{label}.{name}")  # reading a method or a property would run code
                else:
                    self._bind((id(holder), name), f"{label}.{name}", partial(getattr, holder, name))
            done |= self.attributes


def _value_of(read: Callable[[], Any]) -> Any:
    with suppress(*_UNBOUND):
        return read()
    return MISSING


def _package_of(module: Any) -> str:
    return str(module).partition(".")[0]


def _is_caulks(namespace: dict[str, Any]) -> bool:
    return _package_of(namespace.get("__name__")) == _PACKAGE


@cache
def _is_installed(filename: str) -> bool:
    folders = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return filename.startswith("<frozen") or any(map(Path(filename).is_relative_to, folders))


def _callers_level() -> int:
    """The `stacklevel`, for this function's caller, of the nearest code outside Caulk."""
    namespaces = (frame.f_globals for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return len(list(takewhile(_is_caulks, namespaces)))
