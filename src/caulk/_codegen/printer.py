"""The C that both dialects share. Integers are unsigned, so they wrap; signed operations cast."""

import math
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from caulk._errors import UnsupportedError
from caulk._ir.builder import NO_WRAP, split_constant
from caulk._ir.contents import Contents, contents_of
from caulk._ir.nodes import (
    Block,
    Constant,
    Function,
    If,
    Instruction,
    Loop,
    Module,
    Value,
    Variable,
    is_local,
    part_at,
    pointer_type,
    root_of,
)
from caulk._ir.opcodes import atomic_operation, opcode
from caulk._ir.types import (
    BOOL,
    F32,
    F64,
    U32,
    VOID,
    Array,
    Float,
    Opaque,
    Struct,
    Type,
    Vector,
    decoration,
    lanes_of,
    scalar_of,
    width_of,
)

_SIGNED = {8: "signed char", 16: "short", 32: "int", 64: "int64"}
_UNSIGNED = {8: "uchar", 16: "ushort", 32: "uint", 64: "uint64"}
ORDERS = {"LessThan": "<", "LessThanEqual": "<=", "GreaterThan": ">", "GreaterThanEqual": ">="}
ON_UNSIGNED = {
    "IAdd": "+",
    "ISub": "-",
    "IMul": "*",
    "UDiv": "/",
    "UMod": "%",
    "IEqual": "==",
    "INotEqual": "!=",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
    "ShiftLeftLogical": "<<",
    "ShiftRightLogical": ">>",
    **{f"U{name}": symbol for name, symbol in ORDERS.items()},
}
ON_SIGNED = {"SDiv": "/", "SRem": "%", "ShiftRightArithmetic": ">>"} | {f"S{k}": v for k, v in ORDERS.items()}
FLOAT_OPERATORS = {"FAdd": "+", "FSub": "-", "FMul": "*", "FDiv": "/"}
_TEMPLATES = {
    **{op: f"{{0}} {symbol} {{1}}" for op, symbol in FLOAT_OPERATORS.items()},
    **{f"FOrd{name}": f"{{0}} {symbol} {{1}}" for name, symbol in ORDERS.items()},
    "FOrdEqual": "{0} == {1}",
    "FUnordNotEqual": "{0} != {1}",
    "FNegate": "-{0}",
    "IsNan": "{0} != {0}",
    "SNegate": "0 - {0}",
    "Not": "~{0}",
    "LogicalAnd": "{0} && {1}",
    "LogicalOr": "{0} || {1}",
    "LogicalNot": "!{0}",
    "LogicalEqual": "{0} == {1}",
    "LogicalNotEqual": "{0} != {1}",
    "Select": "{0} ? {1} : {2}",
    **dict.fromkeys(("CopyObject", "UConvert", "ConvertUToF", "ConvertFToU", "FConvert"), "({type}){0}"),
}
_MATH_NAMES = {"FAbs": "fabs", "RoundEven": "rint", "NMax": "fmax", "NMin": "fmin", "InverseSqrt": "rsqrt"}
_STATEMENTS = {"Break": "break;", "Continue": "continue;", "Return": "return;", "Unreachable": ";"}


