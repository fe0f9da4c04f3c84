"""Reads a Vulkan compute module into the IR.

What the entry points cannot reach is dropped, as is source-level debug information. What the host can see
is retained even if it is unused: bindings, push constants, specialisation constants and reflection data.
"""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from caulk._errors import InputError, UnsupportedError
from caulk._ir.nodes import Constant, EntryPoint, Function, Global, Module, Parameter, Value, Variable
from caulk._ir.types import Decoration, decoration
from caulk._spirv.annotations import DECORATING, normalised
from caulk._spirv.binary import Binary, Statement, ids_in, invalid, name_of
from caulk._spirv.definitions import Definitions
from caulk._spirv.regions import read_body
from caulk._spirv.units import HEAD, NAMING

_IGNORED = {"Nop", "Line", "NoLine", "Source", "SourceContinued", "SourceExtension", "ModuleProcessed"}
_PREAMBLE = {*HEAD, "ExecutionModeId", *NAMING, *DECORATING}
_DEFINING = ("Type", "Constant", "SpecConstant", "Variable", "Undef", "String", "ExtInst")
_HOST_VISIBLE = ("UniformConstant", "Uniform", "StorageBuffer", "PushConstant")


def is_opencl_flavour(binary: Binary) -> bool:
    return name_of("MemoryModel", binary.all("MemoryModel")[0].operands[1]) == "OpenCL"


def stages_of(binary: Binary) -> list[tuple[str, str]]:
    """Each entry point's name and execution model."""
    entries = binary.all("EntryPoint")
    return [(each.operands[2], name_of("ExecutionModel", each.operands[0])) for each in entries]


def require_vulkan_compute(binary: Binary) -> None:
    if is_opencl_flavour(binary):
        raise InputError(
            "this is OpenCL-flavour SPIR-V (capability Kernel); only the Vulkan flavour can be lowered",
            hint="clspv compiles OpenCL C to the Vulkan flavour.",
        )
    models = {model for _, model in stages_of(binary)}
    if not models:
        is_library = "Linkage" in binary.capabilities
        raise InputError(
            "the module has no entry point",
            hint="Link this library to a kernel first, with `caulk spirv link`." if is_library else "",
        )
    if "GLCompute" not in models:
        raise InputError(f"this is a graphics-only module: its entry points are {', '.join(sorted(models))}")


def import_module(binary: Binary) -> Module:
    """Of a module that also has graphics entry points, this reads the compute ones."""
    require_vulkan_compute(binary)
    return _Importer(normalised(binary)).module()


class _Importer:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._definitions = Definitions(binary)
        self._globals: list[Statement] = []
        self._functions: dict[int, list[Statement]] = {}
        section = self._globals
        for statement in binary.statements:
            op = statement.op
            if op in _IGNORED:
                continue
            if op == "Function" and section is self._globals:
                section = self._functions[statement.result] = [statement]
            elif op == "FunctionEnd" and section is not self._globals:
                section = self._globals
            elif section is not self._globals or op not in _PREAMBLE:
                section.append(statement)

    def module(self) -> Module:
        binary, definitions = self._binary, self._definitions
        reflection = [each for each in self._globals if each.op == "ExtInst"]
        retained = self._define([each for each in self._globals if each.op != "ExtInst"])
        for id, (head, *_) in self._functions.items():
            definitions.meanings[id] = Function(
                definitions.annotations.name(id),
                definitions.type(head.type),
                decorations=definitions.decorations(id),
                control=head.operands[0],
            )
        retained += self._define(reflection)
        entries = [
            each.operands[1:3]
            for each in binary.all("EntryPoint")
            if name_of("ExecutionModel", each.operands[0]) == "GLCompute"
        ]
        mentioned = [id for each in reflection for id in ids_in(each.operands) if id in self._functions]
        for id in self._callees_first([*(id for id, _ in entries), *mentioned]):
            self._read_function(id)
        modes = self._modes()
        addressing, memory = binary.all("MemoryModel")[0].operands
        return Module(
            [EntryPoint(name, definitions.meanings[id], tuple(modes.get(id, ()))) for id, name in entries],
            retained,
            binary.capabilities,
            frozenset(each.operands[0] for each in binary.all("Extension")),
            name_of("AddressingModel", addressing),
            name_of("MemoryModel", memory),
            binary.version,
        )

    def _define(self, statements: list[Statement]) -> list[Value]:
        """Reads definitions, and returns those that the host can see."""
        definitions = self._definitions
        made = []
        for statement in statements:
            if not statement.op.startswith(_DEFINING) or statement.op == "ExtInstWithForwardRefsKHR":
                raise UnsupportedError(f"an Op{statement.op} outside a function cannot be rewritten")
            made.append(definitions.define(statement))
        retained: list[Value] = []
        for statement, each in zip(statements, made, strict=True):
            decorations = definitions.decorations(statement.result)
            if isinstance(each, Variable):
                each.decorations = decorations
            elif isinstance(each, Constant) and decoration(decorations, "BuiltIn"):
                each = definitions.global_instruction(statement)  # an interned constant has no decorations
            if _is_host_visible(each):
                retained.append(each)
        return retained

    def _modes(self) -> dict[int, list[Decoration]]:
        found: dict[int, list[Decoration]] = {}
        for statement in self._binary.all("ExecutionMode", "ExecutionModeId"):
            name = name_of("ExecutionMode", statement.operands[1])
            mode = (name, *self._definitions.operands(statement.operands[2:]))
            found.setdefault(statement.operands[0], []).append(mode)
        return found

    def _callees_first(self, roots: list[int]) -> list[int]:
        callees: dict[int, list[int]] = {}
        while roots:
            id = roots.pop()
            if id not in self._functions:
                raise invalid(f"%{id} is used as a function, and is not one")
            if id not in callees:
                mentioned = (each for statement in self._functions[id] for each in ids_in(statement.operands))
                callees[id] = [each for each in mentioned if each in self._functions]
                roots += callees[id]
        try:
            return list(TopologicalSorter(callees).static_order())
        except CycleError:
            raise invalid("a function calls itself, which Vulkan forbids") from None

    def _read_function(self, id: int) -> None:
        definitions, statements = self._definitions, self._functions[id][1:]
        function: Function = definitions.meanings[id]
        body, variables = [], []
        for statement in statements:
            if statement.op == "FunctionParameter":
                name, type = definitions.annotations.name(statement.result), definitions.type(statement.type)
                function.parameters.append(Parameter(type, name, definitions.decorations(statement.result)))
                definitions.meanings[statement.result] = function.parameters[-1]
            elif statement.op in ("Variable", "Undef"):
                variables.append(statement)
            elif statement.op in _PREAMBLE or statement.op.startswith(("Type", "Constant", "SpecConstant")):
                raise invalid(f"an Op{statement.op} stands inside a function")
            else:
                body.append(statement)
        if not body:
            symbol = (decoration(function.decorations, "LinkageAttributes") or [function.name])[0]
            raise InputError(
                f"function {symbol!r} is imported, not defined",
                hint="Link it first, with `caulk spirv link`.",
            )
        self._define(variables)
        function.body = read_body(body, definitions)
        for statement in statements:  # another function may not use them
            definitions.meanings.pop(statement.result, None)


def _is_host_visible(made: Any) -> bool:
    if isinstance(made, Variable):
        return made.type.storage in _HOST_VISIBLE
    if not isinstance(made, Global):
        return False
    return made.op == "ExtInst" or any(each[0] in ("SpecId", "BuiltIn") for each in made.decorations)
