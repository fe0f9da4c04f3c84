"""The scan for a CPU or for emulated float64, in which an item walks a stretch of a line.

A long line takes two passes, with a scan of the stretches' totals between. Looking back needs barriers, and
on lavapipe a loop in a kernel with barriers costs more than a second read does.
"""

from typing import Any

from caulk._kernels.arithmetic import count_blocks, split
from caulk._lang.builtins.position import global_id
from caulk._lang.values import Buffer, Const
from caulk._runtime.launching.kernel import kernel


@kernel
def scan_stretches(x: Buffer, out: Any, totals: Any, neutral: Any, stretch: int, combine: Const) -> None:
    """Without `out`, writes each stretch's total to `totals`. With it, starts from any scanned `totals`."""
    outer, inner = split(global_id(0), x.shape[2])
    outer, piece = split(outer, count_blocks(x.shape[1], stretch))
    first, before, total = piece * stretch, neutral, neutral
    if out is not None and totals is not None and piece > 0:
        before = totals[outer, piece - 1, inner]
    for at in range(first, first + min(x.shape[1] - first, stretch)):
        total = combine(total, total.dtype(x[outer, at, inner]))
        if out is not None:
            out[outer, at, inner] = combine(before, total)
    if out is None:
        totals[outer, piece, inner] = total
