"""Chooses each text's next token on the device, so that the host need not wait for the logits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from caulk import jit, ops
from caulk._errors import InputError
from caulk._graph.builder import operate
from caulk._graph.builder import ops as tensor_ops
from caulk._lang.dtypes import INT32
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk.onnx._operators.casts import read_bits

_BITS_A_ROUND = 3
_SHARE_BITS = 30  # of a float32 from 0 to 1


class Sampling(NamedTuple):
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None

    def check(self) -> None:
        if not 0 <= self.temperature < np.inf:
            raise InputError(f"the temperature must be 0 or more, not {self.temperature}")
        if not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {self.top_p}")
        if self.seed is not None and (
            not isinstance(self.seed, int | np.integer) or not 0 <= self.seed < 1 << 64
        ):
            raise InputError(f"a seed is a whole number from 0 to 2⁶⁴ − 1, not {self.seed!r}")


class Texts(NamedTuple):
    latest: Array  # (text, 1)
    recent: Array  # (step, text), of which the first `filled` steps have been chosen
    filled: Array

    def extend(self, scores: Any) -> None:
        tokens = ops.argmax(scores, axis=-1).astype(self.latest.dtype)
        self.latest[:, 0] = self.recent[self.filled] = tokens
        self.filled[...] += 1


class Sampler:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._greedy, self._drawn = jit(self._likeliest), jit(self._draw)

    def start(self, sampling: Sampling, texts: Texts) -> Callable[[Array], None]:
        """A function that extends the texts, given logits of (text, position, token)."""
        if not sampling.temperature:
            return lambda logits: self._greedy(logits, texts)
        seed = np.random.default_rng().integers(1 << 63) if sampling.seed is None else sampling.seed
        temperature = max(sampling.temperature, 1e-30)
        state: list[Any] = [np.array([seed, 0], np.uint64), np.float32(min(temperature, 1e30))]
        state += [np.float32(sampling.top_p)] * (sampling.top_p < 1)
        given = list(map(self._device.array, state))
        return lambda logits: self._drawn(logits, texts, *given)

    def _likeliest(self, logits: Array, texts: Texts) -> None:
        texts.extend(logits[:, -1])

    def _draw(
        self, logits: Array, texts: Texts, stream: Array, temperature: Array, top_p: Any = None
    ) -> None:
        """The greatest of the scores plus Gumbel noise falls on each token as often as it should."""
        scores = logits[:, -1].astype(np.float32)
        scores = (scores - ops.max(scores, axis=-1, keepdims=True)) / temperature
        counters = ops.reshape(ops.arange(scores.size).astype(np.uint64) + stream[1], scores.shape)
        noisy = scores - ops.log(-ops.log(operate(tensor_ops.uniform, stream[0], counters) + 2**-26))
        stream[1] += scores.size
        if top_p is not None:
            noisy = ops.where(_nucleus(ops.exp(scores), top_p), noisy, -np.inf)
        texts.extend(noisy)


def _nucleus(weights: Any, share: Any) -> Any:
    """The fewest greatest weights of each row, all at most 1, that make up a share of it; and their equals.

    The least of them is found a few bits at a time, since floats order as their bits do. Nothing is sorted.
    """
    bits = operate(lambda x: read_bits(x, INT32), weights)
    needed = share * ops.sum(weights, axis=-1, keepdims=True)
    least = ops.zeros((len(weights), 1), dtype=np.int32)
    for shift in range(_SHARE_BITS - _BITS_A_ROUND, -1, -_BITS_A_ROUND):
        trials = least + (ops.arange(1, 1 << _BITS_A_ROUND) << shift)
        kept = ops.sum(ops.where(bits[:, None] >= trials[..., None], weights[:, None], 0), axis=-1)
        least = least + (ops.count_nonzero(kept >= needed, axis=-1, keepdims=True) << shift)
    return bits >= least
