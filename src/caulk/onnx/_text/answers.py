"""What a model's outputs say: a classifier's labels, or how alike an embedding model finds some texts."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caulk._lang.dtypes import is_float
from caulk.onnx._reading.sources import ModelSource

Arrays = Mapping[str, NDArray[Any]]
_POOLED = ("sentence_embedding", "text_embeds", "embeddings", "embedding")
_BY_TOKEN = ("last_hidden_state", "token_embeddings")
_MOST_LABELS = 3


class Label(NamedTuple):
    name: str
    chance: float


class Similarity(NamedTuple):
    cosine: float
    first: int
    second: int


def labels(source: ModelSource, outputs: Arrays) -> list[Any] | None:
    """For each row its likeliest labels; or, if the model labels tokens, such a list for each token."""
    logits = outputs.get("logits", next(iter(outputs.values()), None) if len(outputs) == 1 else None)
    if logits is None or logits.ndim not in (2, 3) or not is_float(logits.dtype):
        return None
    config = source.settings("config.json")
    names = config.get("id2label")
    if not isinstance(names, dict) or set(names) != set(map(str, range(logits.shape[-1]))):
        return None
    wide = logits.astype(np.float64)
    if len(names) == 1 or config.get("problem_type") == "multi_label_classification":
        chances = np.exp(-np.logaddexp(0, -wide))
    else:
        chances = np.exp(wide - np.logaddexp.reduce(wide, -1, keepdims=True))

    def likeliest(each: NDArray[Any]) -> list[Any]:
        if each.ndim > 1:
            return list(map(likeliest, each))
        return [
            Label(str(names[str(at)]), each[at]) for at in np.argsort(-each, kind="stable")[:_MOST_LABELS]
        ]

    return likeliest(chances)


def similarities(source: ModelSource, outputs: Arrays, mask: NDArray[Any] | None) -> list[Similarity]:
    """Of each pair of rows, the most alike first. Nothing, unless an output is named as an embedding."""
    embeddings = next(
        (outputs[name] for name in _POOLED if name in outputs and outputs[name].ndim == 2), None
    )
    by_token = next(
        (outputs[name] for name in _BY_TOKEN if name in outputs and outputs[name].ndim == 3), None
    )
    if embeddings is None and by_token is not None:
        counts = np.ones(by_token.shape[:2], bool) if mask is None else mask != 0
        embeddings = _pooled(by_token.astype(np.float64), counts, source.settings("1_Pooling/config.json"))
    if embeddings is None:
        return []
    wide = embeddings.astype(np.float64)
    units = wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-30)
    pairs = (Similarity(float(units[a] @ units[b]), a, b) for a, b in combinations(range(len(units)), 2))
    return sorted(pairs, key=lambda pair: -pair.cosine)


def _pooled(by_token: NDArray[Any], counts: NDArray[Any], pooling: Mapping[str, Any]) -> NDArray[Any]:
    """As sentence-transformers' settings say, and otherwise by the mean."""
    mode = pooling.get("pooling_mode")
    if pooling.get("pooling_mode_cls_token") or mode == "cls":
        return by_token[:, 0]
    if pooling.get("pooling_mode_lasttoken") or mode == "lasttoken":
        return by_token[np.arange(len(counts)), counts.sum(-1) - 1]  # type: ignore[no-any-return]
    if pooling.get("pooling_mode_max_tokens") or mode == "max":
        return np.where(counts[..., None], by_token, -np.inf).max(1)  # type: ignore[no-any-return]
    return np.where(counts[..., None], by_token, 0).sum(1)  # type: ignore[no-any-return]
