"""CUDA C++ that needs no headers. A 16-bit float is held as its bits."""

import math
from collections.abc import Iterator
from typing import ClassVar

from caulk._codegen.printer import CPrinter
from caulk._codegen.ptx import PTX_FEATURES, inline_assembly
from caulk._integers import round_up
from caulk._ir.nodes import Instruction, Module, Variable
from caulk._ir.opcodes import opcode
from caulk._ir.types import BF16, F32, Type, Vector, lanes_of, natural_size, part_of

_MOST_STATIC_SHARED = 48 * 1024
_SHARED_ALIGNMENT = 1024  # the period of the matrix units' swizzle
_ATOMICS = {"Exchange": "Exch", "CompareExchange": "CAS"}
_BUILTINS = {
    "LocalInvocationId": "Vec<uint, 3>{threadIdx.x, 0, 0}",
    "WorkgroupId": "Vec<uint, 3>{blockIdx.x, blockIdx.y, blockIdx.z}",
    "NumWorkgroups": "Vec<uint, 3>{gridDim.x, gridDim.y, gridDim.z}",
    "SubgroupSize": "32u",
    "SubgroupLocalInvocationId": "(threadIdx.x % 32)",
    "SubgroupId": "(threadIdx.x / 32)",
}
# A swap is emitted only where the whole warp is known to take part.
_WARP_FUNCTIONS = {
    "GroupNonUniformShuffle": "__shfl_sync(__activemask(), {0}, {1})",
    "GroupNonUniformShuffleXor": "__shfl_xor_sync(0xffffffffu, {0}, {1})",
    "GroupNonUniformAny": "__any_sync(__activemask(), {0})",
    "GroupNonUniformAll": "__all_sync(__activemask(), {0})",
    "GroupNonUniformBallot": "Vec<uint, 4>{{__ballot_sync(__activemask(), {0}), 0, 0, 0}}",
}
_PRELUDE = """typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long long uint64;
typedef long long int64;
#define DEVICE static __device__ __forceinline__
template <class T, int N>
struct alignas(N == 3 ? sizeof(T) : sizeof(T) * N > 16 ? 16 : sizeof(T) * N) Vec { T s[N]; };
struct alignas(64) TensorMap { uint64 opaque[16]; };
template <class T, class U> DEVICE T bitcast(U from) { T to; memcpy(&to, &from, sizeof to); return to; }
"""


def _conversion(name: str, result: str, source: str, instruction: str) -> str:
    constraints = {"float": "f", "ushort": "h"}
    assembly = f'asm("{instruction} %0, %1;" : "={constraints[result]}"(y) : "{constraints[source]}"(x));'
    return f"DEVICE {result} {name}({source} x) {{ {result} y; {assembly} return y; }}\n"


