"""`Generator`: from prompts to text."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from caulk._errors import InputError, InputTypeError
from caulk._runtime.array.device import Device
from caulk._tokenizer import Tokenizer
from caulk.onnx._reading.sources import ModelSource
from caulk.onnx._session.session import InferenceSession
from caulk.onnx._text.conventions import Conventions, Messages
from caulk.onnx._text.decoder import Decoder
from caulk.onnx._text.sampling import Sampling
from caulk.onnx._text.tokens import TextStream

Prompt = str | Messages
DEFAULT_TOKENS = 256


@dataclass
class Completion:
    """What a model wrote after one prompt. The stop token is left out.

    `ending` is "stop" for a stop token, "tokens" for the limit that was given, and "context" for the model's.
    The rates are those of one text. The prompt's counts the time until the first token, compiling included.
    """

    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    ending: Literal["stop", "tokens", "context"] = "tokens"
    prompt_tokens_per_second: float = 0.0
    tokens_per_second: float = 0.0


class Generator:
    """Generates text with a decoder-only model: a file, its folder, or `hf:OWNER/REPO[/FILE]`.

    The tokenizer and the settings lie beside the model or one folder up. `session` runs it.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        device: Device | str | None = None,
        *,
        precision: str | None = None,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise InputTypeError(
                f"a model is given as a path or as hf:OWNER/REPO, not as {type(model).__name__}"
            )
        source = ModelSource(os.fspath(model))
        self.session = InferenceSession(source.model_path(), device=device, precision=precision)
        self._conventions = conventions = Conventions(source)
        self._decoder = Decoder(self.session, conventions.context, conventions.cache_sizes)
        self._tokenizer = Tokenizer.from_file(source.tokenizer_path())
        self._stops = conventions.stop_tokens(self._tokenizer)

    @property
    def trace_count(self) -> int:
        """How often the model has been traced."""
        return self.session.trace_count

    def stream(
        self,
        prompt: Prompt,
        tokens: int = DEFAULT_TOKENS,
        temperature: float = 0.0,
        *,
        top_p: float = 1.0,
        seed: int | None = None,
        raw: bool = False,
    ) -> Iterator[str]:
        """The text of at most so many `tokens`, in pieces as it is made.

        A prompt is a user's message, or a list of messages with `role` and `content`. Unless `raw`, it goes
        through the model's chat template if there is one. A temperature of 0 takes the likeliest token. Above
        that, tokens are drawn from the likeliest that make up `top_p`, repeatably if there is a `seed`.
        """
        pieces = self._start([prompt], [Completion()], tokens, Sampling(temperature, top_p, seed), raw)
        return (piece for _, piece in pieces)

    def generate(
        self,
        prompts: Sequence[Prompt],
        tokens: int = DEFAULT_TOKENS,
        temperature: float = 0.0,
        *,
        top_p: float = 1.0,
        seed: int | None = None,
        raw: bool = False,
    ) -> list[Completion]:
        """A completion for each prompt, made in one batch. The arguments are those of `stream`."""
        if isinstance(prompts, str) or any(isinstance(each, Mapping) for each in prompts):
            raise InputTypeError("generate takes a list of prompts; put a single one in a list")
        completions = [Completion() for _ in prompts]
        for _ in self._start(prompts, completions, tokens, Sampling(temperature, top_p, seed), raw):
            pass
        return completions

    def _start(
        self,
        prompts: Sequence[Prompt],
        completions: list[Completion],
        tokens: int,
        sampling: Sampling,
        raw: bool,
    ) -> Iterator[tuple[int, str]]:
        """Checks everything at once, and then fills the completions as its pieces are taken."""
        sampling.check()
        if not isinstance(tokens, int) or tokens < 0:
            raise InputError(f"the number of tokens must be a whole number from 0, not {tokens!r}")
        encoded = [self._encoded(each, raw) for each in prompts]
        batches: dict[int, list[int]] = {}
        for at, each in enumerate(encoded):
            self._decoder.check(each)
            has_room = self._decoder.context is None or len(each) + tokens <= self._decoder.context
            batches.setdefault(0 if self._decoder.takes_padding and has_room else len(each), []).append(at)
        return (
            (batch[row], piece)
            for batch in batches.values()
            for row, piece in self._run(
                [encoded[at] for at in batch], [completions[at] for at in batch], tokens, sampling
            )
        )

    def _encoded(self, prompt: Prompt, raw: bool) -> list[int]:
        if isinstance(prompt, str) and (raw or self._conventions.chat_template is None):
            if not prompt and (start := self._conventions.special_token("bos_token")):
                return self._tokenizer.encode(start, adds_special_tokens=False)
            return self._tokenizer.encode(prompt)
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if (
            raw
            or not isinstance(messages, Sequence)
            or not all(isinstance(each, Mapping) for each in messages)
        ):
            raise InputTypeError(
                "a prompt is text or, unless it is raw, a list of messages with role and content"
            )
        return self._tokenizer.encode(self._conventions.as_chat(messages), adds_special_tokens=False)

    def _run(
        self, prompts: list[list[int]], completions: list[Completion], count: int, sampling: Sampling
    ) -> Iterator[tuple[int, str]]:
        going = {row: TextStream(self._tokenizer, prompt) for row, prompt in enumerate(prompts)}
        started, steps, seconds = time.perf_counter(), 0, 0.0
        for block in self._decoder.tokens(prompts, count, sampling):
            spent = time.perf_counter() - started
            seconds, steps = seconds + spent * bool(steps), steps + block.shape[1]
            for row, stream in list(going.items()):
                completion = completions[row]
                completion.prompt_tokens_per_second = (
                    completion.prompt_tokens_per_second or len(prompts[row]) / spent
                )
                completion.tokens_per_second = (steps - 1) / seconds if seconds else 1 / spent
                for token in block[row].tolist():
                    if token in self._stops:
                        completion.ending = "stop"
                        break
                    completion.token_ids.append(token)
                    yield from _added(row, completion, stream.add(token))
                if completion.ending == "stop":
                    yield from _added(row, completion, going.pop(row).finish())
            if not going:
                return
            started = time.perf_counter()
        for row, stream in going.items():
            completions[row].ending = "tokens" if steps == count else "context"
            yield from _added(row, completions[row], stream.finish())


def _added(row: int, completion: Completion, piece: str) -> Iterator[tuple[int, str]]:
    if piece:
        completion.text += piece
        yield row, piece
