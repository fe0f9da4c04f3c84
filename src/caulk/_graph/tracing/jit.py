"""`jit`: traces a function once for each kind of arguments, and binds that plan at every call."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from caulk._graph.nodes.tensor import Source, Tensor, rewritten
from caulk._graph.planning.execution import make_plan
from caulk._graph.tracing.pytrees import leaves, map_leaves, structure
from caulk._graph.tracing.traced import Trace, Traced
from caulk._lang.constants import constant_key
from caulk._lang.dtypes import as_dtype
from caulk._lang.enclosed import Watch
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.array.device import device as open_device
from caulk._runtime.array.function_tracing import current_trace
from caulk._runtime.launching import staging
from caulk._runtime.layout import Layout
from caulk._runtime.plans.plan import Plan
from caulk._runtime.plans.slots import Group, sharing_groups, sharing_key, slots_for
from caulk._runtime.submission.pool import Allocation
from caulk._runtime.submission.queue import Slot
from caulk._system.lru import LruCache

_MOST_TRACES = 16
_MOST_ALIGNMENTS = 64  # plans for one trace
_DATA = (Array, np.ndarray, np.generic)
_RESULT = object()
_REMEDY = "Write into an array with `a[...] = b`, pass what changes as an argument, or apply jit again."


class _Aliasing(NamedTuple):
    """How arguments share memory: with each other, and with arrays that the function encloses."""

    groups: list[Group]
    enclosed: tuple[int, ...]


class _Traced:
    """A trace of the function, for arguments of certain shapes and strides, and its plans."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Any,
        data: list[Any],
        device: Device | None,
        shared: _Aliasing,
    ) -> None:
        trace, self._shared = Trace(device), shared
        self.watch = _watch_for(function)  # on the attributes of the arguments that are not arrays
        arrays = {at: each for at, each in enumerate(data) if isinstance(each, Array)}
        for array in arrays.values():
            trace.use(array.device)
        slots = dict(zip(arrays, slots_for(list(arrays.values()), shared.groups, tight=True), strict=True))
        self._places: list[tuple[Allocation, Layout]] = [
            slots.get(at) or (Slot(each.nbytes), Layout.packed(each.shape)) for at, each in enumerate(data)
        ]
        for at in shared.enclosed:
            self._places[at] = data[at]._allocation, data[at]._layout
        pairs = zip(self._places, data, strict=True)
        stand_ins = (trace.view_of(slot, as_dtype(each.dtype), layout) for (slot, layout), each in pairs)
        args, kwargs = map_leaves(
            lambda each: next(stand_ins) if isinstance(each, _DATA) else each, arguments
        )
        with trace.active():
            returned = function(*args, **kwargs)
        self._results = [trace.tensor(each) for each in leaves(returned) if isinstance(each, Traced | Array)]
        self._returned = map_leaves(lambda x: _RESULT if isinstance(x, Traced | Array) else x, returned)
        self._writes, self.device = trace.writes(), trace.device
        self._enclosed = trace.touched.difference(slot for slot, _ in self._places)
        self._plans: LruCache[Plan] = LruCache(_MOST_ALIGNMENTS)
        self.changed = [at for at, (slot, _) in enumerate(self._places) if slot in self._writes]

    def aliasing(self, arrays: Sequence[Array]) -> _Aliasing | None:
        """Sharing matters only where one of the sharers is written."""
        if not self._writes:
            return None
        written = {*self._writes, *(arrays[at]._allocation for at in self.changed)}
        groups = [group for group in sharing_groups(arrays) if arrays[group[0]]._allocation in written]
        contested = self._enclosed & written
        enclosed = tuple(at for at, each in enumerate(arrays) if each._allocation in contested)
        return _Aliasing(groups, enclosed) if groups or enclosed else None

    def run(self, arrays: Sequence[Array]) -> Any:
        kinds = tuple([each._kind for each in arrays])
        plan = self._plans.find(kinds)
        results = iter((self._plans.keep(kinds, self._plan(arrays)) if plan is None else plan).run(arrays))
        return map_leaves(lambda each: next(results) if each is _RESULT else each, self._returned)

    def _plan(self, arrays: Sequence[Array]) -> Plan:
        """The graph was traced with each argument at the start of its slot, which these need not be."""
        slots = slots_for(arrays, self._shared.groups)
        moves = {
            old: (slot, layout.offset - traced.offset)
            for (old, traced), (slot, layout) in zip(self._places, slots, strict=True)
            if isinstance(old, Slot)
        }

        def moved(_: Tensor, node: Tensor) -> Tensor:
            if not isinstance(node, Source) or node.allocation not in moves:
                return node
            slot, shift = moves[node.allocation]
            return replace(node, allocation=slot, offset=node.offset + shift)

        wanted, count = rewritten([*self._results, *self._writes.values()], moved), len(self._results)
        inputs = [
            Array(self.device, slot, x.dtype, layout) for x, (slot, layout) in zip(arrays, slots, strict=True)
        ]
        return make_plan(self.device, inputs, wanted[:count], wanted[count:])


