"""The device's kernel for each operator that has a rule. It keeps a program for each kind of arguments."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from caulk._graph.builder import ops
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.launching import tuner
from caulk._runtime.layout import Layout
from caulk._runtime.plans.slots import Group, sharing_groups, sharing_key
from caulk._system.interpreter import compiling
from caulk._system.lru import LruCache
from caulk._torch import devices, private, rules
from caulk._torch.dtypes import caulk_dtype
from caulk._torch.fallback import refuse_or_fall_back
from caulk._torch.layouts import changes_signs
from caulk._torch.private import NAME, Operator
from caulk._torch.programs import Builder, Program
from caulk._torch.storage import Form, shared_array
from caulk._torch.tracer import stand_in_for
from caulk._torch.transfers import resolved

_Runner = Callable[["_Call"], Any]
_runners: LruCache[_Runner] = LruCache(4096)
tuner.on_start.append(_runners.clear)
_Tensor = torch.Tensor
_MOST_UNRECORDED = 16  # tensors. An optimiser's operators have more, and meet the same ones at each step.


class _Call:
    """An operator's arguments, taken apart: what a program is made for, and what each run of it is given."""

    __slots__ = ("args", "arrays", "generator", "key", "kwargs", "numbers", "tensors")

    def __init__(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.key: list[Any] = [op, private.settings(), *kwargs]
        self.tensors: list[torch.Tensor] = []
        self.arrays: list[Array] = []
        self.numbers: list[Any] = []
        self.generator = None

    def add(self, given: Any, binds: bool) -> None:
        kind = type(given)
        if isinstance(given, _Tensor):
            if (array := shared_array(given)) is not None:
                self.key.append(array._kind)
                self.tensors.append(given)
                self.arrays.append(array)
            elif given.ndim or not given.is_cpu:
                self.key.append(given.device)
            else:
                self.key.append(("number", given.dtype))
                self.numbers.append(given.item())
        elif kind is list or kind is tuple:
            self.key.append(-len(given) - 0.5)
            for each in given:
                self.add(each, binds)
        elif kind is float:
            self.key.append(float if binds else given.hex())
            self.numbers += [given] * binds
        elif kind is int and binds:  # the dtypes that it fits matter
            self.key.append((int, (given if given >= 0 else ~given).bit_length(), given < 0))
            self.numbers.append(given)
        elif kind is complex:
            self.key.append(repr(given))
        elif kind is torch.device and given.type == NAME:
            self.key.append(devices.caulk_device(given))
        elif issubclass(kind, private.Generator):
            self.key.append(kind)
            self.generator = given
        else:
            self.key.append((kind, given))


def kernel_for(op: Operator) -> Callable[..., Any]:
    facts: list[Any] = []  # found at the first call, since most operators never have one

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if not facts:
            facts[:] = _binding(op), rules.is_mutating(op)
        (binding, writes), call = facts, _Call(op, args, kwargs)
        for given, binds in zip(args, binding.values(), strict=False):
            call.add(given, binds)
        for name, given in kwargs.items():
            call.add(given, binding[name])
        if groups := sharing_groups(call.arrays) if writes else []:
            call.key.append(sharing_key(call.arrays, groups))
        key = tuple(call.key)
        return (_runners.find(key) or _runners.keep(key, _runner(op, call, groups)))(call)

    return kernel


private.refuse_to_compile(kernel_for(None))


def _binding(op: Operator) -> dict[str, bool]:
    return {each.name: each.takes_numbers and rules.binds_numbers(op) for each in private.parameters_of(op)}


def _runner(op: Operator, call: _Call, groups: list[Group]) -> _Runner:
    leaves = private.flatten((call.args, call.kwargs))[0]
    if any(map(_is_unresolved, leaves)):
        return partial(_with_operands_resolved, op)
    asked, given = call.kwargs.get("device"), {array.device for array in call.arrays}
    wanted = {devices.caulk_device(asked) if asked.type == NAME else asked} if asked else set()
    if given and wanted - given and (composite := private.composite(op)):
        return lambda call: composite(*call.args, **call.kwargs)  # such as `ones_like`, on another device
    has_indexes = any(each.type == "List[Optional[Tensor]]" for each in private.parameters_of(op)[1:2])
    if has_indexes and any(map(_is_elsewhere, call.args[1])) and not _is_elsewhere(call.args[0]):
        return partial(_with_indexes_moved, op)
    places = {each.device for each in leaves if _is_elsewhere(each) or any(each is x for x in call.tensors)}
    if len(places) > 1:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {op.name()} found "
            + " and ".join(sorted(map(str, places)))
        )
    if any(len({call.arrays[at].dtype for at in group}) > 1 for group in groups):
        return partial(_with_operands_copied, op)
    try:
        with private.plain_dispatch():
            return _traced(op, next(iter(given or wanted or [devices.current()])), call, groups)
    except rules.NeedsValues:
        return partial(_step_by_step, op)
    except NotImplementedError as reason:
        return partial(_unsupported, op, str(reason))


