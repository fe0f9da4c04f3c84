"""A decoder at batch 1: a prompt of 512 tokens, and 128 greedy tokens after it."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._bench import llama_cpp
from caulk._bench.llama import LARGE, SMALL, Llama
from caulk._bench.llama_twin import Twin
from caulk._bench.measuring import Clock, Measurement, after_rest, compare, host_clock
from caulk._bench.peers import torch_on
from caulk._errors import CaulkError
from caulk._runtime.array.device import Device
from caulk.onnx import InferenceSession
from caulk.onnx._session.reference import reference_session
from caulk.onnx._text.decoder import Decoder
from caulk.onnx._text.sampling import Sampling

_PROMPT, _STEPS = 512, 128
_SLACK = 0.1  # of the logits' deviation: how far rounding may leave a chosen token below the best


def measure(device: Device) -> Iterator[Measurement]:
    sizes = (SMALL, LARGE) if device.target.schedule == "large" else (replace(SMALL, dtype="float32"),)
    for model in (replace(each, is_packed=is_packed) for each in sizes for is_packed in (False, True)):
        with tempfile.TemporaryDirectory() as folder:
            yield from measure_model(device, model, Path(folder))


def measure_model(device: Device, model: Llama, folder: Path) -> Iterator[Measurement]:
    path, torch = model.write(folder), torch_on(device)
    decoder = Decoder(InferenceSession(path, device=device), model.context, {})
    prompt = np.random.default_rng(0).integers(model.vocabulary, size=_PROMPT).tolist()
    chosen = np.concatenate([block[0] for block in decoder.tokens([prompt], _STEPS + 1, Sampling())])
    reference = Twin(torch, model, _PROMPT + _STEPS) if torch else _Onnxruntime(path)
    _check(model.label, chosen, reference.logits([*prompt, *chosen[:-1].tolist()])[_PROMPT - 1 :])

    def steps(count: int) -> float:
        seconds = 0.0
        for _ in range(count):
            blocks = decoder.tokens([prompt], _STEPS + 1, Sampling())
            next(blocks)
            seconds += host_clock(partial(list, blocks))(1)
        return seconds

    clocks = [host_clock(lambda: next(decoder.tokens([prompt], _STEPS + 1, Sampling()))), steps]
    peers: list[tuple[str, float | None, float]] = []
    if isinstance(reference, _Onnxruntime):
        *own, first, rest = compare(*map(after_rest, [*clocks, *reference.clocks(prompt)]), rounds=3)
        peers.append(("onnxruntime on the CPU", first, rest))
    elif device.backend == "cuda" and not model.is_packed:
        *own, rest = compare(*clocks, host_clock(partial(reference.decode, _PROMPT, _STEPS)), rounds=5)
        peers.append(("PyTorch in a CUDA graph", None, rest))
    else:
        own = compare(*clocks, rounds=5)
    if device.backend == "vulkan" and device.target.schedule != "cpu" and llama_cpp.is_installed():
        peers.append(("llama.cpp", *llama_cpp.seconds(model, folder, _PROMPT, _STEPS)))
    for at, (work, count) in enumerate((("prompt", _PROMPT), ("decoding", _STEPS))):
        measured = Measurement(f"{model.label} {work}", own[at], count / own[at], "tokens/s")
        beside = [replace(measured, peer=name, peer_seconds=times[at]) for name, *times in peers if times[at]]
        yield from beside or [measured]


def _check(name: str, chosen: NDArray[Any], logits: NDArray[Any]) -> None:
    """The reference was fed the chosen tokens, so one near tie does not set the two apart for good."""
    shortfall = float(
        np.max(logits.max(-1) - logits[np.arange(len(chosen)), chosen]) / logits.std(dtype="f8")
    )
    if not shortfall <= _SLACK:
        raise CaulkError(
            f"{name} chose a token {shortfall:.2g} deviations below the best, so it is not timed"
        )


class _Onnxruntime:
    def __init__(self, path: Path) -> None:
        self._session = reference_session(path)
        self._pasts = self._session.get_inputs()[2:]

    def _run(self, tokens: list[int], caches: list[NDArray[Any]] | None) -> list[NDArray[Any]]:
        dtype = np.float16 if "16" in self._pasts[0].type else np.float32
        caches = caches or [np.zeros((1, each.shape[1], 0, each.shape[3]), dtype) for each in self._pasts]
        mask = np.ones((1, caches[0].shape[2] + len(tokens)), np.int64)
        feeds = {each.name: cache for each, cache in zip(self._pasts, caches, strict=True)}
        return self._session.run(None, {"input_ids": np.array([tokens]), "attention_mask": mask, **feeds})  # type: ignore[no-any-return]

    def logits(self, tokens: list[int]) -> NDArray[Any]:
        return self._run(tokens, None)[0][0].astype(np.float32)  # type: ignore[no-any-return]

    def clocks(self, prompt: list[int]) -> list[Clock]:
        after_prompt = self._run(prompt, None)

        def decode() -> None:
            logits, *caches = after_prompt
            for _ in range(_STEPS):
                logits, *caches = self._run([int(logits[0, -1].argmax())], caches)

        return [host_clock(partial(self._run, prompt, None)), host_clock(decode)]
