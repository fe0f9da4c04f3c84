"""Lowers random GLSL full of loops, switches and early exits, and compares it with the original's results.

Each seed gives one module whose arithmetic is emulated, and one whose group is folded.

Usage: python tools/fuzz_control_flow.py FIRST_SEED COUNT
"""

import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np
import random_barriers
import support
from foreign_modules import build, on, run, sample_arrays, scratch_file, validate

from caulk import spirv

TEMPLATE = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In {{ uint64_t src[]; }};
layout(binding = 1) buffer Out {{ uint64_t dst[]; }};
uint64_t inner(uint64_t a, inout uint64_t b) {{ {} return a; }}
uint64_t outer(uint64_t a, uint64_t b) {{ {} return a + b; }}
void main() {{ uint i = gl_GlobalInvocationID.x; dst[i] = outer(src[i], src[i ^ 1u]); }}
"""


class Writer(random.Random):
    calls = False

    def condition(self) -> str:
        test = f"({self.choice('ab')} >> {self.randrange(40)} & 1ul) == 0ul"
        return test if self.random() < 0.7 else f"({test} {self.choice(['&&', '||'])} ++a < b)"

    def block(self, depth: int, exits: tuple[str, ...]) -> str:
        text = " ".join(self.statement(depth, exits) for _ in range(self.randrange(1, 3)))
        return f"{text} {self.choice(exits)}" if self.random() < 0.3 else text

    def statement(self, depth: int, exits: tuple[str, ...]) -> str:
        if depth == 0 or self.random() < 0.2:
            plain = ["a = a * 0x9e3779b97f4a7c15ul + b;", "b ^= a >> 7;", "{ uint64_t t = a; a = b; b = t; }"]
            return self.choice(plain + ["a += inner(a, b);"] * self.calls)
        k, in_loop = f"k{depth}", (*exits, "break;", "continue;")
        match self.randrange(5):
            case 0:
                return f"if ({self.condition()}) {{ {self.block(depth - 1, exits)} }}"
            case 1:
                arms = (f"{{ {self.block(depth - 1, exits)} }}" for _ in range(2))
                return f"if ({self.condition()}) {' else '.join(arms)}"
            case 2:
                step = f"{k} += {self.condition()} ? 1 : 2"
                return f"for (int {k} = 0; {k} < 3; {step}) {{ {self.block(depth - 1, in_loop)} }}"
            case 3:
                body = self.block(depth - 1, in_loop)
                return f"{{ int {k} = 0; do {{ {body} }} while (++{k} < 3 && {self.condition()}); }}"
        labels = self.sample(["case 0:", "case 1:", "case 2: case 3:", "default:"], self.randrange(1, 5))
        cases = " ".join(f"{label} {{ {self.block(depth - 1, (*exits, 'break;'))} }}" for label in labels)
        return f"switch (int(a >> 9) & 3) {{ {cases} }}"


def check(seed: int) -> None:
    writer = Writer(seed)
    inner = writer.statement(2, ("return b;",))
    writer.calls = True
    source = scratch_file(TEMPLATE.format(inner, writer.statement(4, ("return a;",))).encode(), ".comp")
    arrays = sample_arrays("int64")[:2]
    expected = run(on("lavapipe"), build(source), arrays, "--groups", 8)[1]
    for optimised in (False, True):
        lowered = spirv.lower(build(source, "vulkan1.2", optimised), "minimal").code
        validate(lowered, "vulkan1.1")
        np.testing.assert_array_equal(run(on("lavapipe"), lowered, arrays, "--groups", 8)[1], expected)


def main(first: int, count: int) -> bool:
    support.expose_installed_drivers()
    failures = 0
    for seed in range(first, first + count):
        try:
            check(seed)
            random_barriers.check(seed)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {error}", flush=True)
    print(f"{count - failures} passed, {failures} failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3])))
