"""Finds a model and the files that come with it, on disk or on the Hugging Face hub."""

import io
import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from caulk._errors import InputError, UnsupportedError
from caulk._system.printable import listed, printable
from caulk.onnx._reading.stored_tensors import external_files, is_below

_HUB_PREFIX = "hf:"
_USUAL_FILES = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"


class _AbsentError(InputError):
    """The model comes with no such file."""


class _UnreachableError(InputError):
    """A file is not at hand, and the hub did not say whether it has it."""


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
        try:
            path.stat()
        except OSError as error:
            raise InputError(
                f"cannot read the model {path}: {error.strerror}", hint="A model on the hub is hf:OWNER/REPO."
            ) from None
        if not path.is_dir():
            return path
        usual = [path / each for each in _USUAL_FILES if (path / each).is_file()]
        others = sorted(path.glob("*.onnx"))
        if not usual and len(others) != 1:
            hint = f"Name one of {listed(each.name for each in others)}." if others else ""
            raise InputError(f"the folder {path} has no model.onnx", hint=hint)
        return (usual or others)[0]

    def tokenizer_path(self) -> Path:
        return self._companion(_TOKENIZER)

    def text(self, name: str) -> str | None:
        """That of a file which the model may or may not come with."""
        content = self._content(name)
        try:
            return None if content is None else io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
        except UnicodeError as error:
            raise InputError(f"the model's {name} is not UTF-8 text: {error}") from None

    def settings(self, name: str) -> dict[str, Any]:
        """The same for a JSON object, which is empty if there is no file."""
        content = self._content(name)
        try:
            found = {} if content is None else json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the model's {name} is not valid JSON: {error}") from None
        if not isinstance(found, dict):
            raise InputError(f"the model's {name} does not hold a JSON object")
        return found

    def _content(self, name: str) -> bytes | None:
        try:
            return self._companion(name).read_bytes()
        except _AbsentError:
            pass
        except _UnreachableError as error:
            warnings.warn(f"{error.message}; going on as if the model had no {name}", stacklevel=1)
        except OSError as error:
            raise InputError(f"cannot read {error.filename or name}: {error.strerror}") from None
        return None

    def _companion(self, name: str) -> Path:
        """It lies beside the model, or one folder up."""
        if self.name.startswith(_HUB_PREFIX):
            parents = PurePosixPath(self._hub_parts()[1] or "model.onnx").parents
            return self._download([str(each / name) for each in parents], "")
        folders = self._local_model().absolute().parents[:2]
        if (folders[0] / _TOKENIZER).is_file():  # then the folder above is another model's, if any's
            folders = folders[:1]
        for folder in folders:
            if os.path.lexists(folder / name):  # a broken link is reported, not passed over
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
            from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
        except ImportError:
            raise UnsupportedError(
                "downloading needs huggingface_hub, which Caulk's `onnx` extra installs"
            ) from None
        repository = self._hub_parts()[0]
        unreachable = None
        for file in candidates:
            try:
                return Path(hf_hub_download(repository, file))
            except errors.LocalEntryNotFoundError as error:  # a later candidate may be in the cache
                if try_to_load_from_cache(repository, file) is None:  # which also remembers what is absent
                    unreachable = unreachable or _failure(repository, file, error.__cause__ or error)
            except errors.EntryNotFoundError:
                continue
            except Exception as error:  # the hub's client raises those of its HTTP library too
                raise InputError(_failure(repository, file, error)) from None
        if unreachable:
            raise _UnreachableError(unreachable, hint="Try again, or give a local file.")
        raise _AbsentError(printable(f"{repository} has no {' or '.join(candidates)}"), hint=hint)


def _failure(repository: str, file: str, cause: BaseException) -> str:
    """The client's own words run over several lines, and the reason is seldom on the first."""
    reason = " ".join(str(cause).split()) or type(cause).__name__
    return printable(f"{file} of {repository} cannot be downloaded: {reason}")
