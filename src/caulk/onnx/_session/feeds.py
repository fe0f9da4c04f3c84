"""Checks the values that a caller gives for a model's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from caulk._errors import InputError, InputTypeError
from caulk._lang.dtypes import IR_TYPES
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._system.printable import listed
from caulk.onnx._reading.model import Model, NodeArg
from caulk.onnx._session.io_binding import as_feed
from caulk.onnx._values import Host, Value, from_host, is_coded


def checked_feeds(model: Model, device: Device, given: Mapping[str, Any]) -> dict[str, Value]:
    """In the model's order, and without the inputs that keep their defaults."""
    if not isinstance(given, Mapping):
        raise InputTypeError(f"inputs are a dict from names to arrays, not {type(given).__name__}")
    given = {name: value for name, value in given.items() if value is not None}  # as onnxruntime does
    present = [each for each in model.inputs if each.name in given]
    if len(present) < len(given):
        known = {each.name for each in present}
        unknown = next(name for name in given if name not in known)
        names = listed(each.name for each in model.inputs if each.name not in model.defaults)
        raise InputError(f"the model has no input {unknown!r}; its inputs are {names}")
    if len(present) < len(model.inputs):
        needed = (each.name for each in model.inputs if not each._is_optional)
        if missing := [name for name in needed if name not in given and name not in model.defaults]:
            raise InputError(f"no value is given for the model's input(s) {listed(missing)}")
    return {each.name: _checked(each, device, given[each.name]) for each in present}


def _checked(declared: NodeArg, device: Device, value: Any) -> Value:
    if not declared._is_sequence:
        return _checked_tensor(declared, device, value)
    if not isinstance(value, list | tuple):
        raise InputTypeError(f"the input {declared.name!r} must be a list, not {type(value).__name__}")
    return [_checked_tensor(declared, device, each) for each in value]


def _checked_tensor(declared: NodeArg, device: Device, value: Any) -> Value:
    name, value = declared.name, value if isinstance(value, Array) else as_feed(value)
    if isinstance(value, Array):
        if value.device is not device:
            raise InputError(f"the input {name!r} is on {value.device}, but the session is on {device}")
    elif isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        value = _from_python(declared, value)
    else:
        value = np.asarray(value)
        value = value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
    if declared._dtype is not None and value.dtype != declared._dtype:
        raise InputTypeError(f"the input {name!r} must be {declared._dtype}, not {value.dtype}")
    if declared._dtype is None and value.dtype not in IR_TYPES and not is_coded(value.dtype):
        raise InputTypeError(f"the input {name!r} holds {value.dtype}, which Caulk does not support")
    if declared._has_rank and not declared._is_sequence:
        _check_shape(declared, list(value.shape))
    return value if isinstance(value, Array) else from_host(value)


def _check_shape(declared: NodeArg, shape: list[int]) -> None:
    wanted = declared.shape
    if len(shape) != len(wanted):
        problem = f"of rank {len(wanted)}, not {shape}, of rank {len(shape)}"
    elif any(type(size) is int and size != actual for size, actual in zip(wanted, shape, strict=True)):
        problem = f"not {shape}"
    else:
        return
    raise InputError(f"the input {declared.name!r} must have the shape {wanted}, {problem}")


def _from_python(declared: NodeArg, value: Any) -> Host:
    """Lists have no dtype of their own, so they take the model's, unless that would lose a fraction."""
    try:
        natural = np.asarray(value)
        dtype = declared._dtype or natural.dtype
        is_lossy = natural.size and natural.dtype.kind not in "biu" and dtype.kind in "biu"
        return natural if is_lossy else np.asarray(value, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"the input {declared.name!r} is not an array of {declared._dtype}: {error}"
        ) from None
