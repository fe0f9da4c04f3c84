"""Where a product goes: through the epilogue, and into the output."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import group_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number


@dataclass(frozen=True)
class Plain:
    """The epilogue that changes nothing. An epilogue sees a batch of matrices as one tall matrix."""

    @func
    def apply(self, value: Number, operands: Any, row: Number, column: Number) -> Number:
        return value


class Sink(NamedTuple):
    out: Buffer
    first_row: Number  # of this matrix, in the batch
    epilogue: Any
    operands: Any
    lanes: int  # how many neighbouring elements of `out` can be stored at once

    @func
    def write(self, row: Number, column: Number, values: Any) -> None:
        """Stores neighbouring elements of one row, dropping those past an edge."""
        lanes = min(self.lanes, len(values))
        for start in unrolled(0, len(values), lanes):
            if (row < self.out.shape[0]) & (column + start < self.out.shape[1]):
                results = (self._finish(values[at], row, column + at) for at in range(start, start + lanes))
                place = int32(uint32(column) // lanes) + start // lanes
                as_vectors(self.out, self.out.dtype, lanes)[row, place] = vector(*results)

    @func
    def _finish(self, value: Number, row: Number, column: Number) -> Number:
        return self.out.dtype(self.epilogue.apply(value, self.operands, self.first_row + row, column))


@func
def open_matrices(a: Buffer, b: Buffer, out: Buffer, epilogue: Any, operands: Any, lanes: int) -> Any:
    """This group's matrices. The launch's first axis counts through the batch."""
    batch = uint32(group_id(0))
    index: Any = ()
    for size in reversed(out.shape[1:-2]):
        batch, index = batch // size, (batch % size, *index)
    if out.ndim == 2:
        return a, b, Sink(out, 0, epilogue, operands, lanes)
    index = (batch, *index)
    return a[index], b[index], Sink(out[index], group_id(0) * out.shape[-2], epilogue, operands, lanes)
