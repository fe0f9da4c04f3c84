"""What the array operations should give, in plain NumPy."""

import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention_and_gradients(q, k, v, mask, gradient):
    scale = q.shape[-1] ** -0.5
    weights = softmax(q.astype(np.float64) @ k.mT * scale + mask)
    changes = gradient @ v.mT
    by_score = weights * (changes - (weights * changes).sum(-1, keepdims=True))
    return weights @ v, by_score @ k * scale, by_score.mT @ q * scale, weights.mT @ gradient
