"""What a kernel sees of the world outside it: everything as it stood at the kernel's first use."""

import builtins
from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any

from caulk._lang.enclosed import MISSING, Place, Watch, locate, outer_names, present_value
from caulk._lang.records import fields_of
from caulk._lang.source import Source
from caulk._lang.values import is_rebuildable, rebuild_tuple


class Capture:
    """All that can be reached from a kernel, or from one `ck.Const` argument, and a watch on it."""

    def __init__(self, root: Any, watch: Watch, label: str, attributes: Iterable[str] = ()) -> None:
        self.watch, self.found = watch, watch.follow(root, label, attributes)
        self.values = {place: frozen(each.first) for place, each in self.found.bindings.items()}


class Captures:
    """The outer names and attributes of one translation. Whatever the search missed is kept once read."""

    def __init__(self, captures: Sequence[Capture] = ()) -> None:
        self._captures = captures
        self._values: ChainMap[Place, Any] = ChainMap(*(each.values for each in captures))
        self.watches = [each.watch for each in captures if each.watch]

    def check(self) -> None:
        for watch in self.watches:
            watch.check()

    @property
    def contents(self) -> list[tuple[str, Any]]:
        """For a fingerprint, which otherwise sees only how things stand at present."""
        return [
            (binding.label, each.values[place])
            for each in self._captures
            for place, binding in each.found.bindings.items()
            if binding.first is not MISSING
        ]

    def name(self, source: Source, name: str) -> Any:
        """`MISSING` for one that is not defined."""
        if source.is_library:
            value = frozen(present_value(source.function, name))
        else:
            place, _ = locate(source.function, name)
            if place not in self._values:
                self._values[place] = frozen(present_value(source.function, name))
            value = self._values[place]
        is_global = name not in source.function.__code__.co_freevars
        return vars(builtins).get(name, MISSING) if value is MISSING and is_global else value

    def names(self, source: Source) -> dict[str, Any]:
        found = {name: self.name(source, name) for name in outer_names(source.function, source)}
        return {name: value for name, value in found.items() if value is not MISSING}

    def attribute(self, owner: Any, name: str) -> Any:
        """`MISSING` for one that the object lacks."""
        for holding in self._captures:
            if id(owner) in holding.found.holders:
                if (place := (id(owner), name)) not in self._values:
                    holding.values[place] = frozen(getattr(owner, name, MISSING))
                return self._values[place]
        return getattr(owner, name, MISSING)


def frozen(value: Any) -> Any:
    """A copy that later writes to a list or a dict do not reach. Lists become tuples."""
    if type(value) is dict:
        return {key: frozen(item) for key, item in value.items()}
    return rebuild_tuple(value, map(frozen, fields_of(value))) if is_rebuildable(value) else value
