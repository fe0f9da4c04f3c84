"""How each operator is done: by a lowering to Caulk's graph, or by a decomposition into other operators."""

import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import torch

from caulk._lang.dtypes import DType
from caulk._runtime.layout import Layout, Sizes
from caulk._torch import private
from caulk._torch.layouts import memory_order
from caulk._torch.private import Operator, Parameter, aten

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format"}
_NOT_BORROWED = aten.lift_fresh_copy.default, aten.resize_.default, aten.resize_as_.default


class Result(NamedTuple):
    """What PyTorch says that an operator gives."""

    dtype: DType
    layout: Layout

    @property
    def shape(self) -> Sizes:
        return self.layout.shape

    @property
    def order(self) -> list[int]:
        return memory_order(*self.layout[:2])


class NeedsValues(Exception):
    """What is being traced depends on a tensor's elements, or resizes one. It has to run step by step."""


LOWERINGS: dict[Operator, Callable[..., Any]] = {}
_DECOMPOSITIONS: dict[Operator, Callable[..., Any]] = {}
DESCRIPTIONS: dict[Operator, Callable[..., Any]] = {}  # of results, where PyTorch has no kernel for stand-ins
SUBJECTS: dict[Operator, str] = {}  # the module that has its rule
FOR_COMPLEX: set[Any] = set()  # the packets whose lowerings take or give complex numbers
_BINDING: set[Operator] = set()


def _registrar(table: dict[Operator, Any], packets: Any, binds: bool) -> Callable[[_Function], _Function]:
    subject = sys._getframe(2).f_globals["__name__"].rpartition(".")[2]

    def register(function: _Function) -> _Function:
        for packet in packets:
            for op in private.overloads(packet):
                if op is packet or not (is_mutating(op) or private.expansion(op)):
                    table[op], SUBJECTS[op] = function, subject
                    _BINDING.update([op] * binds)
        return function

    return register


def lowers(*packets: Any, binds: bool = False) -> Callable[[_Function], _Function]:
    """Registers a function that builds an operator's results: for one overload, or all that write nothing.

    It takes a `Result`, or a tuple of them, and then the operator's arguments with graph tensors for tensors.
    PyTorch has checked those. What it returns is converted to each result's dtype, and reshaped or broadcast.
    It may return `NotImplemented`, to leave the case to PyTorch's decomposition. If it has a parameter
    `seed`, that gets a fresh one from the operator's generator.

    One that `binds` passes operands that are numbers to `ops.full` untouched, so one plan serves all values.
    """
    return _registrar(LOWERINGS, packets, binds)


def decomposes(*packets: Any, binds: bool = False) -> Callable[[_Function], _Function]:
    """Registers a function that does an operator's work with other operators, which then fuse.

    It comes before a lowering, to which it may leave a case by returning `NotImplemented`. If it reads a
    tensor's values, it runs step by step. One that `binds` passes its numbers on only through `invoke`.
    """
    return _registrar(_DECOMPOSITIONS, packets, binds)


def invoke(op: Operator, *args: Any, **kwargs: Any) -> Any:
    """Calls an operator without PyTorch's dispatcher, if it is being traced, which would unbind numbers."""
    if not hasattr(tracer := private.current_mode(), "apply"):
        return op(*args, **kwargs)
    with private.outside_current_mode():
        return tracer.apply(op, args, kwargs)


def is_mutating(op: Operator) -> bool:
    return any(each.is_written for each in private.parameters_of(op))


def is_view(op: Operator) -> bool:
    """Whether it only changes, or makes, a description of memory."""
    is_aliasing = op.is_view or op is aten._unsafe_view.default or torch.Tag.inplace_view in op.tags
    return is_aliasing and op not in _NOT_BORROWED


def is_uninitialised(op: Operator) -> bool:
    return private.name_of(op).removeprefix("new_").partition("_")[0] == "empty"


def _is_out(parameter: Parameter) -> bool:
    return parameter.is_written and parameter.is_keyword


def _operands(op: Operator) -> list[tuple[str, str]]:
    """What the forms of an operator have in common."""
    kept = (each for each in private.parameters_of(op) if not _is_out(each))
    return [
        (each.name * each.is_keyword, each.type)
        for each in kept
        if not (each.is_keyword and each.name in _PLACEMENT)
    ]


@cache
def functional_form(op: Operator) -> Operator | None:
    """Of an operator that works in place, or takes `out`."""
    written, name = [each for each in private.parameters_of(op) if each.is_written], private.name_of(op)
    if not written or op.namespace != "aten" or is_view(op):
        return None
    if not all(map(_is_out, written)):
        if written != [private.parameters_of(op)[0]] or not name.endswith("_"):
            return None
        name = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
    packets = (getattr(aten, each) for each in (name, f"{name}_functional") if hasattr(aten, each))
    forms = (form for packet in packets for form in private.overloads(packet) if not is_mutating(form))
    return next((form for form in forms if _operands(form) == _operands(op)), None)


def _write_results(op: Operator, *args: Any, **kwargs: Any) -> Any:
    form, outs = functional_form(op), [each.name for each in private.parameters_of(op) if _is_out(each)]
    places = [kwargs.pop(name) for name in outs] or [args[0]]
    if outs and kwargs.get("dtype") is None and ("dtype", True) in _names(form) and len(outs) == 1:
        is_measure = private.name_of(op).endswith("norm") and args[0].is_complex()  # which is real
        kwargs["dtype"] = places[0].dtype.to_complex() if is_measure else places[0].dtype
    if outs and ("device", True) in _names(form):
        kwargs["device"] = places[0].device
    omitted = [each for each in private.parameters_of(op)[len(args) :] if not each.is_keyword]
    args += tuple(kwargs.pop(each.name, each.default) for each in omitted)  # the form's own may differ
    results = invoke(form, *args, **kwargs)
    for place, result in zip(private.flatten(places)[0], private.flatten(results)[0], strict=True):
        if not torch.can_cast(result.dtype, place.dtype):
            raise RuntimeError(f"a result of {result.dtype} can't be cast to the output's {place.dtype}")
        if result.shape != place.shape and not outs:
            raise RuntimeError(f"a result of shape {list(result.shape)} doesn't fit {list(place.shape)}")
        (place if result.shape == place.shape else place.resize_(result.shape)).copy_(result)
    return (tuple(places) if places[1:] else places[0]) if private.count_results(op) else None


def _names(op: Operator) -> list[tuple[str, bool]]:
    return [(each.name, each.is_keyword) for each in private.parameters_of(op)]


def own_decomposition(op: Operator) -> Callable[..., Any] | None:
    if op in _DECOMPOSITIONS or op in LOWERINGS:
        return _DECOMPOSITIONS.get(op)
    form = functional_form(op)
    return partial(_write_results, op) if form is not None and has_rule(form) else None


def has_rule(op: Operator) -> bool:
    """Whether Caulk has a better way than any kernel that PyTorch has for every device."""
    if op in LOWERINGS or own_decomposition(op):
        return True
    return bool(private.decomposition(op)) and not (is_view(op) or private.expansion(op))


@cache
def takes_seed(op: Operator) -> bool:
    return "seed" in inspect.signature(LOWERINGS[op]).parameters


def binds_numbers(op: Operator) -> bool:
    return op in _BINDING or (op not in LOWERINGS and functional_form(op) in _BINDING)