class CudaPrinter(CPrinter):
    """A vector is a struct only in memory. NVRTC is much quicker when arithmetic names each lane alone."""

    templates: ClassVar[dict[str, str]] = {
        "BitCount": "__popc({0})",
        "GLSL.FindUMsb": "31 - __clz({0})",
        "MultiplyHigh": "__umulhi({0}, {1})",
        "GLSL.Exp2": "rough_exp2({0})",
        "GLSL.InverseSqrt": "flushing_rsqrt({0})",
        "f16_to_f32": "half_to_float({0})",
        "f32_to_f16": "float_to_half({0})",
        "bf16_to_f32": "__uint_as_float((uint){0} << 16)",
        "f32_to_bf16": "float_to_bfloat({0})",
    }
    function_qualifier = "DEVICE"
    buffer_qualifier = shared_qualifier = atomic_qualifier = ""
    constant_qualifier = "const __grid_constant__ "
    restrict = "__restrict__"
    long_suffix = "ull"
    struct_literal = "{}{{{}}}"

    def __init__(self, module: Module, name: str) -> None:
        super().__init__(module, name)
        self._lanes: dict[str, list[str]] = {}  # of each vector that has been spelt out

    def prelude(self) -> str:
        text = _PRELUDE
        if any(each.op == "FConvert" for each in self.contents.instructions):
            text += _conversion("half_to_float", "float", "ushort", "cvt.f32.f16")
            text += _conversion("float_to_half", "ushort", "float", "cvt.rn.f16.f32")
            text += _conversion("float_to_bfloat", "ushort", "float", "cvt.rn.bf16.f32") * (
                BF16 in self.contents.types
            )
        if any(each.op == "GLSL.Exp2" for each in self.contents.instructions):
            text += _conversion("rough_exp2", "float", "float", "ex2.approx.ftz.f32")
        if any(each.op == "GLSL.InverseSqrt" for each in self.contents.instructions):
            text += _conversion("flushing_rsqrt", "float", "float", "rsqrt.approx.ftz.f32")
        return text

    def kernel_heading(self, group_items: int | None) -> str:
        asked = {each.op: each.operands for each in self.contents.instructions}
        bounds = ", ".join(map(str, (group_items or 1024, *asked.get("WarpResidency", ()))))
        cluster = "".join(f"__cluster_dims__({size}) " for size in asked.get("TensorClusterBarrier", ()))
        return f'extern "C" __global__ void {cluster}__launch_bounds__({bounds})'

    def declare_shared(self, variables: list[Variable]) -> Iterator[str]:
        sizes = {variable: round_up(natural_size(variable.type.pointee), 16) for variable in variables}
        alignments = {variable: math.gcd(size, _SHARED_ALIGNMENT) for variable, size in sizes.items()}
        is_swizzled = any(
            each.op in ("WarpgroupOperand", "TensorLoad") for each in self.contents.instructions
        )
        if sum(sizes.values()) <= _MOST_STATIC_SHARED and not is_swizzled:
            yield from (f"__shared__ __align__(16) {self.declaration(variable)};" for variable in variables)
            return
        yield f"extern __shared__ __align__({_SHARED_ALIGNMENT}) uchar dynamic_shared[];"
        for variable in sorted(variables, key=alignments.__getitem__, reverse=True):  # so none needs padding
            pointer = self.type(part_of(variable.type.pointee, 0)) + "*"
            start = f"dynamic_shared + {self.dynamic_shared_bytes}"
            yield f"{pointer} const {self.text(variable)} = ({pointer})({start});"
            self.dynamic_shared_bytes += sizes[variable]

    def vector_type(self, type: Vector) -> str:
        return f"Vec<{self.type(type.element)}, {type.length}>"

    def make_vector(self, type: Type, lanes: list[str]) -> str:
        assert isinstance(type, Vector)
        element = self.type(type.element)
        converted = [lane if lane.isidentifier() else f"({element})({lane})" for lane in lanes]
        self._lanes[text := f"{self.type(type)}{{{', '.join(converted)}}}"] = converted
        return text

    def lane(self, vector: str, index: int) -> str:
        return self._lanes[vector][index] if vector in self._lanes else f"{vector}.s[{index}]"

    def define(self, instruction: Instruction, expression: str) -> str | None:
        type, lanes = instruction.type, self._lanes.get(expression)
        if instruction.op == "CompositeExtract" and expression.isidentifier():
            self._text[instruction] = expression
            return None
        if lanes is None or not isinstance(type, Vector):
            return super().define(instruction, expression)
        stem = self.text(instruction)
        is_new = [not lane.isidentifier() for lane in lanes]
        names = [f"{stem}_{at}" if is_new[at] else lane for at, lane in enumerate(lanes)]
        self._text[instruction] = self.make_vector(type, names)
        values = ", ".join(f"{names[at]} = {lane}" for at, lane in enumerate(lanes) if is_new[at])
        return f"const {self.type(type.element)} {values};" if values else None

    def bitcast(self, text: str, type: Type) -> str:
        return f"bitcast<{self.type(type)}>({text})"

    def builtin(self, name: str, type: Type) -> str:
        return _BUILTINS[name]

    def math_call(self, name: str, type: Type, arguments: list[str]) -> str:
        return f"{name}{'f' * (type is F32)}({', '.join(arguments)})"

    def _scalar(self, instruction: Instruction, texts: list[str]) -> str:
        if instruction.op == "GLSL.Fma" and lanes_of(instruction.type) > 1:
            # NVRTC fuses these itself. Its time grows with the square of the calls, and a tile has thousands.
            return "{} * {} + {}".format(*texts)
        return super()._scalar(instruction, texts)

    def atomic_function(self, operation: str, width: int) -> str:
        return "atomic" + _ATOMICS.get(operation, operation)

    def special(self, instruction: Instruction) -> str | None:
        op, operands = instruction.op, instruction.operands
        if op in _WARP_FUNCTIONS:
            return _WARP_FUNCTIONS[op].format(*map(self.text, operands[1:]))
        if opcode(op).feature in PTX_FEATURES:
            return inline_assembly(instruction, self.text, self.type)
        return {"ControlBarrier": "__syncthreads()", "MemoryBarrier": "__threadfence()"}.get(op)
