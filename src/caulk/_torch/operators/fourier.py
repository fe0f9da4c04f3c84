"""The three transforms behind `torch.fft` and `stft`."""

import math
from collections.abc import Sequence

from caulk._graph.builder import Tensor, fourier_transform, fourier_transform_to_real
from caulk._torch.private import aten
from caulk._torch.rules import Result, lowers


def _scale(shape: Sequence[int], dims: Sequence[int], normalisation: int) -> float:
    """PyTorch numbers them: none, by the root of the length, and by the length."""
    return float(max(math.prod(shape[axis] for axis in dims), 1) ** (-0.5 * normalisation))


def _along(x: Tensor, dims: Sequence[int], inverse: bool, scale: float = 1) -> Tensor:
    for at, axis in enumerate(reversed(dims)):
        x = fourier_transform(x, axis % x.ndim, inverse, 1 if at else scale)
    return x


@lowers(aten._fft_c2c)
def _of_complex(result: Result, x: Tensor, dims: Sequence[int], normalisation: int, forward: bool) -> Tensor:
    return _along(x, dims, not forward, _scale(x.shape, dims, normalisation))


@lowers(aten._fft_r2c)
def _of_real(result: Result, x: Tensor, dims: Sequence[int], normalisation: int, is_half: bool) -> Tensor:
    last, scale = dims[-1] % x.ndim, _scale(x.shape, dims, normalisation)
    return _along(fourier_transform(x, last, False, scale, result.shape[last]), dims[:-1], False)


@lowers(aten._fft_c2r)
def _to_real(result: Result, x: Tensor, dims: Sequence[int], normalisation: int, length: int) -> Tensor:
    scale = _scale(result.shape, dims, normalisation)
    return fourier_transform_to_real(_along(x, dims[:-1], True), dims[-1] % x.ndim, length, True, scale)
