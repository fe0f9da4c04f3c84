"""Cooperative matrices in plain arithmetic, against NumPy."""

import numpy as np
import pytest
from foreign_modules import VALIDATION, disassemble, glsl, on, run, scratch_file, validate
from support import vendor_compile

from caulk import UnsupportedError, spirv

HEAD = """#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_buffer_reference : require
#pragma use_vulkan_memory_model
#define A(T, M, N) coopmat<T, SCOPE, M, N, gl_MatrixUseA>
#define B(T, M, N) coopmat<T, SCOPE, M, N, gl_MatrixUseB>
#define C(T, M, N) coopmat<T, SCOPE, M, N, gl_MatrixUseAccumulator>
#define ROWS gl_CooperativeMatrixLayoutRowMajor
#define COLUMNS gl_CooperativeMatrixLayoutColumnMajor
"""
rng = np.random.default_rng(3)


def lowered(scope, source, profile="pi5", **options):
    original = glsl(f"{HEAD}#define SCOPE gl_Scope{scope}\n{source}", "vulkan1.3", **options)
    validate(original)
    result = spirv.lower(original, profile)
    validate(result.code)
    assert "cooperative_matrix" in result.emulated
    assert "Cooperative" not in disassemble(result.code)
    return result.code


def results(code, arrays, *options, driver="lavapipe"):
    return run(on(driver) | VALIDATION, code, arrays, *options, kinds="sss")


@pytest.mark.parametrize(
    ("scope", "optimised"), [("Subgroup", False), ("Subgroup", True), ("Workgroup", True)]
)
def test_a_product_whose_sizes_the_host_chooses(scope, optimised):
    source = """layout(local_size_x_id = 0) in;
        layout(constant_id = 1) const uint M = 1; layout(constant_id = 2) const uint N = 1;
        layout(binding = 0) buffer X { uvec4 a[]; };
        layout(binding = 1) buffer Y { f16vec2 b[]; };
        layout(binding = 2) buffer Z { uint c[]; };
        void main() {
            A(float16_t, M, 16) x; B(float16_t, 16, N) y; C(float, M, N) z = C(float, M, N)(2.0);
            for (uint k = 0; k < 2; k++) {
                coopMatLoad(x, a, 2 * k, 4, ROWS);
                coopMatLoad(y, b, 8 * k, 16, COLUMNS);
                z = coopMatMulAdd(x, y, z);
            }
            for (int i = 0; i < z.length(); i++) z[i] = max(z[i], -9.0);
            coopMatStore(C(float16_t, M, N)(z * 0.5 - z), c, 1, 4, ROWS);
        }"""
    a, b = (rng.integers(-3, 4, (rows, 32)).astype(np.float16) for rows in (5, 7))
    code = lowered(scope, source, optimised=optimised)
    items = 8 if scope == "Subgroup" else 12
    c = results(code, [a, b, np.ones(42, np.float16)], f"--spec=0:4:{items}", "--spec=1:4:5", "--spec=2:4:7")[
        2
    ]
    wanted = np.ones((5, 8))
    wanted[:, :7] = np.maximum(a @ b.T + 2, -9) / -2
    np.testing.assert_array_equal(c, np.r_[1, 1, wanted.ravel()])


def test_matrices_are_kept_only_at_a_size_that_the_units_take():
    source = """layout(local_size_x = 32) in; layout(binding = 0) buffer X { float16_t a[]; };
        layout(binding = 1) buffer Y { float c[]; };
        void main() {
            A(float16_t, 16, 16) x; B(float16_t, 16, 16) y;
            coopMatLoad(x, a, 0, 16, ROWS); coopMatLoad(y, a, 0, 16, COLUMNS);
            coopMatStore(coopMatMulAdd(x, y, C(float, 16, 16)(0)), c, 0, 16, ROWS);
        }"""
    original = glsl(f"{HEAD}#define SCOPE gl_ScopeSubgroup\n{source}", "vulkan1.3")
    assert spirv.lower(original, "rx7900").code == original
    assert spirv.lower(original, "intel-arc", assume=["CooperativeMatrixKHR"]).code == original
    lowered("Workgroup", source, "rx7900")
    a = rng.integers(-3, 4, (16, 16)).astype(np.float16)
    c = results(lowered("Subgroup", source, "intel-arc"), [a, np.zeros(256, np.float32)])[1]
    np.testing.assert_array_equal(c, (a @ a.T).ravel())


def test_integers_are_extended_and_saturate_in_each_subgroup():
    source = """layout(local_size_x = 16) in;
        layout(binding = 0) buffer X { uint8_t a[]; };
        layout(binding = 1) buffer Y { uint8_t c[]; };
        void main() {
            A(int8_t, 4, 4) x; B(uint8_t, 4, 4) y; C(int, 4, 4) z;
            uint which = gl_SubgroupID;
            coopMatLoad(x, a, 16 * which, 4, ROWS);
            coopMatLoad(y, a, 32, 4, ROWS);
            coopMatLoad(z, c, 64 * which, 16, ROWS);
            z = coopMatMulAdd(x, y, z, gl_MatrixOperandsSaturatingAccumulation);
            coopMatStore(z, c, 64 * which, 16, ROWS);
        }"""
    a, c = (
        rng.integers(0, 256, (3, 4, 4), np.uint8),
        rng.choice(np.int32([2**31 - 9, 5, 9 - 2**31]), (2, 4, 4)),
    )
    code = lowered("Subgroup", source)
    wanted = np.clip(a[:2].view(np.int8).astype(int) @ a[2] + c, -(2**31), 2**31 - 1)
    np.testing.assert_array_equal(results(code, [a, c])[1], wanted.ravel())
    vendor_compile("pi5", scratch_file(code))


