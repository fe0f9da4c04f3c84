"""Keeps a driver from unrolling the loops of a foreign module where a Pi's compiler would hardly finish.

One kind has a barrier, as a sum over subgroups does. The other was marked for unrolling by an author who took
each operation for one instruction, and not for a call of an emulation's routine.
"""

from collections.abc import Collection

from caulk._ir.contents import Contents
from caulk._ir.nodes import walk
from caulk._ir.opcodes import DONT_UNROLL, UNROLL
from caulk._target import Feature

_BY_ROUTINES = {Feature.FLOAT16, Feature.BFLOAT16, Feature.FLOAT64, Feature.INT64}


def limit_unrolling(contents: Contents, emulated: Collection[Feature]) -> None:
    """Works in place."""
    has_grown = not _BY_ROUTINES.isdisjoint(emulated)
    for loop in contents.loops():
        has_barrier = any(getattr(node, "op", "") == "ControlBarrier" for node in walk([loop]))
        if has_barrier or (has_grown and loop.control[0] & UNROLL):
            loop.control = (DONT_UNROLL,)
