"""The model: a stack of pre-norm transformer blocks that predicts each next token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import caulk as ck
from caulk import ops

Weights = dict[str, Any]


@dataclass(frozen=True)
class Size:
    layers: int = 4
    heads: int = 4
    width: int = 64
    context: int = 64


def weight_shapes(size: Size, vocabulary: int) -> dict[str, tuple[int, ...]]:
    """The matrices come first, and then the gains."""
    width = size.width
    shapes: dict[str, tuple[int, ...]] = {"tokens": (vocabulary, width), "positions": (size.context, width)}
    for layer in range(size.layers):
        shapes[f"{layer}.query_key_value"] = width, 3 * width
        shapes[f"{layer}.mix"] = width, width
        shapes[f"{layer}.expand"] = width, 4 * width
        shapes[f"{layer}.contract"] = 4 * width, width
    shapes["head"] = vocabulary, width
    norms = [f"{layer}.{part}_norm" for layer in range(size.layers) for part in ("attention", "feed")]
    return shapes | dict.fromkeys([*norms, "final_norm"], (width,))


def initial_weights(size: Size, vocabulary: int, seed: int) -> dict[str, NDArray[np.float32]]:
    random = np.random.default_rng(seed)

    def drawn(name: str, shape: tuple[int, ...]) -> Any:
        if len(shape) == 1:
            return np.ones(shape, np.float32)
        inputs = size.width if name in ("tokens", "positions", "head") else shape[0]
        return random.standard_normal(shape, np.float32) * (3 * inputs) ** -0.5

    return {name: drawn(name, shape) for name, shape in weight_shapes(size, vocabulary).items()}


def attend_to_the_past(layer: int, queries: Any, keys: Any, values: Any) -> Any:
    return ops.attention(queries, keys, values, causal=True)


def predict(
    weights: Weights,
    size: Size,
    tokens: Any,
    positions: Any = None,
    dtype: Any = ck.float32,
    drop: Callable[[Any], Any] = lambda x: x,
    attend: Callable[..., Any] = attend_to_the_past,
) -> Any:
    """The logits for what follows each of a batch of rows of tokens. Products are taken in `dtype`."""
    batch, length = tokens.shape

    def linear(x: Any, matrix: Any) -> Any:
        return x.astype(dtype) @ matrix.astype(dtype)

    places = (
        weights["positions"][:length]
        if positions is None
        else ops.take(weights["positions"], positions, axis=0)
    )
    x = drop(ops.take(weights["tokens"], tokens, axis=0) + places)
    for layer in range(size.layers):
        normed = ops.layer_norm(x, weights[f"{layer}.attention_norm"])
        projected = linear(normed, weights[f"{layer}.query_key_value"])
        queries, keys, values = projected.reshape(batch, length, 3, size.heads, -1).transpose(2, 0, 3, 1, 4)
        attended = attend(layer, queries, keys, values).transpose(0, 2, 1, 3).reshape(x.shape)
        x = x + drop(linear(attended, weights[f"{layer}.mix"]))

        normed = ops.layer_norm(x, weights[f"{layer}.feed_norm"])
        hidden = ops.gelu(linear(normed, weights[f"{layer}.expand"]), approximate=True)
        x = x + drop(linear(hidden, weights[f"{layer}.contract"]))
    return linear(ops.layer_norm(x, weights["final_norm"]), weights["head"].T).astype(x.dtype)


def loss(weights: Weights, size: Size, windows: Any, **options: Any) -> Any:
    """The mean cross-entropy of each token in the windows but the first, given those before it."""
    logits = predict(weights, size, windows[:, :-1], **options)
    is_target = ops.arange(logits.shape[-1]) == windows[:, 1:, None]
    return -ops.mean(ops.sum(ops.where(is_target, ops.log_softmax(logits), 0), axis=-1))


def dropout(rate: float, seed: Any, first_row: int = 0) -> Callable[[Any], Any]:
    """Each call drops other elements. Rows count from `first_row`, so devices can share a batch."""
    calls = 0

    def drop(x: Any) -> Any:
        nonlocal calls
        calls += 1
        is_kept = ops.random(seed + calls, x.shape, start=first_row * x[0].size, device=x.device) >= rate
        return ops.where(is_kept, x * (1 / (1 - rate)), 0)

    return drop if rate else lambda x: x
