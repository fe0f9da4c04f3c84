"""Solutions, determinants and other functions of matrices, from the factorisations."""

from functools import partial
from typing import Any

import torch
from torch.linalg import solve_triangular

from caulk._torch.private import aten
from caulk._torch.rules import decomposes


def _checked(name: str, op: Any, *operands: Any, check_errors: bool = False, **options: Any) -> Any:
    if not check_errors:
        return NotImplemented
    found = op(*operands, **options)
    aten._linalg_check_errors(found[-1], f"torch.linalg.{name}", is_matrix=operands[0].ndim == 2)
    return found


def _require_square(a: Any) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise RuntimeError(f"A must be batches of square matrices, but its shape is {list(a.shape)}")


def _identity(like: Any) -> Any:
    _require_square(like)
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device).expand(like.shape)


for _name in ("cholesky_ex", "inv_ex", "lu_factor_ex"):
    decomposes(_op := getattr(aten, f"linalg_{_name}"))(partial(_checked, _name, _op))


@decomposes(aten.linalg_lu)
def _lu(a: Any, *, pivot: bool = True) -> Any:
    return aten.lu_unpack(*aten.linalg_lu_factor_ex(a, pivot=pivot)[:2], True, pivot)


@decomposes(aten.linalg_lu_solve)
def _lu_solve(factors: Any, pivots: Any, b: Any, *, left: bool = True, adjoint: bool = False) -> Any:
    if not left:
        return _lu_solve(factors, pivots, b.mH, adjoint=not adjoint).mH
    _require_square(factors)
    permutation = aten.lu_unpack(factors, pivots, False)[0]
    if adjoint:
        x = solve_triangular(factors.mH, b, upper=False)
        return _permuted(permutation, solve_triangular(factors.mH, x, upper=True, unitriangular=True))
    x = solve_triangular(factors, _permuted(permutation.mT, b), upper=False, unitriangular=True)
    return solve_triangular(factors, x, upper=True)


def _permuted(permutation: Any, x: Any) -> Any:
    """Their product, in which an infinity does not spread."""
    if not x.numel() or x.shape[-2] != permutation.shape[-1]:
        return permutation @ x
    x, order = torch.broadcast_tensors(x, permutation.real.argmax(-1, keepdim=True))
    return x.gather(-2, order)


