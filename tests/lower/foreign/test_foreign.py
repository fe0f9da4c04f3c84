"""The forms of subgroup operation, atomic and matrix that only other compilers write."""

import json

import numpy as np
import pytest
from foreign_modules import glsl, on, optional_capabilities, run, validate
from support import ROOT

from caulk import UnsupportedError, spirv

EXTENSIONS = ("basic", "vote", "ballot", "shuffle", "shuffle_relative", "arithmetic", "clustered", "quad")
SUBGROUPS = "".join(f"#extension GL_KHR_shader_subgroup_{name} : require\n" for name in EXTENSIONS)
BUFFERS = """layout(local_size_x = 64) in;
layout(binding = 0) buffer In { int src[]; };
layout(binding = 1) buffer Out { int dst[]; };
"""


def per_lane(*expressions):
    """The first 32 items are all active, and the rest where bit 8 of their input is set."""
    stores = "".join(f"dst[{64 * row} + i] = int({text});" for row, text in enumerate(expressions))
    return glsl(
        f"""{SUBGROUPS}{BUFFERS}void main() {{
            uint i = gl_LocalInvocationID.x; int x = src[i];
            if (i < 32 || (x & 256) != 0) {{ {stores} }}
        }}"""
    )


def results(driver, code):
    validate(code)
    source = np.random.default_rng(1).integers(-999, 999, 64, np.int32)
    return source, run(on(driver), code, [source, np.zeros((32, 64), np.int32)], kinds="ss")[1].reshape(
        32, 64
    )


def test_every_subgroup_operation_is_built_from_shuffles_and_ballots(tmp_path):
    profile = json.loads((ROOT / "src/caulk/_target/profiles/minimal.json").read_text())
    profile["features"] += ["subgroup_ballot", "subgroup_shuffle"]
    (path := tmp_path / "shuffles.json").write_text(json.dumps(profile))
    original = per_lane(
        *(f"subgroup{kind}{name}(x)" for kind in ("", "Exclusive") for name in ("Mul", "Min", "And", "Xor")),
        "subgroupInclusiveAdd(x)",
        "subgroupExclusiveMax(uint(x))",
        "subgroupInclusiveMax(vec2(x, -x)).y",
        "isinf(subgroupExclusiveMin(float(x)))",
        "subgroupXor(x > 0)",
        "subgroupInclusiveAnd(x > -500)",
        "subgroupClusteredAdd(x, 2)",
        "subgroupClusteredMax(double(x), 4)",
        "subgroupAny(x > 700)",
        "subgroupAll(x < 700)",
        "subgroupAllEqual(ivec2(x > 800, 1))",
        "subgroupBroadcastFirst(double(x))",
        "i < 32 ? subgroupQuadBroadcast(x, 2) : 0",
        "i < 32 ? subgroupQuadSwapVertical(x) + 3 * subgroupQuadSwapDiagonal(x) : 0",
        "i < 32 ? subgroupShuffleUp(x, 1) * int(i % 4 > 0) + subgroupShuffleDown(x, 2) * int(i % 4 < 2) : 0",
    )
    lowered = spirv.lower(original, path).code
    assert not optional_capabilities(lowered)
    np.testing.assert_array_equal(results("lavapipe", lowered)[1], results("lavapipe", original)[1])


def test_without_shuffles_each_item_is_its_own_subgroup():
    original = per_lane(
        "subgroupAdd(x) + subgroupExclusiveAdd(x) + subgroupShuffle(x, gl_SubgroupSize - 1) - x",
        "gl_SubgroupID",
        "gl_NumSubgroups * gl_SubgroupSize + gl_SubgroupInvocationID",
        "subgroupBallotBitCount(subgroupBallot(x > 0))",
        "subgroupElect() && subgroupAllEqual(x) && gl_SubgroupEqMask.x == 1 && gl_SubgroupLtMask == uvec4(0)",
    )
    x, out = results("swiftshader", spirv.lower(original, "minimal").code)
    items = np.arange(64)
    expected = np.broadcast_arrays(x, items, 64, x > 0, 1)
    np.testing.assert_array_equal(out[:5], expected * ((items < 32) | (x & 256 != 0)))


@pytest.mark.parametrize("text", ["subgroupShuffleXor(x, 1)", "subgroupQuadSwapVertical(x)"])
def test_a_module_that_counts_on_other_lanes_is_refused(text):
    with pytest.raises(UnsupportedError, match="a subgroup of its own"):
        spirv.lower(per_lane(text), "minimal")


@pytest.mark.parametrize(("scalar", "prefix"), [("double", "d"), ("float16_t", "f16")])
def test_row_major_matrices_are_read_and_written_in_place(scalar, prefix):
    matrix, column = f"{prefix}mat2x3", f"{prefix}vec3"
    original = glsl(
        f"""struct Pair {{ {matrix} m[2]; {scalar} after; }};
        layout(binding = 0, row_major) buffer Rows {{ Pair pairs[2]; {matrix} whole; }};
        layout(binding = 1) buffer Columns {{ int one; {matrix} copy; }};
        void main() {{
            Pair pair = pairs[0];
            pair.m[1][0] = pair.m[0][one];
            pairs[1] = pair;
            copy = whole * (transpose(whole) * pair.m[1]);
            pairs[0].m[one][one] = {column}(1, 2, 3) + whole[one];
            whole[0][one + 1] = pairs[1].m[0][1].z;
        }}"""
    )
    dtype = np.float64 if prefix == "d" else np.float16
    arrays = [(np.arange(64) % 7).astype(dtype), np.ones(64, np.int32)]
    lowered = spirv.lower(original, "minimal").code
    validate(lowered, "vulkan1.1")
    expected = run(on("lavapipe"), original, arrays, kinds="ss")
    for got, wanted, before in zip(
        run(on("swiftshader"), lowered, arrays, kinds="ss"), expected, arrays, strict=True
    ):
        assert got.tobytes() == wanted.tobytes() != before.tobytes()


def test_a_64_bit_counter_carries_into_its_high_word():
    original = glsl(
        """#extension GL_EXT_shader_atomic_int64 : require
        layout(local_size_x = 64) in;
        layout(binding = 0) buffer Totals { uint64_t total; int64_t untouched; };
        void main() { atomicAdd(total, 0xF0000001ul); }"""
    )
    lowered = spirv.lower(original, "minimal").code
    validate(lowered, "vulkan1.1")
    (cells,) = run(on("swiftshader"), lowered, [np.int64([5, -7])], "--groups", 9, kinds="s")
    assert cells.tolist() == [5 + 9 * 64 * 0xF0000001, -7]


def test_the_bits_of_a_64_bit_integer_can_be_searched():
    original = per_lane(
        *(f"find{end}SB({type}(x) << i / 2)" for end in "LM" for type in ("int64_t", "uint64_t")),
        "findLSB(int64_t(x & 0)) + findMSB(int64_t(x | -1))",
    )
    x, out = results("swiftshader", spirv.lower(original, "minimal").code)
    for item, number in enumerate(x[:32].tolist()):
        shifted = number << item // 2
        lowest, highest = (shifted & -shifted).bit_length() - 1, max(shifted, ~shifted).bit_length() - 1
        assert out[:5, item].tolist() == [lowest, lowest, highest, 63 if number < 0 else highest, -2]
