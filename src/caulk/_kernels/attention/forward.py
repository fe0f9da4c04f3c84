"""The forward pass: a running softmax over tiles of keys."""

import math
from typing import Any

from numpy import int32

from caulk._kernels.attention.inputs import log_of_total, shift_for
from caulk._kernels.attention.tiling import LOG2_E
from caulk._lang.builtins.memory import as_column
from caulk._lang.tiles.builtins import load_tile, store_tile, zero_tile
from caulk._lang.tiles.reductions import greatest_number
from caulk._lang.values import Buffer, Const
from caulk._runtime.launching.kernel import kernel


@kernel
def attend(inputs: Any, out: Buffer, scale: float, tiling: Const) -> None:
    batch, head, top = tiling.place(out, last_first=True)
    inputs, unit = inputs.of_head(batch, head), scale if tiling.scales_late else 1
    queries = load_tile(inputs.queries, (top, 0), (tiling.rows, tiling.depths[0]))
    result, total = (
        zero_tile((tiling.rows, tiling.depths[1]), tiling.wide),
        zero_tile((tiling.rows, 1), tiling.wide),
    )
    highest = total - math.inf
    start, end = tiling.steps(tiling.masking.keys_of, inputs, top)
    for first in range(start, end, tiling.step):
        keys = load_tile(inputs.keys, (first, 0), (tiling.step, tiling.depths[0]))
        values = load_tile(inputs.values, (first, 0), (tiling.step, tiling.depths[1]))
        scores, before = tiling.scores(inputs, queries @ keys.T, scale, (top, int32(first))), highest
        highest = max(before, greatest_number(scores, 1))
        shift = shift_for(highest)
        weights, decay = (
            tiling.exp2((scores - shift) * (unit * LOG2_E)),
            tiling.exp2((before - shift) * (unit * LOG2_E)),
        )
        total = total * decay + weights.sum(1)
        result = result * decay + weights.astype(tiling.dtype) @ values
    store_tile(out[batch, head], (top, 0), tiling.masking.averaged(result, total))
    store_tile(as_column(inputs.shifts), (top, 0), shift_for(highest) * unit)
    store_tile(as_column(inputs.log_totals), (top, 0), log_of_total(total))
