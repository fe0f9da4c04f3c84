"""Writes the IR as a SPIR-V binary."""

from dataclasses import dataclass

from caulk._ir.contents import contents_of
from caulk._ir.nodes import Block, EntryPoint, Function, Global, If, Instruction, Loop, Module, Switch
from caulk._ir.opcodes import opcode
from caulk._ir.types import U32, VOID, Member, Opaque, Struct, width_of
from caulk._spirv import grammar
from caulk._spirv.capabilities import requirements
from caulk._spirv.declarations import Declarations
from caulk._spirv.words import assemble, number_words, put, string_words

_TWO_WORDS = Struct([Member(U32), Member(U32)])


def export_module(module: Module) -> bytes:
    contents = contents_of(module)
    declarations = Declarations()
    reflection = []
    for value in module.retained:
        if isinstance(value, Global) and value.op == "ExtInst":
            reflection.append(value)
        else:
            declarations.id(value)
    code: list[int] = []
    for function in contents.functions:
        code += _FunctionWriter(declarations).write(function)
    for instruction in reflection:
        declarations.trailing(code, instruction)

    head: list[int] = []
    capabilities, extensions = requirements(module, contents)
    for capability in capabilities:
        put(head, "Capability", grammar.number("Capability", capability))
    for extension in extensions:
        put(head, "Extension", *string_words(extension))
    entries: list[int] = []
    modes: list[int] = []
    addressing = grammar.number("AddressingModel", module.addressing_model)
    put(entries, "MemoryModel", addressing, grammar.number("MemoryModel", module.memory_model))
    for entry in module.entry_points:
        _write_entry_point(entries, entry, module.version, declarations)
    for entry in {each.function: each for each in module.entry_points}.values():  # modes belong to a function
        _write_modes(modes, entry, declarations)
    sections = [head, declarations.imports, entries, modes, declarations.strings, declarations.names]
    sections += [declarations.annotations, declarations.globals, code]
    return assemble(module.version, declarations.bound, sections)


def _write_entry_point(
    entries: list[int], entry: EntryPoint, version: tuple[int, int], declarations: Declarations
) -> None:
    interface = [
        variable
        for variable in contents_of(entry.function).variables
        if variable.type.storage == "Input" or (version >= (1, 4) and variable.type.storage != "Function")
    ]
    model = grammar.number("ExecutionModel", "GLCompute")
    put(entries, "EntryPoint", model, *declarations.encode([entry.function, entry.name, *interface]))


def _write_modes(modes: list[int], entry: EntryPoint, declarations: Declarations) -> None:
    for name, *operands in entry.modes:
        mode = grammar.by_name("ExecutionMode")[name]
        op = "ExecutionModeId" if any(kind.startswith("Id") for kind in mode.operands) else "ExecutionMode"
        put(modes, op, *declarations.encode([entry.function, mode.number, *operands]))


@dataclass
class _Label:
    id: int
    reached: bool = False


class _FunctionWriter:
    def __init__(self, declarations: Declarations) -> None:
        self._declarations = declarations
        self._code: list[int] = []
        self._jump_targets: dict[str, _Label] = {}

    def write(self, function: Function) -> list[int]:
        declarations, head = self._declarations, list[int]()
        signature = Opaque("TypeFunction", (function.type, *(each.type for each in function.parameters)))
        put(head, "Function", *declarations.encode([function.type, function, function.control, signature]))
        declarations.describe(declarations.id(function), function)
        for parameter in function.parameters:
            put(head, "FunctionParameter", declarations.id(parameter.type), declarations.id(parameter))
            declarations.describe(declarations.id(parameter), parameter)
        put(head, "Label", declarations.new_id())
        if self._block(function.body):
            put(self._code, "Return" if function.type is VOID else "Unreachable")
        put(self._code, "FunctionEnd")
        for variable in declarations.locals:
            declarations.variable(head, variable)
        declarations.locals.clear()
        return head + self._code

    def _label(self) -> _Label:
        return _Label(self._declarations.new_id())

    def _branch(self, label: _Label) -> None:
        label.reached = True
        put(self._code, "Branch", label.id)

    def _arm(self, start: _Label, block: Block, end: _Label) -> None:
        put(self._code, "Label", start.id)
        if self._block(block):
            self._branch(end)

    def _block(self, block: Block) -> bool:
        """Writes the block, and says whether control can reach its end."""
        for node in block:
            if isinstance(node, Instruction):
                if node.op in self._jump_targets:
                    self._branch(self._jump_targets[node.op])
                elif node.op == "MultiplyHigh":
                    self._multiply_high(node)
                else:
                    self._declarations.instruction(self._code, node)
                if opcode(node.op).jumps:
                    return False
                continue
            merge, outer_targets = self._label(), self._jump_targets
            if isinstance(node, If):
                self._if(node, merge)
            elif isinstance(node, Loop):
                self._loop(node, merge)
            else:
                self._switch(node, merge)
            self._jump_targets = outer_targets
            put(self._code, "Label", merge.id)
            if not merge.reached:
                put(self._code, "Unreachable")
                return False
        return True

    def _multiply_high(self, node: Instruction) -> None:
        product = Instruction("UMulExtended", _TWO_WORDS, node.operands)
        self._declarations.instruction(self._code, product)
        put(self._code, "CompositeExtract", *self._declarations.encode([U32, node, product, 1]))

    def _if(self, node: If, merge: _Label) -> None:
        then, otherwise = self._label(), self._label() if node.otherwise else merge
        otherwise.reached = True
        condition = self._declarations.id(node.condition)
        put(self._code, "SelectionMerge", merge.id, *node.control)
        put(self._code, "BranchConditional", condition, then.id, otherwise.id)
        self._arm(then, node.then, merge)
        if node.otherwise:
            self._arm(otherwise, node.otherwise, merge)

    def _loop(self, node: Loop, merge: _Label) -> None:
        header, body, continuing = self._label(), self._label(), self._label()
        self._jump_targets = {"Break": merge, "Continue": continuing}
        self._branch(header)
        put(self._code, "Label", header.id)
        put(self._code, "LoopMerge", merge.id, continuing.id, *node.control)
        self._branch(body)
        self._arm(body, node.body, continuing)
        put(self._code, "Label", continuing.id)
        if continuing.reached:
            self._block(node.continuing)
        if continuing.reached and node.repeat_if is not None:
            merge.reached = True
            put(self._code, "BranchConditional", self._declarations.id(node.repeat_if), header.id, merge.id)
        else:
            self._branch(header)

    def _switch(self, node: Switch, merge: _Label) -> None:
        self._jump_targets = {**self._jump_targets, "BreakSwitch": merge}
        labels = [self._label() for _ in node.cases]
        default, targets = merge, []
        for case, label in zip(node.cases, labels, strict=True):
            default = label if case.is_default else default
            for value in case.values:
                targets += [*number_words(value, width_of(node.selector.type)), label.id]
        default.reached = True
        selector = self._declarations.id(node.selector)
        put(self._code, "SelectionMerge", merge.id, *node.control)
        put(self._code, "Switch", selector, default.id, *targets)
        for case, label, following in zip(node.cases, labels, [*labels[1:], merge], strict=False):
            self._arm(label, case.body, following)
