"""Turns text into tokens and back: by character, or through a tokenizer.json."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError
from caulk._tokenizer import Tokenizer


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


class Subwords:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.description, self.size = {"tokenizer": tokenizer.settings}, tokenizer.token_count()
        self._tokenizer, self.decode = tokenizer, tokenizer.decode
        if not self.size:
            raise InputError("the tokenizer has no tokens")

    def encode(self, text: str) -> NDArray[Any]:
        return np.asarray(self._tokenizer.encode(text, adds_special_tokens=False), np.int32)

    encode_prompt = encode


Vocabulary = Characters | Subwords


def described(description: dict[str, Any]) -> Vocabulary:
    if "characters" in description:
        return Characters(description["characters"])
    return Subwords(Tokenizer(description["tokenizer"]))
