"""Between text and a model's tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError
from caulk._system.printable import listed
from caulk._tokenizer import Tokenizer
from caulk.onnx._reading.model import NodeArg

_TEXT_INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_CONTEXT_TOKENS = 4  # before a token, which can change how it is spelt
_BROKEN = "\N{REPLACEMENT CHARACTER}"
_LONGEST_HELD = 8  # tokens that may be waiting to make up one character


class TextStream:
    """Decodes tokens one by one, holding back any that end inside a character."""

    def __init__(self, tokenizer: Tokenizer, earlier: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._shown, self._held = list(earlier[-_CONTEXT_TOKENS:]), list[int]()
        while _BROKEN in tokenizer.decode(self._shown):  # half a character would garble the bytes after it
            del self._shown[0]

    def add(self, token: int) -> str:
        self._held.append(token)
        is_partial = self._tokenizer.decode(self._shown + self._held).endswith(_BROKEN)
        return "" if is_partial and len(self._held) < _LONGEST_HELD else self.finish()

    def finish(self) -> str:
        before, after = (self._tokenizer.decode(each) for each in (self._shown, self._shown + self._held))
        piece = after[len(before) :] if after.startswith(before) else self._tokenizer.decode(self._held)
        self._shown, self._held = self._held if piece else self._shown + self._held, []
        return piece


def text_feeds(
    tokenizer_path: Path, texts: Sequence[str], inputs: Sequence[NodeArg]
) -> tuple[dict[str, NDArray[Any]], list[int]]:
    """The inputs that text can fill, padded to the longest text, and the positions of texts that were cut."""
    if not any(each.name == "input_ids" for each in inputs):
        names = listed(each.name for each in inputs)
        raise InputError(f"--text needs a model with an input_ids input; this one has {names}")
    tokenizer = Tokenizer.from_file(tokenizer_path, truncates=True)
    unlimited = Tokenizer.from_file(tokenizer_path)
    encodings = [tokenizer.encoding(text) for text in texts]
    width = max(len(each.ids) for each in encodings)
    feeds = {}
    for declared in inputs:
        if declared.name == "position_ids":
            feeds[declared.name] = np.tile(np.arange(width, dtype=declared._dtype), (len(texts), 1))
        elif declared.name in _TEXT_INPUTS:
            fixed = declared.shape[-1] if declared.shape and isinstance(declared.shape[-1], int) else 0
            padding = tokenizer.padding * (declared.name == "input_ids")
            feeds[declared.name] = np.full((len(texts), max(width, fixed)), padding, declared._dtype)
            for row, encoding in zip(feeds[declared.name], encodings, strict=True):
                row[: len(encoding.ids)] = getattr(encoding, _TEXT_INPUTS[declared.name])
    cut = [at for at, text in enumerate(texts) if len(unlimited.encode(text)) > len(encodings[at].ids)]
    return feeds, cut
