"""Questions about a ballot, which has a bit for each of up to 128 lanes."""

from typing import NamedTuple

from numpy import int32, uint32

from caulk._lang.builtins.bits import clz, popcount
from caulk._lang.source import routine
from caulk._lower.routines.int64 import Word


class Ballot(NamedTuple):
    first: Word
    second: Word
    third: Word
    fourth: Word


@routine
def count(ballot: Ballot) -> Word:
    return uint32(popcount(ballot[0]) + popcount(ballot[1]) + popcount(ballot[2]) + popcount(ballot[3]))


@routine
def last_between(ballot: Ballot, start: Word, end: Word, otherwise: Word) -> Word:
    """The last lane that voted, from `start` up to but not including `end`."""
    last = int32(-1)
    for index, bits in enumerate(ballot):
        below = int32(end) - 32 * index
        wanted = bits & (uint32(1) << uint32(below if below > 0 else 0)) - 1
        last = 32 * index + 31 - int32(clz(wanted)) if wanted != 0 else last
    return uint32(last) if last >= int32(start) else otherwise