@decomposes(aten._linalg_solve_ex)
def _solve(a: Any, b: Any, *, left: bool = True, check_errors: bool = False) -> Any:
    factors, pivots, info = aten.linalg_lu_factor_ex(a, check_errors=check_errors)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    x = _lu_solve(factors, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, factors, pivots, info


def _signed_diagonal(a: Any) -> tuple[Any, ...]:
    """PyTorch's gradients expect the factors of a contiguous real matrix's transpose."""
    _require_square(a)
    factors, pivots, _ = aten.linalg_lu_factor_ex(a.mT if a.is_contiguous() and not a.is_complex() else a)
    diagonal, is_kept = factors.diagonal(0, -2, -1), pivots == torch.arange(a.shape[-1], device=a.device) + 1
    return diagonal.where(is_kept, -diagonal), factors, pivots


@decomposes(aten._linalg_det)
def _determinant(a: Any) -> Any:
    diagonal, *factors = _signed_diagonal(a)
    return diagonal.prod(-1), *factors


@decomposes(aten._linalg_slogdet)
def _log_determinant(a: Any) -> Any:
    diagonal, *factors = _signed_diagonal(a)
    return diagonal.sgn().prod(-1), diagonal.abs().log().sum(-1), *factors


@decomposes(aten.triangular_solve)
def _triangular_solve(b: Any, a: Any, upper: bool = True, turns: bool = False, is_unit: bool = False) -> Any:
    x = solve_triangular(a.mT if turns else a, b, upper=upper != turns, unitriangular=is_unit)
    return x, a.expand(*x.shape[:-2], -1, -1).clone()


@decomposes(aten._cholesky_solve_helper)
def _cholesky_solve(b: Any, factor: Any, upper: bool = False) -> Any:
    lower = factor.mH if upper else factor
    return solve_triangular(lower.mH, solve_triangular(lower, b, upper=False), upper=True)


decomposes(aten.cholesky)(lambda a, upper=False: torch.linalg.cholesky(a, upper=upper))
decomposes(aten.cholesky_inverse)(lambda a, upper=False: _cholesky_solve(_identity(a), a, upper))


@decomposes(aten.linalg_lstsq)
def _least_squares(a: Any, b: Any, rcond: float | None = None, *, driver: str | None = None) -> Any:
    """The shortest solution, from the singular values. The `driver` chooses only which results are empty."""
    if (driver := (driver or "gelsy").lower()) not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"driver must be gels, gelsy, gelsd or gelss, but got {driver}")
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    b = b[..., None] if is_vector else b
    if a.ndim < 2 or a.dtype != b.dtype or a.ndim != b.ndim or a.shape[-2] != b.shape[-2]:
        raise RuntimeError(f"{a.dtype}{list(a.shape)} does not fit a right side of {b.dtype}{list(b.shape)}")
    (rows, columns), eps = a.shape[-2:], torch.finfo(a.dtype).eps
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    rcond = (
        0 if driver == "gels" else eps * max(rows, columns) if rcond is None else eps if rcond < 0 else rcond
    )
    counts = values > rcond * values[..., :1]
    x = vh.mH @ ((u.mH @ b) * values.reciprocal().where(counts, 0)[..., None])
    has_residuals = rows > columns and (driver == "gels" or (driver != "gelsy" and bool(counts.all())))
    return (
        x[..., 0] if is_vector else x,
        (a @ x - b).abs().square().sum(-2) if has_residuals else values.new_zeros(0),
        counts.new_zeros(0, dtype=torch.int64) if driver == "gels" else counts.sum(-1).expand(x.shape[:-2]),
        values.expand(*x.shape[:-2], -1) if driver in ("gelsd", "gelss") else values.new_zeros(0),
    )


def _reflected(a: Any, taus: Any, x: Any) -> Any:
    """The reflections that LAPACK stores below a diagonal multiply to I - V (I + τ S)⁻¹ τ Vᴴ.

    S is the part of VᴴV above its diagonal.
    """
    if a.ndim < 2 or taus.shape[:-1] != a.shape[:-2] or taus.shape[-1] > min(a.shape[-2:]):
        raise RuntimeError(f"matrices of {list(a.shape)} cannot hold reflections of {list(taus.shape)}")
    vectors = a[..., : taus.shape[-1]]
    vectors = vectors.tril(-1) + torch.eye(*vectors.shape[-2:], dtype=a.dtype, device=a.device)
    scaled = (vectors * taus.conj()[..., None, :]).mH
    return x - vectors @ solve_triangular(scaled @ vectors, scaled @ x, upper=True, unitriangular=True)


@decomposes(aten.linalg_householder_product)
def _reflections(a: Any, taus: Any) -> Any:
    if a.ndim < 2 or a.shape[-2] < a.shape[-1]:
        raise RuntimeError(f"input must have at least as many rows as columns, but is {list(a.shape)}")
    return _reflected(a, taus, torch.eye(*a.shape[-2:], dtype=a.dtype, device=a.device))


@decomposes(aten.linalg_matrix_exp)
def _exponential(a: Any) -> Any:
    """Taylor's series, of the matrix halved until its norm is 2 at most, and then squared as often."""
    identity = found = _identity(a)
    if not (a.is_floating_point() or a.is_complex()):
        raise RuntimeError(f"linalg.matrix_exp needs floating point or complex numbers, not {a.dtype}")
    if not a.numel():
        return a.clone()
    norms = a.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = (norms.log2().ceil() - 1).nan_to_num(0, 0).clamp(min=0)
    small = a * (-halvings).exp2()
    for term in range(24 if norms.dtype == torch.float64 else 15, 0, -1):
        found = identity + small @ found / term
    for turn in range(int(halvings.max())):
        found = torch.where(halvings > turn, found @ found, found)
    return found
