"""The IR's instructions for NVIDIA's matrix units and copy engines, which only inline PTX can reach.

Those with a result:

    WarpLoadMatrix      (shared pointer, transposed) four 8×8 matrices of 16-bit values, into registers
    WarpRound           (float32) the bits of the nearest tf32
    WarpUniform         (word) the same, marked as equal for the whole warp
    WarpElect           () 1 for one lane of a whole warp, and 0 for the rest
    TensorCount         (shared pointer, last) atomically counts up to that and round; gives the old count
    WarpMultiply        (m, k, operand type, words of a, a…, b…, accumulator) one m×8×k product
    WarpgroupOperand    (shared pointer, bytes between panels) the descriptor of a swizzled matrix
    WarpgroupMultiply   (k, operand type, a, transposed, b, transposed, accumulator) starts a product;
                        four words may stand for a and whether it is transposed
    WarpgroupSettle     (accumulator) ties it to this point, so that its uses stay after a wait

`_EFFECTS` has the others. In its templates {n} is a literal operand and %n is one of the rest.
"""

from collections.abc import Callable, Iterable
from typing import Any

from caulk._ir.nodes import Instruction, Value, is_all_zeros
from caulk._ir.types import F32, F64, U64, Pointer, Type, lanes_of, scalar_of
from caulk._target import Feature

PTX_FEATURES = {Feature.WARP_MATRIX, Feature.WARPGROUP_MATRIX, Feature.ASYNC_COPY, Feature.TENSOR_COPY}

_BULK_LOAD = "cp.async.bulk.tensor.{0}d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
_EFFECTS = {
    # (shared pointer, buffer pointer, bytes to read) copies one vector, filling the rest with zeros
    "AsyncCopy": "cp.async.cg.shared.global [%0], [%1], 16, %2;",
    "AsyncCommit": "cp.async.commit_group;",
    "AsyncWait": "cp.async.wait_group {0};",  # until at most so many batches are in flight
    "WarpResidency": "",  # (groups) asks the compiler to leave registers for so many on one processor
    "WarpSync": "bar.warp.sync -1;",
    "WarpgroupRegisters": "setmaxnreg.{0}.sync.aligned.u32 {1};",
    "WarpgroupFence": "wgmma.fence.sync.aligned;",
    "WarpgroupCommit": "wgmma.commit_group.sync.aligned;",
    "WarpgroupWait": "wgmma.wait_group.sync.aligned {0};",
    # An mbarrier is a word of shared memory that flips its phase once all arrivals and bytes are in.
    "TensorBarrierInit": "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;",
    "TensorBarrierExpect": "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;",
    "TensorBarrierArrive": "mbarrier.arrive.shared::cta.b64 _, [%0];",
    # (mbarrier, a group of the cluster) arrives at that group's mbarrier
    "TensorBarrierArriveAt": "{{ .reg .b32 gate; mapa.shared::cluster.u32 gate, %0, %1; "
    "mbarrier.arrive.shared::cluster.b64 _, [gate]; }}",
    "TensorBarrierWait": "{{ .reg .pred open; again: mbarrier.try_wait.parity.shared::cta.b64 open, "
    "[%0], %1; @!open bra again; }}",
    # (groups) also makes the kernel run in clusters of that many
    "TensorClusterBarrier": "barrier.cluster.arrive; barrier.cluster.wait;",
    # (rank, buffer pointer, tensor map, shared pointer, mbarrier, coordinates…); the first pointer is unused
    "TensorLoad": _BULK_LOAD + " [%2], [%1, {coordinates}], [%3];",
    # (rank, mask of groups, …) likewise, to the same place in several groups of the cluster
    "TensorMulticast": _BULK_LOAD + ".multicast::cluster [%2], [%1, {coordinates}], [%3], {1};",
    # (rank, buffer pointer, tensor map, shared pointer, mbarrier, a tap's distances…, coordinates…)
    "TensorLoadWindows": "{{ .reg .b16 tap<3>; {narrowing} "
    + _BULK_LOAD.replace("tile", "im2col")
    + " [%2], [%1, {coordinates}], [%3], {{{taps}}}; }}",
    # (rank, buffer pointer, tensor map, shared pointer, coordinates…)
    "TensorStore": "cp.async.bulk.tensor.{0}d.global.shared::cta.tile.bulk_group [%1, {coordinates}], [%2]; "
    "cp.async.bulk.commit_group;",
    "TensorStoreWait": "cp.async.bulk.wait_group.read {0};",  # until at most so many still read shared memory
    "TensorPublish": "fence.proxy.async.shared::cta;",  # lets the engine see this item's shared writes
}
_TYPES = {"float16": "f16", "bfloat16": "bf16", "tf32": "tf32", "float64": "f64", "int8": "s8"}
_ACCUMULATORS: dict[Type, str] = {F32: "f32", F64: "f64"}
_CONSTRAINTS: dict[Type, str] = {F32: "f", F64: "d", U64: "l"}
_SWIZZLE_128 = 1 << 62
_EIGHT_ROWS = 1024  # bytes, in a swizzled panel


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{number}" for number in range(first, first + count)) + "}"


