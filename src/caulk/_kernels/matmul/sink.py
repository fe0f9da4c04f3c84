"""Where a product goes: through the epilogue, and into the output."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy import int32, uint32

from caulk._kernels.arithmetic import unravel
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import group_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Buffer, Number, rebuild_tuple


@dataclass(frozen=True)
class Plain:
    """The epilogue that changes nothing. An epilogue sees a batch of matrices as one tall matrix."""

    @func
    def apply_run(
        self, values: Any, operands: Any, row: Number, column: Number, is_inside: Any = None
    ) -> Any:
        return values


class Sink(NamedTuple):
    out: Buffer
    first_row: Number  # of this matrix, in the batch
    epilogue: Any
    operands: Any
    lanes: int  # how many neighbouring elements of `out` can be stored at once
    row_step: Number = 1  # above 1, the epilogue sees the rows of so many matrices in turn

    @func
    def write(self, row: Number, column: Number, values: Any) -> None:
        """Stores neighbouring elements of one row, dropping those past an edge."""
        lanes = min(self.lanes, len(values))
        for start in unrolled(0, len(values), lanes):
            # Outside the branch, so that the epilogue's loads for many runs can be in flight together.
            run, last = tuple(values[at] for at in range(start, start + lanes)), self.out.shape[0] - 1
            results = self.finish(run, min(row, last), column + start, row <= last)
            if (row < self.out.shape[0]) & (column + start < self.out.shape[1]):
                place = int32(uint32(column) // lanes) + start // lanes
                as_vectors(self.out, self.out.dtype, lanes)[row, place] = vector(*results)

    @func
    def finish(self, values: Any, row: Number, column: Number, is_inside: Any = None) -> Any:
        row = self.first_row + row * self.row_step
        results = self.epilogue.apply_run(values, self.operands, row, column, is_inside)
        return tuple(self.out.dtype(each) for each in results)


@func
def batch_index(array: Buffer, number: Number) -> Any:
    """Which of the array's matrices has that number."""
    return () if array.ndim == 2 else unravel(number, array.shape[:-2])


@func
def matrix_of(array: Any, number: Number) -> Any:
    """Of an array, or of each array of a packed matrix."""
    if isinstance(array, tuple):
        return rebuild_tuple(
            array, tuple(None if each is None else matrix_of(each, number) for each in array)
        )
    return array if array.ndim == 2 else array[batch_index(array, number)]


@func
def open_sink(out: Buffer, number: Number, epilogue: Any, operands: Any, lanes: int) -> Any:
    first_row = 0 if out.ndim == 2 else int32(number) * out.shape[-2]
    return Sink(matrix_of(out, number), first_row, epilogue, operands, lanes)


@func
def open_matrices(a: Buffer, b: Buffer, out: Buffer, epilogue: Any, operands: Any, lanes: int) -> Any:
    """This group's matrices. The launch's first axis counts through the batch."""
    number = group_id(0)
    return matrix_of(a, number), matrix_of(b, number), open_sink(out, number, epilogue, operands, lanes)
