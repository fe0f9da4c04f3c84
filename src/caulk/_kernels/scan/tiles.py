"""The scan for a GPU, in which a team holds a tile of a line while it learns what came before.

Reads past the end of a line repeat its last element, which can affect only results that are not written.
"""

from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._kernels.arithmetic import count_blocks, replaced
from caulk._kernels.scan.lookback import PREFIX, TOTAL, Lookback
from caulk._kernels.scan.team import Teams
from caulk._lang.builtins.atomics import atomic_add
from caulk._lang.builtins.memory import as_vectors, shared, shared_barrier, shortened, vector
from caulk._lang.builtins.position import group_id, item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.library.arithmetic import combined, split
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel


class Tiling(NamedTuple):
    """Each member keeps `runs` runs of `lanes` elements in registers. A strand reads its runs together."""

    teams: Teams
    runs: int
    lanes: int

    @property
    def length(self) -> int:
        return self.teams.size * self.runs * self.lanes

    @func
    def _starts(self, tile: Number) -> Any:
        width = self.teams.width
        strand, lane = split(self.teams.position()[1], width)
        first = (uint32(tile) * (self.teams.size // width) + uint32(strand)) * (width * self.runs)
        return tuple(first + uint32(lane) + run * width for run in range(self.runs))

    @func
    def read(self, x: Buffer, tile: Number, neutral: Number) -> Any:
        """The values, and the strand's total. Scanning them now would hold more registers for longer."""
        combine, runs = self.teams.combine, as_vectors(x, x.dtype, self.lanes)
        held = tuple(runs[min(start, uint32(len(runs) - 1))] for start in self._starts(tile))
        totals = tuple(self._scanned(run, neutral)[-1] for run in held)
        return held, self.teams.scan_strand(combined(totals, combine), neutral)[1]

    @func
    def _scanned(self, run: Any, neutral: Number) -> Any:
        values = tuple(neutral.dtype(each) for each in ((run,) if self.lanes == 1 else run))
        for lane in unrolled(1, self.lanes):
            values = replaced(values, lane, self.teams.combine(values[lane - 1], values[lane]))
        return values

    @func
    def write(self, out: Buffer, tile: Number, held: Any, before: Number, neutral: Number) -> None:
        combine, runs, carried = self.teams.combine, as_vectors(out, out.dtype, self.lanes), neutral
        for start, run in zip(self._starts(tile), held, strict=True):
            values = self._scanned(run, neutral)
            earlier, total = self.teams.scan_strand(values[-1], carried)
            earlier, carried = combine(before, earlier), combine(carried, total)
            if start < uint32(len(runs)):
                runs[start] = vector(*(out.dtype(combine(earlier, each)) for each in values))


@kernel
def scan_tiles(
    x: Buffer, out: Buffer, board: Any, tickets: Any, neutral: Any, tiling: Const, lookback: Const
) -> None:
    """Scans the second axis, of two or three. Without `lookback`, each line is one tile."""
    teams, lines = tiling.teams, x.size // x.shape[1]
    own, block = split(_turn(tickets), count_blocks(lines, teams.number))
    wanted = block * teams.number + teams.position()[0]
    line = min(wanted, lines - 1)
    source = _line(x, line)
    if lookback is None:
        held, total = tiling.read(source, own, neutral)
        before = teams.scan_strands(total, neutral)[0]
    else:
        held, before = _scan_in_chain(source, board, line, own, neutral, tiling, lookback)
    written = int32(x.shape[1]) if wanted < lines else 0  # a spare team must still reach the shuffles
    tiling.write(shortened(_line(out, line), written), own, held, before, neutral)


@func
def _turn(tickets: Any) -> Number:
    if tickets is None:
        return group_id(0)
    ticket = shared(1, int32)
    if item_in_group() == 0:
        ticket[0] = atomic_add(tickets, 0, 1)
    shared_barrier()
    return ticket[0]


@func
def _line(x: Buffer, line: Number) -> Any:
    if x.ndim == 2:
        return x[line]
    outer, inner = split(line, x.shape[2])
    return x[outer].T[inner]


@func
def _scan_in_chain(
    x: Buffer, board: Buffer, line: Number, own: Number, neutral: Number, tiling: Tiling, lookback: Lookback
) -> Any:
    """A late tile goes through the same code as the group's own, so it needs no more registers."""
    tile, combine = own, tiling.teams.combine
    while True:
        held, total = tiling.read(x, tile, neutral)
        before, total = tiling.teams.scan_strands(total, neutral)
        lookback.post(board, TOTAL, tile, line, total)
        earlier, late = lookback.look(board, tile, line, neutral)
        if late == tile:
            lookback.post(board, PREFIX, tile, line, combine(earlier, total))
        if late == own:
            break
        tile = lookback.after(tile, own) if late == tile else late
        shared_barrier()
    return held, combine(earlier, before)
