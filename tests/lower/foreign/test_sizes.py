"""A foreign module that is too large for its target computes what the original does on a larger device."""

import re

import numpy as np
import pytest
import random_barriers
from foreign_modules import (
    OVERSIZED,
    VALIDATION,
    disassemble,
    glsl,
    on,
    oversized_results,
    run,
    scratch_file,
    validate,
)
from support import vendor_compile

from caulk import CaulkError, spirv

BUFFER = "layout(binding = 0) buffer B { uint b[]; };"
WIDE = "#extension GL_EXT_shader_atomic_int64 : require\nlayout(binding = 0) buffer B { int64_t b[]; };"


@pytest.mark.parametrize("optimised", [False, True])
def test_a_group_is_folded_and_its_shared_memory_moved(optimised):
    original = glsl(OVERSIZED, "vulkan1.3" if optimised else None, optimised=optimised)
    lowered = spirv.lower(original, "pi5", spec={0: 10})
    validate(lowered.code)
    assert spirv.inspect(lowered.code).entry_points[0].group_size == (256, 1, 1)
    assert lowered.spill_binding == 2
    assert f"binding 2, with {lowered.spill_bytes:,} bytes for each group" in lowered.warnings[-1]
    spill = [np.zeros(6 * lowered.spill_bytes, np.uint8)]
    np.testing.assert_array_equal(
        oversized_results(on("lavapipe") | VALIDATION, lowered.code, extra=spill),
        oversized_results(on("lavapipe"), original, "--spec=0:4:10"),
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_control_flow_is_folded(seed):
    random_barriers.check(seed)


def test_only_what_differs_between_items_is_kept_for_each_fold():
    source = """layout(local_size_x = 1024) in;
        layout(push_constant) uniform P { uint n; }; shared uint s[1024];
        void main() {
            uint i = gl_LocalInvocationIndex, start = gl_WorkGroupID.x * n, sum = b[start + i];
            for (uint reach = n / 2; reach > 0; reach /= 2) {
                s[i] = sum; barrier();
                if (i < reach) sum += s[i + reach];
                barrier();
            }
            b[start + i] = sum;
        }"""
    lowered = spirv.lower(glsl(BUFFER + source, optimised=True), "pi5").code
    arrays = re.findall(r"OpVariable %_ptr_Function__arr", disassemble(lowered))
    assert len(arrays) <= 4  # `start + i`, and `sum` at three points of the loop
    data = np.arange(2048, dtype=np.uint32)
    (b,) = run(on("lavapipe"), lowered, [data], "--groups", 2, "--push", "00040000")
    assert b[::1024].tolist() == data.reshape(2, -1).sum(1).tolist()


def test_the_pi_compiles_a_folded_group():
    source = """layout(local_size_x = 1024) in; shared uint s[6000];
        void main() { uint i = gl_LocalInvocationIndex; s[i] = b[i]; barrier(); b[i] = s[1023 - i]; }"""
    vendor_compile("pi5", scratch_file(spirv.lower(glsl(BUFFER + source), "pi5").code))


def test_the_host_may_still_set_a_size_whose_default_is_too_large():
    source = """layout(local_size_x = 1024, local_size_x_id = 0) in;
        layout(constant_id = 3) const uint N = 5000; layout(constant_id = 4) const uint K = 1;
        shared uint s[N];
        void main() {
            uint i = gl_LocalInvocationIndex;
            s[i] = uint(uint64_t(b[gl_GlobalInvocationID.x]) * K); barrier();
            b[gl_GlobalInvocationID.x] = s[gl_WorkGroupSize.x - 1 - i];
        }"""
    lowered, data = spirv.lower(glsl(BUFFER + source), "pi5"), np.arange(128, dtype=np.uint32)
    (warning,) = lowered.warnings
    assert re.search("too large for V3D.*their ids are 0, 3$", warning)
    (b,) = run(on("lavapipe"), lowered.code, [data], "--groups", 2, "--spec=0:4:64", "--spec=3:4:64")
    np.testing.assert_array_equal(b.reshape(2, 64), data.reshape(2, 64)[:, ::-1])
    assert spirv.lower(glsl(BUFFER + source), "pi5", spec={0: 1024, 3: 5000}).spill_bytes == 20000


def test_a_constant_is_frozen_where_no_value_would_fit():
    source = """layout(constant_id = 3) const int N = 9; layout(constant_id = 4) const uint K = 1;
        shared uint s[N], large[4097];
        void main() { s[b[0]] = large[b[0]] = K; barrier(); b[1] = s[b[2]] + large[b[2]]; }"""
    lowered = spirv.lower(glsl(BUFFER + source), "pi5")
    assert "constant 3 (int32 N) is frozen at its default, 9" in lowered.warnings[0]
    assert [each.id for each in spirv.inspect(lowered.code).spec_constants] == [4]


def test_a_frozen_length_may_be_zero_but_not_negative():
    source = """layout(constant_id = 0) const int N = 64; shared uint s[N / 32];
        void main() { if (N >= 32) { s[b[0]] = 1; barrier(); } b[1] = N >= 32 ? s[0] : 7; }"""
    code = spirv.lower(glsl(BUFFER + source), "pi5", spec={0: 8}).code
    validate(code)
    assert run(on("lavapipe"), code, [np.zeros(2, np.uint32)])[0][1] == 7
    with pytest.raises(CaulkError, match="an array has -2 elements"):
        spirv.lower(glsl(BUFFER + source), "pi5", spec={0: -64})


def test_64_bit_atomics_are_exact_on_one_item():
    source = """layout(local_size_x = 32) in; shared int64_t least;
        void main() {
            uint i = gl_GlobalInvocationID.x; int64_t x = b[i + 8];
            if (gl_LocalInvocationIndex == 0) least = x;
            barrier(); atomicMin(least, x); barrier();
            atomicMax(b[0], x); atomicAdd(b[2], least);
            b[i + 8] = atomicAdd(b[1], 0xffffffffl);
        }"""
    lowered = spirv.lower(glsl(WIDE + source), "minimal")
    assert "one item does the work of a whole dispatch" in lowered.warnings[0]
    x = np.random.default_rng(0).integers(-(2**50), 2**50, 160)
    (b,) = run(on("swiftshader"), lowered.code, [np.r_[np.zeros(8, int), x]], "--groups", 5)
    assert b[:3].tolist() == [x.max(), 160 * 0xFFFFFFFF, 32 * x.reshape(5, 32).min(1).sum()]
    np.testing.assert_array_equal(np.sort(b[8:]), np.arange(160) * 0xFFFFFFFF)
