"""A checkpoint: one safetensors file with all that resuming or sampling needs."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from caulk._errors import InputError
from caulk._gpt.files import replace_file
from caulk._gpt.model import Size, weight_shapes
from caulk._gpt.optimiser import Recipe, State
from caulk._gpt.trainer import by_name

FILE_NAME = "checkpoint.safetensors"
_FORMAT, _VERSION = "caulk-gpt", 1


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
    recent_loss: tuple[float, int] = (
        0.0,
        0,
    )  # the sum and the count of the steps since the last regular report


def _checksum(state: State) -> str:
    return " ".join(f"{zlib.crc32(each):08x}" for each in state)


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    shapes = weight_shapes(checkpoint.size, checkpoint.vocabulary_size)
    tensors = {
        f"{part}.{name}": values
        for part, flat in checkpoint.state._asdict().items()
        for name, values in by_name(flat, shapes).items()
    }
    metadata = {
        "format": _FORMAT,
        "format_version": str(_VERSION),
        "size": json.dumps(asdict(checkpoint.size)),
        "recipe": json.dumps(asdict(checkpoint.recipe)),
        "vocabulary": json.dumps(checkpoint.vocabulary),
        "text_sha256": checkpoint.text_digest,
        "step": str(checkpoint.step),
        "recent_loss": json.dumps(checkpoint.recent_loss),
        "crc32": _checksum(checkpoint.state),
    }
    replace_file(folder / FILE_NAME, save(tensors, metadata))


def load_checkpoint(folder: Path) -> Checkpoint:
    path = folder / FILE_NAME
    if not path.exists():
        raise InputError(
            f"there is no {FILE_NAME} in {folder}", hint="`caulk gpt train --out DIR` writes one."
        )
    try:
        with safe_open(path, "numpy") as file:
            return _read(path, file)
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or unreadable: {error}", hint="It was left as it is.") from None


def _read(path: Path, file: Any) -> Checkpoint:
    metadata = file.metadata() or {}
    if metadata.get("format") != _FORMAT:
        raise InputError(f"{path} was not written by `caulk gpt train`")
    if metadata["format_version"] != str(_VERSION):
        raise InputError(
            f"{path} has format version {metadata['format_version']}; this Caulk reads version {_VERSION}",
            hint="Upgrade Caulk.",
        )
    size, vocabulary_size = Size(**json.loads(metadata["size"])), len(file.get_tensor("weights.tokens"))
    shapes = weight_shapes(size, vocabulary_size)

    def joined(part: str) -> Any:
        return np.concatenate(
            [file.get_tensor(f"{part}.{name}").reshape(shape).ravel() for name, shape in shapes.items()]
        )

    state = State(*map(joined, State._fields))
    if _checksum(state) != metadata["crc32"]:
        raise ValueError("its numbers do not match their checksum")
    recipe, vocabulary = Recipe(**json.loads(metadata["recipe"])), json.loads(metadata["vocabulary"])
    step, (total, count) = int(metadata["step"]), json.loads(metadata["recent_loss"])
    return Checkpoint(
        size, recipe, vocabulary, vocabulary_size, metadata["text_sha256"], step, state, (total, count)
    )
