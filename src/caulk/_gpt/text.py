"""Reads a training text as people save it, a piece at a time."""

import codecs
import hashlib
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError
from caulk._gpt.vocabulary import Characters, Vocabulary
from caulk._system.files import explaining

_PIECE = 1 << 18  # characters
_MARKS = {  # UTF-32's come first, because one of them begins with one of UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ENCODING_HINT = "Name its encoding with --encoding, for example cp1252, shift_jis, gb18030 or utf-16-le."


class Text(NamedTuple):
    vocabulary: Vocabulary
    tokens: NDArray[Any]
    digest: str  # of the characters, so the same however they were saved

    def split(self, context: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The tokens to train on, and the last tenth, which is held out."""
        held_out = len(self.tokens) // 10
        if held_out <= context:
            raise InputError(
                f"the text is too short: it has {len(self.tokens):,} tokens, and a context of {context:,} "
                f"needs at least {10 * (context + 1):,}, because the last tenth is held out",
                hint="Use a longer text or a smaller --context.",
            )
        return self.tokens[:-held_out], self.tokens[-held_out:]


def read_text(path: Path, encoding: str | None = None, vocabulary: Vocabulary | None = None) -> Text:
    """Without a vocabulary, the text's own characters are it."""
    with explaining(f"{path} cannot be read"), ExitStack() as files:
        file: IO[bytes] = files.enter_context(path.open("rb"))
        if not file.seekable():  # a pipe, and the text is read twice
            source, file = file, files.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, file)
        return _tokenised(_Decoder(path, file, encoding), vocabulary)


class _Decoder:
    """The text in pieces that end between lines where they can, with every line ending as \\n."""

    def __init__(self, path: Path, file: IO[bytes], encoding: str | None) -> None:
        self.path, self._file = path, file
        file.seek(0)
        start = file.read(4)
        marked = (name for mark, name in _MARKS.items() if start.startswith(mark))
        self._encoding = encoding or next(marked, "utf-8")

    def __iter__(self) -> Iterator[str]:
        self._file.seek(0)
        try:
            reader = io.TextIOWrapper(self._file, self._encoding)
        except LookupError:
            raise InputError(f"there is no text encoding {self._encoding!r}", hint=_ENCODING_HINT) from None
        try:
            piece = reader.read(1).removeprefix("\ufeff") + reader.read(_PIECE)
            while piece:
                piece += reader.readline(_PIECE)
                if "\0" in piece:
                    raise UnicodeError("it holds NUL characters")
                yield piece
                piece = reader.read(_PIECE)
        except UnicodeError as error:
            reason = (
                f"it holds the byte {error.object[error.start]:#04x}"
                if isinstance(error, UnicodeDecodeError)
                else error
            )
            raise InputError(
                f"{self.path} is not {self._encoding} text: {reason}", hint=_ENCODING_HINT
            ) from None
        finally:
            if not self._file.closed:
                reader.detach()


def _tokenised(pieces: _Decoder, vocabulary: Vocabulary | None) -> Text:
    vocabulary = vocabulary or Characters.found_in(pieces)
    dtype, digest = np.min_scalar_type(max(vocabulary.size - 1, 0)), hashlib.sha256()
    tokens, is_blank = bytearray(), True  # which grows in place, where joining arrays would hold two copies
    for piece in pieces:
        digest.update(piece.encode("utf-8", "surrogatepass"))
        tokens += vocabulary.encode(piece).astype(dtype).tobytes()
        is_blank = is_blank and piece.isspace()
    if is_blank:
        raise InputError(f"{pieces.path} is empty")
    return Text(vocabulary, np.frombuffer(tokens, dtype), digest.hexdigest())
