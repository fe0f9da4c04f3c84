"""Software float64, bit for bit against the host's."""

import dataclasses
import functools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from support import DRIVERS, require, run_tool, tool, validate_spirv, vendor_compile

import caulk as ck
from caulk import spirv
from caulk._lang.builtins.bits import instruction

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LIMITS = np.finfo(np.float64)
SIZES = [
    0,
    5e-324,
    1.5e-323,
    LIMITS.tiny - 5e-324,
    LIMITS.tiny,
    2.0**-537,
    2.0**-150,
    3 * 2.0**-150,
    2.0**-53,
]
SIZES += [
    0.5 - 2.0**-54,
    0.5,
    1 - 2.0**-53,
    1,
    1 + 2.0**-52,
    1.5,
    2.5,
    3,
    1 + 2.0**-24,
    1 + 2.0**-11 + 2.0**-50,
]
SIZES += [2.0**31, 2.0**52 - 0.5, 2.0**52 + 1, 2.0**63, 2.0**128 - 2.0**103, 2.0**970, LIMITS.max, math.inf]
EDGES = np.array([*SIZES, *(-float(size) for size in SIZES), math.nan])


@pytest.fixture
def emulated(spec):
    return ck.device(spec, "minimal")


def doubles(random, count, exponents):
    """Runs of ones and zeros in the significand bring about ties and long carries."""
    ones = np.uint64(2**52 - 1)
    runs = functools.reduce(
        operator.xor, (ones >> random.integers(0, 53, count, np.uint64) for _ in range(3))
    )
    fractions = np.where(random.random(count) < 0.5, runs, random.integers(0, 2**52, count, np.uint64))
    bits = np.clip(exponents, 0, 2046).astype(np.uint64) << np.uint64(52) | fractions
    return bits.view(np.float64) * random.choice([-1, 1], count)


@functools.cache
def operands(count=12_000):
    """Every pair of edge values; sums that cancel; products and quotients at the ends of the range."""
    random = np.random.default_rng(64)

    def near(*centres):
        chosen = np.choose(random.integers(0, len(centres), count), centres)
        return chosen + random.integers(-110, 111, count) // random.choice([1, 2, 30], count)

    first = near(random.integers(0, 2047, count), 0, 1023, 1023 - 130, 1023 + 50, 2046)
    second = near(
        random.integers(0, 2047, count), first, first, 1023 - first, 3069 - first, 1023 + first, 1023
    )
    a, b = doubles(random, count, first), doubles(random, count, second)
    c = np.where(random.random(count) < 0.3, -a * b, doubles(random, count, near(first + second - 1023, 0)))
    c[::8] = (-a * b * (1 + 2.0 ** random.integers(-12, 1, count)))[::8]
    fixed = [np.tile(each.ravel(), 2) for each in np.meshgrid(EDGES, EDGES)]
    fixed.append(random.choice([*EDGES, *[0.0, -0.0, math.inf, -math.inf] * 8], len(fixed[0])))
    return tuple(np.concatenate(pair) for pair in zip(fixed, (a, b, c), strict=True))


@functools.cache
def fused_results():
    def rounded(a, b, c):
        if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
            return a * b + c
        if not math.isfinite(c):
            return c
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        return float(exact) if abs(exact) < 2**1024 - 2**970 else math.inf if exact > 0 else -math.inf

    return np.array(list(map(rounded, *(each.tolist() for each in operands()))))


def assert_identical(found, wanted, *inputs):
    for row, (got, expected) in enumerate(zip(found, wanted, strict=True)):
        expected = np.asarray(expected).astype(got.dtype)
        same = (got == expected) & (np.signbit(got) == np.signbit(expected)) | np.isnan(got) & np.isnan(
            expected
        )
        for at in np.flatnonzero(~same)[:1]:
            pytest.fail(f"row {row}: {[each[at] for each in inputs]} gave {got[at]!r}, not {expected[at]!r}")


@ck.kernel
def arithmetic(a, b, c, out):
    i = ck.global_id(0)
    x, y = a[i], b[i]
    for row, result in enumerate(
        (x + y, x - y, x * y, x / y, math.sqrt(x), ck.fma(x, y, c[i]), math.fmod(x, y))
    ):
        out[row, i] = result


def test_arithmetic_is_correctly_rounded(emulated):
    a, b, c = operands()
    out = np.empty((7, len(a)))
    arithmetic.over(len(a), device=emulated)(a, b, c, out)
    assert_identical(out, [a + b, a - b, a * b, a / b, np.sqrt(a), fused_results(), np.fmod(a, b)], a, b, c)


@ck.kernel
def fused(a, b, c, out):
    i = ck.global_id(0)
    out[i] = ck.fma(a[i], b[i], c[i])


