"""Nests: tuples, lists and dicts within one another, with anything else as their leaves."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from caulk._lang.constants import constant_key
from caulk._lang.values import rebuild_tuple


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: map_leaves(function, each) for key, each in nest.items()}
    if isinstance(nest, list | tuple):
        items = [map_leaves(function, each) for each in nest]
        return items if isinstance(nest, list) else rebuild_tuple(nest, items)
    return function(nest)


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, nest)
    return found


def with_leaves(nest: Any, replacements: Iterable[Any]) -> Any:
    remaining = iter(replacements)
    return map_leaves(lambda _: next(remaining), nest)


def structure(nest: Any) -> Hashable:
    """Equal for nests that differ only in their leaves."""
    if isinstance(nest, dict):
        return dict, constant_key(tuple(nest)), tuple(map(structure, nest.values()))
    return (type(nest), *map(structure, nest)) if isinstance(nest, list | tuple) else None
