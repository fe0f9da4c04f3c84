"""A checkpoint: one safetensors file with all that resuming or sampling needs.

Its checksum has a word for each part of the state and, from format version 2, one more for the rest of the
metadata. So changing a file's version breaks the checksum too.
"""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from caulk._errors import InputError
from caulk._gpt.model import Size, weight_shapes
from caulk._gpt.optimiser import Recipe, State
from caulk._gpt.trainer import by_name
from caulk._gpt.vocabulary import described
from caulk._system.files import discard_unfinished, write_file

FILE_NAME = "checkpoint.safetensors"
_FORMAT, _VERSIONS = "caulk-gpt", ("1", "2")
_CHECKSUM = "crc32"


@dataclass(frozen=True)
class Checkpoint:
    """The recipe's seed and the step are all of the random state."""

    size: Size
    recipe: Recipe
    vocabulary: dict[str, Any]  # its description
    vocabulary_size: int
    text_digest: str
    step: int
    state: State  # of NumPy arrays
    # The sum and the count of the steps since the last regular report.
    recent_loss: tuple[float, int] = (0.0, 0)


def _checksum(state: State, metadata: Mapping[str, str]) -> str:
    covered = list(state)
    if metadata["format_version"] != "1":
        covered.append(json.dumps(sorted(item for item in metadata.items() if item[0] != _CHECKSUM)).encode())
    return " ".join(f"{zlib.crc32(each):08x}" for each in covered)


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    shapes = weight_shapes(checkpoint.size, checkpoint.vocabulary_size)
    tensors = {
        f"{part}.{name}": values
        for part, flat in checkpoint.state._asdict().items()
        for name, values in by_name(flat, shapes).items()
    }
    metadata = {
        "format": _FORMAT,
        "format_version": _VERSIONS[-1],
        "size": json.dumps(asdict(checkpoint.size)),
        "recipe": json.dumps(asdict(checkpoint.recipe)),
        "vocabulary": json.dumps(checkpoint.vocabulary),
        "text_sha256": checkpoint.text_digest,
        "step": str(checkpoint.step),
        "recent_loss": json.dumps(checkpoint.recent_loss),
    }
    metadata[_CHECKSUM] = _checksum(checkpoint.state, metadata)
    discard_unfinished(folder / FILE_NAME)
    write_file(folder / FILE_NAME, save(tensors, metadata))


def has_checkpoint(folder: Path) -> bool:
    """A link that leads nowhere counts, since it may be to a disk that is not mounted."""
    return os.path.lexists(folder / FILE_NAME)


def load_checkpoint(folder: Path) -> Checkpoint:
    path = folder / FILE_NAME
    if not has_checkpoint(folder):
        raise InputError(
            f"there is no {FILE_NAME} in {folder}", hint="`caulk gpt train --out DIR` writes one."
        )
    try:
        with safe_open(path, "numpy") as file:
            return _read(path, file)
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or unreadable: {error}", hint="It was left as it is.") from None


def _read(path: Path, file: Any) -> Checkpoint:
    metadata = file.metadata() or {}
    if metadata.get("format") != _FORMAT:
        raise InputError(f"{path} was not written by `caulk gpt train`")
    if (version := metadata["format_version"]) not in _VERSIONS:
        raise InputError(
            f"{path} has format version {version}; this Caulk reads versions up to {_VERSIONS[-1]}",
            hint="Upgrade Caulk.",
        )
    size, vocabulary_size = _settings(Size, metadata["size"]), len(file.get_tensor("weights.tokens"))
    if min(asdict(size).values()) < 1 or size.width % size.heads or size.layers > len(file.keys()):
        raise ValueError(f"its tensors cannot be those of a model of {size}")
    state = State(*(_joined(file, part, weight_shapes(size, vocabulary_size)) for part in State._fields))
    if _checksum(state, metadata) != metadata[_CHECKSUM]:
        raise ValueError("its contents do not match their checksum")
    recipe, vocabulary = _settings(Recipe, metadata["recipe"]), json.loads(metadata["vocabulary"])
    step, (total, count) = int(metadata["step"]), json.loads(metadata["recent_loss"])
    # Version 1's checksum vouches for none of these.
    if min(step, count) < 0 or min(recipe.batch, recipe.decay_steps) < 1 or not 0 <= recipe.dropout < 1:
        raise ValueError("its step or its options are out of range")
    if described(vocabulary).size != vocabulary_size:
        raise ValueError("its vocabulary does not match its weights")
    digest, recent_loss = metadata["text_sha256"], (float(total), int(count))
    return Checkpoint(size, recipe, vocabulary, vocabulary_size, digest, step, state, recent_loss)


def _settings(kind: Any, text: str) -> Any:
    """A `Size` or a `Recipe`, with every field present and of its default's type."""
    given, defaults = dict(json.loads(text)), asdict(kind())
    for name, default in defaults.items():
        is_typed = isinstance(given[name], int | float if isinstance(default, float) else type(default))
        if not is_typed or (not isinstance(default, str) and given[name] < 0):
            raise ValueError(f"its {name} is {given[name]!r}")
    return kind(**given)


def _joined(file: Any, part: str, shapes: Mapping[str, tuple[int, ...]]) -> Any:
    """The checksum covers a tensor's bytes, which another type or shape would give another meaning."""
    pieces = []
    for name, shape in shapes.items():
        stored = file.get_slice(f"{part}.{name}")
        if (stored.get_dtype(), tuple(stored.get_shape())) != ("F32", shape):
            raise ValueError(f"its tensor {part}.{name} is not float32{list(shape)}")
        pieces.append(file.get_tensor(f"{part}.{name}").ravel())
    return np.concatenate(pieces)
