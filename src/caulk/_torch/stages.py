"""Stretches of a compiled graph. Each is traced for each set of shapes, unless PyTorch has to run it."""

import operator
from collections.abc import Callable, Collection, Hashable
from contextlib import nullcontext
from functools import reduce
from typing import Any

import torch

from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.plans.slots import Group, sharing_groups, sharing_key
from caulk._system.interpreter import compiling
from caulk._system.lru import LruCache
from caulk._torch import devices, generators, private, rules
from caulk._torch.fallback import announce_or_refuse
from caulk._torch.layouts import memory_order
from caulk._torch.private import NAME, aten
from caulk._torch.programs import Builder
from caulk._torch.restriding import RESTRIDING, as_supposed, depends_on_strides
from caulk._torch.running import Runner, fetched, home_for
from caulk._torch.storage import shared_array
from caulk._torch.tracer import Tracer, in_order

Node = Any
Values = dict[Node, Any]
_MOST_SHAPES = 256
_MEETINGS_BEFORE_TRACING = 4
_NEED_STRIDES = aten.view.default, aten._unsafe_view.default  # which may not be as they were traced
_CHECKS_OF_PLACE = (aten._assert_tensor_metadata.default,)


class Opaque(Exception):
    """A stage has a node that cannot be traced, and gives way to these."""

    def __init__(self, stages: list["Stage"]) -> None:
        self.stages = stages


class Stage:
    """Runs node by node, through PyTorch's dispatcher."""

    def __init__(self, module: Any, nodes: list[Node]) -> None:
        self.module, self.nodes, own = module, nodes, set(nodes)
        self.inputs = [*{each: 0 for node in nodes for each in node.all_input_nodes if each not in own}]
        self.outputs = [node for node in nodes if not own.issuperset(node.users)]
        self._last_users = {each: node for node in nodes for each in node.all_input_nodes if each in own}
        for node in self.outputs:
            self._last_users.pop(node, None)

    def run(self, values: Values) -> list[Any]:
        for node in self.nodes:
            values[node] = self.evaluate(node, values)
            for each in node.all_input_nodes:
                if self._last_users.get(each) is node:
                    del values[each]
        return [values[node] for node in self.outputs]

    def evaluate(self, node: Node, values: Values, tracer: Tracer | None = None) -> Any:
        if node.op == "get_attr":
            return reduce(getattr, node.target.split("."), self.module)
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        target = aten.reshape.default if node.target in _NEED_STRIDES else node.target
        if target in RESTRIDING:
            with tracer or nullcontext():
                args = as_supposed(node, args[0]), *args[1:]
        if private.is_higher_order(target) and (repeater := generators.REPEATERS.get(target.name())):
            places: list[Any] = [kwargs.get("device"), *(getattr(each, "device", None) for each in args)]
            if place := next((each for each in places if each and each.type == NAME), None):
                return repeater(generators.generator_of(devices.caulk_device(place)), *args, **kwargs)
        if tracer is None or not private.is_operator(target):
            return target(*args, **kwargs)
        return None if target in _CHECKS_OF_PLACE else tracer.apply(target, args, dict(kwargs))


class TracedStage(Stage):
    def __init__(self, module: Any, nodes: list[Node], loose: Collection[Node]) -> None:
        super().__init__(module, nodes)
        self._loose, self._runners = loose, LruCache[Callable[..., list[Any]]](_MOST_SHAPES)
        self._written = {node.args[0] for node in nodes if node.target is aten.copy_.default}
        self._device: Device | None = None
        self._meetings = LruCache[int](4 * _MOST_SHAPES)
        self._latest: Hashable = None

    def run(self, values: Values) -> list[Any]:
        given, tensors, arrays = [values[node] for node in self.inputs], [], []
        key: list[Any] = [private.settings()]
        device = self._device = self._device or home_for([*given, *map(_example, self.outputs)])
        for each in given:
            if isinstance(each, torch.Tensor):
                array = shared_array(each)
                arrays.append(
                    array if array is not None and array.device is device else fetched(each, device)
                )
                tensors.append(each)
                key.append(arrays[-1]._kind)
            else:
                key.append(repr(each))
        groups = sharing_groups(arrays) if self._written else []
        kind = *key, sharing_key(arrays, groups)
        is_repeated, self._latest = kind == self._latest, kind
        if (runner := self._runners.find(kind)) is None:
            if not is_repeated and self._can_wait(kind, tensors):
                return super().run(values)
            with private.plain_dispatch():
                runner = self._runners.keep(kind, self._traced(device, given, arrays, groups))
        return runner(tensors, arrays)

    def _can_wait(self, kind: Hashable, tensors: list[torch.Tensor]) -> bool:
        """Tracing takes as long as many runs node by node, and a decoder meets each length only once."""
        meetings = self._meetings.keep(kind, (self._meetings.find(kind) or 0) + 1)
        is_here = all(each.device.type == NAME or not each.ndim for each in tensors)
        return bool(self._runners and tensors) and is_here and meetings < _MEETINGS_BEFORE_TRACING

    @compiling
    def _traced(self, device: Device, given: list[Any], arrays: list[Array], groups: list[Group]) -> Any:
        builder, values = Builder(device, arrays, groups), {}
        stand_ins = iter(builder.inputs)
        for node, each in zip(self.inputs, given, strict=True):
            values[node] = next(stand_ins) if isinstance(each, torch.Tensor) else each
            values[node] = values[node] if node in self._written else _as_expected(node, values[node])
        for node in self.nodes:
            try:
                if depends_on_strides(node):
                    raise rules.NeedsValues
                found = self.evaluate(node, values, builder.tracer)
            except rules.NeedsValues:
                raise Opaque(self._around(node)) from None
            except NotImplementedError as reason:
                announce_or_refuse(node.target, str(reason))
                raise Opaque(self._around(node)) from None
            values[node] = found if node.target is aten.copy_.default else _as_expected(node, found)
        results = [self._result(builder, node, values[node]) for node in self.outputs]
        places = [getattr(_example(node), "device", None) for node in self.outputs]
        return Runner(builder.finish(lasting=True), results, places)

    def _result(self, builder: Builder, node: Node, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return builder.loose_output(value) if node in self._loose else builder.output(value)

    def _around(self, opaque: Node) -> list[Stage]:
        """A tuple is taken apart in the stage that makes it."""
        turns = {node: turn for turn, node in enumerate(self.nodes)}
        for node in self.nodes:
            if node.target is operator.getitem and node.args[0] in turns:
                turns[node] = turns[node.args[0]]
        before, own, after = (
            [node for node in self.nodes if compare(turns[node], turns[opaque])]
            for compare in (operator.lt, operator.eq, operator.gt)
        )
        first, last = (TracedStage(self.module, nodes, self._loose) for nodes in (before, after))
        return [stage for stage in (first, Stage(self.module, own), last) if stage.nodes]


def _example(node: Node) -> Any:
    """What the compiler supposed that the node gives."""
    return node.meta.get("val")


def _as_expected(node: Node, value: Any) -> Any:
    """With its axes in the order that later views rely on, which can differ between kinds of device."""
    if not isinstance(value, torch.Tensor) or not isinstance(example := _example(node), torch.Tensor):
        return value
    strides = private.typical_values(example.stride())
    return value if strides is None else in_order(value, memory_order(value.shape, strides))
