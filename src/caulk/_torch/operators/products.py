"""Matrix products."""

from typing import Any

from caulk._graph.builder import Tensor, ops
from caulk._lang.dtypes import FLOAT32, DType
from caulk._torch.elementwise import computed, working_dtype
from caulk._torch.private import aten, settings
from caulk._torch.rules import Result, decomposes, lowers


def precision_for(dtype: DType) -> str | None:
    """As `torch.set_float32_matmul_precision` allows."""
    return "tf32" if dtype == FLOAT32 and settings()[1] == "tf32" else None


def _product(a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    if a.dtype != b.dtype:
        raise RuntimeError(f"expected both matrices to have the same dtype, but got {a.dtype} and {b.dtype}")
    return ops.matmul(a, b, dtype, precision_for(a.dtype))


@lowers(aten.mm, aten.bmm, aten.mv, aten.dot, aten._int_mm)
def _multiply(result: Result, a: Tensor, b: Tensor, out_dtype: Any = None) -> Tensor:
    return _product(a, b, result.dtype)


@lowers(aten.vdot)
def _multiply_conjugate(result: Result, a: Tensor, b: Tensor) -> Tensor:
    return _product(ops.conjugate(a), b, result.dtype)


@decomposes(aten.addbmm)
def _multiply_and_total(x: Any, a: Any, b: Any, **factors: Any) -> Any:
    if a.ndim != 3 or b.ndim != 3 or a.shape[::2] != b.shape[:2]:
        raise RuntimeError(f"batches of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    return aten.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def _multiply_and_add(
    result: Result, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """With a `beta` of 0, not even a NaN in `x` counts."""
    dtype = working_dtype(result.dtype)
    product = _product(a, b, dtype)
    if alpha != 1:
        product = computed(Tensor.__mul__, dtype, product, alpha)
    if beta == 0:
        return product
    return product + (
        ops.astype(ops.broadcast_to(x, result.shape), dtype)
        if beta == 1
        else computed(Tensor.__mul__, dtype, x, beta)
    )