def _watch_for(function: Callable[..., Any]) -> Watch:
    return Watch(getattr(function, "__name__", "a jitted function"), _REMEDY)


def _kind(leaf: Any) -> Hashable:
    if isinstance(leaf, Array):
        return leaf.shape, leaf.dtype, leaf.device, leaf._type.layout == "packed" or leaf._strides
    if isinstance(leaf, _DATA):
        return leaf.shape, leaf.dtype
    if not isinstance(leaf, Hashable):
        raise TypeError(
            f"an argument of a jit function must be an array or hashable, not {type(leaf).__name__}"
        )
    return constant_key(leaf)


def _on_device(data: list[Any], device: Device, *, keeping_overlaps: bool) -> list[Array]:
    uploads = staging.upload_host_arrays(device, data) if keeping_overlaps else {}
    return [
        each if isinstance(each, Array) else uploads[id(each)] if id(each) in uploads else device.array(each)
        for each in data
    ]


class Jitted:
    """A function that `jit` made. `trace_count` says how often it has been traced."""

    def __init__(self, function: Callable[..., Any], device: Device | str | None) -> None:
        functools.update_wrapper(
            self, function, updated=() if isinstance(function, Jitted) else ("__dict__",)
        )
        self._function, self._device = function, device
        self._plans: LruCache[_Traced] = LruCache(_MOST_TRACES)
        self._lock, self._watch = threading.RLock(), _watch_for(function)
        self.trace_count = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        """Copied and pickled by name, like a function."""
        return str(getattr(self._function, "__qualname__", "jitted"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_trace.get() is not None:
            return self._function(*args, **kwargs)
        arguments = args, kwargs
        given = leaves(arguments)
        data = [each for each in given if isinstance(each, _DATA)]
        key: Hashable = structure(arguments), *map(_kind, given)
        with self._lock:
            self._watch.check()
            traced = self._traced(key, arguments, data, _Aliasing([], ()))
            traced.watch.check()
            arrays = _on_device(data, traced.device, keeping_overlaps=bool(traced.changed))
            if (shared := traced.aliasing(arrays)) is not None:
                fixed = [(arrays[at]._allocation, arrays[at]._offset) for at in shared.enclosed]
                key = key, sharing_key(arrays, shared.groups), shared.enclosed, *fixed, *map(_kind, arrays)
                traced = self._traced(key, arguments, arrays, shared)
        results = traced.run(arrays)
        for at in traced.changed:
            if isinstance(original := data[at], np.ndarray):
                original[...] = arrays[at].numpy()
        return results

    def _traced(self, key: Hashable, arguments: Any, data: list[Any], shared: _Aliasing) -> _Traced:
        if (found := self._plans.find(key)) is None:
            self.trace_count += 1
            device = None if self._device is None else open_device(self._device)
            found = self._plans.keep(key, _Traced(self._function, arguments, data, device, shared))
            objects = tuple(each for each in leaves(arguments) if not isinstance(each, _DATA))
            found.watch.follow(objects, "an argument", self._watch.follow(self._function).attributes)
        return found


def jit(function: Callable[..., Any], *, device: Device | str | None = None) -> Jitted:
    """A function that does what `function` does with arrays, in fused kernels and with one replay a call.

    `function` itself runs once for each set of shapes, strides and dtypes, and of values for arguments that
    are not arrays; `trace_count` counts those runs. Caulk arrays from its enclosing scope are read and
    written in place at every call. If a name that it read is later bound to something else, the next call
    gives a `RuntimeWarning`.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    return Jitted(function, device)
