"""Between text and tokens, through a tokenizer.json."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from caulk._errors import InputError, UnsupportedError


class Tokenizer:
    """It never pads, and cuts a text to its limit only if it `truncates`."""

    def __init__(self, settings: Any, origin: str = "this", *, truncates: bool = False) -> None:
        try:
            import tokenizers
        except ImportError:
            raise UnsupportedError("text needs tokenizers, from Caulk's `onnx` or `gpt` extra") from None
        self.settings = settings
        try:
            self.padding: int = (settings.get("padding") or {}).get("pad_id", 0)
            changes = {"padding": None} | ({} if truncates else {"truncation": None})
            loaded = tokenizers.Tokenizer.from_str(json.dumps(settings | changes))
            # From version 1 of the library on, only a compiled tokenizer encodes.
            self._loaded = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # the library raises plain Exception
            raise InputError(f"{origin} is not a usable tokenizer.json: {error}") from None

    @classmethod
    def from_file(cls, path: Path, *, truncates: bool = False) -> Self:
        try:
            return cls(json.loads(path.read_bytes()), str(path), truncates=truncates)
        except (OSError, ValueError, RecursionError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{path} is not a usable tokenizer.json: {reason}") from None

    def encoding(self, text: str, *, adds_special_tokens: bool = True) -> Any:
        try:
            text.encode()
            return self._loaded.encode(text, add_special_tokens=adds_special_tokens)
        except UnicodeEncodeError:
            raise InputError("a text is not valid in the terminal's encoding; pass it as UTF-8") from None
        except Exception as error:
            raise InputError(f"the tokenizer cannot encode this text: {error}") from None

    def encode(self, text: str, *, adds_special_tokens: bool = True) -> list[int]:
        return list(self.encoding(text, adds_special_tokens=adds_special_tokens).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._loaded.decode(list(tokens)))

    def token_of(self, spelling: str) -> int | None:
        return self._loaded.token_to_id(spelling)  # type: ignore[no-any-return]

    def token_count(self) -> int:
        return int(max(self._loaded.get_vocab().values(), default=-1) + 1)
