"""Compares attention in 16 bits, and its gradients, with NumPy's in 64."""

import numpy as np
from array_references import attention_and_gradients, normal
from numpy.testing import assert_allclose

import caulk as ck
from caulk import ops


def check_attention(device, causal, lengths, depth, dtype, tolerance):
    sizes = *lengths, lengths[1], lengths[0]
    q, k, v, gradient = (normal(2, 2, size, depth, seed=at).astype(dtype) for at, size in enumerate(sizes))
    mask = None if causal else normal(*lengths)

    def both(operands):
        result = ops.attention(*operands, mask, causal=causal)
        return result, *ck.grad(lambda x: ops.sum(ops.attention(*x, mask, causal=causal) * gradient))(
            operands
        )

    added = np.where(np.tri(*lengths), 0, -np.inf) if causal else mask
    expected = attention_and_gradients(*(each.astype(np.float64) for each in (q, k, v, added, gradient)))
    for found, wanted in zip(ck.jit(both, device=device)((q, k, v)), expected, strict=True):
        assert_allclose(found.numpy().astype(np.float64), wanted, atol=tolerance, rtol=tolerance)
