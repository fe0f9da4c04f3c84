"""PyTorch's names for Caulk's dtypes."""

import torch

from caulk._lang.dtypes import NUMBER_DTYPES, DType

TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in NUMBER_DTYPES}
_CAULK_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def caulk_dtype(dtype: torch.dtype) -> DType:
    try:
        return _CAULK_DTYPES[dtype]
    except KeyError:
        raise NotImplementedError(f"Caulk has no {dtype} tensors") from None
