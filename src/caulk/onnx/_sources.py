"""Finds a model and its tokenizer, on disk or on the Hugging Face hub, and turns text into inputs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError, UnsupportedError
from caulk.onnx._model import NodeArg
from caulk.onnx._stored_tensors import external_files, is_below

_HUB_PREFIX = "hf:"
_USUAL_FILES = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_TEXT_INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


@dataclass(frozen=True)
class ModelSource:
    """A path, or `hf:OWNER/REPO[/FILE]`."""

    name: str

    def model_path(self) -> Path:
        if not self.name.startswith(_HUB_PREFIX):
            return Path(self.name)
        file = self._hub_parts()[1]
        candidates = [file] if file else _USUAL_FILES
        path = self._download(candidates, f"Name the file: {self.name}/PATH.onnx.")
        found = next(each for each in map(PurePosixPath, candidates) if path.match(str(each)) or file)
        for location in sorted(filter(is_below, external_files(path))):
            self._download([str(found.parent / location)], "The model keeps its weights there.")
        return path

    def tokenizer_path(self) -> Path:
        """It lies beside the model, or one folder up."""
        hint = "Without it, give the inputs with --input."
        if self.name.startswith(_HUB_PREFIX):
            parents = PurePosixPath(self._hub_parts()[1] or "model.onnx").parents
            return self._download([str(each / _TOKENIZER) for each in parents], hint)
        folders = Path(self.name).absolute().parents[:2]
        for folder in folders:
            if (folder / _TOKENIZER).is_file():
                return Path(folder, _TOKENIZER)
        raise InputError(f"there is no {_TOKENIZER} in {' or '.join(map(str, folders))}", hint=hint)

    def _hub_parts(self) -> tuple[str, str]:
        parts = self.name.removeprefix(_HUB_PREFIX).split("/")
        if len(parts) < 2 or not all(parts[:2]):
            raise InputError(
                f"{self.name!r} does not name a model", hint="Write hf:OWNER/REPO or hf:OWNER/REPO/FILE."
            )
        return "/".join(parts[:2]), "/".join(parts[2:])

    def _download(self, candidates: Sequence[str], hint: str) -> Path:
        try:
            from huggingface_hub import errors, hf_hub_download
        except ImportError:
            raise UnsupportedError(
                "downloading needs huggingface_hub, which Caulk's `onnx` extra installs"
            ) from None
        repository = self._hub_parts()[0]
        failure = f"{repository} has no {' or '.join(candidates)}"
        for file in candidates:
            try:
                return Path(hf_hub_download(repository, file))
            except errors.LocalEntryNotFoundError:
                failure, hint = (
                    f"{repository} cannot be downloaded",
                    "Check the name and the network, or give a local file.",
                )
            except errors.EntryNotFoundError:
                continue
            except Exception as error:  # the hub's client raises those of its HTTP library too
                raise InputError(
                    f"{repository} cannot be downloaded: {str(error).strip().splitlines()[0]}"
                ) from None
        raise InputError(failure, hint=hint)


def text_feeds(
    tokenizer_path: Path, texts: Sequence[str], inputs: Sequence[NodeArg]
) -> tuple[dict[str, NDArray[Any]], list[int]]:
    """The inputs that text can fill, padded to the longest text, and the positions of texts that were cut."""
    if not any(each.name == "input_ids" for each in inputs):
        names = ", ".join(each.name for each in inputs)
        raise InputError(f"--text needs a model with an input_ids input; this one has {names}")
    tokenizer, unlimited, padding = _load_tokenizers(tokenizer_path)
    encodings = [tokenizer.encode(_checked_text(text)) for text in texts]
    width = max(len(each.ids) for each in encodings)
    feeds = {}
    for declared in inputs:
        if declared.name == "position_ids":
            feeds[declared.name] = np.tile(np.arange(width, dtype=declared._dtype), (len(texts), 1))
        elif declared.name in _TEXT_INPUTS:
            fixed = declared.shape[-1] if declared.shape and isinstance(declared.shape[-1], int) else 0
            feeds[declared.name] = np.full(
                (len(texts), max(width, fixed)), padding * (declared.name == "input_ids"), declared._dtype
            )
            for row, encoding in zip(feeds[declared.name], encodings, strict=True):
                row[: len(encoding.ids)] = getattr(encoding, _TEXT_INPUTS[declared.name])
    cut = [at for at, text in enumerate(texts) if len(unlimited.encode(text).ids) > len(encodings[at].ids)]
    return feeds, cut


def _checked_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("a --text is not valid in the terminal's encoding; pass it as UTF-8") from None
    return text


def _load_tokenizers(path: Path) -> tuple[Any, Any, int]:
    """One that does not pad, one that does not cut either, and the padding token."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise UnsupportedError("--text needs tokenizers, which Caulk's `onnx` extra installs") from None
    try:
        settings = json.loads(path.read_bytes())
        changes = {"padding": None}, {"padding": None, "truncation": None}
        loaded = (Tokenizer.from_str(json.dumps(settings | change)) for change in changes)
        # From version 1 of the library on, only a compiled tokenizer encodes.
        limited, unlimited = (each.compile() if hasattr(each, "compile") else each for each in loaded)
        return limited, unlimited, (settings.get("padding") or {}).get("pad_id", 0)
    except Exception as error:  # the library raises plain Exception
        raise InputError(f"{path} is not a usable tokenizer: {error}") from None
