"""Operations across the active items of each subgroup."""

from typing import Any

import numpy as np

from caulk._ir.opcodes import EXCLUSIVE_SCAN, INCLUSIVE_SCAN, REDUCE
from caulk._runtime.drivers.check.arithmetic import signed
from caulk._runtime.drivers.check.items import SUBGROUP_SIZE, Active, Batch, Values

_COMBINE: dict[str, np.ufunc] = {
    **dict.fromkeys(("IAdd", "FAdd"), np.add),
    **dict.fromkeys(("UMin", "SMin", "FMin"), np.fmin),
    **dict.fromkeys(("UMax", "SMax", "FMax"), np.fmax),
    **dict.fromkeys(("BitwiseAnd", "All"), np.bitwise_and),
    **dict.fromkeys(("BitwiseOr", "Any"), np.bitwise_or),
    "BitwiseXor": np.bitwise_xor,
}


def across_subgroups(name: str, operands: list[Any], batch: Batch, active: Active) -> Any:
    """`name` follows "GroupNonUniform", and `operands` the scope. None for what no kernel can ask for."""
    item, lane = np.arange(batch.size), batch.local & (SUBGROUP_SIZE - 1)
    if name in ("Shuffle", "ShuffleXor", "Broadcast"):
        value, chosen = operands
        source = lane ^ chosen if name == "ShuffleXor" else chosen
        return np.take(value, item - lane + source, axis=-1, mode="clip")
    if name == "Ballot":
        bits = _combine(np.bitwise_or, operands[0].astype(np.uint32) << lane.astype(np.uint32), lane, active)
        return np.stack([bits, *[np.zeros_like(bits)] * 3])
    if name in ("Elect", "BroadcastFirst"):
        leader = _combine(np.fmin, item, lane, active)
        return leader == item if name == "Elect" else np.take(operands[0], leader, axis=-1, mode="clip")
    *kind, value = operands
    if name not in _COMBINE or len(kind) > 1:
        return None
    return _combine(_COMBINE[name], signed(value) if name[0] == "S" else value, lane, active, *kind).view(
        value.dtype
    )


def _combine(operation: np.ufunc, values: Values, lane: Values, active: Active, kind: int = REDUCE) -> Values:
    """Each subgroup gets a row, in which the identity comes first and stands in for each inactive lane."""
    row = np.cumsum(lane == 0) - 1
    table = np.full((*values.shape[:-1], row[-1] + 1, 1 + SUBGROUP_SIZE), _identity(operation, values.dtype))
    table[..., row[active.items], 1 + lane[active.items]] = active.select(values)
    column: Any = {REDUCE: SUBGROUP_SIZE, INCLUSIVE_SCAN: lane + 1, EXCLUSIVE_SCAN: lane}[kind]
    running: Values = operation.accumulate(table, axis=-1, dtype=values.dtype)
    return running[..., row, column]


def _identity(operation: np.ufunc, dtype: np.dtype[Any]) -> Values:
    least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    if operation in (np.fmin, np.fmax):
        return np.array(most if operation is np.fmin else least, dtype)
    return np.array(-0.0 if operation is np.add else operation.identity).astype(dtype)
