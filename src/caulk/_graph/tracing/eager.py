"""Operations on arrays. In a trace each adds to the graph; elsewhere it runs a plan of its own.

That plan is found by the function that builds it, with the values that this encloses, and by the kinds of the
operands. So a builder must depend on nothing else, and must pass an operand that is a number on untouched.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from math import copysign
from typing import Any, overload

import numpy as np

from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor, View
from caulk._graph.planning.execution import evaluate, make_plan
from caulk._graph.tracing.traced import Trace, Traced, as_data
from caulk._lang.constants import constant_key
from caulk._lang.dtypes import FLOAT64, DType, as_dtype, is_inexact, promote, real_dtype
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.array.device import device as open_device
from caulk._runtime.array.function_tracing import current_trace
from caulk._runtime.launching import tuner
from caulk._runtime.plans.plan import Plan
from caulk._runtime.plans.slots import sharing_groups, sharing_key, slots_for
from caulk._system.lru import LruCache

Effect = Callable[..., Any]  # takes a trace and the operands, and gives None, a tensor or a sequence of them
_PLAIN = frozenset({int, str, bool, type(None), type, type(lambda: None)})
_plans: LruCache[tuple[Plan, bool]] = LruCache(2048)  # each with whether it gives a single array
tuner.on_start.append(_plans.clear)


@overload
def operate(
    build: Callable[..., Tensor],
    *operands: Any,
    weak: bool = False,
    optional: int = 0,
    device: Device | None = None,
) -> Array: ...
@overload
def operate(
    build: Callable[..., Sequence[Tensor]],
    *operands: Any,
    weak: bool = False,
    optional: int = 0,
    device: Device | None = None,
) -> tuple[Array, ...]: ...
def operate(
    build: Callable[..., Any],
    *operands: Any,
    weak: bool = False,
    optional: int = 0,
    device: Device | None = None,
) -> Any:
    """What `build` makes of the operands as tensors: an array, or a tuple of them.

    An operand of None stays so if it is among the last `optional`; with `weak`, so does a Python number.
    """
    return perform(identity_of(build), partial(_lifted, build, weak, optional), operands, device)


def operate_once(build: Callable[..., Any], *operands: Any) -> Any:
    """The same with no plan, for a builder that brings a user's code with it."""
    if current_trace.get() is not None:
        return operate(build, *operands)
    trace = Trace()
    tensors = _lifted(build, False, 0, trace, *operands)
    return tuple(evaluate(trace.device, list(tensors)))


def _lifted(build: Callable[..., Any], weak: bool, optional: int, trace: Trace, *operands: Any) -> Any:
    required = len(operands) - optional
    given = [
        None if each is None and at >= required else trace.operand(each) for at, each in enumerate(operands)
    ]
    if weak:
        return build(*given)
    beside = [each.dtype for each in given if isinstance(each, Tensor)]
    return build(
        *(
            each
            if each is None or isinstance(each, Tensor)
            else ops.full((), each, _dtype_beside(each, beside))
            for each in given
        )
    )


def _dtype_beside(number: complex, others: Iterable[DType]) -> DType:
    """Of a Python number that becomes an array. A float loses nothing if it may meet a float64."""
    own = ops.result_type(number)
    return promote(own, FLOAT64) if is_inexact(own) and FLOAT64 in map(real_dtype, others) else own


def identity_of(function: Any) -> Hashable:
    """Equal for closures and partial applications that do the same."""
    if type(function) is partial:
        return function.func, constant_key(function.args), constant_key(function.keywords)
    key = [function.__code__]
    for cell in function.__closure__ or ():
        value = cell.cell_contents
        key.append(value if type(value) in _PLAIN else constant_key(value))
    return tuple(key)


