"""Does a split product, in panels that keep the workspace bounded."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from numpy import int32

from caulk._integers import round_up
from caulk._kernels.matmul.sink import Plain
from caulk._kernels.split.guard import doubts_of
from caulk._kernels.split.lines import bytes_of_planes, split_operand
from caulk._kernels.split.method import QUAD, Method, Pieces
from caulk._kernels.split.redo import redo
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._runtime.array.array import Array
from caulk._runtime.layout import Sizes
from caulk._runtime.submission.recording import unrecorded
from caulk._target import Target

_LARGEST_ARRAYS = {True: 1 << 30, False: 1 << 26}  # bytes, by whether the device has many processors
_PANEL_UNIT = 32  # lines


def largest_array(target: Target) -> int:
    """The most bytes of either operand's planes, or of the narrow products."""
    return min(_LARGEST_ARRAYS[target._policy.has_many_processors], target.limits.buffer_bytes)


class Factor(NamedTuple):
    lines: Array  # (…, line, depth), so that the right one is transposed
    is_right: bool
    kept: dict[Any, Pieces] | None = None  # if it never changes, the pieces of its panels
    pieces: Pieces | None = None  # once it is split

    def part(self, key: Any) -> "Factor":
        return Factor(self.lines[key], self.is_right, self.kept)

    def split(self, method: Method) -> "Factor":
        if self.pieces is not None:
            return self
        if self.kept is None or self.lines._layout.is_broadcast:
            return self._replace(pieces=split_operand(method, self.lines, self.is_right))
        if (key := (method, self.is_right, self.lines._layout)) not in self.kept:
            with unrecorded(self.lines.device._queue):
                self.kept[key] = split_operand(method, self.lines, self.is_right)
        return self._replace(pieces=self.kept[key])


@dataclass(frozen=True)
class _Moved:
    """Shows another epilogue where a panel lies in the whole."""

    inner: Any

    @func
    def apply_run(
        self, values: Any, operands: Any, row: Number, column: Number, is_inside: Any = None
    ) -> Any:
        (top, left), own = operands
        return self.inner.apply_run(values, own, row + top, column + left, is_inside)


@dataclass(frozen=True)
class Panels:
    """Multiplies as `matmul.planner.multiply` does."""

    method: Method
    most_bytes: int
    epilogue: Any = None
    operands: Any = ()

    def fits(self, lines: Sizes) -> bool:
        return bytes_of_planes(self.method, lines) <= self.most_bytes

    def sides_that_fit(self, shape: Sizes, depth: int) -> tuple[bool, bool]:
        """Whether a result can keep all of its rows in one panel, and all of its columns."""
        *batch, rows, columns = shape
        results = prod(batch) * round_up(rows, QUAD) * round_up(columns, QUAD) * self.method.result_bytes
        rows_fit = results <= self.most_bytes and self.fits((*batch, rows, depth))
        return rows_fit, self.fits((*batch, columns, depth))

    def multiply(self, a: Factor, b: Factor, out: Array, corner: tuple[int, int] | None = None) -> None:
        """Halves the work until it fits.

        Columns go from left to right, since an epilogue's own stores may pass a panel's right edge.
        """
        (*batch, rows, columns), (top, left) = out.shape, corner or (0, 0)
        rows_fit, columns_fit = self.sides_that_fit(out.shape, a.lines.shape[-1])
        if prod(batch) > 1 and not (rows_fit and columns_fit):
            half, height = (len(out) + 1) // 2, prod(out.shape[1:-1])
            for part, first in ((0, 0),) if len(out) == 1 else ((slice(half), 0), (slice(half, None), half)):
                self.multiply(a.part(part), b.part(part), out[part], (top + first * height, left))
        elif columns > _PANEL_UNIT and not columns_fit:
            for part in _halves(columns):
                self.multiply(a, b.part((..., part, slice(None))), out[..., part], (top, left + part.start))
        elif rows > _PANEL_UNIT and not rows_fit:
            b = b.split(self.method)
            for part in _halves(rows):
                key = ..., part, slice(None)
                self.multiply(a.part(key), b, out[key], (top + part.start, left))
        else:
            self._finish(a.split(self.method), b.split(self.method), out, corner)

    def _finish(self, a: Factor, b: Factor, out: Array, corner: tuple[int, int] | None) -> None:
        assert a.pieces is not None and b.pieces is not None
        method, epilogue, operands = self.method, self.epilogue or Plain(), self.operands
        if self.epilogue is not None and corner is not None:
            epilogue, operands = _Moved(epilogue), (tuple(map(int32, corner)), operands)
        doubts = doubts_of(method, a.pieces, b.pieces, (*out.shape[-2:], a.lines.shape[-1]))
        method.multiply(a.pieces, b.pieces, out, epilogue, operands)
        redo(a.lines, b.lines.mT, out, method.dtype, doubts, epilogue, operands)


def _halves(lines: int) -> tuple[slice, slice]:
    half = round_up(lines // 2, _PANEL_UNIT)
    return slice(0, half), slice(half, lines)
