"""Linear algebra on the device, as in the Array API standard. Every function takes stacks of matrices.

Factorisations of integers or 16-bit floats are done in floats of at least 32 bits. A matrix that cannot be
factored is a `LinAlgError`, for which the function waits; inside `jit`, `grad` or a recording it is a
`KernelError` at the next wait.
"""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from caulk._graph.functions.linalg import elimination, matrices, orthogonal, spectra
from caulk._graph.functions.linalg.cholesky import cholesky as lower_factor
from caulk._graph.functions.linalg.matrices import adjoint
from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.tracing.eager import operate, rearrange
from caulk._lang.dtypes import INT32
from caulk.ops import _reductions
from caulk.ops._matrices import UNCONVERGED, inexact, rectangular, square, unless_failed
from caulk.ops._norms import matrix_norm, vector_norm
from caulk.ops._numpy_names import explaining_absence
from caulk.ops._products import matmul, tensordot, vecdot
from caulk.ops._shapes import matrix_transpose
from caulk.ops._typing import Array, ArrayLike, DTypeLike

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
_SINGULAR = "the matrix is singular"
_AFTER = (1, 2), (2, 0), (0, 1)  # the two axes that follow each


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """L with x = L Lᴴ, from the lower triangle; or with `upper`, Lᴴ from the upper one."""

    def build(each: Tensor) -> Sequence[Tensor]:
        lower, failed = lower_factor(square(each).mT if upper else square(each))
        return lower.mT if upper else lower, failed

    return unless_failed("the matrix is not positive definite", build, x)[0]


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The x with x1 @ x = x2. `x2` is one vector, or matrices whose leading axes broadcast."""

    def build(a: Tensor, b: Tensor) -> Sequence[Tensor]:
        a, b = map(inexact, ops.promoted(a, b))
        if not b.ndim or b.shape[-min(b.ndim, 2)] != square(a).shape[-1]:
            raise ValueError(f"matrices of {a.shape} cannot be solved for a right side of {b.shape}")
        found, failed = elimination.solve(a, b[:, None] if b.ndim == 1 else b)
        return found[..., 0] if b.ndim == 1 else found, failed

    return unless_failed(_SINGULAR, build, x1, x2)[0]


def _inverse(x: Tensor) -> Sequence[Tensor]:
    return elimination.solve(x := square(x), matrices.identity(x.shape, x.dtype))


def inv(x: ArrayLike, /) -> Array:
    """The inverse."""
    return unless_failed(_SINGULAR, _inverse, x)[0]


def det(x: ArrayLike, /) -> Array:
    """The determinant."""
    return operate(lambda each: elimination.determinant(square(each)), x)


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The determinant's `sign`, and in `logabsdet` the logarithm of its size."""
    return SlogdetResult(*operate(lambda each: elimination.signed_logarithm(square(each)), x))


def qr(x: ArrayLike, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """`Q` with orthonormal columns, and an upper triangle `R`. If "complete", `Q` is square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode must be 'reduced' or 'complete', not {mode!r}")

    def build(each: Tensor) -> Sequence[Tensor]:
        *batch, height, width = rectangular(each).shape
        q, r = orthogonal.qr(rectangular(each), height if mode == "complete" else min(height, width))
        zeros = ops.full((*batch, q.shape[-1] - r.shape[-2], width), 0, r.dtype)
        return q, ops.concat([r, zeros], -2) if zeros.shape[-2] else r

    return QRResult(*operate(build, x))


def eigh(x: ArrayLike, /) -> EighResult:
    """A Hermitian matrix's ascending `eigenvalues`, and `eigenvectors` as columns, from the lower half."""
    return EighResult(*unless_failed(UNCONVERGED, lambda each: spectra.eigh(square(each)), x))


def eigvalsh(x: ArrayLike, /) -> Array:
    """The eigenvalues of `eigh`."""
    return unless_failed(UNCONVERGED, lambda each: spectra.eigh(square(each))[::2], x)[0]


def svd(x: ArrayLike, /, *, full_matrices: bool = True) -> SVDResult:
    """`U`, descending `S` and `Vh`, with x = U diag(S) Vh. With `full_matrices`, both bases are square."""
    return SVDResult(
        *unless_failed(UNCONVERGED, lambda each: spectra.svd(rectangular(each), full_matrices), x)
    )


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, descending."""
    return unless_failed(UNCONVERGED, lambda each: spectra.singular_values(rectangular(each)), x)[0]


def _are_significant(values: Tensor, shape: tuple[int, ...], rtol: Any) -> Tensor:
    rtol = max(shape[-2:]) * float(np.finfo(values.dtype).eps) if rtol is None else rtol
    return values > values[..., :1] * (rtol[..., None] if isinstance(rtol, Tensor) else rtol)


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Array:
    """How many singular values exceed `rtol` times the largest, as int32. By default, the size times eps."""

    def build(each: Tensor, tolerance: Any) -> Sequence[Tensor]:
        values, failed = spectra.singular_values(rectangular(each))
        return ops.reduce_axes(
            "add", ops.astype(_are_significant(values, each.shape, tolerance), INT32), -1
        ), failed

    return unless_failed(UNCONVERGED, build, x, rtol, optional=1)[0]


def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Array:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts."""

    def build(each: Tensor, tolerance: Any) -> Sequence[Tensor]:
        u, values, vh, failed = spectra.svd(rectangular(each), False)
        weights = ops.where(_are_significant(values, each.shape, tolerance), 1 / values, 0)
        return (adjoint(vh) * weights[..., None, :]) @ adjoint(u), failed

    return unless_failed(UNCONVERGED, build, x, rtol, optional=1)[0]


def matrix_power(x: ArrayLike, n: int, /) -> Array:
    """The product of `n` copies, or of as many inverses if `n` is negative."""
    count = abs(operator.index(n))

    def build(each: Tensor) -> Tensor:
        found = matrices.identity(square(each).shape, each.dtype)
        for at, bit in enumerate(f"{count:b}" if count else ""):
            found = found @ found if at else each
            found = found @ each if at and bit == "1" else found
        return found

    return operate(build, inv(x) if n < 0 else x)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A view of each matrix's diagonal, or of the one that is `offset` above it."""
    return rearrange(lambda each: matrices.diagonal(each, operator.index(offset)), x)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The `sum` of each `diagonal`."""
    return _reductions.sum(diagonal(x, offset=offset), -1, dtype=dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The product of each element of one vector with each of another."""

    def build(a: Tensor, b: Tensor) -> Tensor:
        if (a.ndim, b.ndim) != (1, 1):
            raise ValueError(f"an outer product is of two vectors, not of {a.shape} and {b.shape}")
        return a[:, None] * b

    return operate(build, x1, x2)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors along an axis of size 3, with the other axes broadcast."""

    def build(first: Tensor, second: Tensor) -> Tensor:
        a, b = (ops.moveaxis(each, axis, -1) for each in (first, second))
        if (a.shape[-1], b.shape[-1]) != (3, 3):
            raise ValueError(f"a cross product is of vectors of 3, not of {a.shape[-1]} and {b.shape[-1]}")
        parts = [a[..., i, None] * b[..., j, None] - a[..., j, None] * b[..., i, None] for i, j in _AFTER]
        return ops.moveaxis(ops.concat(parts, -1), -1, axis)

    return operate(build, x1, x2)


if not TYPE_CHECKING:  # which would then allow any name
    __getattr__ = explaining_absence(__name__)
