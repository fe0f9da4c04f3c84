"""Rewrites each instruction on cooperative matrices as a loop over an item's elements."""

from collections.abc import Callable
from functools import partial
from typing import Any

from caulk._errors import UnsupportedError
from caulk._ir.builder import Builder, local_variable, word
from caulk._ir.contents import Contents
from caulk._ir.layout import stride_of
from caulk._ir.nodes import (
    Constant,
    Function,
    Global,
    Instruction,
    Module,
    Value,
    Variable,
    is_all_zeros,
    is_local,
    pointer_type,
    root_of,
)
from caulk._ir.opcodes import GROUP_SCOPE, opcode
from caulk._ir.types import U32, Array, Float, Int, Opaque, Type, width_of
from caulk._lower.emulation.memory import Access, split_access
from caulk._lower.foreign.capabilities import without_capabilities
from caulk._lower.foreign.cooperative import tensors
from caulk._lower.foreign.cooperative.decoders import Decoders
from caulk._lower.foreign.cooperative.elements import Elements
from caulk._lower.foreign.cooperative.teams import Cell, Shape, Teams, is_matrix, known, wide_type
from caulk._lower.foreign.dot_products import saturated_sum
from caulk._target import Target

_NVIDIAS = ("Reductions", "Conversions", "PerElementOperations", "TensorAddressing", "BlockLoads")
MATRIX_CAPABILITIES = frozenset({"TensorAddressingNV", *(f"CooperativeMatrix{each}NV" for each in _NVIDIAS)})

_SIGNED_A, _SIGNED_B, _SIGNED_C, _SIGNED_RESULT, _SATURATING = 1, 2, 4, 8, 16
_ALONG_ROWS, _ALONG_COLUMNS, _IN_SQUARES = 1, 2, 4
_HAS_VIEW, _HAS_DECODER = 1, 2

Span = tuple[Value, Value]  # a first index, and a count


def has_misfit_matrices(contents: Contents, target: Target) -> bool:
    """Whether a fixed scope or size is one that the target's units are known not to take."""
    if not target.matrices or target._capabilities is None or {*target._capabilities} >= MATRIX_CAPABILITIES:
        return False  # with the whole of NVIDIA's extension, any size will do
    sizes = {size for m, n, k, *_ in target.matrices for size in ((m, k), (k, n), (m, n))}
    for type in (each for each in contents.types if isinstance(each, Opaque) and is_matrix(each)):
        scope, rows, columns = (getattr(each, "bits", None) for each in type.operands[1:4])
        if scope == GROUP_SCOPE or (rows and columns and (rows, columns) not in sizes):
            return True
    return False


