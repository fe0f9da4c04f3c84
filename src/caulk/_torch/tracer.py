"""Turns ATen operators into Caulk's graph.

Operators run on *stand-ins*: tensors on the meta device, whose storage names a `Memory` of the graph. So
PyTorch itself checks arguments, promotes types and works out views, and its decompositions run unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from caulk._graph.builder import Memory, Parts, Tensor, Trace, ops
from caulk._lang.dtypes import DType, is_complex, real_dtype
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.layout import Layout
from caulk._system.lru import LruCache
from caulk._torch import private, rules
from caulk._torch.dtypes import TORCH_DTYPES, caulk_dtype
from caulk._torch.elementwise import converted, in_memory_order
from caulk._torch.layouts import dense, densified, layout_of, memory_order
from caulk._torch.private import Operator, aten
from caulk._torch.rules import NeedsValues, Result
from caulk._torch.transfers import as_numpy

META = torch.device("meta")
_READS_VALUES = aten._local_scalar_dense.default, torch.ops.prims.item.default
_RESIZES = aten.resize_.default, aten.resize_as_.default
_NOT_LOWERED = "device", "layout", "memory_format", "generator"
_MOST_REPEATS = 3  # of an operator within its own decomposition, beyond which that goes round in a circle
_results: LruCache[Any] = LruCache(4096)


class Missing(NotImplementedError):
    """No rule does an operator, or this case of it."""


class Contents(NamedTuple):
    """What a stand-in's storage holds, from `start` in the memory."""

    memory: Memory
    start: int = 0
    source: int | None = None  # which of the program's inputs it is


def contents_of(stand_in: torch.Tensor) -> Contents | None:
    """None until something is written to it."""
    return getattr(stand_in.untyped_storage(), "contents", None)


def _blank(dtype: DType, layout: Layout) -> torch.Tensor:
    return torch.empty_strided(layout.shape, layout.strides, dtype=TORCH_DTYPES[dtype], device=META)


def stand_in_for(value: Tensor, layout: Layout) -> torch.Tensor:
    """The layout, which has no gaps, is only what PyTorch sees: it does not affect where the value lies."""
    stand_in = _blank(value.dtype, layout)
    in_order = ops.permute_dims(value, memory_order(*layout[:2]))
    stand_in.untyped_storage().contents = Contents(Memory(in_order))
    return stand_in


def value_of(tensor: torch.Tensor) -> Tensor:
    dtype = caulk_dtype(tensor.dtype)
    if not tensor.is_meta:  # a constant in a decomposition or a graph
        return ops.full((), tensor.item(), dtype) if not tensor.ndim else ops.constant(as_numpy(tensor))
    if (contents := contents_of(tensor)) is None or not tensor.numel():
        return ops.full(tuple(tensor.shape), 0, dtype)
    memory, place = _place_of(tensor, contents)
    if place.shape == tensor.shape:
        return _signed(tensor, ops.reinterpreted(memory.read(place), dtype))
    parts = (memory.read(place.indexed((..., at))) for at in range(2))
    return _signed(tensor, in_memory_order(ops.from_parts, *parts))


def _signed(stand_in: torch.Tensor, value: Tensor) -> Tensor:
    """A view may stand for the negative or the conjugate of its memory."""
    value = ops.conjugate(value) if stand_in.is_conj() else value
    return -value if stand_in.is_neg() else value


def _place_of(stand_in: torch.Tensor, contents: Contents) -> tuple[Memory, Layout]:
    """Complex numbers in real memory have one more axis, of their parts."""
    (memory, start, _), dtype = contents, caulk_dtype(stand_in.dtype)
    shape, strides, offset = layout_of(stand_in)
    if is_complex(dtype) and memory.dtype == real_dtype(dtype):
        shape, strides, offset = (*shape, 2), (*(2 * each for each in strides), 1), 2 * offset
    elif is_complex(memory.dtype) and dtype == real_dtype(memory.dtype):
        memory, start = Parts(memory), 2 * start
    elif dtype.itemsize != memory.dtype.itemsize or is_complex(dtype) != is_complex(memory.dtype):
        raise NeedsValues
    if (layout := Layout(shape, strides, offset + start)).extent()[1] > memory.size:
        raise NeedsValues
    return memory, layout


