"""Factorisations, triangular systems and spectra."""

import math
from typing import Any

from caulk._graph.builder import (
    Tensor,
    call,
    cholesky,
    coordinate,
    diagonal,
    eigh,
    flip,
    heights,
    identity,
    lu,
    ops,
    pad,
    pivots_and_solution,
    qr,
    singular_values,
    solve_upper,
    svd,
)
from caulk._lang.builtins.position import global_id
from caulk._lang.dtypes import INT32, is_half, is_inexact
from caulk._lang.values import Buffer
from caulk._runtime.launching.kernel import kernel
from caulk._torch.elementwise import provided
from caulk._torch.private import aten
from caulk._torch.rules import Result, lowers


def _batch(x: Tensor) -> Tensor:
    if not is_inexact(x.dtype) or is_half(x.dtype):
        raise NotImplementedError(f"linear algebra needs floats of at least 32 bits, not {x.dtype}")
    return ops.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))


def _first_failure(has_failed: Tensor) -> Tensor:
    """LAPACK's `info`: along the last axis, counting from 1, or 0 for none."""
    beyond = has_failed.shape[-1] + 1
    first = ops.reduce_axes(
        "minimum", ops.where(has_failed, coordinate(has_failed.shape, -1) + 1, beyond), -1
    )
    return ops.where(first < beyond, first, 0)


@lowers(aten.linalg_lu_factor_ex)
def _lu(_: Any, x: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    factors, swaps = lu(_batch(x), pivot)
    return factors, swaps + 1, _first_failure(ops.apply("equal", diagonal(factors), 0))


@lowers(aten.linalg_inv_ex)
def _inverse(_: Any, x: Tensor, *, check_errors: bool = False) -> Any:
    pivots, inverse = pivots_and_solution(x := _batch(x), identity(x.shape, x.dtype))
    info = _first_failure(ops.apply("equal", pivots, 0))
    return ops.where(info[:, None, None] > 0, math.nan, inverse), info


@kernel
def _follow_swaps(pivots: Buffer, places: Buffer) -> None:
    """Where each row ends up."""
    matrix, place = global_id(0), global_id(1)
    for step in range(pivots.shape[1]):
        other = pivots[matrix, step] - 1
        place = other if place == step else step if place == other else place
    places[matrix, global_id(1)] = place


def _permutation(pivots: Tensor, rows: int) -> Tensor:
    pivots = ops.reshape(pivots, (math.prod(pivots.shape[:-1]), pivots.shape[-1]))
    pivots = provided((pivots > 0) & (pivots <= rows), pivots, "a pivot is out of range: they count from 1")
    shape = pivots.shape[0], rows
    (places,) = call(lambda *arrays: _follow_swaps.over(shape)(*arrays), [pivots], [(shape, INT32)])
    return ops.apply("equal", places[..., None], ops.arange(rows))


@lowers(aten.lu_unpack)
def _unpack(_: Any, x: Tensor, pivots: Tensor, has_data: bool = True, has_pivots: bool = True) -> Any:
    nothing, size = ops.full((0,), 0, x.dtype), min(x.shape[-2:])
    permutation = _permutation(pivots, x.shape[-2]) if has_pivots else nothing
    if not has_data:
        return permutation, nothing, nothing
    lower = ops.where(heights(x) < 0, x, identity(x.shape, x.dtype))
    return permutation, lower[..., :size], ops.where(heights(x) < 0, 0, x)[..., :size, :]


@lowers(aten.linalg_cholesky_ex)
def _cholesky(_: Any, x: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    x = _batch(x.mT if upper else x)
    lower = cholesky(x)[0] if x.size else x
    return lower.mT if upper else lower, _first_failure(~(ops.real(diagonal(lower)) > 0))


@lowers(aten.linalg_solve_triangular)
def _solve_triangular(
    result: Result, a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Turned and reversed, each is an upper triangle on the left. What a zero pivot reaches is NaN."""
    if a.dtype != b.dtype:
        raise RuntimeError(f"expected both matrices to have the same dtype, but got {a.dtype} and {b.dtype}")
    a, b = (_batch(ops.broadcast_to(each, (*result.shape[:-2], *each.shape[-2:]))) for each in (a, b))
    a, b = (a, b) if left else (a.mT, b.mT)
    a, b = (a, b) if upper == left else (flip(flip(a, 1), 2), flip(b, 1))
    pivots = 1 if unitriangular else ops.where(ops.apply("equal", a, 0), math.nan, a)
    x = solve_upper(ops.where(heights(a) > 0, a, pivots), b)
    x = x if upper == left else flip(x, 1)
    return x if left else x.mT


@lowers(aten.linalg_qr)
def _qr(results: Any, x: Tensor, mode: str = "reduced") -> Any:
    basis, triangle = qr(_batch(x), 0 if mode == "r" else results[0].shape[-1])
    return basis, pad(triangle, [0, 0], results[1].shape[-2:])


def _converged(*results: Tensor) -> list[Tensor]:
    """The last says which matrices failed."""
    message = "a matrix is not finite, or its rotations did not converge"
    return [provided(~results[-1][(..., *[None] * (x.ndim - 1))], x, message) for x in results[:-1]]


@lowers(aten._linalg_svd)
def _svd(results: Any, x: Tensor, is_full: bool = False, has_vectors: bool = True, **_: Any) -> Any:
    if not (x := _batch(x)).size:
        return [identity(each.shape, x.dtype) if each.shape[1:] else x[..., :0] for each in results]
    if has_vectors:
        return _converged(*svd(x, is_full))
    return x[:0], *_converged(*singular_values(x)), x[:0]


@lowers(aten._linalg_eigh)
def _eigh(_: Any, x: Tensor, triangle: str = "L", has_vectors: bool = True) -> Any:
    if not (x := _batch(x if triangle.upper() == "L" else ops.conjugate(x).mT)).size:
        return x, x
    values, vectors = _converged(*eigh(x))
    return values, vectors if has_vectors else x[:0]
