"""The path of a launch that is like an earlier one: generated Python, which checks that and starts it."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any

from caulk._lang.enclosed import Watch
from caulk._lang.records import fields_of
from caulk._lang.translate import ArrayParameter, ConstParameter, ScalarParameter, Translation
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.array.function_tracing import current_trace
from caulk._runtime.drivers.interface import Program
from caulk._runtime.launching.grid import Piece
from caulk._runtime.launching.observers import current_observer

Launch = Callable[..., None]
# Takes a dispatch, and the launch to fall back on for other kinds of arguments.
Shortcut = Callable[[Piece, Launch], Launch]

_TEMPLATE = """
def shortcut(piece, otherwise):
    grid, (fill, start, retry) = piece.grid, queue.driver.prepare(program, piece.groups, piece.items)

    def launch(*args, **kwargs):
        if kwargs or len(args) != {count}:
            return otherwise(*args, **kwargs)
        {names}, = args
        if not ({conditions}) or local.recording is not None or trace() is not None or observer():
            REFUSE
        {steps}
        {checks}
        with queue.lock:
            if queue.backlog:
                queue.catch_up()
            fill({memories}{scalars})
            if start():
                retry()

    return launch
"""


def can_take_shortcut(args: tuple[Any, ...], parameters: tuple[Any, ...], translation: Translation) -> bool:
    """Whether the arguments are device arrays, numbers and immutable constants, and nothing else is bound."""
    is_flat = all(isinstance(each, ArrayParameter | ScalarParameter | ConstParameter) for each in parameters)
    needs_more = translation.scalars_in_buffer or any(slot < 0 for slot in translation.slots)
    return (
        is_flat and not needs_more and any(isinstance(each, Array) for each in args) and not _has_list(args)
    )


def _has_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, tuple) and any(map(_has_list, fields_of(value))))


def _conditions(args: tuple[Any, ...], parameters: tuple[Any, ...], scope: dict[str, Any]) -> Iterator[str]:
    first_in_slot: dict[int, int] = {}
    for at, (value, parameter) in enumerate(zip(args, parameters, strict=True)):
        scope[f"type{at}"] = type(value)
        yield f"type(a{at}) is type{at}"
        if isinstance(parameter, ConstParameter):
            scope[f"value{at}"] = value
            yield f"a{at} {'==' if type(value) in (int, str) else 'is'} value{at}"
        elif isinstance(parameter, ArrayParameter):
            scope[f"kind{at}"] = parameter.type
            yield f"a{at}._type == kind{at} and a{at}.device is device"
            if (first := first_in_slot.setdefault(parameter.slot, at)) != at:
                yield f"a{at}._allocation is a{first}._allocation"
    yield from (
        f"a{x}._allocation is not a{y}._allocation" for x, y in combinations(first_in_slot.values(), 2)
    )


def make_shortcut(
    device: Device,
    args: tuple[Any, ...],
    parameters: tuple[Any, ...],
    translation: Translation,
    program: Program,
    watches: Sequence[Watch],
) -> Shortcut:
    packer = translation.pack_scalars
    scope: dict[str, Any] = {
        **packer.scope,
        **{f"check{at}": watch.check for at, watch in enumerate(watches)},
        "__name__": __name__,
        "device": device,
        "trace": current_trace.get,
        "local": device._queue.local,
        "observer": current_observer.get,
        "program": program,
        "queue": device._queue,
    }
    holders = {each.slot: at for at, each in enumerate(parameters) if isinstance(each, ArrayParameter)}
    source = _TEMPLATE.format(
        count=len(args),
        names=", ".join(f"a{at}" for at in range(len(args))),
        conditions=" and ".join(_conditions(args, parameters, scope)),
        steps="\n        ".join(packer.steps),
        checks="; ".join(f"check{at}()" for at in range(len(watches))),
        scalars=packer.result,
        memories="".join(f"a{holders[slot]}._allocation.memory, " for slot in translation.slots),
    )
    values = [f"a{at}" for at, each in enumerate(parameters) if not isinstance(each, ConstParameter)]
    source = re.sub(r"arguments\[(\d+)\]", lambda found: values[int(found[1])], source)
    exec(source.replace("REFUSE", "return otherwise(*args)"), scope)
    return scope["shortcut"]  # type: ignore[no-any-return]
