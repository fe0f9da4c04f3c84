"""`grad` and `value_and_grad`."""

import functools
from collections.abc import Callable
from typing import Any

from caulk._graph.autodiff import gradients
from caulk._graph.execution import evaluate
from caulk._graph.nests import leaves, with_leaves
from caulk._graph.origins import variable
from caulk._graph.tensor import Tensor
from caulk._graph.traced import Trace
from caulk._lang.dtypes import FLOAT32, is_float
from caulk._runtime.function_tracing import current_trace


def _differentiate(trace: Trace, function: Callable[[Any], Any], first: Any) -> list[Tensor]:
    variables = [variable(trace.tensor(each)) for each in leaves(first)]
    if others := [each.dtype for each in variables if not is_float(each.dtype)]:
        raise TypeError(f"a gradient is taken with respect to floats, not {others[0]}")
    returned = function(with_leaves(first, map(trace.result, variables)))
    if returned is None or isinstance(returned, tuple | list | dict):
        raise TypeError(
            f"a gradient is taken of a single number, but the function gave {type(returned).__name__}"
        )
    result = trace.tensor(FLOAT32.type(returned) if type(returned) is int else returned)
    if result.size != 1 or not is_float(result.dtype):
        raise TypeError(
            f"a gradient is taken of a single float, but the function gave {result.dtype}{list(result.shape)}"
        )
    return [result, *gradients(result, variables)]


def value_and_grad(function: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """A function that gives `function`'s result, and its gradient with respect to the first argument.

    That is an array, or arrays in tuples, lists and dicts; the gradient is arranged alike.
    """
    if not callable(function):
        raise TypeError(f"a gradient is taken of a function, not of {type(function).__name__}")

    @functools.wraps(function)
    def differentiated(first: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        outer = current_trace.get()
        trace = outer or Trace()
        with trace.active():
            tensors = _differentiate(trace, lambda x: function(x, *args, **kwargs), first)
        if outer:
            results: list[Any] = list(map(trace.result, tensors))
        else:
            results = evaluate(trace.device, tensors, list(trace.writes().values()))
        return results[0], with_leaves(first, results[1:])

    return differentiated


def grad(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `value_and_grad`, but the function that it makes gives the gradient alone."""
    both = value_and_grad(function)
    return functools.wraps(function)(lambda *args, **kwargs: both(*args, **kwargs)[1])
