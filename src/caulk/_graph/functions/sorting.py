"""Sorting."""

from functools import partial

from caulk._graph.nodes import ops
from caulk._graph.nodes.calls import call
from caulk._graph.nodes.tensor import Tensor
from caulk._kernels.sorting import FIRST_RUN, merge_runs, sort_runs
from caulk._lang.dtypes import INT32
from caulk._runtime.array.array import Array


def sort(x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted elements, and their old positions as int32. Equal ones keep their order; NaN is greatest."""
    wide = ops.widened(x)
    moved = ops.moveaxis(wide if wide.dtype.itemsize >= 4 else ops.astype(x, INT32), axis, -1)
    if not x.size:
        return x, ops.full(x.shape, 0, INT32)
    rows = ops.reshape(moved, (-1, moved.shape[-1]))
    results = call(partial(_launch, descending), [rows], [(rows.shape, rows.dtype), (rows.shape, INT32)])
    keys, order = (ops.moveaxis(ops.reshape(each, moved.shape), -1, axis) for each in results)
    return ops.astype(keys, x.dtype), order


def _launch(descending: bool, rows: Array, *results: Array) -> None:
    merges = ((rows.shape[1] - 1) // FIRST_RUN).bit_length()
    spare = tuple(rows.device.empty(each.shape, each.dtype) for each in results) if merges else ()
    current, following = (spare, results) if merges % 2 else (results, spare)
    sort_runs.over(rows.size)(rows, *current, descending)
    for merge in range(merges):
        merge_runs.over(rows.size)(*current, *following, FIRST_RUN << merge, descending)
        current, following = following, current
