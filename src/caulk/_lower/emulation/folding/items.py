"""Gives each fold its own variables and position, and runs the stretches for each in turn."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from math import prod
from typing import Any

from caulk._integers import ceil_div
from caulk._ir.builder import Builder, local_variable, word
from caulk._ir.contents import Contents, contents_of
from caulk._ir.nodes import (
    FALSE,
    Block,
    Constant,
    Function,
    Instruction,
    Loop,
    Module,
    Value,
    Variable,
    group_size_of,
    mentioned_in,
    root_of,
    walk,
)
from caulk._ir.opcodes import DONT_UNROLL, opcode
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import BOOL, TRIPLE, U32, Array, Pointer, Type, lanes_of, without
from caulk._lower.emulation.folding.stretches import FIRST, Splitter, Step, Stretch, stretches_in
from caulk._lower.emulation.folding.variables import OF_A_FOLD, Variation, lasting_locals
from caulk._target import Feature

# These wait for other items by means of their own.
_UNFOLDABLE = (Feature.WARP_MATRIX, Feature.WARPGROUP_MATRIX, Feature.ASYNC_COPY, Feature.TENSOR_COPY)
_POSITIONS = (*OF_A_FOLD, "WorkgroupId", "NumSubgroups")


def can_fold(module: Module, needs: Collection[Feature]) -> bool:
    entries = module.entry_points
    is_sized = all(isinstance(each, int) for each in group_size_of(module, entries[0]))
    return len(entries) == 1 and is_sized and not any(each in needs for each in _UNFOLDABLE)


class Folding(Rewriter):
    def __init__(self, items: int, *, folds_groups: bool = False) -> None:
        """`items` is 1, or fills whole subgroups. With `folds_groups`, one group stands for them all."""
        super().__init__()
        self._items, self._folds_groups = items, folds_groups
        self._per_fold: dict[Value, Variable] = {}
        self._running: Stretch | None = None
        self._loops = 0  # that are open within it

    def run(self, module: Module, contents: Contents) -> Module:
        (entry,) = module.entry_points
        self._kernel, self._size = entry.function, group_size_of(module, entry)
        self._folds = ceil_div(prod(self._size), self._items)
        self._shared = contents.variables_in("Workgroup")
        splitter = Splitter(entry.function, contents_of(entry.function), module.version)
        self._steps = splitter.steps
        callees = [each for each in contents.functions if each not in {entry.function, *splitter.inlined}]
        is_global = any(each.type.storage in ("Input", "Private") for each in contents_of(*callees).variables)
        storage = "Private" if is_global else "Function"
        self._fold, self._group = Variable(Pointer(storage, U32), "fold"), Variable(Pointer(storage, TRIPLE))
        self._place_variables(contents.variables_in("Private"))
        retained = module.retained
        if builtin := module.size_builtin:
            self.values[builtin] = Constant(builtin.type, builtin.operands)
            retained = [each for each in retained if each is not builtin]
        modes = (*without(entry.modes, ("LocalSize", "LocalSizeId")), ("LocalSize", self._items, 1, 1))
        resized = replace(module, entry_points=[replace(entry, modes=modes)], retained=retained)
        return super().run(resized, replace(contents, functions=callees))

    def _place_variables(self, privates: list[Variable]) -> None:
        stretches = list(stretches_in(self._steps))
        variation, lasting = Variation(stretches), lasting_locals(stretches)
        self._next = local_variable(U32, "next_stretch")
        self._common = {each for each in lasting if not variation.varies(each)}
        for each in [*privates, *lasting, *[self._next] * (not variation.is_in_step)]:
            if each not in self._common:
                type = Pointer(each.type.storage, Array(each.type.pointee, self._folds))
                self._per_fold[each] = replace(each, type=type, initializer=None)

    @property
    def _is_in_step(self) -> bool:
        return self._next not in self._per_fold

    # The order of work

    def function(self, old: Function) -> Function:
        if old is not self._kernel:
            return super().function(old)
        new = Function(old.name, old.type, [], [], old.decorations, old.control)
        self.builder = Builder(new.body)
        with ExitStack() as groups:
            if self._folds_groups:
                groups.enter_context(self._each_group())
            with nullcontext() if self._is_in_step else self._each_fold():
                self._go_to(FIRST)
            self._run(self._steps)
        return new

    @contextmanager
    def _each_group(self) -> Iterator[None]:
        builder = self.builder
        x, y, z = builder.lanes(self.builtin("WorkgroupId", TRIPLE))
        either = builder.apply("BitwiseOr", builder.apply("BitwiseOr", x, y), z)
        with builder.when(builder.test("IEqual", either, 0)), ExitStack() as loops:
            counts = builder.lanes(self.builtin("NumWorkgroups", TRIPLE))
            ids = [
                loops.enter_context(builder.counting("group", word(0), end, "IAdd", 1))
                for end in counts[::-1]
            ]
            builder.store(self._group, builder.join(ids[::-1]))
            for variable in self._shared:
                if variable.initializer:
                    builder.store(self.value(variable), self.value(variable.initializer))
            yield

    @contextmanager
    def _each_fold(self) -> Iterator[None]:
        """`Continue` goes on to the next fold. Every real item has a first one."""
        builder, size = self.builder, prod(self._size)
        builder.store(self._fold, word(0))
        with builder.inside([]) as body:
            yield
        with builder.inside([]) as continuing:
            fold = builder.apply("IAdd", builder.load(self._fold), 1)
            builder.store(self._fold, fold)
            count, end = (self._index(), size) if size % self._items else (fold, self._folds)
            has_more = builder.test("ULessThan", count, end)
        builder.block.append(Loop(body, continuing, has_more, (DONT_UNROLL,)))

    @contextmanager
    def _each_fold_at(self, stretch: Stretch) -> Iterator[None]:
        """Folds that are in step each start from the same values of their common variables."""
        builder = self.builder
        if not self._is_in_step:
            with self._each_fold(), builder.when(self._is_at(stretch.number)):
                yield
            return
        common = [self.value(each) for each in mentioned_in(stretch.nodes) if each in self._common]
        with builder.when(self._is_at(stretch.number)):
            saved = [builder.load(each) for each in common]
            with self._each_fold():
                self._go_to(stretch.number)
                for variable, value in zip(common, saved, strict=True):
                    builder.store(variable, value)
                yield

    def _go_to(self, number: int) -> None:
        self.builder.store(self.value(self._next), word(number))

    def _is_at(self, number: int) -> Value:
        return self.builder.test("IEqual", self.builder.load(self.value(self._next)), number)

    def _any_at(self, number: int) -> Value:
        if self._is_in_step:
            return self._is_at(number)
        builder, found = self.builder, local_variable(BOOL)
        builder.store(found, FALSE)
        with self._each_fold():
            builder.store(found, builder.apply("LogicalOr", builder.load(found), self._is_at(number)))
        return builder.load(found)

    def _run(self, steps: list[Step]) -> None:
        builder = self.builder
        for step in steps:
            if not isinstance(step, Stretch):
                with builder.loop():
                    builder.break_if(builder.apply("LogicalNot", self._any_at(step.head)))
                    self._run(step.steps)
                continue
            if step.barrier and step.is_repeated:
                with builder.when(self._any_at(step.number)):
                    self.copy(step.barrier)
            elif step.barrier:  # all real items come here once, and PoCL is slow to compile one in a branch
                self.copy(step.barrier)
            self._running = step
            with self._each_fold_at(step):
                self.nodes(step.nodes)
            self._running = None

    def nodes(self, nodes: Block) -> None:
        """A fold that ends its stretch inside loops leaves them one by one."""
        for node in nodes:
            is_loop = isinstance(node, Loop)
            self._loops += is_loop
            super().nodes([node])
            self._loops -= is_loop
            if is_loop and self._running and any(getattr(each, "op", "") == "Goto" for each in walk([node])):
                with self.builder.when(self.builder.apply("LogicalNot", self._is_at(self._running.number))):
                    self._leave()

    def _leave(self) -> None:
        self.builder.effect("Break" if self._loops else "Continue")

    # What a fold sees

    def value(self, value: Value) -> Any:
        if value in self._per_fold:
            return self.builder.access(self._per_fold[value], self.builder.load(self._fold))
        return super().value(value)

    def touches(self, type: Type) -> bool:
        return False

    def instruction(self, old: Instruction) -> Any:
        builder, first = self.builder, old.operands[0] if old.operands else None
        if old.op == "Goto":
            self._go_to(old.operands[0])
            return self._leave()
        if old.op == "FunctionCall":
            return self._call(old)
        name = getattr(root_of(first), "builtin", None) if isinstance(first, Value) else None
        if name not in _POSITIONS or old.op != "Load":
            return self.copy(old)
        value, pointer = self._position(name), first
        while isinstance(pointer, Instruction) and not pointer.operands[1:]:
            pointer = pointer.operands[0]
        if lanes_of(value.type) > lanes_of(old.type):
            assert isinstance(pointer, Instruction) and opcode(pointer.op).chains
            value = builder.choose(self.value(pointer.operands[1]), builder.lanes(value))
        return builder.bitcast(value, old.type)

    def _call(self, old: Instruction) -> Value:
        """Only a whole variable can be passed, so a fold's part of one is copied in and out."""
        builder = self.builder
        copies = {each: Variable(each.type) for each in old.operands if each in self._per_fold}
        for variable, copy in copies.items():
            builder.store(copy, builder.load(self.value(variable)))
        result = self.copy(old, tuple(copies.get(each) or self.value(each) for each in old.operands))
        for variable, copy in copies.items():
            builder.store(self.value(variable), builder.load(copy))
        return result

    def _index(self) -> Value:
        before = self.builder.apply("IMul", self.builder.load(self._fold), self._items)
        return self.builder.apply("IAdd", before, self.coordinate("LocalInvocationId"))

    def _position(self, name: str) -> Value:
        builder, (across, down, _) = self.builder, self._size
        if name in ("SubgroupId", "NumSubgroups"):
            return self._of_subgroups(name)
        if name == "WorkgroupId":
            return builder.load(self._group) if self._folds_groups else self.builtin(name, TRIPLE)
        index = self._index()
        if name == "LocalInvocationIndex":
            return index
        row = builder.apply("UDiv", index, across)
        x, y, z = (
            builder.apply("UMod", index, across),
            *(builder.apply(op, row, down) for op in ("UMod", "UDiv")),
        )
        if name == "LocalInvocationId":
            return builder.join([x, y, z])
        size = Constant(TRIPLE, tuple(map(word, self._size)))
        start = builder.apply("IMul", self._position("WorkgroupId"), size)
        return builder.apply("IAdd", start, builder.join([x, y, z]))

    def _of_subgroups(self, name: str) -> Value:
        builder = self.builder
        size = self.builtin("SubgroupSize")
        if name == "NumSubgroups":
            return builder.apply("UDiv", builder.apply("IAdd", size, prod(self._size) - 1), size)
        before = builder.apply("UDiv", builder.apply("IMul", builder.load(self._fold), self._items), size)
        return builder.apply("IAdd", before, self.builtin(name))
