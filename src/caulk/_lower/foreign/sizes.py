"""Finds the specialisation constants whose values make a module too large, and what they size."""

from collections.abc import Iterable, Mapping
from math import prod

from caulk._ir.contents import Contents, contents_of
from caulk._ir.nodes import Constant, Global, Module, Value, group_size_of
from caulk._ir.types import Array, natural_size, nested_types
from caulk._lower.emulation.narrow_storage import widened_size
from caulk._lower.foreign.specialisation import Freezing, Setting, open_constants
from caulk._target import Target


def oversized_parts(
    module: Module, contents: Contents, target: Target, settings: Mapping[int, Setting]
) -> list[list[Value]]:
    """For each limit that is exceeded, the sizes or shared variables that count towards it.

    A constant that is not in `settings` is taken to be as small as a host could make it.
    """
    frozen, limits = Freezing((), settings), target.limits
    found: list[list[Value]] = []
    for entry in module.entry_points:
        sizes = group_size_of(module, entry)
        constants: list[Value] = [each for each in sizes if isinstance(each, Value)]
        known = [each.bits for each in map(frozen.value, constants) if isinstance(each, Constant)]
        if prod(known) * prod(each for each in sizes if isinstance(each, int)) > limits.group_items:
            found.append(constants)
        used = contents if len(module.entry_points) == 1 else contents_of(entry.function)
        shared = used.variables_in("Workgroup")
        if sum(widened_size(frozen.type(each.type.pointee), target) for each in shared) > limits.shared_bytes:
            found.append([*shared])
    return found


def at_defaults(contents: Contents, settings: Mapping[int, Setting]) -> dict[int, Setting]:
    """`settings`, with every other constant at its default."""
    return {id: settings.get(id) for id, _ in open_constants(contents)}


def constants_in(parts: Iterable[Iterable[Value]]) -> dict[int, Global]:
    return dict(open_constants(contents_of(*(each for some in parts for each in some))))


def widens_open_array(contents: Contents, target: Target) -> bool:
    """Whether shared memory whose size the host chooses will take more room than the host expects."""
    types = (part for each in contents.variables_in("Workgroup") for part in nested_types(each.type.pointee))
    arrays = (each for each in types if isinstance(each, Array) and isinstance(each.length, Value))
    return any(widened_size(each, target) > natural_size(each) for each in arrays)