class CPrinter(ABC):
    """Prints one kernel. Pointers are never held in C variables: each stands for the text of an lvalue.

    C cannot copy an array, so one that is a value, as an emulated 64-bit vector is, goes in a struct.
    """

    templates: ClassVar[dict[str, str]]
    function_qualifier: ClassVar[str]
    buffer_qualifier: ClassVar[str]
    shared_qualifier: ClassVar[str]
    atomic_qualifier: ClassVar[str]
    constant_qualifier: ClassVar[str]
    restrict: ClassVar[str]
    long_suffix: ClassVar[str]
    struct_literal: ClassVar[str]  # of a type and its members

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.contents: Contents = contents_of(module)
        self.entry = "caulk_" + identifier(name)
        self.dynamic_shared_bytes = 0
        self._text: dict[Value, str] = {}
        self._array_structs: dict[str, str] = {}  # definitions, by name
        self._copied_whole = {
            each.operands[0] for each in self.contents.instructions if each.op in ("Load", "Store")
        }

    @abstractmethod
    def prelude(self) -> str: ...

    @abstractmethod
    def kernel_heading(self, group_items: int | None) -> str: ...

    @abstractmethod
    def declare_shared(self, variables: list[Variable]) -> Iterator[str]: ...

    @abstractmethod
    def vector_type(self, type: Vector) -> str: ...

    @abstractmethod
    def make_vector(self, type: Type, lanes: list[str]) -> str: ...

    @abstractmethod
    def lane(self, vector: str, index: int) -> str: ...

    @abstractmethod
    def bitcast(self, text: str, type: Type) -> str: ...

    @abstractmethod
    def builtin(self, name: str, type: Type) -> str: ...

    @abstractmethod
    def atomic_function(self, operation: str, width: int) -> str: ...

    @abstractmethod
    def special(self, instruction: Instruction) -> str | None:
        """The dialect's own expression for a whole instruction, or its statement if there is no result."""

    @abstractmethod
    def math_call(self, name: str, type: Type, arguments: list[str]) -> str: ...

    def type(self, type: Type) -> str:
        if isinstance(type, Vector):
            return self.vector_type(type)
        if type is VOID or type is BOOL:
            return repr(type)
        if isinstance(type, Opaque):
            return type.op
        if isinstance(type, Array):
            element = self.type(type.element)
            name = f"{identifier(element)}x{type.length}"
            self._array_structs[name] = f"typedef struct {{ {element} at[{type.length}]; }} {name};"
            return name
        return "float" if type is F32 else "double" if type is F64 else _UNSIGNED[width_of(type)]

    def signed_type(self, type: Type) -> str:
        return _SIGNED[width_of(type)]

    def signed(self, value: Value, text: str) -> str:
        if isinstance(value, Constant) and value.type is U32 and value.signed >= 0:
            return str(value.signed)
        return f"({self.signed_type(value.type)}){text}"

    def text(self, value: Value) -> str:
        if value not in self._text:
            name = identifier(getattr(value, "name", "")) or "v"
            self._text[value] = (
                self._constant(value) if isinstance(value, Constant) else f"{name}_{len(self._text)}"
            )
        return self._text[value]

    def _composite(self, type: Type, parts: list[str]) -> str:
        if isinstance(type, Array):
            return self.struct_literal.format(self.type(type), f"{{{', '.join(parts)}}}")
        return self.make_vector(type, parts)

    def _constant(self, constant: Constant) -> str:
        type, bits = constant.type, constant.bits
        if isinstance(type, Vector | Array):
            parts = bits or [Constant(type.element, 0)] * type.length
            return self._composite(type, list(map(self.text, parts)))
        if type is BOOL:
            return "true" if bits else "false"
        width = width_of(type)
        as_integer = f"{bits}{self.long_suffix if width == 64 else 'u'}"
        if type not in (F32, F64):
            return as_integer if width >= 32 else f"({self.type(type)}){bits}"
        (number,) = struct.unpack("<f" if type is F32 else "<d", bits.to_bytes(width // 8, "little"))
        if not math.isfinite(number):
            return self.bitcast(as_integer, type)
        return f"({number!r}{'f' if type is F32 else ''})"

    def print(self) -> str:
        *helpers, kernel = self.contents.functions
        lines = []
        for function in helpers:
            parameters = ", ".join(
                f"{self.type(each.type)} {self.text(each)}" for each in function.parameters
            )
            lines.append(
                f"{self.function_qualifier} {self.type(function.type)} {self.text(function)}({parameters}) {{"
            )
            lines += [*self._body(function), "}", ""]
        lines += self._kernel(kernel)
        return "\n".join([self.prelude(), *self._array_structs.values(), *lines, ""])

    def _kernel(self, function: Function) -> Iterator[str]:
        by_binding: dict[int, list[Variable]] = {}
        scalars = []
        for variable in self.contents.variables:
            storage, pointee = variable.type.storage, variable.type.pointee
            if binding := decoration(variable.decorations, "Binding"):
                by_binding.setdefault(binding[0], []).append(variable)
            elif variable.builtin:
                self._text[variable] = self.builtin(variable.builtin, pointee)
            if storage in ("PushConstant", "Uniform"):
                members = "".join(
                    f" {self.type(part)} m{index};" for index, part in enumerate(pointee.parts())
                )
                yield f"typedef struct {{{members} }} Scalars;\n"
                scalars += [f"{self.constant_qualifier}Scalars {self.text(variable)}"] * (
                    storage == "PushConstant"
                )
        parameters = [self._buffer_parameter(by_binding[binding]) for binding in sorted(by_binding)]
        size = decoration(self.module.entry_points[0].modes, "LocalSize")
        heading = self.kernel_heading(size[0] if size else None)
        yield f"{heading} {self.entry}(\n    " + ",\n    ".join(parameters + scalars) + ") {"
        shared = self.contents.variables_in("Workgroup")
        yield from ("  " + line for line in self.declare_shared(shared))
        yield from self._body(function)
        yield "}"

    def _buffer_parameter(self, views: list[Variable]) -> str:
        """Declares a binding with the type of its first view, and makes the others casts of it."""
        flags = {name for name, *_ in views[0].decorations}
        qualifiers = (
            self.buffer_qualifier + "const " * ("NonWritable" in flags) + "volatile " * ("Volatile" in flags)
        )
        name = self.text(views[0])
        if views[0].type.storage == "Uniform":
            self._text[views[0]] = f"(*{name})"
            return f"{qualifiers}Scalars* {name}"
        pointers = [f"{qualifiers}{self.type(part_at(view.type.pointee, (0, 0)))}*" for view in views]
        for view, pointer in zip(views[1:], pointers[1:], strict=True):
            self._text[view] = f"(({pointer}){name})"
        return f"{pointers[0]} {'' if 'Coherent' in flags else self.restrict + ' '}{name}"

    def _is_bare_array(self, pointer: Value) -> bool:
        """Whether an array at that place is in no struct."""
        return isinstance(pointer, Variable) and pointer not in self._copied_whole

    def declaration(self, variable: Variable) -> str:
        type = variable.type.pointee
        if isinstance(type, Array) and self._is_bare_array(variable):
            return f"{self.type(type.element)} {self.text(variable)}[{type.length}]"
        return f"{self.type(type)} {self.text(variable)}"

    def _body(self, function: Function) -> Iterator[str]:
        used: dict[Variable, None] = {}
        lines = list(self._block(function.body, "  ", used))
        yield from (f"  {self.declaration(variable)};" for variable in used)
        yield from lines

    def _block(self, block: Block, indent: str, used: dict[Variable, None]) -> Iterator[str]:
        for node in block:
            if isinstance(node, Instruction):
                first = node.operands[0] if node.operands else None
                if is_local(first):
                    used[first] = None
                if statement := self._statement(node):
                    yield indent + statement
                continue
            if isinstance(node, If):
                first, second = (node.then, node.otherwise) if node.then else (node.otherwise, [])
                yield f"{indent}if ({'' if node.then else '!'}{self.text(node.condition)}) {{"
                yield from self._block(first, indent + "  ", used)
                if second:
                    yield indent + "} else {"
                    yield from self._block(second, indent + "  ", used)
            else:
                assert isinstance(node, Loop), "only foreign modules have switches"
                yield from self._loop_head(node, indent, used)
                yield from self._block(node.body, indent + "  ", used)
            yield indent + "}"

    def _loop_head(self, loop: Loop, indent: str, used: dict[Variable, None]) -> Iterator[str]:
        """What ends one trip starts the next, where `continue` reaches it. It sees no value of the body."""
        if loop.repeat_if is None and not loop.continuing:
            yield indent + "for (;;) {"
            return
        yield indent + "for (bool again = false;; again = true) {"
        yield indent + "  if (again) {"
        yield from self._block(loop.continuing, indent + "    ", used)
        if loop.repeat_if is not None:
            yield f"{indent}    if (!{self.text(loop.repeat_if)}) break;"
        yield indent + "  }"

    def _statement(self, instruction: Instruction) -> str | None:
        op, operands = instruction.op, instruction.operands
        if op == "AccessChain":
            self._text[instruction] = self._lvalue(instruction)
            return None
        if op in _STATEMENTS:
            return _STATEMENTS[op]
        if op == "ReturnValue":
            return f"return {self.text(operands[0])};"
        if op == "Store":
            pointer, value = map(self.text, operands)
            if lanes := self._volatile_lanes(operands[0]):
                return " ".join(f"{self.lane(pointer, lane)} = {self.lane(value, lane)};" for lane in lanes)
            return f"{pointer} = {value};"
        expression = self.special(instruction) or self._expression(instruction)
        return f"{expression};" if instruction.type is VOID else self.define(instruction, expression)

    def define(self, instruction: Instruction, expression: str) -> str | None:
        """The statement that gives the instruction's text its value, if it needs one."""
        return f"const {self.type(instruction.type)} {self.text(instruction)} = {expression};"

    def _volatile_lanes(self, pointer: Value) -> range:
        """C++ cannot copy a volatile struct, which is what a vector is there, so each lane moves alone."""
        root, type = root_of(pointer), pointer_type(pointer).pointee
        is_volatile = isinstance(root, Variable) and ("Volatile",) in root.decorations
        return range(type.length if is_volatile and isinstance(type, Vector) else 0)

    def _lvalue(self, chain: Instruction) -> str:
        base, *indexes = chain.operands
        text, type = self.text(base), base.type.pointee
        for depth, index in enumerate(indexes):
            if isinstance(type, Struct):
                text += "" if base.type.storage == "StorageBuffer" else f".m{index.bits}"
            elif isinstance(type, Vector):
                text = self.lane(text, index.bits)
            else:
                # An index is in range, so adding to it cannot overflow. Addresses then share a base.
                rest, constant = split_constant(index)
                shown = (
                    f"(int){self.text(rest)} + {constant}"
                    if constant > 0
                    else self.signed(index, self.text(index))
                )
                is_bare = type.length is None or (depth == 0 and self._is_bare_array(base))
                text += f"{'' if is_bare else '.at'}[{shown}]"
            type = part_at(type, [index])
        return text

    def _expression(self, instruction: Instruction) -> str:
        op, type, operands = instruction.op, instruction.type, instruction.operands
        if op == "Load":
            pointer, lanes = self.text(operands[0]), self._volatile_lanes(operands[0])
            return self.make_vector(type, [self.lane(pointer, lane) for lane in lanes]) if lanes else pointer
        if op == "CompositeExtract":
            text, path = self.text(operands[0]), operands[1:]
            if isinstance(operands[0].type, Array):
                text, path = f"{text}.at[{path[0]}]", path[1:]
            return self.lane(text, path[0]) if path else text
        if opcode(op).atomic:
            return self._atomic(instruction)
        texts = [self.text(operand) for operand in operands]
        if op == "FunctionCall":
            return f"{texts[0]}({', '.join(texts[1:])})"
        if op == "Bitcast":
            return self.bitcast(texts[0], type)
        if op == "CompositeConstruct":
            return self._composite(type, texts)
        if lanes_of(type) == 1:
            return self._scalar(instruction, texts)
        by_lane = ([self.lane(text, lane) for text in texts] for lane in range(lanes_of(type)))
        return self.make_vector(type, [self._scalar(instruction, each) for each in by_lane])

    def _scalar(self, instruction: Instruction, texts: list[str]) -> str:
        op, type, operands = instruction.op, scalar_of(instruction.type), instruction.operands
        source = scalar_of(operands[0].type)
        if op == "FConvert" and 16 in (width_of(type), width_of(source)):
            op = f"{source}_to_{type}"
        if template := self.templates.get(op) or _TEMPLATES.get(op):
            return template.format(*texts, type=self.type(type))
        if op.startswith(("GLSL.", "CL.")) and isinstance(type, Float):
            name = op.partition(".")[2]
            return self.math_call(_MATH_NAMES.get(name, name.lower()), type, texts)
        signed = (
            [self.signed(*pair) for pair in zip(operands, texts, strict=True)]
            if not isinstance(source, Float)
            else []
        )
        if op in ON_SIGNED or (op in ON_UNSIGNED and instruction.decorations == NO_WRAP):
            return f" {ON_SIGNED.get(op) or ON_UNSIGNED[op]} ".join(signed)
        if op in ON_UNSIGNED:  # C would promote narrow operands to int, where a product can overflow
            return f"{'(uint)' * (width_of(source) < 32)}{texts[0]} {ON_UNSIGNED[op]} {texts[1]}"
        if op in ("SConvert", "ConvertSToF"):
            return f"({self.type(type)}){signed[0]}"
        if op == "ConvertFToS":
            return f"({self.signed_type(type)}){texts[0]}"
        raise UnsupportedError(
            f"{op} cannot be written in this target's language", location=instruction.location
        )

    def _address(self, pointer: Value, pointee: str) -> str:
        base, *indexes = pointer.operands if isinstance(pointer, Instruction) else (pointer,)
        if indexes and isinstance(pointer_type(base).pointee, Vector):  # OpenCL gives a lane no address
            return f"({self._address(base, pointee)} + {self.text(indexes[0])})"
        return f"({pointee}*)&{self.text(pointer)}"

    def _atomic(self, instruction: Instruction) -> str:
        op, type, (pointer, _, _, *values) = instruction.op, instruction.type, instruction.operands
        if op == "AtomicCompareExchange":  # C takes the expected value first, and no second ordering
            values = values[:0:-1]
        element = self.signed_type(type) if opcode(op).signed else self.type(type)
        texts = [f"({element}){self.text(value)}" for value in values]
        space = self.shared_qualifier if pointer.type.storage == "Workgroup" else self.buffer_qualifier
        if op == "AtomicLoad":
            return "*" + self._address(pointer, f"volatile {space}{element}")
        arguments = [self._address(pointer, self.atomic_qualifier + space + element), *texts]
        return f"{self.atomic_function(atomic_operation(op), width_of(type))}({', '.join(arguments)})"


def identifier(name: str) -> str:
    return re.sub(r"\W", "", name, flags=re.ASCII).lstrip("_0123456789")