def _is_elsewhere(given: Any) -> bool:
    """A single number on the CPU may be used anywhere."""
    return isinstance(given, _Tensor) and given.device.type != NAME and not (given.is_cpu and not given.ndim)


def _is_unresolved(given: Any) -> bool:
    return isinstance(given, _Tensor) and given.device.type == NAME and changes_signs(given)


def _with_operands_resolved(op: Operator, call: _Call) -> Any:
    """PyTorch leaves it to copies and products to apply a view's negation or conjugation."""
    if rules.functional_form(op) and op is not private.aten.copy_.default:
        return _step_by_step(op, call)
    args, kwargs = private.map_leaves(
        lambda each: resolved(each) if _is_unresolved(each) else each, (call.args, call.kwargs)
    )
    return op(*args, **kwargs)


def _with_indexes_moved(op: Operator, call: _Call) -> Any:
    x, indexes, *rest = call.args
    return op(x, [each if each is None else each.to(x.device) for each in indexes], *rest, **call.kwargs)


def _with_operands_copied(op: Operator, call: _Call) -> Any:
    """A graph cannot write to memory that it also sees with another dtype."""
    args = [
        given if parameter.is_written else private.map_leaves(_copied, given)
        for given, parameter in zip(call.args, private.parameters_of(op), strict=False)
    ]
    return op(*args, **call.kwargs)


def _copied(given: Any) -> Any:
    return given.clone() if isinstance(given, _Tensor) else given


def _unsupported(op: Operator, reason: str, call: _Call) -> Any:
    return refuse_or_fall_back(op, call.args, call.kwargs, reason)


def _step_by_step(op: Operator, call: _Call) -> Any:
    for rule in filter(None, (rules.own_decomposition(op), private.decomposition(op), private.composite(op))):
        if (found := rule(*call.args, **call.kwargs)) is not NotImplemented:
            return found
    return refuse_or_fall_back(op, call.args, call.kwargs, op.name())


@compiling
def _traced(op: Operator, device: Device, call: _Call, groups: list[Group]) -> _Runner:
    builder, binding = Builder(device, call.arrays, groups), _binding(op)
    stand_ins, slots = iter(builder.inputs), iter(range(len(call.numbers)))
    args = [_stand_in(each, stand_ins, slots, binds) for each, binds in zip(call.args, binding.values())]  # noqa: B905
    kwargs = {name: _stand_in(each, stand_ins, slots, binding[name]) for name, each in call.kwargs.items()}
    leaves, structure = private.flatten(builder.tracer.apply(op, args, kwargs))
    returned = {id(each): at for at, each in enumerate(builder.inputs)} if rules.is_mutating(op) else {}

    def getter(leaf: Any) -> Callable[[_Call, list[Array]], Any]:
        if not isinstance(leaf, _Tensor):
            return lambda call, results: leaf
        if (source := returned.get(id(leaf))) is not None:
            return lambda call, results: call.tensors[source]
        position, _, dtype, layout = builder.copied_output(leaf)
        owning = Form(device, dtype, layout).owning
        return lambda call, results: owning(results[position]._allocation)

    getters, is_single = list(map(getter, leaves)), structure.is_leaf()
    program: Program = builder.finish(lasting=len(call.arrays) > _MOST_UNRECORDED)

    def run(call: _Call) -> Any:
        results = program.run(call.arrays, call.numbers, call.generator)
        if is_single:
            return getters[0](call, results)
        return private.unflatten([get(call, results) for get in getters], structure)

    return run


def _stand_in(given: Any, stand_ins: Iterator[torch.Tensor], slots: Iterator[int], binds: bool) -> Any:
    """It meets tensors and numbers in the same order as `_Call.add`."""
    if isinstance(given, _Tensor):
        if given.device.type == NAME:
            return next(stand_ins)
        number = ops.bindable_scalar(given.item(), caulk_dtype(given.dtype), next(slots))
        return stand_in_for(number, Layout((), ()))
    if type(given) in (list, tuple):
        return [_stand_in(each, stand_ins, slots, binds) for each in given]
    return ops.bindable(given, next(slots)) if binds and type(given) in (int, float) else given
