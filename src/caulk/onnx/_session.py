"""`InferenceSession`: checks the feeds, and replays a recording made for their shapes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._errors import InputError, InputTypeError
from caulk._graph.execution import evaluate
from caulk._runtime.array import Array
from caulk._runtime.device import Device
from caulk._runtime.device import device as open_device
from caulk._runtime.queue import Recording
from caulk.onnx._model import NodeArg, load_model
from caulk.onnx._tracing import Trace, Weights

_MOST_PLANS = 16
Feeds = dict[str, NDArray[Any] | Array]


@dataclass
class _Plan:
    inputs: dict[str, Array]
    outputs: list[Array]
    recording: Recording
    assumed: dict[str, bytes]  # the data of inputs that shapes were worked out from


class InferenceSession:
    """Runs an ONNX model. `sess_options` and `providers` are accepted for onnxruntime's sake, and ignored."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Any = None,
        *,
        device: Device | str | None = None,
    ) -> None:
        self._model = load_model(path_or_bytes)
        self.device = open_device(device)
        self._weights = Weights(self._model, self.device)
        self._plans: OrderedDict[Any, _Plan] = OrderedDict()
        self._lock = threading.Lock()

    def get_inputs(self) -> list[NodeArg]:
        return [each for each in self._model.inputs if each.name not in self._model.initializers]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._model.outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[NDArray[Any]]:
        """The named outputs, or all of them, as NumPy arrays."""
        with self._lock:
            results = [output.numpy() for output in self._start(output_names, input_feed)]
            if not any(result.size for result in results):
                self.device.synchronize()
            return results

    def run_on_device(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Array]:
        """Like `run`, but gives new Caulk arrays, without waiting for the device."""
        with self._lock:
            return [output.copy() for output in self._start(output_names, input_feed)]

    def _start(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Array]:
        outputs, feeds = self._checked_outputs(output_names), self._checked_feeds(input_feed)
        key = outputs, tuple((name, feed.shape) for name, feed in feeds.items())
        plan = self._plans.pop(key, None)
        if plan is None or any(
            np.asarray(feeds[name]).tobytes() != data for name, data in plan.assumed.items()
        ):
            del plan  # frees its memory for the new one
            plan = self._make_plan(outputs, feeds)
        else:
            for name, feed in feeds.items():
                plan.inputs[name][...] = feed
        self._plans[key] = plan
        if len(self._plans) > _MOST_PLANS:
            self._plans.popitem(last=False)
        plan.recording.replay()
        return plan.outputs

    def _make_plan(self, outputs: tuple[str, ...], feeds: Feeds) -> _Plan:
        inputs = {
            name: feed.copy() if isinstance(feed, Array) else self.device.array(feed)
            for name, feed in feeds.items()
        }
        trace = Trace(self._model, self._weights, inputs, outputs)
        with self.device.record() as recording:
            results = evaluate(self.device, trace.outputs)
        return _Plan(
            inputs,
            results,
            recording,
            {name: np.asarray(feeds[name]).tobytes() for name in trace.read_inputs},
        )

    def _checked_outputs(self, names: Sequence[str] | None) -> tuple[str, ...]:
        known = tuple(each.name for each in self._model.outputs)
        if isinstance(names, str):
            raise InputTypeError(f"output names are given as a list, such as [{names!r}], or as None for all")
        if unknown := [name for name in names or () if name not in known]:
            raise InputError(f"the model has no output {unknown[0]!r}; its outputs are {', '.join(known)}")
        return tuple(names or known)

    def _checked_feeds(self, given: Mapping[str, Any]) -> Feeds:
        if not isinstance(given, Mapping):
            raise InputTypeError(
                f"inputs are given as a dict from names to arrays, not as {type(given).__name__}"
            )
        declared = {each.name: each for each in self._model.inputs}
        required = [each.name for each in self.get_inputs()]
        if unknown := [name for name in given if name not in declared]:
            raise InputError(f"the model has no input {unknown[0]!r}; its inputs are {', '.join(required)}")
        if missing := [name for name in required if name not in given]:
            raise InputError(f"no value is given for the model's input(s) {', '.join(missing)}")
        return {name: self._checked(declared[name], given[name]) for name in declared if name in given}

    def _checked(self, declared: NodeArg, value: Any) -> NDArray[Any] | Array:
        name = declared.name
        if isinstance(value, Array):
            if value.device is not self.device:
                raise InputError(
                    f"the input {name!r} is on {value.device}, but the session is on {self.device}"
                )
        elif isinstance(value, list | tuple | int | float):
            value = _from_python(declared, value)
        else:
            value = np.asarray(value)
        if (value.dtype if value.dtype.isnative else value.dtype.newbyteorder("=")) != declared._dtype:
            raise InputTypeError(f"the input {name!r} must be {declared._dtype}, not {value.dtype}")
        if declared._has_rank:
            expected = f"the input {name!r} must have the shape {declared.shape}"
            if value.ndim != len(declared.shape):
                raise InputError(
                    f"{expected}, of rank {len(declared.shape)}, not {list(value.shape)}, of rank {value.ndim}"
                )
            if any(
                isinstance(size, int) and size != actual
                for size, actual in zip(declared.shape, value.shape, strict=True)
            ):
                raise InputError(f"{expected}, not {list(value.shape)}")
        return value  # type: ignore[no-any-return]


def _from_python(declared: NodeArg, value: Any) -> NDArray[Any]:
    """Lists have no dtype of their own, so they take the model's, unless that would lose a fraction."""
    try:
        natural = np.asarray(value)
        is_lossy = natural.size and natural.dtype.kind not in "biu" and declared._dtype.kind in "biu"
        return natural if is_lossy else np.asarray(value, declared._dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"the input {declared.name!r} is not an array of {declared._dtype}: {error}"
        ) from None
