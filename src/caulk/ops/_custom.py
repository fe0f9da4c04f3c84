"""Operations and gradients that the user defines."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from caulk._errors import UnsupportedError
from caulk._graph.nodes import calls, origins
from caulk._graph.nodes.tensor import Tensor
from caulk._graph.tracing.eager import operate_once, rearrange
from caulk._graph.tracing.kernels import gradients_through
from caulk._graph.tracing.traced import Trace, Traced
from caulk._lang.records import fields_of
from caulk._lang.values import rebuild_tuple
from caulk._lang.vectors import is_small
from caulk._runtime.array.array import Array
from caulk._runtime.array.function_tracing import current_trace
from caulk._runtime.array.operators import Operators
from caulk._runtime.launching.kernel import arrays_read_by
from caulk._runtime.launching.staging import as_number

__all__ = ["call", "custom_gradient", "stop_gradient"]

_ARRAY = object()


def call(launch: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[tuple[Any, Any]]) -> Any:
    """Runs kernels as one operation, which also works inside `jit` and `grad`. Gives a tuple of arrays.

    `outputs` has the shape and dtype of each. `launch(*inputs, *outputs)` gets contiguous arrays, and must
    write all of each output and none of an input. It may be recorded, so it must not wait for the device.
    An input that is a number, a vector, a dtype, a function or None is passed as it is, and a named
    tuple may hold any inputs. Kernels take an array of 0 dimensions as a number.
    If `launch` is `kernel.over(…)`, an output that it adds to starts at 0.
    """
    if not isinstance(inputs, tuple | list) or not all(
        isinstance(x, tuple | list) and len(x) == 2 for x in outputs
    ):
        raise TypeError("call takes a list of inputs, and a list of (shape, dtype) pairs")
    operands: list[Any] = []

    def set_aside(each: Any) -> Any:
        if _is_fixed(each):
            return each
        operands.append(each)
        return _ARRAY

    given = [_with_leaves(set_aside, each) for each in inputs]

    def with_fixed_inputs(*arrays: Any) -> None:
        remaining = iter(arrays)

        def put_back(each: Any) -> Any:
            return _as_input(next(remaining)) if each is _ARRAY else each

        args: tuple[Any, ...] = (*[_with_leaves(put_back, each) for each in given], *remaining)
        if current_trace.get() is None:  # in a trace, every output starts as zeros
            read = set(map(id, arrays_read_by(launch, args)))
            for output in args[len(given) :]:
                if id(output) in read:
                    output[...] = 0
        launch(*args)

    def build(*tensors: Tensor) -> list[Tensor]:
        results = calls.call(with_fixed_inputs, tensors, outputs, name="ops.call", is_users=True)
        rule = functools.partial(gradients_through, with_fixed_inputs, tensors)
        return origins.with_gradients(results, tensors, rule, is_selective=True)

    return operate_once(build, *operands)


def _with_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """A named tuple is taken apart. Any other tuple stands for an array, or is a vector."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return rebuild_tuple(value, [_with_leaves(change, each) for each in fields_of(value)])
    return change(value)


def _as_input(array: Any) -> Any:
    return as_number(array) if isinstance(array, Array) and not array.shape else array


def _is_fixed(value: Any) -> bool:
    is_number = isinstance(value, int | float | complex | np.generic) or is_small(value)
    return is_number or value is None or isinstance(value, np.dtype) or callable(value)


def stop_gradient(x: Any, /) -> Any:
    """`x`, as a constant for `grad`."""
    trace: Trace | None = current_trace.get()
    if trace is None:
        return rearrange(lambda each: each, x)
    seen = trace.stand_in(x)
    return Traced(trace, seen._memory, seen._layout, has_gradient=False)


def custom_gradient(function: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which takes arrays and gives one or a tuple of them, to be differentiated by `backward`.

    `backward(gradient, result, *arguments)` gives the gradient for each argument, or None, as a tuple; for a
    single argument it need not be in one. `gradient` is the gradient for `result`, and arranged alike. What
    `function` takes from its enclosing scope is differentiated as usual.
    """

    @functools.wraps(function)
    def differentiable(*arguments: Any) -> Any:
        trace: Trace | None = current_trace.get()
        if trace is None:
            return function(*arguments)
        inputs = [trace.tensor(each) for each in arguments]
        returned = _without_gradients(trace, function, arguments, inputs)
        is_tuple = isinstance(returned, tuple)

        def arranged(tensors: Sequence[Tensor]) -> Any:
            return tuple(map(trace.result, tensors)) if is_tuple else trace.result(tensors[0])

        def rule(*gradients: Tensor) -> list[Tensor | None]:
            found = backward(arranged(gradients), arranged(outputs), *map(trace.result, inputs))
            return [
                *_checked(trace, found if isinstance(found, tuple | list) else [found], inputs),
                *gradients,
            ]

        results = [trace.tensor(each) for each in (returned if is_tuple else [returned])]
        outputs = origins.with_gradients(results, [*inputs, *results], rule)
        return arranged(outputs)

    return differentiable


def _without_gradients(
    trace: Trace, function: Callable[..., Any], arguments: Sequence[Any], inputs: list[Tensor]
) -> Any:
    """What the function gives, with gradients that lead only to what it encloses."""

    def refuse(_: Tensor) -> NoReturn:
        raise UnsupportedError("an argument that a function with a custom gradient writes to has no gradient")

    arrays = [trace.stand_in(each) for each in arguments if isinstance(each, Operators)]
    writes = [len(each._memory.history) for each in arrays]
    returned = function(*(stop_gradient(each) if isinstance(each, Operators) else each for each in arguments))
    for array, earlier in zip(arrays, writes, strict=True):
        if len(array._memory.history) > earlier and not array._layout.is_broadcast:
            array[...] = trace.result(origins.with_gradient(array._tensor, [*inputs, array._tensor], refuse))
    return returned


def _checked(trace: Trace, found: Sequence[Any], inputs: list[Tensor]) -> list[Tensor | None]:
    if len(found) != len(inputs):
        raise ValueError(f"the backward function gave {len(found)} gradient(s) for {len(inputs)} argument(s)")
    gradients = [None if each is None else trace.tensor(each) for each in found]
    for gradient, x in zip(gradients, inputs, strict=True):
        if gradient is not None and gradient.shape != x.shape:
            raise ValueError(
                f"the backward function gave the shape {gradient.shape} for an argument of {x.shape}"
            )
    return gradients