def test_a_large_gpus_multiply_add_is_correctly_rounded(emulated):
    """It has a short way for normal numbers of like size, whose limits these operands straddle."""
    large = emulated._seen_as(dataclasses.replace(emulated.target, schedule="large"))
    a, b, c = operands()
    out = np.empty_like(a)
    fused.over(len(a), device=large)(a, b, c, out)
    assert_identical([out], [fused_results()], a, b, c)
    assert "quick_multiply_add" in fused.compile(large, a, b, c, out).ir


UNARY = {
    "FNegate": np.negative,
    "GLSL.FAbs": abs,
    "GLSL.Floor": np.floor,
    "GLSL.Ceil": np.ceil,
    "GLSL.Trunc": np.trunc,
    "GLSL.RoundEven": np.rint,
    "GLSL.Fract": lambda x: x - np.floor(x),
    "GLSL.FSign": lambda x: np.copysign(np.sign(x), x),
    "GLSL.InverseSqrt": lambda x: 1 / np.sqrt(x),
}
BINARY = {
    "FMod": np.mod,
    "GLSL.NMin": lambda x, y: np.where((y < x) | np.isnan(x), y, x),
    "GLSL.NMax": lambda x, y: np.where((x < y) | np.isnan(x), y, x),
    "GLSL.Step": lambda edge, x: ~(x < edge),
}
RELATIONS = {
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "LessThan": operator.lt,
    "LessThanEqual": operator.le,
    "GreaterThan": operator.gt,
    "GreaterThanEqual": operator.ge,
}
UNARY_OPS, BINARY_OPS = tuple(UNARY), tuple(BINARY)
COMPARISONS = tuple(kind + name for kind in ("FOrd", "FUnord") for name in RELATIONS)


@ck.kernel
def instructions(a, b, counts, out):
    i = ck.global_id(0)
    x, y, row = a[i], b[i], 0
    for op in UNARY_OPS:
        out[row, i], row = instruction(op, ck.float64, x), row + 1
    for op in BINARY_OPS:
        out[row, i], row = instruction(op, ck.float64, x, y), row + 1
    for op in COMPARISONS:
        out[row, i], row = instruction(op, ck.bool, x, y), row + 1
    out[row, i], out[row + 1, i] = instruction("IsNan", ck.bool, x), instruction("IsInf", ck.bool, x)
    out[row + 2, i] = instruction("GLSL.Ldexp", ck.float64, x, counts[i])


def test_roundings_comparisons_and_choices(emulated):
    a, b, _ = operands()
    counts = np.random.default_rng(1).integers(-(2**31), 2**31, len(a), np.int32) >> np.arange(len(a)) % 4 * 9
    counts[::3] = np.arange(len(counts[::3])) % 4400 - 2200
    unordered = np.isnan(a) | np.isnan(b)
    wanted = [function(a) for function in UNARY.values()] + [function(a, b) for function in BINARY.values()]
    wanted += [holds(a, b) & ~unordered for holds in RELATIONS.values()]
    wanted += [holds(a, b) | unordered for holds in RELATIONS.values()]
    wanted += [np.isnan(a), np.isinf(a), np.ldexp(a, counts)]
    out = np.empty((len(wanted), len(a)))
    instructions.over(len(a), device=emulated)(a, b, counts.astype(np.int32), out)
    assert_identical(out, wanted, a, b, counts)


INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)


@ck.kernel
def conversions(a, whole, widened, narrowed):
    i = ck.global_id(0)
    for row, dtype in enumerate(INTEGERS):
        widened[row, i] = ck.float64(dtype(whole[i]))
        narrowed[row, i] = ck.int64(dtype(a[i]))
    widened[8, i] = ck.float64(ck.bitcast(ck.int32(whole[i]), ck.float32))
    narrowed[8, i] = ck.bitcast(ck.float32(a[i]), ck.uint32)
    narrowed[9, i] = ck.bitcast(ck.float16(a[i]), ck.uint16)


def saturated(values, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0 if math.isnan(x) else int(max(least, min(x, most))) for x in values.tolist()], dtype)


def test_conversions(emulated):
    a = operands()[0]
    random = np.random.default_rng(2)
    whole = random.integers(-(2**63), 2**63, len(a)) >> random.integers(0, 64, len(a))
    whole[:9] = 0, -1, 2**53 + 1, 2**53 + 3, 2**63 - 1, -(2**63), -(2**63) + 2**10 + 1, 0x7F800000, 0x80000000
    widened, narrowed = np.empty((9, len(a))), np.empty((10, len(a)), np.int64)
    conversions.over(len(a), device=emulated)(a, whole, widened, narrowed)
    sources = [whole.astype(dtype) for dtype in INTEGERS] + [whole.astype(np.int32).view(np.float32)]
    assert_identical(widened, sources, whole)
    assert_identical(narrowed[:8], [saturated(a, dtype) for dtype in INTEGERS], a)
    floats = [narrowed[8].astype(np.uint32).view(np.float32), narrowed[9].astype(np.uint16).view(np.float16)]
    assert_identical(floats, [a, a], a)


