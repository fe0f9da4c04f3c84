"""Turns text into tokens and back: by character, or through a tokenizer.json."""

import json
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError, UnsupportedError


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


class Characters:
    def __init__(self, characters: str) -> None:
        self.description = {"characters": characters}
        self.size = len(characters)
        self._characters = characters
        self._tokens = np.full(sys.maxunicode + 1, -1, np.int32)
        self._tokens[_code_points(characters)] = np.arange(self.size)

    @staticmethod
    def found_in(pieces: Iterable[str]) -> "Characters":
        is_used = np.zeros(sys.maxunicode + 1, bool)
        for piece in pieces:
            is_used[_code_points(piece)] = True
        return Characters("".join(map(chr, np.flatnonzero(is_used))))

    def encode(self, text: str) -> NDArray[Any]:
        """A character that is unknown gives -1."""
        return self._tokens[_code_points(text)]

    def encode_prompt(self, text: str) -> NDArray[Any]:
        """An accent may be typed in either of Unicode's two ways."""
        for form in (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)):
            if (tokens := self.encode(form)).min(initial=0) >= 0:
                return tokens
        unknown = ", ".join(repr(each) for each in dict.fromkeys(text) if each not in self._characters)
        raise InputError(f"the prompt has characters that are not in the training text: {unknown}")

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self._characters[token] for token in tokens)


class Tokenizer:
    def __init__(self, settings: Any) -> None:
        try:
            import tokenizers
        except ImportError:
            raise UnsupportedError("a tokenizer.json needs tokenizers, from Caulk's `gpt` extra") from None
        self.description = {"tokenizer": settings}
        try:
            loaded = tokenizers.Tokenizer.from_str(
                json.dumps(settings | {"padding": None, "truncation": None})
            )
            # From version 1 of the library on, only a compiled tokenizer encodes.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
            self.size: int = max(self._tokenizer.get_vocab().values()) + 1
        except Exception as error:  # the library raises plain Exception
            raise InputError(f"this is not a usable tokenizer.json: {error}") from None

    @staticmethod
    def from_file(path: Path) -> "Tokenizer":
        try:
            return Tokenizer(json.loads(path.read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None

    def encode(self, text: str) -> NDArray[Any]:
        try:
            return np.asarray(self._tokenizer.encode(text, add_special_tokens=False).ids, np.int32)
        except Exception as error:
            raise InputError(f"the tokenizer cannot encode this text: {error}") from None

    encode_prompt = encode

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))


Vocabulary = Characters | Tokenizer


def described(description: dict[str, Any]) -> Vocabulary:
    if "characters" in description:
        return Characters(description["characters"])
    return Tokenizer(description["tokenizer"])
