"""Finds a model and the files that come with it, on disk or on the Hugging Face hub."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from caulk._errors import InputError, UnsupportedError
from caulk.onnx._stored_tensors import external_files, is_below

_HUB_PREFIX = "hf:"
_USUAL_FILES = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"


class _AbsentError(InputError):
    """The hub has no such file, or it is not at hand and the hub is out of reach."""


@dataclass(frozen=True)
class ModelSource:
    """A file, a folder, or `hf:OWNER/REPO[/FILE]`."""

    name: str

    def model_path(self) -> Path:
        if not self.name.startswith(_HUB_PREFIX):
            return self._local_model()
        file = self._hub_parts()[1]
        candidates = [file] if file else _USUAL_FILES
        path = self._download(candidates, f"Name the file: {self.name}/PATH.onnx.")
        found = next(each for each in map(PurePosixPath, candidates) if path.match(str(each)) or file)
        for location in sorted(filter(is_below, external_files(path))):
            self._download([str(found.parent / location)], "The model keeps its weights there.")
        return path

    def _local_model(self) -> Path:
        path = Path(self.name)
        if not os.path.exists(path):
            raise InputError(
                f"cannot read the model {path}: No such file or directory",
                hint="A model on the hub is hf:OWNER/REPO.",
            )
        if not path.is_dir():
            return path
        usual, others = (
            [path / each for each in _USUAL_FILES if (path / each).is_file()],
            sorted(path.glob("*.onnx")),
        )
        if not usual and len(others) != 1:
            hint = f"Name one of {', '.join(each.name for each in others)}." if others else ""
            raise InputError(f"the folder {path} has no model.onnx", hint=hint)
        return (usual or others)[0]

    def tokenizer_path(self) -> Path:
        return self._companion(_TOKENIZER)

    def text(self, name: str) -> str | None:
        """That of a file which the model may or may not come with."""
        with suppress(_AbsentError):
            path = self._companion(name)
            try:
                return path.read_text("utf-8-sig")
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
        return None

    def settings(self, name: str) -> dict[str, Any]:
        """The same for a JSON object, which is empty if there is no file."""
        text = self.text(name)
        try:
            found = {} if text is None else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the model's {name} is not valid JSON: {error}") from None
        if not isinstance(found, dict):
            raise InputError(f"the model's {name} does not hold a JSON object")
        return found

    def _companion(self, name: str) -> Path:
        """It lies beside the model, or one folder up."""
        if self.name.startswith(_HUB_PREFIX):
            parents = PurePosixPath(self._hub_parts()[1] or "model.onnx").parents
            return self._download([str(each / name) for each in parents], "")
        folders = self._local_model().absolute().parents[:2]
        if (folders[0] / _TOKENIZER).is_file():  # then the folder above is another model's, if any's
            folders = folders[:1]
        for folder in folders:
            if (folder / name).is_file():
                return Path(folder, name)
        raise _AbsentError(f"there is no {name} in {' or '.join(map(str, folders))}")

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
        raise _AbsentError(failure, hint=hint)
