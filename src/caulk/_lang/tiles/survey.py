"""What a kernel does with its tiles, as noted by a translation in which each is a single stand-in value."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from caulk._ir.nodes import Value
from caulk._lang import dtypes
from caulk._lang.context import Context
from caulk._lang.dtypes import DType
from caulk._lang.values import Tile, Typed

Site = tuple[Hashable, ...]  # where something stands in the kernel, in the same terms in every translation


class Origin(NamedTuple):
    """Of a tile that is as it was loaded, or only transposed. `sites` are those that made it."""

    sites: tuple[Site, ...]
    is_transposed: bool = False
    window: Any = None
    staged: Any = None  # the shared memory of each of its stagings

    @property
    def load(self) -> Site:
        return self.sites[0]

    def is_flipped(self, side: int, by_depth: bool) -> bool:
        """Whether the load's columns are the rows of an operand that lies so."""
        return (by_depth == bool(side)) != self.is_transposed


@dataclass
class Load:
    shape: tuple[int, int]
    dtype: DType
    argument: int
    by_rows: bool  # how it lies in memory
    is_aligned: bool
    suits_engine: bool
    is_empty: bool  # the whole argument
    loops: tuple[Site, ...]  # that it stands in, the innermost last
    is_predictable: bool = False  # whether the innermost one can tell where it will read in later trips


class Product(NamedTuple):
    shape: tuple[int, int]
    depth: int
    operand: DType
    accumulator: DType
    precision: str | None
    origins: tuple[Origin | None, Origin | None]
    loops: tuple[Site, ...]
    continues: bool  # whether it adds to another's result, and so needs no more registers


@dataclass
class Survey:
    shapes: set[tuple[int, int]] = field(default_factory=set)
    loads: dict[Site, Load] = field(default_factory=dict)
    products: dict[Site, Product] = field(default_factory=dict)
    reduces_rows: bool = False
    stand_ins: dict[Value, Site] = field(default_factory=dict)
    # Known at the end:
    live: set[Site] = field(default_factory=set)  # tiles whose elements are wanted in registers
    written: set[int] = field(default_factory=set)  # arguments whose buffers the kernel writes to
    shared_bytes: int = 0  # that the kernel takes for itself

    def stand_in(self, context: Context, dtype: DType, inputs: Iterable[Tile]) -> Typed:
        """A value that is live exactly if the tile made here is, and then keeps its inputs live."""
        operands = tuple(each.values[0].value for each in inputs)
        value = context.builder.append("StandIn", dtypes.IR_TYPES[dtype], operands)
        self.stand_ins[value] = site_of(context)
        return Typed(value, dtype)

    def conclude(self, context: Context, live: set[Value], shared_bytes: int) -> None:
        kernel = context.kernel
        self.live = {site for value, site in self.stand_ins.items() if value in live}
        self.products = {site: each for site, each in self.products.items() if site in self.live}
        buffers = [kernel.arrays[each].storage for each in kernel.written]
        self.written = {argument for argument, array in kernel.arrays.items() if array.storage in buffers}
        self.shared_bytes = shared_bytes


def keep_live(context: Context, *values: Value) -> None:
    """In a survey, for what the second translation will use in ways that this one does not show."""
    if isinstance(context.kernel.tiles, Survey):
        context.builder.effect("StandInEffect", *values)


def site_of(context: Context) -> Site:
    return tuple(context.path)
