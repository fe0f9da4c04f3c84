"""`jit`: traces a function once for each kind of arguments, and replays its fused kernels."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from caulk._graph.execution import Schedule
from caulk._graph.nests import leaves, map_leaves, structure
from caulk._graph.tensor import Tensor
from caulk._graph.traced import Trace, Traced, placeholder
from caulk._lang.dtypes import as_dtype
from caulk._runtime.array import Array
from caulk._runtime.device import Device
from caulk._runtime.device import device as open_device
from caulk._runtime.function_tracing import current_trace
from caulk._runtime.queue import Recording

_MOST_PLANS = 16
_BYTES_A_LAUNCH = {"cpu": 1 << 20, "small": 1 << 20, "large": 64 << 20}  # copied while the host makes one
_DATA = (Array, np.ndarray, np.generic)


class _Plan:
    """A trace of the function, for arguments of certain shapes and dtypes."""

    def __init__(self, function: Callable[..., Any], arguments: Any, device: Device | None) -> None:
        trace, given = Trace(device), [each for each in leaves(arguments) if isinstance(each, _DATA)]
        for array in (each for each in given if isinstance(each, Array)):
            trace.use(array.device)
        self._inputs = [placeholder(each.shape, as_dtype(each.dtype)) for each in given]
        stand_ins = [Traced(trace, node) for node in self._inputs]
        remaining = iter(stand_ins)
        args, kwargs = map_leaves(
            lambda each: next(remaining) if isinstance(each, _DATA) else each, arguments
        )
        with trace.active():
            returned = function(*args, **kwargs)
        self._returned = map_leaves(
            lambda x: trace.tensor(x) if isinstance(x, Traced | Array) else x, returned
        )
        results = [each for each in leaves(self._returned) if isinstance(each, Tensor)]
        writes = trace.lasting_writes()
        self._changed = [at for at, each in enumerate(stand_ins) if each._value is not self._inputs[at]]
        self._written, self._result_count = [array for array, _ in writes], len(results)
        outputs = [*results, *(value for _, value in writes), *(stand_ins[at]._value for at in self._changed)]
        self._device = trace.finish()
        self._schedule = Schedule(self._device, outputs)
        # A recording has arrays of its own, so it pays only if it saves more than the copies cost.
        copies = [*self._inputs, *results]
        copied_bytes = sum(each.size * each.dtype.itemsize for each in copies)
        cost = len(copies) / 4 + copied_bytes / _BYTES_A_LAUNCH[self._device.target.schedule]
        self._wants_recording = len(self._schedule.clusters) > cost
        self._recording: Recording | None = None

    def _launch(self, inputs: list[Array], changed: list[Array]) -> list[Array]:
        into = dict(enumerate([*self._written, *changed], self._result_count))
        return self._schedule.run(into, dict(zip(self._inputs, inputs, strict=True)))[: self._result_count]

    def _replay(self, given: list[Any]) -> list[Array]:
        if self._recording is None:
            self._held = [self._device.empty(node.shape, node.dtype) for node in self._inputs]
            with self._device.record() as recording:
                self._results = self._launch(self._held, [self._held[at] for at in self._changed])
            self._recording = recording
        for held, each in zip(self._held, given, strict=True):
            held[...] = each
        self._recording.replay()
        return [each.copy() for each in self._results]

    def run(self, given: list[Any]) -> Any:
        if self._wants_recording and self._device._queue.recording is None:
            results, inputs = self._replay(given), self._held
        else:
            inputs = [self._packed(each) for each in given]
            results = self._launch(inputs, [inputs[at] for at in self._changed])
        for at in self._changed:
            if inputs[at] is not given[at] and not isinstance(given[at], np.generic):
                given[at][...] = inputs[at]
        remaining = iter(results)
        return map_leaves(lambda each: next(remaining) if isinstance(each, Tensor) else each, self._returned)

    def _packed(self, given: Any) -> Array:
        if isinstance(given, Array):
            return given if given._layout.is_packed else given.copy()
        return self._device.array(given)


def _kind(leaf: Any) -> Hashable:
    if isinstance(leaf, _DATA):
        return leaf.shape, leaf.dtype, leaf.device if isinstance(leaf, Array) else None
    if not isinstance(leaf, Hashable):
        raise TypeError(
            f"an argument of a jit function must be an array or hashable, not {type(leaf).__name__}"
        )
    return type(leaf), repr(leaf) if isinstance(leaf, float) else leaf


def jit(function: Callable[..., Any], *, device: Device | str | None = None) -> Callable[..., Any]:
    """A function that does what `function` does with arrays, in fused kernels and with one replay a call.

    `function` itself runs once for each set of shapes and dtypes, and of values for arguments that are not
    arrays. Caulk arrays from its enclosing scope are read and written in place at every call.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    plans: OrderedDict[Hashable, _Plan] = OrderedDict()
    lock = threading.RLock()

    @functools.wraps(function)
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if current_trace.get() is not None:
            return function(*args, **kwargs)
        arguments = args, kwargs
        given = leaves(arguments)
        key = structure(arguments), tuple(map(_kind, given))
        with lock:
            if key not in plans:
                plans[key] = _Plan(function, arguments, None if device is None else open_device(device))
            plans.move_to_end(key)
            if len(plans) > _MOST_PLANS:
                plans.popitem(last=False)
            return plans[key].run([each for each in given if isinstance(each, _DATA)])

    return jitted
