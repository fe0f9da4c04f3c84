"""A table in memory that drops what was least recently used."""

from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class LruCache(Generic[_Value]):
    def __init__(self, most: int) -> None:
        self._most = most
        self._kept: OrderedDict[Hashable, _Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._kept)

    def find(self, key: Hashable) -> _Value | None:
        try:
            self._kept.move_to_end(key)
            return self._kept[key]
        except KeyError:
            return None

    def keep(self, key: Hashable, value: _Value) -> _Value:
        self._kept[key] = value
        with suppress(KeyError):  # another thread may be doing the same
            while len(self._kept) > self._most:
                self._kept.popitem(last=False)
        return value

    def values(self) -> list[_Value]:
        return list(self._kept.values())

    def clear(self) -> None:
        self._kept.clear()