class _Assembly:
    def __init__(
        self, instruction: Instruction, text: Callable[[Any], str], type: Callable[[Any], str]
    ) -> None:
        self.instruction, self.text, self.type = instruction, text, type
        self.lanes = lanes_of(instruction.type)
        self.literals = [each for each in instruction.operands if not isinstance(each, Value)]
        self.values = [each for each in instruction.operands if isinstance(each, Value)]

    def shared_address(self, pointer: Value) -> str:
        return f"(uint)__cvta_generic_to_shared(&{self.text(pointer)})"

    def inputs(self, values: Iterable[Value]) -> str:
        def bind(value: Value) -> str:
            if not isinstance(value.type, Pointer):
                return f'"{_CONSTRAINTS.get(value.type, "r")}"({self.text(value)})'
            is_shared = value.type.storage == "Workgroup"
            return f'"r"({self.shared_address(value)})' if is_shared else f'"l"(&{self.text(value)})'

        return ", ".join(map(bind, values))

    def effect(self) -> str:
        op = self.instruction.op
        rank = self.literals[0] if "{coordinates}" in _EFFECTS[op] else 0
        template = _EFFECTS[op].format(
            *self.literals,
            coordinates=_registers(len(self.values) - rank, rank),
            narrowing=" ".join(f"cvt.u16.u32 tap{axis}, %{4 + axis};" for axis in range(rank - 2)),
            taps=", ".join(f"tap{axis}" for axis in range(rank - 2)),
        )
        clobbers = "" if op == "AsyncCopy" else ' : "memory"'
        return f'asm volatile("{template}" : : {self.inputs(self.values)}{clobbers})'

    def giving(
        self, template: str, *, updates: bool = True, overwrites: bool = False, ordered: bool = True
    ) -> str:
        """An expression whose value is the instruction's output registers; an accumulator comes last."""
        type = self.instruction.type
        constraint = ("+" if updates and not overwrites else "=") + _CONSTRAINTS.get(scalar_of(type), "r")
        places = [f"r.s[{lane}]" for lane in range(self.lanes)] if self.lanes > 1 else ["r"]
        outputs = ", ".join(f'"{constraint}"({place})' for place in places)
        start = f" = {self.text(self.values[-1])}" if updates and not overwrites else ""
        inputs = self.inputs(self.values[:-1] if updates else self.values)
        statement = f'asm{" volatile" * ordered}("{template}" : {outputs} : {inputs})'
        return f"[&] {{ {self.type(type)} r{start}; {statement}; return r; }}()"

    def types(self, operand: str) -> tuple[str, str]:
        return _ACCUMULATORS.get(scalar_of(self.instruction.type), "s32"), _TYPES[operand]

    def warp_multiply(self) -> str:
        m, k, operand, words = self.literals
        (wide, narrow), total = self.types(operand), _registers(0, self.lanes)
        a, b = _registers(self.lanes, words), _registers(self.lanes + words, len(self.values) - words - 1)
        name = f"mma.sync.aligned.m{m}n8k{k}.row.col.{wide}.{narrow}.{narrow}.{wide}"
        return self.giving(f"{name} {total}, {a}, {b}, {total};")

    def warpgroup_multiply(self) -> str:
        k, operand, *transposed = self.literals
        (wide, narrow), lanes = self.types(operand), self.lanes
        # Whether to accumulate; then the two signs, for floats; then the transpositions, for 16-bit ones.
        accumulates = not is_all_zeros(self.values[-1])
        options = [int(accumulates), 1, 1, *transposed][: {32: 1, 8: 3, 16: 5}[k]]
        name = f"wgmma.mma_async.sync.aligned.m64n{2 * lanes}k{k}.{wide}.{narrow}.{narrow}"
        words = len(self.values) - 2
        a = _registers(lanes, words) if words > 1 else f"%{lanes}"
        operands = _registers(0, lanes), a, f"%{lanes + words}", *map(str, options)
        return self.giving(f"{name} {', '.join(operands)};", overwrites=not accumulates)


def inline_assembly(instruction: Instruction, text: Callable[[Any], str], type: Callable[[Any], str]) -> str:
    """`text` and `type` are the printer's."""
    assembly, operands = _Assembly(instruction, text, type), instruction.operands
    match instruction.op:
        case "WarpLoadMatrix":
            name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * operands[1]}.shared.b16"
            return assembly.giving(f"{name} {_registers(0, 4)}, [%4];", updates=False)
        case "WarpRound":
            return assembly.giving("cvt.rna.tf32.f32 %0, %1;", updates=False, ordered=False)
        case "WarpElect":
            elect = "{ .reg .pred chosen; elect.sync _|chosen, -1; selp.u32 %0, 1, 0, chosen; }"
            return assembly.giving(elect, updates=False)
        case "TensorCount":
            return f"atomicInc(&{text(operands[0])}, {text(operands[1])})"
        case "WarpUniform":
            return f"__shfl_sync(0xffffffffu, {text(operands[0])}, 0)"
        case "WarpMultiply":
            return assembly.warp_multiply()
        case "WarpgroupOperand":
            fields = _SWIZZLE_128 | _EIGHT_ROWS >> 4 << 32 | operands[1] >> 4 << 16
            return f"{fields:#x}ull | (({assembly.shared_address(operands[0])} & 0x3FFFF) >> 4)"
        case "WarpgroupMultiply":
            return assembly.warpgroup_multiply()
        case "WarpgroupSettle":
            return assembly.giving("")
    return assembly.effect()
