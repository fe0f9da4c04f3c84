"""The base of every pass: a linear rebuild of a module, which leaves the original untouched."""

from dataclasses import replace
from typing import Any

from caulk._ir.builder import Builder
from caulk._ir.contents import Contents
from caulk._ir.nodes import (
    Block,
    Case,
    Constant,
    EntryPoint,
    Function,
    Global,
    If,
    Instruction,
    Loop,
    Module,
    Parameter,
    Switch,
    Value,
    Variable,
    types_of,
)
from caulk._ir.types import (
    TRIPLE,
    U32,
    Array,
    Opaque,
    Pointer,
    Sequence,
    Struct,
    Type,
    nested_types,
    part_of,
    values_in,
)
from caulk._target import Target


class Rewriter:
    """Copies a module. A subclass overrides `instruction`; to replace types, `changes` and `lower_type`."""

    module: Module  # the original

    def __init__(self) -> None:
        self.builder = Builder()
        self.values: dict[Value, Any] = {}
        self.builtins: dict[str, Variable] = {}
        self._types: dict[Type, Type] = {}
        self._touched: dict[Type, bool] = {}

    def run(self, module: Module, contents: Contents) -> Module:
        self.module = module
        self.builtins = {name: each for each in contents.variables_in("Input") if (name := each.builtin)}
        for function in contents.functions:  # callees first, which keeps the recursion shallow
            self.value(function)
        entry_points = [
            EntryPoint(entry.name, self.value(entry.function), tuple(map(self.operands, entry.modes)))
            for entry in module.entry_points
        ]
        return replace(module, entry_points=entry_points, retained=self.retained(module.retained))

    def retained(self, values: list[Value]) -> list[Value]:
        return list(map(self.value, values))

    def changes(self, type: Type) -> bool:
        """Whether the pass replaces this very type, as opposed to one that contains it."""
        return any(isinstance(value, Global) for value in values_in(type))

    def touches(self, type: Type) -> bool:
        """Whether the pass replaces this type or any inside it."""
        found = self._touched.get(type)
        if found is None:
            found = self._touched[type] = any(map(self.changes, nested_types(type)))
        return found

    def involves(self, old: Instruction) -> bool:
        return any(map(self.touches, types_of(old)))

    def is_retyped(self, operand: Any) -> bool:
        """Whether it is a pointer whose replacement has a type that the old type alone does not give."""
        type = getattr(operand, "type", None)
        return isinstance(type, Pointer) and self.value(operand).type is not self.type(type)

    def type(self, type: Type) -> Type:
        found = self._types.get(type)
        if found is None:
            found = self._types[type] = self.lower_type(type) if self.touches(type) else type
        return found

    def lower_type(self, type: Type) -> Type:
        if isinstance(type, Struct):
            struct = self._types[type] = Struct([], type.decorations, type.name)
            struct.members = [
                member._replace(type=self.member_type(member.type, member.offset)) for member in type.members
            ]
            return struct
        if isinstance(type, Array):
            return Array(self.member_type(type.element, type.stride), self.length(type.length), type.stride)
        if isinstance(type, Sequence):
            return type.__class__(self.type(type.element), type.length)
        if isinstance(type, Pointer):
            return Pointer(type.storage, self.type(type.pointee), type.stride)
        return Opaque(type.op, self.operands(type.operands)) if isinstance(type, Opaque) else type

    def member_type(self, type: Type, placement: int | None) -> Type:
        """`placement` is the offset or stride, where the container has an explicit layout."""
        return self.type(type)

    def length(self, length: Any) -> Any:
        length = self.value(length) if isinstance(length, Value) else length
        return length.bits if isinstance(length, Constant) else length

    def value(self, value: Value) -> Any:
        found = self.values.get(value)
        if found is None:
            if isinstance(value, Constant):
                found = self.constant(value, self.type(value.type)) if self.touches(value.type) else value
            elif isinstance(value, Variable):
                found = self.variable(value)
            elif isinstance(value, Global):
                found = self.global_instruction(value)
            else:
                assert isinstance(value, Function), "a value is used before its definition"
                found = self.function(value)
            self.values[value] = found
        return found

    def operands(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        values = self.values
        return tuple([values.get(each) or self._operand(each) for each in operands])

    def _operand(self, operand: Any) -> Any:
        if isinstance(operand, Value):
            return self.value(operand)
        return self.type(operand) if isinstance(operand, Type) else operand

    def constant(self, constant: Constant, type: Type) -> Constant:
        """`constant`, whose type the pass touches, as a constant of the new `type`."""
        if not isinstance(constant.bits, tuple):
            return Constant(type, constant.bits)
        parts = enumerate(constant.bits)
        return Constant(
            type, tuple(self.constant(c, part_of(type, i)) if self.touches(c.type) else c for i, c in parts)
        )

    def variable(self, variable: Variable) -> Any:
        type = self.type(variable.type)
        assert isinstance(type, Pointer)
        initializer = variable.initializer and self.value(variable.initializer)
        decorations = tuple(map(self.operands, variable.decorations))
        return replace(variable, type=type, decorations=decorations, initializer=initializer)

    def global_instruction(self, old: Global) -> Value:
        type, operands = self.type(old.type), self.operands(old.operands)
        if type is old.type and operands == old.operands:
            return old
        return Global(old.op, type, operands, old.decorations, name=old.name)

    def function(self, old: Function) -> Function:
        new = Function(old.name, self.type(old.type), [], [], old.decorations, old.control)
        outer, self.builder = self.builder, Builder(new.body)
        for parameter in old.parameters:
            new.parameters.append(Parameter(self.type(parameter.type), parameter.name, parameter.decorations))
            self.values[parameter] = new.parameters[-1]
        self.nodes(old.body)
        self.builder = outer
        return new

    def block(self, old: Block) -> Block:
        with self.builder.inside([]) as new:
            self.nodes(old)
        return new

    def nodes(self, nodes: Block) -> None:
        builder = self.builder
        for node in nodes:
            if isinstance(node, Instruction):
                builder.location = node.location
                self.values[node] = self.instruction(node)
            elif isinstance(node, If):
                builder.block.append(self.branch(node))
            elif isinstance(node, Loop):
                body, continuing = self.block(node.body), self.block(node.continuing)
                builder.block.append(
                    Loop(body, continuing, node.repeat_if and self.value(node.repeat_if), node.control)
                )
            else:
                builder.block.append(self.switch(node))

    def branch(self, old: If) -> If:
        return If(self.value(old.condition), self.block(old.then), self.block(old.otherwise), old.control)

    def switch(self, old: Switch) -> Switch:
        cases = [Case(case.values, case.is_default, self.block(case.body)) for case in old.cases]
        return Switch(self.value(old.selector), cases, old.control)

    def instruction(self, old: Instruction) -> Any:
        """Emits the replacement of `old`, and returns what stands for its result."""
        return self.copy(old)

    def copy(
        self, old: Instruction, operands: tuple[Any, ...] | None = None, type: Type | None = None
    ) -> Instruction:
        operands = self.operands(old.operands) if operands is None else operands
        type = type or self.type(old.type)
        new = Instruction(old.op, type, operands, old.decorations, old.location, old.name)
        self.builder.block.append(new)
        return new

    def builtin(self, name: str, type: Type = U32) -> Value:
        """Reads through the module's own variable, because each built-in may be declared only once."""
        variable = self.builtins.setdefault(
            name, Variable(Pointer("Input", type), name, (("BuiltIn", name),))
        )
        return self.builder.bitcast(self.builder.load(self.value(variable)), type)

    def coordinate(self, name: str, axis: int = 0) -> Value:
        return self.builder.extract(self.builtin(name, TRIPLE), axis)


class TargetRewriter(Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target


class Copier(Rewriter):
    """Copies nodes within a module. Any value that `values` does not replace stays itself."""

    def __init__(self, builder: Builder | None = None) -> None:
        super().__init__()
        self.builder = builder or self.builder

    def type(self, type: Type) -> Type:
        return type

    def value(self, value: Value) -> Any:
        return self.values.get(value, value)
