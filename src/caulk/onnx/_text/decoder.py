"""Feeds a decoder its prompts, and then its own tokens, with the key-value cache kept on the device."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError, UnsupportedError
from caulk._runtime.array.array import Array
from caulk._system.printable import listed
from caulk.onnx._growth.inputs import Held
from caulk.onnx._lengths import with_padding
from caulk.onnx._reading.model import NodeArg
from caulk.onnx._session.session import InferenceSession
from caulk.onnx._text.sampling import Sampler, Sampling, Texts

_CHUNKS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512)  # a prompt is padded to these, so that few are traced
_MOST_RESERVED = 1024  # positions of cache beyond the prompt's; it grows if more are needed
_SECONDS_AHEAD = 0.03  # of steps that are started before their tokens are read
_MOST_AHEAD = 64
_OTHER_INPUTS = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "token_type_ids",
    "cache_position",
    "use_cache_branch",
)


class Decoder:
    """`context` is the most positions that the model takes, if that is known.

    `sizes` has the sizes of the caches' axes that the model leaves free, from the second axis on.
    """

    def __init__(
        self, session: InferenceSession, context: int | None, sizes: Mapping[int, int | None]
    ) -> None:
        self.session, self.context = session, context
        self._inputs = {each.name: each for each in session.get_inputs()}
        outputs = [each.name for each in session.get_outputs()]
        self._growing = growing = session._runner.inputs
        if "input_ids" not in self._inputs or "logits" not in outputs:
            raise UnsupportedError(
                "this model is not a decoder: it needs an input_ids input and a logits output"
            )
        known = {*_OTHER_INPUTS, *growing.caches, growing.ends, growing.total}
        if unknown := [name for name in self._inputs if name not in known]:
            raise UnsupportedError(
                f"only a decoder-only model can generate, and this one also needs {unknown[0]!r}"
            )
        if not growing.caches:
            raise UnsupportedError(
                "this decoder has no key-value cache", hint="Export it with --task text-generation-with-past."
            )
        self._presents = _presents_of(list(growing.caches), outputs)
        self._empty_shapes = {
            name: _empty_shape(self._inputs[name], axis, sizes) for name, axis in growing.caches.items()
        }
        self._sampler = Sampler(session.device)
        self._spare: list[tuple[Held, Texts]] = []
        # Grouped attention that is told each text's length appends there. Otherwise all texts end together.
        self._pads_right = bool(growing.summed_mask or growing.ends)
        self.takes_padding = self._pads_right or {"attention_mask", "position_ids"} <= self._inputs.keys()

    def _dtype(self, name: str) -> Any:
        return self._inputs[name]._dtype or np.dtype(np.int64)

    def check(self, prompt: Sequence[int]) -> None:
        if not len(prompt):
            raise InputError("the prompt has no tokens")
        if self.context is not None and len(prompt) > self.context:
            raise InputError(
                f"the prompt has {len(prompt):,} tokens, but the model's context holds {self.context:,}"
            )

    def tokens(
        self, prompts: Sequence[Sequence[int]], count: int, sampling: Sampling
    ) -> Iterator[NDArray[Any]]:
        """Blocks of (text, step): `count` steps in all, or as many as the longest text has room for."""
        longest = max(map(len, prompts))
        count = count if self.context is None else min(count, self.context + 1 - longest)
        if count <= 0:
            return
        gaps = np.array([longest - len(each) for each in prompts])
        held, texts = self._fresh_state(len(prompts))
        held = self._read(prompts, gaps, held._replace(room=longest + min(count, _MOST_RESERVED) - 1))
        texts.latest[...] = np.array([[each[-1]] for each in prompts], texts.latest.dtype)
        choose, ahead = self._sampler.start(sampling, texts), 1
        try:
            while count:
                started, steps = time.perf_counter(), min(ahead, count)
                texts.filled[...] = np.zeros((), np.int32)
                for _ in range(steps):
                    held, logits = self._step(texts.latest, held, gaps, ("logits",))
                    choose(logits.pop())
                count -= steps
                tokens = texts.recent.numpy()[:steps].T
                each_step = (time.perf_counter() - started) / steps
                ahead = min(max(int(_SECONDS_AHEAD / each_step), 1), 4 * ahead, _MOST_AHEAD)
                yield tokens
        finally:
            self._spare = [(held, texts)]

    def _fresh_state(self, batch: int) -> tuple[Held, Texts]:
        """In the last generation's buffers if they suit, for which the plans already have recordings."""
        device, dtype = self.session.device, self._dtype("input_ids")
        with self.session._lock:
            spare, self._spare = self._spare, []
        for held, texts in spare:
            if len(texts.latest) == batch:
                return held._replace(n=0), texts
        empty = {
            name: device.empty((batch, *shape), self._dtype(name))
            for name, shape in self._empty_shapes.items()
        }
        latest, recent = device.empty((batch, 1), dtype), device.zeros((_MOST_AHEAD, batch), dtype)
        return Held(empty, 0, 0), Texts(latest, recent, device.empty((), np.int32))

    def _read(self, prompts: Sequence[Sequence[int]], gaps: NDArray[Any], held: Held) -> Held:
        """Caches all but each prompt's last token, for which no logits are needed."""
        length = max(map(len, prompts)) - 1
        padded = np.zeros((len(prompts), length + _CHUNKS[-1]), self._dtype("input_ids"))
        for row, prompt, gap in zip(padded, prompts, gaps, strict=True):
            row[0 if self._pads_right else gap :][: len(prompt) - 1] = prompt[:-1]
        while held.n < length:
            wanted = min(length - held.n, _CHUNKS[-1])
            size = next(each for each in _CHUNKS if each >= wanted)
            size = wanted if self.context is not None and held.n + size > self.context else size
            chunk = padded[:, held.n : held.n + size]
            held = self._step(chunk, held, gaps * (not self._pads_right), ())[0]._replace(n=held.n + wanted)
        return held

    def _step(
        self, tokens: Any, held: Held, gaps: NDArray[Any], wanted: tuple[str, ...]
    ) -> tuple[Held, list[Array]]:
        """`gaps` has how much padding each text has in the cache."""
        total, growing = held.n + tokens.shape[1], self._growing
        places, gaps = np.arange(total), gaps[:, None]
        makers: dict[str | None, Callable[[], Any]] = {
            "attention_mask": lambda: places < total - gaps if self._pads_right else places >= gaps,
            "position_ids": lambda: np.maximum(places[held.n :] - gaps, 0),
            "token_type_ids": lambda: np.zeros(tokens.shape),
            "cache_position": lambda: places[held.n :],
            "use_cache_branch": lambda: np.array([held.n > 0]),
            growing.ends: lambda: total - 1 - gaps[:, 0],
            growing.total: lambda: np.full([1] * len(self._inputs[str(growing.total)].shape), total),
        }
        given = {
            name: tokens
            if name == "input_ids"
            else makers[name]().astype(self._dtype(name))
            if name in makers
            else None
            for name in self._inputs
        }
        runner = self.session._runner
        with self.session._lock:
            results = runner.run((*wanted, *self._presents), growing.on_device(given, held), given)
        arrays = list(map(with_padding, results))
        caches = dict(zip(growing.caches, arrays[len(wanted) :], strict=True))
        return held._replace(caches=caches, n=total), arrays[: len(wanted)]


def _presents_of(pasts: list[str], outputs: list[str]) -> tuple[str, ...]:
    named = tuple(name.replace("past_key_values", "past").replace("past", "present") for name in pasts)
    others = tuple(name for name in outputs if name != "logits")
    if set(named) <= set(outputs):
        return named
    raise UnsupportedError(f"no output among {listed(others[:3])}… is named as the present of {pasts[0]!r}")


def _empty_shape(cache: NodeArg, growing: int, sizes: Mapping[int, int | None]) -> tuple[int, ...]:
    """Without the batch."""
    shape = []
    for axis, declared in enumerate(cache.shape[1:], 1):
        size = 0 if axis == growing else declared if isinstance(declared, int) else sizes.get(axis)
        if size is None or not growing:
            raise UnsupportedError(f"neither the model nor its config.json gives the shape of {cache.name!r}")
        shape.append(size)
    return tuple(shape)