class CooperativeLowering(Teams):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.reads_words = False  # whether a buffer must be padded
        self._decoders: dict[Value, Decoders] = {}
        self._prologue = Builder()
        self._built: dict[Value, Value] = {}

    def run(self, module: Module, contents: Contents) -> Module:
        return without_capabilities(super().run(module, contents), MATRIX_CAPABILITIES)

    # Types and constants

    def changes(self, type: Type) -> bool:
        return is_matrix(type) or tensors.is_tensor_type(type)

    def lower_type(self, type: Type) -> Type:
        if is_matrix(type):
            return self.shape(type).held
        return tensors.state_type(type) if tensors.is_tensor_type(type) else super().lower_type(type)

    def _must_be_built(self, value: Value) -> bool:
        """An array whose length is open has no constant but zero."""
        is_composite = isinstance(value, Constant) or (isinstance(value, Global) and "Composite" in value.op)
        return is_composite and self.touches(value.type) and not is_all_zeros(value)

    def constant(self, constant: Constant, type: Type) -> Constant:
        return Constant(type, None)

    def global_instruction(self, old: Global) -> Value:
        if old.op != "Undef" and (self.involves(old) or any(map(is_matrix, old.operands))):
            raise UnsupportedError(f"an Op{old.op} on a cooperative matrix cannot be emulated")
        return super().global_instruction(old)

    def value(self, value: Any) -> Any:
        if not self._must_be_built(value):
            return super().value(value)
        if value not in self._built:
            parts = self.operands(value.bits if isinstance(value, Constant) else value.operands)
            outer, self.builder = self.builder, self._prologue
            self._built[value] = self._constructed(value.type, parts)
            self.builder = outer
        return self._built[value]

    def variable(self, variable: Variable) -> Any:
        if not (variable.initializer and self._must_be_built(variable.initializer)):
            return super().variable(variable)
        if not is_local(variable):
            raise UnsupportedError("a global cooperative matrix with an initialiser cannot be emulated")
        new = local_variable(self.type(variable.type.pointee), variable.name)
        self._prologue.store(new, self.value(variable.initializer))
        return new

    def function(self, old: Function) -> Function:
        outer = self._prologue, self._built
        self._prologue, self._built = Builder(), {}
        new = super().function(old)
        new.body[:0] = self._prologue.block
        self._prologue, self._built = outer
        return new

    # Instructions

    def instruction(self, old: Instruction) -> Any:
        if special := getattr(self, old.op.replace("CooperativeMatrix", "_on_"), None):
            return special(old, *self.operands(old.operands))
        if old.op.startswith(("CreateTensor", "TensorLayout", "TensorView")):
            return tensors.updated(self.builder, old.op, old.type, self.operands(old.operands))
        if is_matrix(old.type) and old.op == "CompositeConstruct":
            return self._constructed(old.type, self.operands(old.operands))
        if is_matrix(old.type) and old.op == "CompositeInsert":
            part, matrix, slot = self.operands(old.operands)
            held = self.hold(matrix)
            self.put(held, word(slot), part)
            return self.builder.load(held)
        if is_matrix(old.type) and (opcode(old.op).signature or old.op in ("Bitcast", "MatrixTimesScalar")):
            return self._elementwise(old)
        if not opcode(old.op).moves and self.involves(old):
            raise UnsupportedError(f"Op{old.op} on a cooperative matrix cannot be emulated")
        return self.copy(old)

    def _made(self, shape: Shape, element: Callable[[Cell], Value]) -> Value:
        result = local_variable(shape.held)
        with self.cells(shape) as cell:
            self.put(result, cell.slot, element(cell))
        return self.builder.load(result)

    def _constructed(self, type: Type, parts: tuple[Value, ...]) -> Value:
        if not is_matrix(type):
            return self.builder.append("CompositeConstruct", self.type(type), parts)
        return self._made(self.shape(type), lambda _: parts[0])

    def _sources(self, olds: tuple[Value, ...]) -> Callable[[Cell], list[Value]]:
        """Gives each matrix's element at a cell, and anything else as it is."""
        held = {each: self.hold(self.value(each)) for each in olds if is_matrix(each.type)}
        return lambda cell: [self.get(held[x], cell.slot) if x in held else self.value(x) for x in olds]

    def _elementwise(self, old: Instruction) -> Value:
        shape, sources, op = self.shape(old.type), self._sources(old.operands), old.op
        if op == "MatrixTimesScalar":
            op = "FMul" if isinstance(shape.element, Float) else "IMul"

        def element(cell: Cell) -> Value:
            operands = sources(cell)
            if op.endswith(("Convert", "Bitcast")) and operands[0].type is shape.element:
                return operands[0]
            return self.builder.emit(op, shape.element, *operands, decorations=old.decorations)

        return self._made(shape, element)

    def _on_ConvertNV(self, old: Instruction, matrix: Value) -> Value:
        return matrix

    def _on_LengthKHR(self, old: Instruction, _: Type) -> Value:
        return self.builder.bitcast(self.slot_count(self.shape(old.operands[0])), old.type)

    def _on_PerElementOpNV(self, old: Instruction, _: Value, function: Function, *others: Value) -> Value:
        sources = self._sources((old.operands[0], *old.operands[2:]))
        return self._made(
            self.shape(old.type), lambda cell: self._call(function, cell.row, cell.column, *sources(cell))
        )

    def _call(self, function: Function, *arguments: Value) -> Value:
        given = zip(arguments, function.parameters, strict=True)
        return self.builder.call(function, *(self.builder.bitcast(each, to.type) for each, to in given))

    # Products, reductions and transposes

    def _on_MulAddKHR(self, old: Instruction, a: Value, b: Value, c: Value, flags: int = 0) -> Value:
        builder, shape = self.builder, self.shape(old.type)
        left, right = (self.shape(each.type) for each in old.operands[:2])
        wide, (a, b, c) = wide_type(shape.element), map(self.hold, (a, b, c))
        kind = "F" if isinstance(wide, Float) else "I"
        widen_a, widen_b, widen_c = (
            partial(self.resized, type=wide, signed=bool(flags & flag))
            for flag in (_SIGNED_A, _SIGNED_B, _SIGNED_C)
        )
        sums = local_variable(Array(wide, shape.held.length), "sums")
        with self.cells(shape) as cell:
            start = Constant(wide, 0) if flags & _SATURATING else widen_c(self.get(c, cell.slot))
            self.put(sums, cell.slot, start)
        with self.below(left.columns) as depth:
            column = self.line(left, a, depth, widen_a, is_row=False)
            row = self.line(right, b, depth, widen_b, is_row=True)
            with self.cells(shape) as cell:
                product = builder.apply(f"{kind}Mul", self.get(column, cell.row), self.get(row, cell.column))
                self.put(sums, cell.slot, builder.apply(f"{kind}Add", self.get(sums, cell.slot), product))

        def element(cell: Cell) -> Value:
            total = self.resized(self.get(sums, cell.slot), shape.element)
            if not flags & _SATURATING:
                return total
            addend = self.resized(widen_c(self.get(c, cell.slot)), shape.element)
            return saturated_sum(builder, total, addend, signed=bool(flags & _SIGNED_RESULT))

        return self._made(shape, element)

    def _on_TransposeNV(self, old: Instruction, matrix: Value) -> Value:
        return self._gathered(old, matrix, lambda cell: ((cell.column, word(1)), (cell.row, word(1))), None)

    def _on_ReduceNV(self, old: Instruction, matrix: Value, mode: int, combine: Function) -> Value:
        source = self.shape(old.operands[0].type)

        def span(at: Value, size: Value, flag: int) -> Span:
            if mode & _IN_SQUARES:
                return self.builder.apply("IMul", at, 2), word(2)
            return (word(0), size) if mode & flag else (at, word(1))

        def block(cell: Cell) -> tuple[Span, Span]:
            return span(cell.row, source.rows, _ALONG_COLUMNS), span(cell.column, source.columns, _ALONG_ROWS)

        return self._gathered(old, matrix, block, combine)

    def _gathered(
        self,
        old: Instruction,
        matrix: Value,
        block: Callable[[Cell], tuple[Span, Span]],
        combine: Function | None,
    ) -> Value:
        """A matrix in which each element combines a block of the operand's."""
        builder, shape, source = self.builder, self.shape(old.type), self.shape(old.operands[0].type)
        held, result = self.hold(matrix), local_variable(shape.held)
        widen = partial(
            self.resized, type=wide_type(source.element), signed=getattr(source.element, "signed", False)
        )
        with self.below(source.rows) as row:
            line = self.line(source, held, row, widen, is_row=True)
            with self.cells(shape) as cell:
                (top, height), (left, width) = block(cell)
                down = builder.apply("ISub", row, top)
                with builder.when(builder.test("ULessThan", down, height)), self.below(width) as across:
                    value = self.resized(self.get(line, builder.apply("IAdd", left, across)), shape.element)
                    with builder.when(builder.test("IEqual", builder.apply("BitwiseOr", down, across), 0)):
                        self.put(result, cell.slot, value)
                    if combine:
                        with builder.otherwise():
                            self.put(
                                result, cell.slot, self._call(combine, self.get(result, cell.slot), value)
                            )
        return builder.load(result)

    # Loads and stores

    def _strided(
        self, shape: Shape, pointer: Value, layout: Value, stride: Value | None = None, *access: Any
    ) -> tuple[Elements, Callable[[Cell], Value]]:
        builder, memory = self.builder, Elements(self.builder, self.module, pointer, shape.element, access)
        order = known(layout, "a cooperative matrix's layout")
        if order > 1 or stride is None:
            raise UnsupportedError("a cooperative matrix can be emulated only in rows or in columns")
        step = memory.in_elements(builder.resize(stride, U32))

        def index(cell: Cell) -> Value:
            slow, fast = (cell.column, cell.row) if order else (cell.row, cell.column)
            return builder.apply("IAdd", builder.apply("IMul", slow, step), fast)

        return memory, index

    def _on_LoadKHR(self, old: Instruction, *operands: Any) -> Value:
        shape = self.shape(old.type)
        memory, index = self._strided(shape, *operands)
        return self._made(shape, lambda cell: memory.load(index(cell)))

    def _on_StoreKHR(self, old: Instruction, pointer: Value, matrix: Value, *operands: Any) -> None:
        shape, held = self.shape(old.operands[1].type), self.hold(matrix)
        memory, index = self._strided(shape, pointer, *operands)
        with self.cells(shape) as cell:
            memory.store(index(cell), self.get(held, cell.slot))

    def _tensor(self, old: Instruction) -> tuple[tensors.Addressing, Access, Function | None]:
        layout, (access, (mask, *rest)) = old.operands[2], split_access(old.operands[3:])
        view = (rest[0].type, self.value(rest[0])) if mask & _HAS_VIEW else None
        addressing = tensors.Addressing(self.builder, (layout.type, self.value(layout)), view)
        return addressing, self.operands(access), rest[-1] if mask & _HAS_DECODER else None

    def _on_LoadTensorNV(self, old: Instruction, pointer: Value, matrix: Value, *_: Any) -> Value:
        builder, shape, result = self.builder, self.shape(old.type), self.hold(matrix)
        addressing, access, decoder = self._tensor(old)
        with self.cells(shape) as cell, addressing.locate(cell, shape.columns, stores=False) as found:
            with builder.when(found.is_outside):
                bits = builder.resize(addressing.layout["clamp"][0], Int(width_of(shape.element)))
                self.put(result, cell.slot, builder.bitcast(bits, shape.element))
            with builder.otherwise():
                if decoder:
                    value = self._decoded(decoder, old.operands[0], pointer, found)
                else:
                    value = Elements(builder, self.module, pointer, shape.element, access).load(found.element)
                self.put(result, cell.slot, value)
        return builder.load(result)

    def _decoded(self, decoder: Function, old: Value, pointer: Value, found: tensors.Located) -> Value:
        builder, buffer, address = self.builder, root_of(old), pointer_type(decoder.parameters[0])
        if buffer not in self._decoders:
            self._decoders[buffer] = Decoders(buffer)
        decoders, self.reads_words = self._decoders[buffer], True
        distance = builder.apply(
            "IMul", found.element, stride_of(Array(address.pointee, None, address.stride))
        )
        offset = builder.apply("IAdd", decoders.offset_of(pointer, builder), distance)
        function = self.value(decoders.value(decoder))
        coordinates = (
            builder.construct(each.type, *(builder.bitcast(part, each.type.element) for part in parts))
            for each, parts in zip(function.parameters[1:], (found.block, found.within_block), strict=True)
        )
        return builder.call(function, offset, *coordinates)

    def _on_StoreTensorNV(self, old: Instruction, pointer: Value, matrix: Value, *_: Any) -> None:
        builder, shape, held = self.builder, self.shape(old.operands[1].type), self.hold(matrix)
        addressing, access, _decoder = self._tensor(old)
        memory = Elements(builder, self.module, pointer, shape.element, access)
        with (
            self.cells(shape) as cell,
            addressing.locate(cell, shape.columns, stores=True) as found,
            builder.when(builder.apply("LogicalNot", found.is_outside)),
        ):
            memory.store(found.element, self.get(held, cell.slot))
