"""Complex numbers and their parts, and which of the other subjects' lowerings take them."""

from caulk._graph.builder import Tensor, ops
from caulk._lang.dtypes import real_dtype
from caulk._torch.elementwise import computed
from caulk._torch.private import aten, prims
from caulk._torch.rules import FOR_COMPLEX, Result, lowers

_NAMES = """
    _to_copy clone copy fill full full_like lift_fresh_copy new_full new_ones new_zeros ones ones_like
    scalar_tensor zero zeros zeros_like _efficientzerotensor
    cat constant_pad_nd flip gather index index_put index_select masked_fill masked_scatter nonzero_static
    scatter scatter_add where _unsafe_index _unsafe_index_put embedding embedding_dense_backward
    complex polar _conj_physical abs angle sgn
    add addcdiv addcmul div lerp mul neg pow reciprocal rsqrt rsub sqrt sub
    acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 sin sinh tan tanh
    eq isinf isnan logical_and logical_not logical_or logical_xor ne
    all any cumprod cumsum mean prod sum var var_mean _assert_async
    addmm addmv baddbmm bmm dot mm mv vdot
    normal normal_functional rand rand_like randn randn_like uniform
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
    _fft_c2c _fft_c2r _fft_r2c
    _linalg_eigh _linalg_svd linalg_cholesky_ex linalg_inv_ex linalg_lu_factor_ex linalg_qr
    linalg_solve_triangular lu_unpack
"""
FOR_COMPLEX.update([*(getattr(aten, name) for name in _NAMES.split()), prims.prod, prims.sum, prims.var])


@lowers(aten.complex)
def _from_parts(result: Result, real: Tensor, imag: Tensor) -> Tensor:
    return computed(ops.from_parts, real_dtype(result.dtype), real, imag)


@lowers(aten.polar)
def _from_size_and_angle(result: Result, size: Tensor, angle: Tensor) -> Tensor:
    def turned(size: Tensor, angle: Tensor) -> Tensor:
        return ops.from_parts(*(size * ops.apply(name, angle) for name in ("cos", "sin")))

    return computed(turned, real_dtype(result.dtype), size, angle)


@lowers(aten._conj_physical)
def _conjugate(result: Result, x: Tensor) -> Tensor:
    return computed(ops.conjugate, result.dtype, x)
