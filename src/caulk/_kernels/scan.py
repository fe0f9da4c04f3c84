"""Inclusive scans along the middle of three axes.

A long axis is cut into pieces. One pass totals each piece, the totals are scanned, and a second pass scans
each piece from the total before it. No group waits for another, which not every device could be trusted with.
"""

from typing import Any, NamedTuple

from numpy import int32

from caulk._kernels.arithmetic import count_blocks, replaced, split
from caulk._lang.builtins.memory import as_vectors, shared, shared_barrier, vector
from caulk._lang.builtins.position import global_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.builtins.subgroups import subgroup_shuffle
from caulk._lang.library.groups import doublings
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel


class Scanner(NamedTuple):
    """A team of items that takes `runs` × `size` runs of `lanes` elements from its piece at a time."""

    combine: Any
    size: int = 1
    lanes: int = 1
    runs: int = 1
    is_subgroup: bool = False  # otherwise the team is a group, or one item

    @func
    def fetch(self, value: Number, member: Number, source: Number) -> Number:
        """The value of the member numbered `source`."""
        if self.is_subgroup:
            return subgroup_shuffle(value, source)
        values = shared(self.size, value.dtype)
        values[member] = value
        shared_barrier()
        value = values[source]
        shared_barrier()
        return value

    @func
    def scan(self, values: Any, carried: Number, member: Number) -> Any:
        """This member's scanned values, and the total to carry on with."""
        for lane in unrolled(1, len(values)):
            values = replaced(values, lane, self.combine(values[lane - 1], values[lane]))
        total, before = values[-1], carried
        if self.size > 1:
            for distance in doublings(self.size):
                other = self.fetch(total, member, max(member - distance, 0))
                total = self.combine(other, total) if member >= distance else total
            other = self.fetch(total, member, max(member - 1, 0))
            before = self.combine(carried, other) if member > 0 else carried
            total = self.fetch(total, member, self.size - 1)
        return tuple(self.combine(before, value) for value in values), self.combine(carried, total)


@kernel
def scan_pieces(
    x: Buffer, out: Any, totals: Any, neutral: Any, each_piece: int, teams: int, scanner: Const
) -> None:
    """Without `out`, writes each piece's total to `totals`. With it, starts from the scanned `totals`."""
    team, member = split(global_id(0), scanner.size)
    outer, inner = split(min(team, teams - 1), x.shape[2])
    outer, piece = split(outer, count_blocks(x.shape[1], each_piece))
    carried, width = neutral, scanner.size * scanner.lanes
    if out is not None and totals is not None:
        carried = totals[outer, piece - 1, inner] if piece > 0 else neutral
    first = piece * each_piece
    for done in range(0, min(each_piece, x.shape[1]), width * scanner.runs):
        starts = tuple(int32(done) + run * width + member * scanner.lanes for run in range(scanner.runs))
        live = tuple((team < teams) & (start < x.shape[1] - first) for start in starts)
        runs = tuple(
            _read(x, (outer, first + start, inner), scanner.lanes) if is_live else (neutral,) * scanner.lanes
            for start, is_live in zip(starts, live, strict=True)
        )
        for start, is_live, values in zip(starts, live, runs, strict=True):
            values, carried = scanner.scan(values, carried, member)
            if out is not None and is_live:
                _write(out, (outer, first + start, inner), values)
    if out is None and (team < teams) & (member == 0):
        totals[outer, piece, inner] = carried


@func
def _read(x: Buffer, index: Any, lanes: int) -> Any:
    if lanes == 1:
        return (x[index],)
    return tuple(value for value in as_vectors(x.T[0].T, x.dtype, lanes)[index[0], index[1] // lanes])


@func
def _write(out: Buffer, index: Any, values: Any) -> None:
    if len(values) == 1:
        out[index] = values[0]
    else:
        as_vectors(out.T[0].T, out.dtype, len(values))[index[0], index[1] // len(values)] = vector(*values)
