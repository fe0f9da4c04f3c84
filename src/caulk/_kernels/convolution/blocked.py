"""The blocked product for CPUs, which copies its rows from the windows of padded images."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy import int32

from caulk._integers import ceil_div
from caulk._kernels.convolution.direct import padded_windows
from caulk._kernels.convolution.problem import Convolution, Geometry, count_matrices, open_part
from caulk._kernels.matmul.blocked import BlockedPlan
from caulk._lang.builtins.memory import as_flat, private
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._target import Target


class _Windows(NamedTuple):
    """Those of one group of channels, as a left operand."""

    windows: Any
    group: Number
    height: Number

    @func
    def copy(self, lines: Buffer, row: Number, start: Number, count: Number) -> None:
        images, group_stride, rows, runs, run, stride, _ = self.windows
        firsts = private(lines.shape[0], int32)
        for at in range(lines.shape[0]):
            firsts[at] = self.group * group_stride + rows.locate(min(row + at, self.height - 1))[0]
        done, step = int32(0), 1 if stride is None else stride
        while done < count:
            number, skipped = run.divide(start + done)
            move = runs.locate(number)[0] + skipped * step
            length = min(run.value - skipped, count - done)
            for at in range(lines.shape[0]):
                first = firsts[at] + move
                for k in range(length):
                    lines[at, done + k] = as_flat(images)[first + int32(k) * step]
            done += length


@kernel
def blocked_convolution(
    windows: Any,
    b: Buffer,
    out: Buffer,
    operands: Any,
    piece: Number,
    tile: Any,
    plan: Const,
    epilogue: Const,
) -> None:
    part, group, sink = open_part(out, epilogue, operands, 1)
    first = part * piece
    left = _Windows(windows, group, sink.out.shape[0])
    plan.multiply(left, b[group], sink, tile, first, min(first + piece, b.shape[1]))


@dataclass(frozen=True)
class BlockedConvolution:
    product: BlockedPlan
    parts: int

    def clocks(self, problem: Convolution, target: Target) -> float:
        return self.product.clocks(problem.as_product(), target)

    def launch(
        self, images: Array, b: Array, out: Array, geometry: Geometry, epilogue: Any, operands: Any
    ) -> None:
        windows, piece = padded_windows(images, b.shape[1], geometry), int32(ceil_div(b.shape[1], self.parts))
        tile, count = self.product.divide(out)
        launch = blocked_convolution.over((count_matrices(out), count), (1, 1))
        launch(windows, b, out, operands, piece, tile, self.product, epilogue)
