"""Operations across the active items of each subgroup."""

from typing import Any

import numpy as np

from caulk._ir.opcodes import REDUCE
from caulk._runtime.check.arithmetic import signed
from caulk._runtime.check.items import SUBGROUP_SIZE, Active, Batch, Values

_REDUCTIONS: dict[str, np.ufunc] = {
    **dict.fromkeys(("IAdd", "FAdd"), np.add),
    **dict.fromkeys(("UMin", "SMin"), np.minimum),
    **dict.fromkeys(("UMax", "SMax"), np.maximum),
    **dict.fromkeys(("BitwiseAnd", "All"), np.bitwise_and),
    **dict.fromkeys(("BitwiseOr", "Any"), np.bitwise_or),
    "FMin": np.fmin,
    "FMax": np.fmax,
}


def across_subgroups(name: str, operands: list[Any], batch: Batch, active: Active) -> Values | None:
    """`name` follows "GroupNonUniform", and `operands` the scope. None for what no kernel can ask for."""
    lane = batch.local & (SUBGROUP_SIZE - 1)
    first = np.arange(batch.size) - lane  # of each item's subgroup
    if name in ("Shuffle", "ShuffleXor", "Broadcast"):
        value, chosen = operands
        source = lane ^ chosen if name == "ShuffleXor" else chosen
        return np.take(value, first + source, axis=-1, mode="clip")  # type: ignore[no-any-return]
    if name == "Ballot":
        bits = _reduce(np.bitwise_or, operands[0].astype(np.uint32) << lane.astype(np.uint32), first, active)
        return np.stack([bits, *[np.zeros_like(bits)] * 3])
    if name in ("Elect", "BroadcastFirst"):
        leader = _reduce(np.minimum, first + lane, first, active)
        return (
            leader == first + lane if name == "Elect" else np.take(operands[0], leader, axis=-1, mode="clip")
        )  # type: ignore[no-any-return]
    *kind, value = operands
    if name not in _REDUCTIONS or kind not in ([], [REDUCE]):
        return None
    return _reduce(_REDUCTIONS[name], signed(value) if name[0] == "S" else value, first, active).view(
        value.dtype
    )


def _reduce(combine: np.ufunc, values: Values, first: Values, active: Active) -> Values:
    owners = first[active.items]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    totals = np.zeros((*values.shape[:-1], len(first)), values.dtype)
    totals[..., owners[starts]] = combine.reduceat(active.select(values), starts, axis=-1, dtype=values.dtype)
    return totals[..., first]