def perform(
    name: Hashable,
    effect: Effect,
    operands: Sequence[Any],
    device: Device | None = None,
    writes: bool = False,
) -> Any:
    """Does what `effect` traces. `name` identifies that. One that `writes` changes an operand."""
    if (trace := current_trace.get()) is not None:
        if device is not None:
            trace.use(device)
        built = effect(trace, *operands)
        if built is None or isinstance(built, Tensor):
            return built and trace.result(built)
        return tuple(map(trace.result, built))
    key: list[Any] = [name, device]
    arrays, numbers = [], []
    for each in operands:
        kind = type(each)
        if kind is Array:
            key.append(each._kind)
            arrays.append(each)
        elif kind is float:
            key.append(float if each != 2 else "square")  # which a power looks for
            numbers.append(each)
        elif (number := _kind_of_number(each)) is not None:
            key.append(number)
            numbers.append(each)
        elif each is None or kind is bool or kind is np.bool:
            key.append((kind, each))
        else:
            return perform(name, effect, _uploaded(operands, device), device, writes)
    if not arrays and device is None:
        key[1] = device = open_device()
    groups = sharing_groups(arrays) if writes else []
    if groups:
        key.append(sharing_key(arrays, groups))
    try:
        found, wanted = _plans.find(wanted := tuple(key)), wanted
    except TypeError:  # an argument that cannot be a key, which is most likely a mistake
        found, wanted = None, ()
    if found is None:
        found = _planned(effect, operands, slots_for(arrays, groups), device)
        if wanted:
            _plans.keep(wanted, found)
    results = found[0].run(arrays, numbers)
    return results[0] if found[1] else tuple(results)


def _kind_of_number(number: Any) -> Any:
    """For an integer, all that says which dtypes it fits."""
    if isinstance(number, bool | np.bool):
        return None
    if isinstance(number, complex | np.complexfloating):  # whose zeros' signs a plan would not tell apart
        return type(number), copysign(1, number.real), copysign(1, number.imag)
    if isinstance(number, np.generic):
        return type(number)
    if isinstance(number, int):
        return int, (number if number >= 0 else ~number).bit_length(), number < 0, number == 2
    return (float if number != 2 else "square") if isinstance(number, float) else None


def _uploaded(operands: Sequence[Any], device: Device | None) -> list[Any]:
    device = (
        device or next((each.device for each in operands if isinstance(each, Array)), None) or open_device()
    )

    def on_device(operand: Any) -> Any:
        if operand is None or isinstance(operand, int | float | complex | np.generic):
            return operand
        if isinstance(operand, Array):
            return operand._view(operand._layout)
        if isinstance(operand, Traced):
            return Trace().stand_in(operand)  # which says that its own trace has ended
        return device.array(as_data(operand))

    return list(map(on_device, operands))


def _planned(
    effect: Effect, operands: Sequence[Any], slots: list[Any], device: Device | None
) -> tuple[Plan, bool]:
    trace, remaining, stand_ins, count = Trace(device), iter(slots), [], 0
    inputs: list[Array] = []
    for each in operands:
        if isinstance(each, Array):
            slot, layout = next(remaining)
            inputs.append(each := Array(each.device, slot, each.dtype, layout))
        elif _kind_of_number(each) is not None:
            if isinstance(each, np.generic):
                each = ops.bindable_scalar(each.item(), as_dtype(each.dtype), count)
            else:
                each = ops.bindable(each, count)
            count += 1
        stand_ins.append(each)
    built = effect(trace, *stand_ins)
    outputs = [] if built is None else [built] if isinstance(built, Tensor) else list(built)
    plan = make_plan(trace.device, inputs, outputs, list(trace.writes().values()), lasting=False)
    return plan, isinstance(built, Tensor)


@overload
def rearrange(build: Callable[..., Tensor], *operands: Any) -> Array: ...
@overload
def rearrange(build: Callable[..., Sequence[Tensor]], *operands: Any) -> tuple[Array, ...]: ...
def rearrange(build: Callable[..., Any], *operands: Any) -> Any:
    """Like `operate`, but a result that only rearranges an operand shares its memory."""
    trace = current_trace.get()
    arrays = [_as_array(trace, each) for each in operands]
    bases = {Tensor((1,), each.dtype, ()): each for each in arrays}
    built = build(*(View.of(base, each._layout) for base, each in bases.items()))
    tensors = [built] if isinstance(built, Tensor) else list(built)
    if not all(each.base in bases for each in tensors):
        return operate(build, *arrays)
    results = tuple(bases[each.base]._view(each.layout) for each in tensors)
    return results[0] if isinstance(built, Tensor) else results


def _as_array(trace: Trace | None, operand: Any) -> Any:
    if trace is not None:
        return operand if isinstance(operand, Array) else trace.stand_in(operand)
    if isinstance(operand, Array):
        return operand
    return (
        _uploaded([operand], None)[0]
        if isinstance(operand, np.ndarray | list)
        else operate(ops.copy, operand)
    )
