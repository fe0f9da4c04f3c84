"""What debugging adds to an array access: a bounds check, and on the `check` device an announcement.

An announcement is a `Check.Access` instruction just before the load, store or atomic. It speaks of the array
as Python does, so races and uninitialised reads are found whatever later passes make of the access itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

from caulk._errors import Location
from caulk._ir.builder import word
from caulk._ir.nodes import TRUE, Instruction, Value
from caulk._ir.types import Type, lanes_of, natural_size, scalar_of
from caulk._lang.context import Context
from caulk._lang.convert import cast, words_of
from caulk._lang.dtypes import INT32, INT64
from caulk._lang.reports import listed, report_fault
from caulk._lang.values import ArrayRef, Storage, Typed, WeakInt
from caulk._target import Feature

AccessKind = Literal["read", "write", "atomic"]

UNBOUNDED = 2**31 - 1  # the size of a flat view, which only its buffer bounds


class Index(NamedTuple):
    written: Any  # as the kernel gives it
    position: Value  # an int32 that counts from the start


@dataclass(frozen=True, eq=False, repr=False)
class Site:
    """A place in the kernel that touches `count` neighbouring numbers of `itemsize` bytes."""

    kind: AccessKind
    name: str
    storage: Storage
    itemsize: int
    count: int
    location: Location | None

    def __repr__(self) -> str:
        return f"{self.kind} {self.name}"


def check_bounds(context: Context, array: ArrayRef, indexes: Sequence[Index]) -> Value:
    """Whether the indexes are inside the array. If not, the item reports it, and stops if it safely can."""
    kernel, builder = context.kernel, context.builder
    if not kernel.debug or (context.in_library and not kernel.target.interpreted):
        return TRUE
    shown = [_in_full(context, index.written) for index in indexes]
    tests = []
    for number, index, size in zip(shown, indexes, array.shape, strict=False):
        if not (isinstance(size, int) and size == UNBOUNDED):
            tests.append(builder.test("ULessThan", index.position, cast(context, size, INT32).value))
        if isinstance(number, Typed) and number.dtype.itemsize == 8:
            tests.append(builder.test("IEqual", words_of(context, number)[1], 0))
    inside = reduce(partial(builder.apply, "LogicalAnd"), tests) if tests else TRUE
    if inside is not TRUE:
        with builder.when(builder.apply("LogicalNot", inside)):
            index_parts = listed(shown, *(("", "") if len(shown) == 1 else ("(", ")")))
            problem = f" is out of bounds for {_name_of(context, array)}, whose shape is "
            report_fault(context, ["index ", *index_parts, problem, (array.shape, "")])
            kernel.exits.append(builder.block)
    return inside


def announce(
    context: Context,
    kind: AccessKind,
    array: ArrayRef,
    element: Type,
    path: Sequence[Value],
    indexes: Sequence[Index],
) -> None:
    """`path` is the element's place in its storage, and perhaps a lane of it."""
    kernel, builder = context.kernel, context.builder
    if not kernel.target.interpreted:
        return
    prologue = kernel.grid.prologue
    if not any(isinstance(node, Instruction) and node.op == "Check.Identify" for node in prologue.block):
        prologue.effect("Check.Identify", *map(kernel.grid.global_id, range(kernel.grid.rank)))
    first, count = builder.multiply(path[0], word(lanes_of(element))), lanes_of(element)
    if len(path) > 1:
        first, count = builder.add(first, path[1]), 1
    itemsize = natural_size(scalar_of(element))
    site = Site(kind, _name_of(context, array), array.storage, itemsize, count, builder.location)
    builder.effect("Check.Access", site, first, *(index.position for index in indexes))


def _name_of(context: Context, array: ArrayRef) -> str:
    if array.argument is not None:
        return context.kernel.array_names[array.argument]
    return array.storage.label or f"a {array.storage.name} array"


def _in_full(context: Context, index: Any) -> Any:
    """A Python int with all its bits, except where that alone would make the kernel need emulation."""
    if not isinstance(index, WeakInt):
        return index
    is_wide = index.wide and not index.truncates and Feature.INT64 in context.kernel.target.features
    return cast(context, index, INT64 if is_wide else INT32)
