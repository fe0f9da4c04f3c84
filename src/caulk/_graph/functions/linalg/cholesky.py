"""Cholesky's factorisation. It divides the rows down to a panel, so most of the work is deep products."""

from caulk._graph.functions.linalg.elimination import solve
from caulk._graph.functions.linalg.matrices import adjoint, computed, diagonal, heights, hermitian, stacked
from caulk._graph.nodes import ops
from caulk._graph.nodes.calls import call
from caulk._graph.nodes.origins import with_gradient
from caulk._graph.nodes.tensor import Tensor
from caulk._integers import ceil_div, round_up
from caulk._kernels.linalg.panels import factor_rows, panel_size
from caulk._runtime.array.array import Array

_STRIPS = 8  # of the whole. Halves would spend a third of the arithmetic below the diagonal.


def _factor(rows: Array, out: Array, panel: int, parts: int = 2) -> None:
    """Some rows of the upper factor, from the diagonal on. The earlier rows' share is already subtracted."""
    height = rows.shape[1]
    if height <= panel:
        factor_rows(rows, out, panel, is_cholesky=True)
        return
    each = round_up(ceil_div(height, parts), panel)
    for start in range(0, height, each):
        end = min(start + each, height)
        rest = rows[:, start:end, start:]
        if start:
            rest = computed(_less_earlier, rest, out[:, :start, start:])
        _factor(rest, out[:, start:end, start:], panel)


def _less_earlier(rows: Tensor, done: Tensor) -> Tensor:
    return rows - adjoint(done[..., : rows.shape[1]]) @ done


def _launch(x: Array, out: Array) -> None:
    """The lower factor is the transpose's upper one, transposed. Neighbouring items read that one's rows."""
    panel = panel_size(x, holds_nothing_else=True)
    if x.shape[1] <= panel:
        _factor(x.mT, out.mT, panel)
        return
    upper = x.device.zeros(x.shape, x.dtype)
    _factor(x.mT if x._strides[1] == 1 else x.mT.copy(), upper, panel, _STRIPS)
    out[...] = upper.mT


def cholesky(x: Tensor) -> tuple[Tensor, Tensor]:
    """The lower factor, from the lower triangle; and whether each matrix is not positive definite."""
    matrices = stacked(x)
    (found,) = call(_launch, [matrices], [(matrices.shape, x.dtype)], takes_views=True)

    def backward(gradient: Tensor) -> list[Tensor]:
        inner = 0.5 * hermitian(adjoint(lower) @ ops.where(heights(x) <= 0, gradient, 0))
        return [solve(adjoint(lower), adjoint(solve(adjoint(lower), inner)[0]))[0]]

    lower = with_gradient(ops.reshape(found, x.shape), [hermitian(x)], backward)
    return lower, ops.reduce_axes("maximum", ops.apply("isnan", diagonal(lower)), -1)