def write(stand_in: torch.Tensor, value: Tensor) -> None:
    if not stand_in.numel():
        return
    dtype, storage = caulk_dtype(stand_in.dtype), stand_in.untyped_storage()
    if (contents := contents_of(stand_in)) is None:
        zeros = ops.full((storage.nbytes() // dtype.itemsize,), 0, dtype)
        contents = storage.contents = Contents(Memory(zeros))
    memory, place = _place_of(stand_in, contents)
    value = ops.broadcast_to(value, tuple(stand_in.shape))
    for axis, stride in enumerate(stand_in.stride()):
        if not stride and place.shape[axis] > 1:
            if value.layout.strides[axis]:
                raise RuntimeError("more than one element of the written-to tensor refers to one location")
            first = (*[slice(None)] * axis, slice(1))
            place, value = place.indexed(first), value[first]
    value = _signed(stand_in, converted(value, dtype))
    if place.shape != value.shape:
        value = ops.concat([ops.apply(name, value)[..., None] for name in ("real", "imag")], -1)
    order = memory_order(*place[:2])
    memory.write(place.permuted(order), ops.reinterpreted(ops.permute_dims(value, order), memory.dtype))


def in_order(stand_in: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """The same elements, which seem to lie with their axes in this order."""
    layout = dense(tuple(stand_in.shape), order)
    is_same = memory_order(*layout[:2]) == memory_order(stand_in.shape, stand_in.stride())
    return stand_in if is_same else stand_in_for(value_of(stand_in), layout)


def _is_tensor(x: Any) -> bool:
    return isinstance(x, torch.Tensor)


def _mapped(function: Callable[[Any], Any], given: Any) -> Any:
    """Applies a function to the leaves of an operator's arguments."""
    if isinstance(given, list | tuple):
        return tuple(_mapped(function, each) for each in given)
    return function(given)


def _description(given: Any) -> Any:
    if _is_tensor(given):
        return given.dtype, given.shape, given.stride(), given.is_meta
    return type(given), repr(given) if isinstance(given, float | complex) else given


def _has_complex(given: Any) -> bool:
    if isinstance(given, Result):
        return is_complex(given.dtype)
    if isinstance(given, list | tuple):
        return any(map(_has_complex, given))
    return _is_tensor(given) and given.is_complex()


def _result(found: Any) -> Any:
    if _is_tensor(found):
        if found.layout != torch.strided:
            raise Missing(f"Caulk has no {found.layout} tensors")
        return Result(caulk_dtype(found.dtype), densified(layout_of(found)))
    return type(found)(map(_result, found)) if type(found) in (list, tuple) else found


def _results_of(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """PyTorch's description of them, or None if it has none. Raises what PyTorch would for bad arguments."""
    key = op, torch.get_default_dtype(), *kwargs, _mapped(_description, (args, (*kwargs.values(),)))
    if (found := _results.find(key)) is None:
        try:
            made = (rules.DESCRIPTIONS.get(op) or op)(*args, **kwargs)
        except NotImplementedError:
            return None
        except RuntimeError as error:
            if "meta tensors" in str(error):  # it tried to read their values
                return None
            raise
        found = _results.keep(key, _result(made))
    return found


def _conformed(result: Any, value: Any) -> Any:
    """Stand-ins that are as PyTorch describes them, for graph tensors or other stand-ins."""
    if value is None or result is None:
        return None
    if not isinstance(result, Result):
        is_several = isinstance(result, list | tuple)
        return type(result)(map(_conformed, result, value)) if is_several else value
    value = converted(value_of(value) if _is_tensor(value) else value, result.dtype)
    is_reshaped = value.size == torch.Size(result.shape).numel()
    value = ops.reshape(value, result.shape) if is_reshaped else ops.broadcast_to(value, result.shape)
    return stand_in_for(value, result.layout)


class Tracer(private.DispatchMode):  # type: ignore[misc]
    def __init__(self, device: Device, seed: Callable[[Any], Tensor]) -> None:
        """`seed` takes an operator's generator, and gives a number that differs at each use and each run."""
        super().__init__()
        self.trace, self._seed = Trace(device), seed
        self.checks: list[Tensor] = []  # which must be worked out, though nothing reads them
        self._decomposing: list[Operator] = []

    def input(self, array: Array, position: int) -> torch.Tensor:
        stand_in = _blank(array.dtype, array._layout)
        memory = self.trace.memory_of(array._allocation, array.dtype)
        stand_in.untyped_storage().contents = Contents(memory, array._offset, position)
        return stand_in

    def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.apply(op, args, kwargs or {})

    def apply(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Called outside this mode."""
        if any(each.name == "device" and each.is_keyword for each in private.parameters_of(op)):
            kwargs = {name: each for name, each in kwargs.items() if name != "pin_memory"} | {"device": META}
        if op in _READS_VALUES:
            return self._read(args[0])
        if op in _RESIZES and (contents := contents_of(args[0])) and contents.source is not None:
            raise NeedsValues
        if op in _RESIZES or (
            (rules.is_view(op) or rules.is_uninitialised(op)) and not private.expansion(op)
        ):
            return op(*args, **kwargs)
        if op is aten.copy_.default:
            return self._copy(*args[:2])
        own = rules.own_decomposition(op)
        if own and (found := self._decompose(op, own, args, kwargs)) is not NotImplemented:
            return found
        if op not in rules.LOWERINGS and (expansion := private.expansion(op)):
            return self._decompose(op, expansion, args, kwargs)
        if op in rules.LOWERINGS and not private.count_results(op):
            return self.checks.append(self._lower(op, None, args, kwargs))
        results = None if rules.is_mutating(op) else _results_of(op, *_without_generators(args, kwargs))
        is_too_complex = op.overloadpacket not in rules.FOR_COMPLEX and _has_complex((args, results))
        is_lowered = op in rules.LOWERINGS and results is not None and not is_too_complex
        if is_lowered and (found := self._lower(op, results, args, kwargs)) is not NotImplemented:
            return _conformed(results, found)
        for theirs in filter(None, (private.decomposition(op), private.composite(op))):
            if (found := self._decompose(op, theirs, args, kwargs)) is not NotImplemented:
                return found if results is None else _conformed(results, found)
        raise Missing(op.name() + " for complex numbers" * is_too_complex)

    def _read(self, tensor: torch.Tensor) -> Any:
        if (known := ops.known_value(value_of(tensor))) is None:
            raise NeedsValues
        return known.item()

    def _copy(self, destination: torch.Tensor, source: Any) -> torch.Tensor:
        value = value_of(source if _is_tensor(source) else torch.tensor(source, device="cpu"))
        aten.copy_(destination, _blank(value.dtype, value.layout))  # which checks the shapes
        write(destination, value)
        return destination

    def _lower(self, op: Operator, results: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        def lifted(given: Any) -> Any:
            return _mapped(lambda each: value_of(each) if _is_tensor(each) else each, given)

        args = [each for each in args if not isinstance(each, torch.Generator)]
        options = {name: lifted(each) for name, each in kwargs.items() if name not in _NOT_LOWERED}
        if rules.takes_seed(op):
            options["seed"] = self._seed(kwargs.get("generator"))
        return rules.LOWERINGS[op](results, *lifted(args), **options)

    def _decompose(self, op: Operator, rule: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """A rule may change a list that it is given, which those of a compiled graph forbid."""
        if self._decomposing.count(op) >= _MOST_REPEATS:
            raise Missing(op.name())
        self._decomposing.append(op)
        try:
            with self:
                found = rule(*([*each] if isinstance(each, list) else each for each in args), **kwargs)
        finally:
            self._decomposing.pop()
        # Some kernels do no work for the meta device.
        made = [each for each in private.flatten(found)[0] if _is_tensor(each) and each.is_meta]
        if made and made[0].numel() and contents_of(made[0]) is None and not private.expansion(op):
            raise Missing(op.name())
        return found


def _without_generators(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    kept = [None if isinstance(each, torch.Generator) else each for each in args]
    return kept, kwargs | {"generator": None} if "generator" in kwargs else kwargs
