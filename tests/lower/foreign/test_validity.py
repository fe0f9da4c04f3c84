"""Success means a module that is valid for the target, and that its driver runs rightly."""

import json
import re

import numpy as np
import pytest
from foreign_modules import assemble, disassemble, glsl, on, run, scratch_file, validate
from support import require_device, vendor_compile

import caulk as ck
from caulk import UnsupportedError, spirv
from caulk._target import dump_profile

BUFFER = "layout(binding = 0) buffer B { uint b[]; };"
CLOCK = "#extension GL_ARB_shader_clock : require\n" + BUFFER + "void main() { b[0] = clock2x32ARB().x; }"


def test_a_capability_that_the_target_lacks_is_refused_unless_assumed():
    for target in ({"profile": "pi5"}, {"device": require_device("vulkan:swiftshader")}):
        with pytest.raises(UnsupportedError, match=r"(?s)needs ShaderClockKHR.*--assume ShaderClockKHR"):
            spirv.lower(glsl(CLOCK), **target)
        assert spirv.lower(glsl(CLOCK), **target, assume=["ShaderClockKHR"]).code == glsl(CLOCK)


def test_a_capability_that_the_target_has_is_kept():
    lavapipe = require_device("vulkan:llvmpipe")
    for target in ({"profile": "rx6600"}, {"device": lavapipe}, {"device": ck.device(lavapipe, "rx6600")}):
        lowered = spirv.lower(glsl(CLOCK), **target)
        assert (lowered.code, lowered.warnings) == (glsl(CLOCK), ())
    vendor_compile("rx6600", scratch_file(lowered.code))
    with pytest.raises(UnsupportedError, match="needs ShaderClockKHR"):
        spirv.lower(glsl(CLOCK), device=ck.device(lavapipe, "pi5"))


def test_a_profile_file_that_lists_no_capabilities_gives_a_warning(tmp_path):
    record = json.loads(dump_profile(ck.target("pi5")))
    del record["capabilities"]
    (tmp_path / "old.json").write_text(json.dumps(record))
    lowered = spirv.lower(glsl(CLOCK), tmp_path / "old.json")
    assert lowered.code == glsl(CLOCK)
    assert lowered.warnings[0].startswith("capability ShaderClockKHR is left as it is")


def test_an_address_of_halves_is_made_from_words():
    source = """#extension GL_EXT_buffer_reference : require
        layout(buffer_reference, buffer_reference_align = 2) buffer Half { float16_t h; };
        layout(push_constant) uniform P { uint64_t address; };
        void main() { Half(address + 2).h = float16_t(float(Half(address).h) * 3); }"""
    code = spirv.lower(glsl(source, "vulkan1.2"), "pi5").code
    validate(code)
    assert run(on("lavapipe"), code, [np.float16([1.5, 0])], kinds="a")[0].tolist() == [1.5, 4.5]


def test_a_mixed_dot_product_is_spelt_out():
    source = """layout(binding = 0) buffer B { f16vec2 x, y; float z; };
        void main() { z = fma(z, float(dot(x, y)), 9); }"""
    text = disassemble(glsl(source), "--raw-id")
    x, y = re.findall(r"OpDot %\d+ (%\d+) (%\d+)", text)[0]
    text = re.sub(r"OpExtInst (%\d+) %\d+ Fma (%\d+).*", rf"OpFDot2MixAcc32VALVE \1 {x} {y} \2", text)
    declared = (
        'OpCapability DotProductFloat16AccFloat32VALVE\nOpExtension "SPV_VALVE_mixed_float_dot_product"\n'
    )
    original = assemble(re.sub(r"(?=%1 = OpExtInstImport)", declared, text))
    validate(original)
    data = np.r_[np.float16([2047, 3, 2047, -0.5]).view("f"), np.float32(0.25)]
    for profile in ("pi5", "rx7900"):
        code = spirv.lower(original, profile).code
        validate(code)
        assert run(on("lavapipe"), code, [data])[0][2] == 2047**2 - 1.5 + 0.25


def test_the_pi_compiles_a_sum_over_subgroups_inside_a_branch():
    source = """layout(local_size_x = 256) in; shared float parts[256];
        layout(push_constant) uniform P { int is_wanted; };
        void main() {
            if (is_wanted == 0) return;
            float sum = subgroupAdd(float(b[gl_GlobalInvocationID.x]));
            if (subgroupElect()) parts[gl_SubgroupID] = sum;
            barrier();
            [[unroll]] for (uint s = 128 / gl_SubgroupSize; s > 0; s >>= 1) {
                if (gl_SubgroupID < s && subgroupElect()) parts[gl_SubgroupID] += parts[gl_SubgroupID + s];
                barrier();
            }
            b[gl_WorkGroupID.x] = uint(parts[0]);
        }"""
    names = ("GL_KHR_shader_subgroup_arithmetic", "GL_EXT_control_flow_attributes")
    code = spirv.lower(
        glsl("".join(f"#extension {x} : require\n" for x in names) + BUFFER + source), "pi5"
    ).code
    assert "DontUnroll" in disassemble(code)
    vendor_compile("pi5", scratch_file(code))


def test_a_drivers_faults_are_corrected():
    lavapipe, swiftshader = map(require_device, ("vulkan:llvmpipe", "vulkan:swiftshader"))
    words = np.uint32([0x8000_0081, 0xFFFF_FE81, 0x8123_4580, 0x9000_00C1])
    code = glsl(BUFFER + "void main() { for (int i = 0; i < 4; i++) b[i] = floatBitsToUint(float(b[i])); }")
    (found,) = run(on("swiftshader"), spirv.lower(code, device=swiftshader).code, [words])
    np.testing.assert_array_equal(found.view("f"), words.astype("f"))

    x = np.array([2.0**40 + 0.5, -(2.0**62), 2.5, 1e300])
    code = glsl(
        "layout(binding = 0) buffer B { dvec4 x, y; }; void main() { y = trunc(x); x = roundEven(x); }"
    )
    (found,) = run(on("lavapipe"), spirv.lower(code, device=lavapipe).code, [np.r_[x, x]])
    np.testing.assert_array_equal(found, np.r_[np.rint(x), np.trunc(x)])


@pytest.mark.parametrize("jump", ["return", "continue"])
def test_a_long_run_of_early_exits_is_kept_flat(jump):
    exits = "".join(f"if (x == {n}) {{ b[i] += {3 * n}; {jump}; }}" for n in range(100))
    source = f"""layout(local_size_x = 128) in; void main() {{
        uint i = gl_LocalInvocationIndex, x = b[i];
        for (uint k = 0; k < b[128]; k++) {{ {exits} b[i] += 1; }} }}"""
    x = np.arange(128, dtype=np.uint32)
    code = spirv.lower(glsl(BUFFER + source, optimised=True), "pi5").code
    validate(code)
    (found,) = run(on("lavapipe"), code, [np.r_[x, np.uint32(1)]])
    np.testing.assert_array_equal(found[:-1], np.where(x < 100, 4 * x, x + 1))
