"""The scan for a CPU or for emulated float64, in which an item walks a stretch of a line.

A long line takes two passes, with a scan of the stretches' totals between. Looking back needs barriers, and
on lavapipe a loop in a kernel with barriers costs more than a second read does.
"""

from typing import Any

from caulk._kernels.arithmetic import count_blocks
from caulk._lang.builtins.position import global_id
from caulk._lang.library.arithmetic import split
from caulk._lang.values import Buffer, Const
from caulk._runtime.launching.kernel import kernel


@kernel
def scan_stretches(
    x: Buffer, out: Any, totals: Any, neutral: Any, stretch: int, combine: Const, lanes: Const
) -> None:
    """Without `out`, writes each stretch's total to `totals`. With it, starts from any scanned `totals`.

    An item takes `lanes` neighbouring lines, which share their cache misses.
    """
    outer, run = split(global_id(0), x.shape[2] // lanes)
    outer, piece = split(outer, count_blocks(x.shape[1], stretch))
    first, lines = piece * stretch, tuple(run * lanes + lane for lane in range(lanes))
    before = sums = (neutral,) * lanes
    if out is not None and totals is not None and piece > 0:
        before = tuple(totals[outer, piece - 1, line] for line in lines)
    for at in range(first, first + min(x.shape[1] - first, stretch)):
        sums = tuple(combine(sums[n], neutral.dtype(x[outer, at, line])) for n, line in enumerate(lines))
        if out is not None:
            for n, line in enumerate(lines):
                out[outer, at, line] = combine(before[n], sums[n])
    if out is None:
        for n, line in enumerate(lines):
            totals[outer, piece, line] = sums[n]
