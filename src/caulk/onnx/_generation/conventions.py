"""What the files beside a model say about it: its context, its chat template and its stop tokens."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from caulk._errors import InputError, UnsupportedError
from caulk._runtime.printable import printable
from caulk.onnx._sources import ModelSource
from caulk.onnx._text import Tokenizer

Messages = Sequence[Mapping[str, Any]]
_CONTEXT_KEYS = (
    "context_length",
    "max_position_embeddings",
    "n_positions",
    "n_ctx",
    "max_seq_len",
    "seq_length",
)
_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


class Conventions:
    def __init__(self, source: ModelSource) -> None:
        self._source = source
        built = source.settings("genai_config.json").get("model", {})
        self._model = source.settings("config.json") | built | built.get("decoder", {})
        self._tokenizing = source.settings("tokenizer_config.json")
        self._generating = source.settings("generation_config.json")

    def _size(self, *keys: str) -> int | None:
        return next((size for key in keys if type(size := self._model.get(key)) is int and size > 0), None)

    @property
    def context(self) -> int | None:
        return self._size(*_CONTEXT_KEYS)

    @property
    def cache_sizes(self) -> dict[int, int | None]:
        """Of (text, head, position, depth), by axis."""
        heads, width = self._size("num_attention_heads", "n_head"), self._size("hidden_size", "n_embd")
        depth = self._size("head_size", "head_dim") or (width // heads if width and heads else None)
        return {1: self._size("num_key_value_heads") or heads, 3: depth}

    def special_token(self, name: str) -> str | None:
        token = self._tokenizing.get(name)
        return token.get("content") if isinstance(token, dict) else token

    def stop_tokens(self, tokenizer: Tokenizer) -> set[int]:
        given = (each.get("eos_token_id") for each in (self._model, self._generating))
        found = {token for each in given for token in (each if isinstance(each, list) else [each])}
        if name := self.special_token("eos_token"):
            found.add(tokenizer.token_of(name))
        return {token for token in found if isinstance(token, int)}

    @cached_property
    def chat_template(self) -> str | None:
        template = self._source.text("chat_template.jinja") or self._tokenizing.get("chat_template")
        if isinstance(template, list):
            return next((each["template"] for each in template if each.get("name") == "default"), None)
        return template or None

    def as_chat(self, messages: Messages) -> str:
        """The text up to the model's answer. A template comes with the model, so it runs in a sandbox."""
        if self.chat_template is None:
            raise InputError("this model has no chat template, so its prompt must be plain text")
        try:
            from jinja2.sandbox import ImmutableSandboxedEnvironment
        except ImportError:
            raise UnsupportedError(
                "a chat template needs jinja2, which Caulk's `onnx` extra installs"
            ) from None
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
        tokens = {name: token for name in _SPECIAL_TOKENS if (token := self.special_token(name))}
        try:
            return jinja.from_string(self.chat_template).render(
                messages=messages, add_generation_prompt=True, **tokens
            )
        except Exception as error:  # a template can raise anything that Python's operators do
            raise InputError(
                f"the model's chat template failed: {printable(str(error))}", hint="A raw prompt skips it."
            ) from None


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
