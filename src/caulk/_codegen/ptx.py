"""The instructions that CUDA C++ can reach only through inline PTX."""

from collections.abc import Callable, Iterable
from typing import Any

from caulk._ir.nodes import Instruction
from caulk._ir.types import lanes_of

_SIGNALS = {
    "AsyncCommit": "cp.async.commit_group;",
    "AsyncWait": "cp.async.wait_group {0};",
    "WarpgroupFence": "wgmma.fence.sync.aligned;",
    "WarpgroupCommit": "wgmma.commit_group.sync.aligned;",
    "WarpgroupWait": "wgmma.wait_group.sync.aligned {0};",
    "WarpgroupPublish": "fence.proxy.async.shared::cta;",
}
_SWIZZLE_128 = 1 << 62
_EIGHT_ROWS = 1024  # bytes, in a swizzled panel


def _asm(text: str, outputs: Iterable[str] = (), inputs: Iterable[str] = (), *, memory: bool = False) -> str:
    clobbers = ' : "memory"' if memory else ""
    return f'asm volatile("{text}" : {", ".join(outputs)} : {", ".join(inputs)}{clobbers})'


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{number}" for number in range(first, first + count)) + "}"


def inline_assembly(instruction: Instruction, text: Callable[[Any], str], type: Callable[[Any], str]) -> str:
    """`text` and `type` are the printer's."""
    op, operands, lanes = instruction.op, instruction.operands, lanes_of(instruction.type)

    def shared_address() -> str:
        return f"(uint)__cvta_generic_to_shared(&{text(operands[0])})"

    def giving(template: str, inputs: Iterable[str], *, updates: bool = True) -> str:
        """An expression whose value is the instruction's output registers; an accumulator comes last."""
        outputs = (f'"{"+f" if updates else "=r"}"(r.s[{lane}])' for lane in range(lanes))
        start = f" = {text(operands[-1])}" if updates else ""
        return f"[&] {{ {type(instruction.type)} r{start}; {_asm(template, outputs, inputs)}; return r; }}()"

    if op in _SIGNALS:
        return _asm(_SIGNALS[op].format(*operands), memory=True)
    if op == "AsyncCopy":
        inputs = (
            f'"r"({shared_address()})',
            f'"l"(&{text(operands[1])})',
            f'"r"({text(operands[2])} ? 16 : 0)',
        )
        return _asm("cp.async.cg.shared.global [%0], [%1], 16, %2;", (), inputs)
    if op == "WarpLoadMatrix":
        template = (
            f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * operands[1]}.shared.b16 {_registers(0, 4)}, [%4];"
        )
        return giving(template, [f'"r"({shared_address()})'], updates=False)
    if op == "WarpMultiply":
        depth, element, *words, _ = operands
        a, b, total = _registers(4, depth // 4), _registers(4 + depth // 4, depth // 8), _registers(0, 4)
        template = (
            f"mma.sync.aligned.m16n8k{depth}.row.col.f32.{element}.{element}.f32 {total}, {a}, {b}, {total};"
        )
        return giving(template, [f'"r"({text(word)})' for word in words])
    if op == "WarpgroupOperand":
        fields = _SWIZZLE_128 | _EIGHT_ROWS >> 4 << 32 | operands[1] >> 4 << 16
        return f"{fields:#x}ull | (({shared_address()} & 0x3FFFF) >> 4)"
    if op == "WarpgroupMultiply":
        element, a, a_transposed, b, b_transposed, _ = operands
        template = (
            f"wgmma.mma_async.sync.aligned.m64n{2 * lanes}k16.f32.{element}.{element} {_registers(0, lanes)}, "
            f"%{lanes}, %{lanes + 1}, 1, 1, 1, {a_transposed}, {b_transposed};"
        )
        return giving(template, [f'"l"({text(a)})', f'"l"({text(b)})'])
    assert op == "WarpgroupSettle"
    return giving("", ())
