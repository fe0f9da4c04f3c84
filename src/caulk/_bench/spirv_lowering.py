"""How long `caulk.spirv.lower` takes, from bytes to bytes, on generated modules full of 64-bit arithmetic."""

import time
from collections.abc import Iterator
from statistics import median

from caulk import spirv
from caulk._bench.measuring import Measurement
from caulk._ir.builder import Builder, word
from caulk._ir.nodes import EntryPoint, Function, If, Module, Variable, integer
from caulk._ir.types import U64, Array, Member, Pointer, Struct
from caulk._runtime.array.device import Device
from caulk._spirv.binary import decode
from caulk._spirv.exporter import export_module

_OPS = ("IAdd", "IMul", "BitwiseXor", "ISub", "UDiv", "ShiftLeftLogical", "SRem", "ShiftRightArithmetic")
_INSTRUCTIONS_PER_STEP = 20
_REPEATS = 5


def generate(instructions: int) -> bytes:
    """One function of about that many instructions: loads, arithmetic, and a store under a condition."""
    block = Struct([Member(Array(U64, None, 8), 0)], (("Block",),))
    data = Variable(Pointer("StorageBuffer", block), "data", (("DescriptorSet", 0), ("Binding", 0)))
    builder = Builder()
    value = builder.load(builder.access(data, 0, 0))
    for step in range(instructions // _INSTRUCTIONS_PER_STEP):
        pointer = builder.append("AccessChain", Pointer("StorageBuffer", U64), (data, word(0), word(step)))
        other = builder.load(pointer)
        for op in _OPS:
            value = builder.apply(op, value, other)
        value = builder.apply("BitwiseOr", value, integer(U64, step << 33 | 1))
        with builder.inside([]) as then:
            builder.store(pointer, value)
        builder.block.append(If(builder.test("SLessThan", value, other), then, []))
    main = Function("main", body=builder.block)
    return export_module(Module([EntryPoint("main", main, (("LocalSize", 1, 1, 1),))]))


def measure(_: Device) -> Iterator[Measurement]:
    """CPU time, for a module of about 10,000 instructions and for one of 100,000."""
    spirv.lower(generate(100), "pi5")  # the emulation's routines are compiled once in a process
    modules = [generate(size) for size in (10_000, 100_000)]
    rounds = [list(map(_seconds, modules)) for _ in range(_REPEATS)]
    for code, seconds in zip(modules, map(median, zip(*rounds, strict=True)), strict=True):
        instructions = len(decode(code).statements)
        yield Measurement(f"lower {instructions:,} instructions", seconds, instructions / seconds, "a second")


def _seconds(code: bytes) -> float:
    start = time.process_time()
    spirv.lower(code, "pi5")
    return time.process_time() - start
