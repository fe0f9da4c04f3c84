"""Reads `.npy` files, and writes `.npz` archives."""

import io
import os
import zipfile
from collections.abc import Container, Iterable, Mapping
from itertools import chain, count
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError
from caulk._system.files import writing
from caulk._system.printable import printable

_SUFFIX = ".npy"
_LONGEST_KEY = 4096  # characters, which once quoted still fit a member's name


def read_npy(file: str) -> NDArray[Any]:
    try:
        with open(os.path.expanduser(file), "rb") as stream:
            whole = stream if stream.seekable() else io.BytesIO(stream.read())
            array = np.lib.format.read_array(whole, allow_pickle=False)
            if whole.read(1):
                raise ValueError("it holds more than its header says")
            return array
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}") from None
    except Exception as error:  # the header is parsed as Python, which can fail in any way
        raise InputError(
            f"{file} is not a whole .npy file of numbers ({printable(str(error))})",
            hint="numpy.save writes one.",
        ) from None


def write_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> dict[str, str]:
    """Gives each array's key. Not `numpy.savez`, which changes the file's name and reserves some keys."""
    keys = _keys(arrays)
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            with archive.open(keys[name] + _SUFFIX, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, _storable(value))
    return keys


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    """The format cannot name bfloat16 or a narrower type. These hold every value of one."""
    if issubclass(array.dtype.type, np.number | np.bool_):
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def unused(name: str, taken: Container[str]) -> str:
    return next(each for each in chain([name], (f"{name}~{at}" for at in count(2))) if each not in taken)


def _keys(names: Iterable[str]) -> dict[str, str]:
    """Plain names go first, so that they stay as they are."""
    keys, taken = {}, set[str]()
    for name in sorted(names, key=lambda each: not _is_plain(each)):
        spelt = name if _is_plain(name) else quote(name[:_LONGEST_KEY], safe="")
        key = keys[name] = unused(spelt, taken)
        taken |= {key, key + _SUFFIX, key.removesuffix(_SUFFIX)}  # NumPy takes a member's name for a key too
    return keys


def _is_plain(name: str) -> bool:
    """Whether it is a path that leads down from the archive's top, and that no other spelling shares."""
    *folders, last = name.split("/")
    is_direct = all(each not in ("", ".", "..") and not each.endswith(_SUFFIX) for each in folders)
    is_text = name == printable(name) and "\\" not in name and len(name) <= _LONGEST_KEY
    return is_direct and is_text and bool(last) and not PureWindowsPath(name).is_absolute()
