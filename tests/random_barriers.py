"""Random GLSL with barriers among loops, switches and early exits, for a group that has to be folded.

`u` is the same for the whole group, and alone steers what leads to a barrier. `v` differs between items.
`w0` to `w2` are only ever given values that are the same for all, but not always by every item.
"""

import random

import numpy as np
from foreign_modules import glsl, on, run, validate

from caulk import spirv

_TEMPLATE = """layout(local_size_x = {size}) in;
layout(binding = 0) buffer B {{ uint b[]; }};
layout(push_constant) uniform P {{ uint seed; }};
shared uint ring[{size}];
#define I gl_LocalInvocationIndex
#define PASS(x) ring[I] = x; barrier(); x += ring[(I + 257u) % {size}u]; barrier();
#define START uint u = seed + gl_WorkGroupID.x * 0x9e3779b9u, w0 = 1u, w1 = u, w2 = seed;
uint inner(uint v) {{ START {inner} return v + w0 + w1 * 3u + w2 * 5u; }}
void main() {{
    START uint at = gl_GlobalInvocationID.x, v = b[at];
    {hidden} {outer}
    b[at] = v + u + w0 + w1 * 3u + w2 * 5u;
    if ((v & 1u) == 0u) return;
    b[at] += w0;
}}"""


class _Writer(random.Random):
    calls = False

    def condition(self, together):
        name = "u" if together else self.choice(["u", "v", "v", "w0", "w1"])
        return f"({name} >> {self.randrange(20)} & 1u) == 0u"

    def block(self, depth, exits, together):
        """`together` says that every item is here. Only then may one of them leave such a place."""
        text = " ".join(self.statement(depth, exits, together) for _ in range(self.randrange(1, 4)))
        return f"{text} {self.choice(exits)}" if exits and self.random() < 0.2 else text

    def statement(self, depth, exits, together):
        w, other = self.choices(["w0", "w1", "w2"], k=2)
        if depth == 0 or self.random() < 0.2:
            plain = [f"v = v * 31u + {w};", f"{w} = {other} * 7u + u;", f"{w} += 3u;"]
            joint = ["PASS(v)", "u = u * 1664525u + 1013904223u;", *["v = inner(v);"] * self.calls]
            return self.choice(plain + joint * 2 * together)
        if together and self.random() < 0.3:
            exits, together = (), False
        k, condition, in_loop = f"k{depth}", self.condition(together), (*exits, "break;", "continue;")
        match self.randrange(5):
            case 0 | 1 as extra:
                arms = (f"{{ {self.block(depth - 1, exits, together)} }}" for _ in range(1 + extra))
                return f"if ({condition}) {' else '.join(arms)}"
            case 2:
                body = self.block(depth - 1, in_loop, together)
                tail = f"if ({self.condition(False)}) continue; {w}++;" * (self.random() < 0.2)
                return f"for (int {k} = 0; {k} < 3; {k} += {condition} ? 1 : 2) {{ {body} {tail} }}"
            case 3:
                body = self.block(depth - 1, in_loop, together)
                return f"{{ int {k} = 0; do {{ {body} }} while (++{k} < 3 && {condition}); }}"
        labels = self.sample(["case 0:", "case 1:", "case 2: case 3:", "default:"], self.randrange(1, 4))
        cases = (f"{label} {{ {self.block(depth - 1, (*exits, 'break;'), together)} }}" for label in labels)
        return f"switch (int({'u' if together else 'v'} >> 9) & 3) {{ {' '.join(cases)} }}"


def check(seed):
    """Odd seeds give the module as spirv-opt leaves it."""
    writer = _Writer(seed)
    size, inner = writer.choice([300, 512, 1000]), writer.statement(1, ("return v;",), True)
    writer.calls = True
    outer = " PASS(v) ".join(writer.statement(depth, (), True) for depth in (3, 1))
    hidden = f"u += b[{8 * size}];" * (seed % 3 == 0)  # no compiler can tell that it is the same for all
    source = _TEMPLATE.format(size=size, inner=inner, outer=outer, hidden=hidden)
    original = glsl(source, optimised=seed % 2 == 1)
    lowered = spirv.lower(original, "pi5").code
    validate(lowered)
    data = np.random.default_rng(seed).integers(0, 2**32, 8 * size + 1, np.uint32)
    options = ("--groups", 8, "--push", data[0].tobytes().hex())
    np.testing.assert_array_equal(*(run(on("lavapipe"), x, [data], *options) for x in (lowered, original)))