@ck.kernel
def constants(out):
    out[0] = 1e-5
    out[1] *= 1e-5


def test_a_constant_keeps_every_bit(emulated):
    out = np.ones(2)
    constants.over(1, device=emulated)(out)
    assert out.tolist() == [1e-5, 1e-5]
    assert "float64" in constants.compile(emulated, out).emulated


def test_the_pi_compiles_the_arithmetic(tmp_path):
    module = tmp_path / "arithmetic.spv"
    module.write_bytes(arithmetic.compile("pi5", *operands(), np.empty((7, 1))).code)
    validate_spirv(module)
    assert "1 of 1 compiled" in vendor_compile("pi5", module)


def lowered_glsl(tmp_path, declarations, body):
    source, module = tmp_path / "case.comp", tmp_path / "case.spv"
    source.write_text(f"#version 450\n{declarations}\nlayout(local_size_x = 1) in;\nvoid main() {{ {body} }}")
    run_tool(tool("glslangValidator"), "--target-env", "vulkan1.1", source, "-o", module)
    module.write_bytes(spirv.lower(module.read_bytes(), profile="minimal").code)
    validate_spirv(module, "vulkan1.1")
    return module


def test_glsl_vectors_and_matrices(tmp_path):
    """A column of three doubles takes the room of four, so the stride matters."""
    require((DRIVERS / "ready").exists(), "running a module needs tools/drivers/setup")
    data = np.random.default_rng(3).uniform(-4, 4, (8, 4))
    m, n, u, v = data[:3, :3].T, data[3:6, :3].T, data[6, :3], data[7, :3]
    unit, t = u / np.linalg.norm(u), np.clip((u + 4) / 8, 0, 1)
    other = v / np.linalg.norm(v)
    cosine = unit @ other
    cases = {
        "m[0] * u + v * m[1]": m @ u + v @ n,
        "(m[0] * m[1] * 2.0lf)[2]": (m @ n * 2)[:, 2],
        "transpose(m[0])[1] + outerProduct(u, v)[2]": m[1] + u * v[2],
        "inverse(m[0])[1]": np.linalg.inv(m)[:, 1],
        "dvec3(determinant(m[1]), dot(u, v), distance(u, v))": [
            np.linalg.det(n),
            u @ v,
            np.linalg.norm(u - v),
        ],
        "cross(u, v) * length(u)": np.cross(u, v) * np.linalg.norm(u),
        "reflect(v, u) + faceforward(u, v, u)": v - 2 * (u @ v) * u - np.sign(u @ v) * u,
        "refract(normalize(v), normalize(u), 0.5lf)": other / 2
        - (cosine / 2 + (0.75 + cosine**2 / 4) ** 0.5) * unit,
        "mix(u, v, 0.25lf) + smoothstep(-4.0lf, 4.0lf, u)": 0.75 * u + 0.25 * v + t * t * (3 - 2 * t),
        "modf(u, whole)": np.modf(u)[0],
        "whole": np.modf(u)[1],
        "frexp(v, exponent)": np.frexp(v)[0],
        "dvec3(exponent)": np.frexp(v)[1],
        "dvec3(unpackDouble2x32(1.0lf + u.x - u.x).y, "
        "packDouble2x32(uvec2(0, exponent.x * 0 + 0x40000000)), 0)": [
            np.float64(1 + u[0] - u[0]).view(np.uint64) >> 32,
            2,
            0,
        ],
    }
    module = lowered_glsl(
        tmp_path,
        """layout(binding = 0) buffer In { dmat3 m[2]; dvec3 u, v; };
        layout(binding = 1) buffer Out { dmat3 copy; dvec3 results[]; };""",
        "dvec3 whole; ivec3 exponent; copy = m[1]; copy[1][2] = u.x;"
        + "".join(f"results[{row}] = {text};" for row, text in enumerate(cases)),
    )
    files = tmp_path / "in", tmp_path / "out"
    files[0].write_bytes(data.tobytes())
    files[1].write_bytes(bytes(32 * (3 + len(cases))))
    driver = str(DRIVERS / "swiftshader.json")
    run_tool(tool("vkrun"), module, 1, *files, env={"VK_DRIVER_FILES": driver, "VK_ICD_FILENAMES": driver})
    out = np.fromfile(files[1]).reshape(-1, 4)[:, :3]
    copy = n.T.copy()
    copy[1, 2] = u[0]
    assert out[:3].tolist() == copy.tolist()
    np.testing.assert_allclose(out[3:], np.array(list(cases.values()), np.float64), rtol=1e-13)
