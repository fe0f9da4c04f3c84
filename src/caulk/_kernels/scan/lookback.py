"""How a tile learns the total of the tiles before it.

Each tile posts its own total on a board, and later its *prefix*, which covers everything up to its end. What
precedes tile t is the prefix of tile t - w, with the totals of those between, for a window w that is fixed.
The usual look-back stops at whichever prefix it meets first, which makes a float's rounding depend on timing.

A group polls the board only so often. Then it does the missing tile's work itself, as in Smith, Levien and
Owens's "Decoupled Fallback". Whoever posts an entry posts the same bits, so no access needs ordering.
"""

from typing import Any, NamedTuple

from numpy import int32, uint32, uint64

from caulk._kernels.scan.team import Teams
from caulk._lang.builtins.atomics import atomic_exchange, atomic_load, atomic_min
from caulk._lang.builtins.bits import bitcast
from caulk._lang.builtins.memory import shared, shared_barrier
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number

TOTAL, PREFIX = range(2)


class Lookback(NamedTuple):
    """The board starts as zeros, of shape (kind, tile, line, cell).

    Each word of a value has two cells: one for the word, and one that is set instead if the word is zero.
    """

    teams: Teams
    reach: int  # the entries that a member reads
    patience: int  # and how often

    @property
    def window(self) -> int:
        return self.teams.size * self.reach

    @func
    def post(self, board: Buffer, kind: int, tile: Number, line: Number, value: Number) -> None:
        if self.teams.position()[1] == 0:
            for at, word in enumerate(_words(value)):
                atomic_exchange(board, (kind, tile, line, 2 * at + int32(word == 0)), max(word, 1))

    @func
    def look(self, board: Buffer, tile: Number, line: Number, neutral: Number) -> Any:
        """What precedes the tile, and the tile itself; or else anything, and the first tile that is late."""
        first_late = shared(1, int32)
        if item_in_group() == 0:
            first_late[0] = tile
        shared_barrier()
        total, late = neutral, tile
        for _ in range(self.patience):
            total, late = self._poll(board, tile, line, neutral)
            if late == tile:
                break
        if late != tile:
            atomic_min(first_late, 0, late)
        total = self.teams.scan(total, neutral)[1]
        if self.teams.size == self.teams.width:
            shared_barrier()
        return total, first_late[0]

    @func
    def _poll(self, board: Buffer, tile: Number, line: Number, neutral: Number) -> Any:
        total, late = neutral, tile
        for step in unrolled(self.reach):
            back = step * self.teams.size + self.teams.position()[1] + 1
            entry = int32(back == self.window), max(tile - back, 0), line
            cells = tuple(atomic_load(board, (*entry, at)) for at in range(neutral.dtype.itemsize // 2))
            is_posted = all(word | zero != 0 for word, zero in zip(cells[::2], cells[1::2], strict=True))
            late = tile - back if (back <= tile) & (not is_posted) else late
            total = self.teams.combine(_value(cells[::2], neutral.dtype), total) if back <= tile else total
        return total, late

    @func
    def after(self, tile: Number, own: Number) -> Number:
        """The tile to do next, on the way back to a group's own: the first whose prefix leads there."""
        return own - (own - tile - 1) // self.window * self.window


@func
def _words(value: Number) -> Any:
    if value.dtype.itemsize == 4:
        return (bitcast(value, uint32),)
    bits = bitcast(value, uint64)
    return uint32(bits), uint32(bits >> 32)


@func
def _value(words: Any, dtype: Any) -> Number:
    return bitcast(words[0] if len(words) == 1 else uint64(words[1]) << 32 | words[0], dtype)
