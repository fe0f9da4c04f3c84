"""Writes text a token at a time, keeping each layer's keys and values from the tokens before."""

from typing import Any

import numpy as np

import caulk as ck
from caulk import ops
from caulk._gpt import model
from caulk._gpt.model import Size, Weights
from caulk._gpt.vocabulary import Vocabulary


class Sampler:
    def __init__(self, weights: Weights, size: Size, vocabulary: Vocabulary) -> None:
        self._weights, self._size, self._vocabulary = weights, size, vocabulary
        device, shape = weights["tokens"].device, (1, size.heads, size.context, size.width // size.heads)
        self._caches = [(device.zeros(shape), device.zeros(shape)) for _ in range(size.layers)]
        self._read = ck.jit(self._logits_after)

    def _logits_after(self, token_and_position: Any) -> Any:
        token, position = token_and_position
        slots = ops.arange(self._size.context)

        def attend(layer: int, query: Any, *key_and_value: Any) -> Any:
            for cache, new in zip(self._caches[layer], key_and_value, strict=True):
                cache[...] = ops.where(slots[:, None] == position, new, cache)
            return ops.attention(query, *self._caches[layer], slots <= position)

        return model.predict(self._weights, self._size, token.reshape(1, 1), position, attend=attend)[0, 0]

    def next_logits(self, window: list[int], cached: int) -> Any:
        """For what follows the window, of which the cache already holds the first `cached` tokens."""
        for position in range(cached, len(window)):
            logits = self._read(np.array([window[position], position], np.int32))
        return logits

    def continued(
        self, prompt: str, count: int, temperature: float, top_k: int | None, seed: int | None
    ) -> str:
        """The prompt, and `count` tokens more. A full context is cut to its later half, and read again."""
        context, random = self._size.context, np.random.default_rng(seed)
        tokens = self._vocabulary.encode_prompt(prompt).tolist()
        line_break = [token for token in self._vocabulary.encode("\n").tolist() if token >= 0]
        window, cached = tokens[-context:] or line_break[:1] or [0], 0
        for _ in range(count):
            tokens.append(choose(self.next_logits(window, cached), temperature, top_k, random))
            window, cached = [*window, tokens[-1]], len(window)
            if len(window) > context:
                window, cached = window[-max(context // 2, 1) :], 0
        return self._vocabulary.decode(tokens)


def choose(logits: Any, temperature: float, top_k: int | None, random: np.random.Generator) -> int:
    """At a temperature of 0, the likeliest token."""
    if temperature == 0:
        return int(np.asarray(logits).argmax())
    kept = (logits, np.arange(len(logits))) if top_k is None else ops.top_k(logits, min(top_k, len(logits)))
    scores, candidates = map(np.asarray, kept)
    with np.errstate(over="ignore"):
        odds = np.exp((scores.astype(np.float64) - scores.max()) / temperature)
    return int(random.choice(candidates, p=odds / odds.sum()))
