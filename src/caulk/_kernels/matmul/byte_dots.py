"""The multiplier for int8 on a device that has integer dot products but no matrix units."""

from dataclasses import dataclass
from typing import Any

from caulk._lang.builtins.matrix_units import byte_dot_product
from caulk._lang.builtins.memory import vector
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.tiles.multipliers import ArithmeticMultiplier, add_outer_product
from caulk._lang.values import Number


@dataclass(frozen=True)
class ByteDotMultiplier(ArithmeticMultiplier):
    """Both operands lie by depth, and each word of four is taken for one element."""

    @property
    def chunk(self) -> tuple[Any, int]:
        return None, 16

    @property
    def products_per_clock(self) -> float:
        return 2 * super().products_per_clock

    @func
    def issue(self, feeds: Any, tiles: Any, totals: Any) -> Any:
        down, across = self._place()
        for chunk in unrolled(self.depth // 16):
            lefts = self._read(feeds[0], tiles[0], down, self.items_down, chunk)
            rights = self._read(feeds[1], tiles[1], across, self.items_across, chunk)
            for a, b in zip(lefts, rights, strict=True):
                totals = add_outer_product(
                    a, tuple(b[at : at + 4] for at in range(0, len(b), 4)), totals, _add_dots
                )
        return totals


@func
def _add_dots(left: Number, rights: Any, total: Number) -> Number:
    return total + vector(*(byte_dot_product(left, right) for right in rights))