@pytest.mark.parametrize(
    ("mode", "padding"),
    [("Constant", "constant"), ("ClampToEdge", "edge"), ("Repeat", "wrap"), ("MirrorRepeat", "reflect")],
)
def test_a_tensor_is_sliced_padded_and_transposed(mode, padding):
    source = f"""layout(local_size_x = 32) in;
        layout(binding = 0) buffer X {{ float a[]; }};
        layout(binding = 1) buffer Y {{ float c[]; }};
        #define MODE gl_CooperativeMatrixClampMode{mode}NV
        void main() {{
            tensorLayoutNV<2, MODE> from = setTensorLayoutDimensionNV(createTensorLayoutNV(2, MODE), 3, 4);
            from = setTensorLayoutClampValueNV(setTensorLayoutStrideNV(from, 5, 1), floatBitsToUint(7.0));
            C(float, 9, 11) x = C(float, 9, 11)(0);
            coopMatLoadTensorNV(x, a, 4, sliceTensorLayoutNV(from, -4, 9, -5, 11));
            tensorLayoutNV<2, MODE> to = setTensorLayoutDimensionNV(createTensorLayoutNV(2, MODE), 10, 9);
            tensorViewNV<2, false, 1, 0> turned = createTensorViewNV(2, false, 1, 0);
            turned = setTensorViewClipNV(turned, 1, 7, 0, 11);
            coopMatStoreTensorNV(x, c, 0, sliceTensorLayoutNV(to, 0, 11, 0, 9), turned);
        }}"""
    a = rng.random(19, np.float32)
    padded = np.pad(
        a[4:].reshape(3, 5)[:, :4],
        ((4, 2), (5, 2)),
        padding,
        **{"constant_values": 7} if mode == "Constant" else {},
    )
    wanted = np.zeros((11, 9), np.float32)
    wanted[:10, :7] = padded.T[:10, 1:8]
    np.testing.assert_array_equal(results(lowered("Workgroup", source), [a, 0 * wanted])[1], wanted.ravel())


@pytest.mark.parametrize(("profile", "optimised"), [("pi5", False), ("rx7900", True)])
def test_blocks_are_decoded_then_reduced_and_transposed(profile, optimised):
    source = """layout(local_size_x = 32) in;
        struct Block { float16_t scale; int8_t codes[4]; };
        layout(binding = 0) buffer X { Block a[]; };
        layout(binding = 1) buffer Y { float c[]; };
        layout(buffer_reference, std430, buffer_reference_align = 2) buffer Whole { Block block; };
        layout(buffer_reference, std430, buffer_reference_align = 2) buffer Scale { float16_t scale; };
        float decode(const in Whole at, const in uint block[2], const in uint within[2]) {
            Scale head = Scale(at);
            return float(head.scale) * at.block.codes[within[1]] + block[1];
        }
        float larger(const in float x, const in float y) { return max(x, y); }
        float sum(const in float x, const in float y) { return x + y; }
        float shifted(const in uint i, const in uint j, const in float x, const in float y) {
            return x - y + i * j;
        }
        void main() {
            tensorLayoutNV<2> from = setTensorLayoutBlockSizeNV(createTensorLayoutNV(2), 1, 4);
            C(float, 6, 8) x, most, totals; C(float, 3, 4) pooled; B(float, 8, 6) turned;
            coopMatLoadTensorNV(x, a, 1, setTensorLayoutDimensionNV(from, 6, 8), decode);
            coopMatReduceNV(most, x, gl_CooperativeMatrixReduceRowNV, larger);
            coopMatReduceNV(totals, x, gl_CooperativeMatrixReduceColumnNV, sum);
            coopMatReduceNV(pooled, x, gl_CooperativeMatrixReduce2x2NV, sum);
            coopMatPerElementNV(x, totals, shifted, most);
            coopMatTransposeNV(turned, x);
            coopMatStore(turned, c, 0, 6, ROWS);
            coopMatStore(pooled, c, 48, 4, ROWS);
        }"""
    a = np.zeros(14, [("scale", np.float16), ("codes", np.int8, 4)])
    a["scale"], a["codes"] = rng.integers(1, 9, 14) / 4, rng.integers(-128, 128, (14, 4))
    x = (a["scale"][1:13, None].astype(float) * a["codes"][1:13]).reshape(6, 8) + np.arange(8) // 4
    shifted = x.sum(0) - x.max(1)[:, None] + np.outer(range(6), range(8))
    code = lowered("Workgroup", source, profile, optimised=optimised)
    found = results(code, [a.view(np.uint8), np.zeros(60, np.float32)])[1]
    np.testing.assert_array_equal(found, np.r_[shifted.T.ravel(), x.reshape(3, 2, 4, 2).sum((1, 3)).ravel()])


def test_an_accumulator_of_open_size_becomes_a_factor():
    source = """layout(local_size_x = 8) in; layout(constant_id = 0) const int N = 3;
        layout(binding = 0) buffer X { float a[]; };
        void main() {
            C(float, N, N) x;
            coopMatLoad(x, a, 0, N, ROWS);
            coopMatStore(coopMatMulAdd(A(float, N, N)(x), B(float, N, N)(x), x), a, 0, N, ROWS);
        }"""
    a = rng.integers(-9, 9, (5, 5)).astype(np.float32)
    (found,) = results(lowered("Workgroup", source), [a], "--spec=0:4:5")
    np.testing.assert_array_equal(found, (a @ a + a).ravel())


def test_a_store_that_would_race_is_refused_by_name():
    source = """layout(binding = 0) buffer X { float a[]; };
        void main() { coopMatStore(C(float16_t, 4, 4)(1), a, 0, 2, ROWS); }"""
    with pytest.raises(UnsupportedError, match="store into an array of wider numbers"):
        lowered("Subgroup", source)
