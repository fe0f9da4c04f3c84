"""What the files beside a model say about it: its context, its chat template and its stop tokens."""

import json
import reprlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from caulk._errors import InputError, UnsupportedError
from caulk._system.printable import printable
from caulk._tokenizer import Tokenizer
from caulk.onnx._reading.sources import ModelSource

Messages = Sequence[Mapping[str, Any]]
_CONTEXT_KEYS = (
    "context_length",
    "max_position_embeddings",
    "n_positions",
    "n_ctx",
    "max_seq_len",
    "seq_length",
)
_KINDS: dict[type, str] = {int: "an integer", str: "text", list: "a list", dict: "an object"}
_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


class Conventions:
    def __init__(self, source: ModelSource) -> None:
        self._source = source
        built = _entry(source.settings("genai_config.json"), "model", dict) or {}
        self._model = source.settings("config.json") | built | (_entry(built, "decoder", dict) or {})
        self._tokenizing = source.settings("tokenizer_config.json")
        self._generating = source.settings("generation_config.json")

    def _size(self, *keys: str) -> int | None:
        sizes = (_entry(self._model, key, int, list) for key in keys)  # a list has one for each layer
        return next((size for size in sizes if type(size) is int and size > 0), None)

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
        token = _entry(self._tokenizing, name, str, dict)
        return _entry(token, "content", str) if isinstance(token, dict) else token  # type: ignore[no-any-return]

    def stop_tokens(self, tokenizer: Tokenizer) -> set[int]:
        given = (_entry(each, "eos_token_id", int, list) for each in (self._model, self._generating))
        found = [token for each in given for token in (each if isinstance(each, list) else [each])]
        if name := self.special_token("eos_token"):
            found.append(tokenizer.token_of(name))
        return {_of_kind(token, "eos_token_id", int) for token in found if token is not None}

    @cached_property
    def chat_template(self) -> str | None:
        template = self._source.text("chat_template.jinja") or _entry(
            self._tokenizing, "chat_template", str, list
        )
        if isinstance(template, list):
            named = (_of_kind(each, "chat_template", dict) for each in template)
            return next(
                (_entry(each, "template", str) for each in named if each.get("name") == "default"), None
            )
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


def _entry(settings: Mapping[str, Any], key: str, *kinds: type) -> Any:
    return None if settings.get(key) is None else _of_kind(settings[key], key, *kinds)


def _of_kind(value: Any, key: str, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        wanted = " or ".join(_KINDS[each] for each in kinds)
        raise InputError(f"{key!r} in the model's settings must be {wanted}, not {reprlib.repr(value)}")
    return value


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
