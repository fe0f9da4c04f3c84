"""Picks the fastest of several ways to launch, and remembers it on disk.

Nothing is measured unless that is asked for, so a first call never waits: it takes the stored choice if there
is one, and the first candidate if not.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from caulk._errors import CompileError, UnsupportedError
from caulk._lang.source import Source
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.array.device import device as open_device
from caulk._system import cache
from caulk._system.scopes import AttributeScope, VariableScope
from caulk._system.settings import is_on

_Choice = TypeVar("_Choice")
_ROUNDS = 3
_ROUND_SECONDS = 2e-3
_MOST_REMEMBERED = 4096

_is_tuning = ContextVar("is_tuning", default=False)
on_start: list[Callable[[], None]] = []  # each forgets choices that were made without measuring
_stored: dict[tuple[Device, Hashable], str | None] = {}


@contextmanager
def tuning() -> Iterator[None]:
    """Within the block, a product or an autotuned function that meets a new problem measures its choices."""
    for forget in on_start:
        forget()
    with VariableScope(_is_tuning, True):
        yield


def choose(
    device: Device,
    problem: Hashable,
    candidates: Sequence[_Choice],
    attempt: Callable[[_Choice], Any],
    written: Iterable[Any],
) -> _Choice:
    """The `repr`s of the problem and the candidates are what is stored. Tuning leaves `written` as it was."""
    if len(candidates) == 1:
        return candidates[0]
    if (device, problem) not in _stored:
        if len(_stored) >= _MOST_REMEMBERED:
            _stored.clear()
        entry = cache.load("tuning", _disk_key(device, problem))
        _stored[device, problem] = entry.decode() if entry else None
    if name := _stored.get((device, problem)):
        for candidate in candidates:
            if repr(candidate) == name:
                return candidate
    if not (_is_tuning.get() or is_on("CAULK_TUNE")):
        return candidates[0]
    with AttributeScope(device._queue.local, "recording", None):
        restore = _preserve(written)
        try:
            best = _fastest(device, candidates, attempt, restore)
        finally:
            restore()
    _stored[device, problem] = repr(best)
    cache.store("tuning", _disk_key(device, problem), repr(best).encode())
    return best


def _disk_key(device: Device, problem: Hashable) -> cache.Key:
    return device.backend, device.target.name, repr(problem)


def _preserve(values: Iterable[Any]) -> Callable[[], None]:
    """Gives a function that puts the arrays' present contents back."""
    arrays = [each for each in values if isinstance(each, Array) or _is_writable_numpy(each)]
    copies = [array.copy() for array in arrays]

    def restore() -> None:
        for array, copy in zip(arrays, copies, strict=True):
            array[...] = copy

    return restore


def _is_writable_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.flags.writeable


def _fastest(
    device: Device,
    candidates: Sequence[_Choice],
    attempt: Callable[[_Choice], Any],
    restore: Callable[[], None],
) -> _Choice:
    """A candidate that the device refuses is passed over."""
    times, refusals = {}, []
    for position, candidate in enumerate(candidates):
        try:
            attempt(candidate)
        except (CompileError, UnsupportedError) as refusal:
            refusals.append(refusal)
        else:
            restore()
            times[position] = _seconds(device, functools.partial(attempt, candidate))
            restore()
    if not times:
        raise refusals[0]
    return candidates[min(times, key=times.__getitem__)]


def _seconds(device: Device, work: Callable[[], Any]) -> float:
    """Timed as a recording where it can be one, so that Python's share stays out."""

    def timed(run: Callable[[], Any]) -> float:
        with device.timer() as timer:
            run()
        return timer.seconds

    once = timed(work)
    repeats = min(max(int(_ROUND_SECONDS / max(once, 1e-6)), 1), 20)
    try:
        with device.record() as recording:
            for _ in range(repeats):
                work()
    except ValueError:  # it copies to or from the host
        return min(timed(work) for _ in range(_ROUNDS))
    return min(timed(recording.replay) for _ in range(_ROUNDS)) / repeats


def _describe(value: Any) -> Hashable:
    if isinstance(value, Array):
        return value.dtype.name, value.shape, value._strides
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.strides
    if isinstance(value, tuple | list):
        return tuple(map(_describe, value))
    if isinstance(value, float | np.floating):  # a coefficient, which may change with every call
        return type(value).__name__
    return (
        repr(value) if isinstance(value, int | np.generic | np.dtype | str | type) else type(value).__name__
    )


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flattened(value) if isinstance(value, tuple | list) else (value,)


def autotune(**choices: Sequence[Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function that launches kernels, supplying each named parameter from its choices.

    The first choice of each is the default. Inside `ck.tuning()` every combination is measured, once for each
    device and each set of shapes, dtypes and integer arguments.
    """
    for name, options in choices.items():
        if isinstance(options, str) or not isinstance(options, Sequence) or not options:
            raise TypeError(f"the choices for {name} must be a list with at least one item, not {options!r}")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        source = Source(function)
        if unknown := choices.keys() - source.signature.parameters.keys():
            raise TypeError(f"{source.name}() has no parameter {min(unknown)}")
        identity = f"{function.__module__}.{function.__qualname__}", repr(choices)

        @functools.wraps(function)
        def tuned(*args: Any, **kwargs: Any) -> Any:
            given = source.signature.bind_partial(*args, **kwargs).arguments
            free = {name: options for name, options in choices.items() if name not in given}
            settings = [dict(zip(free, each, strict=True)) for each in itertools.product(*free.values())]
            values = list(_flattened(given.values()))
            device = next((each.device for each in values if isinstance(each, Array)), None) or open_device()
            problem = identity, tuple(given), _describe(tuple(given.values()))
            best = choose(device, problem, settings, lambda each: function(*args, **kwargs, **each), values)
            return function(*args, **kwargs, **best)

        return tuned

    return decorate
