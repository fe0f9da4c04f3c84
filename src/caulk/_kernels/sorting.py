"""A stable merge sort of rows, in which every element finds its own place."""

from numpy import int32

from caulk._lang.builtins.position import global_id
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.launching.kernel import kernel

FIRST_RUN = 32


@func
def _precedes(a: Number, b: Number, descending: bool) -> Number:
    """NaN is greater than any number."""
    low, high = (b, a) if descending else (a, b)
    return (low < high) | ((high != high) & (low == low))


@kernel
def sort_runs(keys: Buffer, out_keys: Buffer, out_order: Buffer, descending: Const) -> None:
    """Sorts each `FIRST_RUN` elements, by counting those that go before each."""
    row, at = divmod(global_id(0), keys.shape[1])
    key, start = keys[row, at], at - at % FIRST_RUN
    place = start
    for other in range(start, min(start + FIRST_RUN, keys.shape[1])):
        rival = keys[row, other]
        place += int32(
            not _precedes(key, rival, descending) if other < at else _precedes(rival, key, descending)
        )
    out_keys[row, place] = key
    out_order[row, place] = at


@kernel
def merge_runs(
    keys: Buffer, order: Buffer, out_keys: Buffer, out_order: Buffer, run: int32, descending: Const
) -> None:
    """Merges sorted runs in pairs: an element's place is its rank in its own run plus that in the other."""
    row, at = divmod(global_id(0), keys.shape[1])
    key, own = keys[row, at], at - at % run
    is_second = at // run % 2 == 1
    other = own - run if is_second else own + min(run, keys.shape[1] - own)
    low, high = other, other + min(run, keys.shape[1] - other)
    while low < high:
        middle = low + (high - low) // 2
        rival = keys[row, middle]
        if not _precedes(key, rival, descending) if is_second else _precedes(rival, key, descending):
            low = middle + 1
        else:
            high = middle
    place = min(own, other) + (at - own) + (low - other)
    out_keys[row, place] = key
    out_order[row, place] = order[row, at]
