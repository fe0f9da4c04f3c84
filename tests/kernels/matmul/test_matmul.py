"""`ck.matmul` and product blocks, as users call them."""

import numpy as np
import pytest
import support

import caulk as ck
from caulk._kernels.matmul.candidates import candidate_plans
from caulk._kernels.matmul.direct import direct_product
from caulk._kernels.matmul.mainloop import staged_product
from caulk._kernels.matmul.persistent import PersistentPlan, persistent_product
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.sink import Plain
from caulk._runtime.layout import Layout


def integers(shape, dtype=ck.float32, seed=0):
    """Small enough that every sum is exact."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 1, 5, 9), (3, 9, 7)),
        ((9,), (9, 7)),
        ((5, 9), (9,)),
        ((9,), (9,)),
        ((5, 0), (0, 7)),
        ((0, 9), (9, 7)),
    ],
)
def test_shapes_follow_numpy(device, left, right):
    a, b = integers(left), integers(right, seed=1)
    result = (device.array(a) @ device.array(b)).numpy()
    np.testing.assert_array_equal(result, a @ b, strict=True)


@pytest.mark.parametrize("dtype", [ck.float64, ck.int64])
def test_wide_products_are_exact(device, dtype):
    """Without 64-bit integers, their vectors are arrays of pairs of words."""
    a, b = integers((9, 12), dtype) * (2**40 + 1), integers((12, 6), dtype, 1)
    np.testing.assert_array_equal((device.array(a) @ device.array(b)).numpy(), a @ b, strict=True)


def test_views_and_a_wider_out(native):
    a, b = integers((40, 300), ck.float16), integers((2, 300, 50), ck.float16, 1) * 64
    out = native.zeros((25, 20), ck.float32)
    assert ck.matmul(native.array(a)[::-2], native.array(b)[1, :, 1::2], out.T).shape == (20, 25)
    np.testing.assert_array_equal(out.numpy().T, a[::-2].astype(np.float64) @ b[1, :, 1::2])


def test_a_tall_product_with_a_shared_and_transposed_factor(any_device):
    a, b = integers((2, 3, 515, 21)), integers((2, 1, 37, 21), ck.float16, 1)
    np.testing.assert_array_equal((any_device.array(a) @ any_device.array(b).mT).numpy(), a @ b.mT)


def test_out_may_be_a_factor(any_device):
    a = integers((70, 70))
    x = any_device.array(a)
    ck.matmul(x, x, out=x)
    np.testing.assert_array_equal(x.numpy(), a @ a)


def test_float32_is_rounded_only_on_request(native):
    a = np.full((64, 64), 1 + 2.0**-16, ck.float32)
    np.testing.assert_array_equal(ck.matmul(native.array(a), np.eye(64, dtype=ck.float32)).numpy(), a)
    np.testing.assert_allclose(
        ck.matmul(native.array(a), native.array(a), precision="tf32").numpy(), 64, rtol=1e-3
    )


def test_an_infinity_stays_in_its_own_row_and_column(native):
    a, b = integers((33, 40), ck.float16) + 5, integers((40, 24), ck.float16, 1) + 5
    a[-1, -1] = b[-1, -1] = np.inf
    with np.errstate(invalid="ignore"):
        expected = (a.astype(np.float64) @ b).astype(ck.float16)
    np.testing.assert_array_equal((native.array(a) @ native.array(b)).numpy(), expected)


def test_bad_arguments(any_device):
    x = any_device.zeros((2, 3))
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        x @ x
    with pytest.raises(ValueError, match="out has"):
        ck.matmul(x, x.T, out=x)
    with pytest.raises(ValueError, match="precision"):
        ck.matmul(x, x.T, precision="fast")


@ck.func
def keep_greatest(value, row, column, greatest):
    ck.atomic_max(greatest, row, ck.int32(value) * 1024 + column)


@ck.kernel
def best_matches(a, b, greatest, block: ck.Const):
    for across in range((b.shape[1] + block.columns - 1) // block.columns):
        block.multiply(a, b, (ck.group_id(0), across), keep_greatest, greatest)


@pytest.mark.parametrize("dtype", [ck.float32, ck.float16])
def test_a_block_in_a_users_kernel(device, dtype):
    """The same block then meets operands that are unaligned, and lie the other way."""
    if (
        device.backend == "opencl"
        and device.target.schedule != "large"
        and (device.profile or dtype != ck.float32)
    ):
        pytest.skip("PoCL takes long over barriers, so it runs one case")
    a, b = integers((72, 64), dtype), integers((64, 136), dtype, 1)
    x, y = device.array(a), device.array(b)
    block = ck.product_block(x, y)
    others = (a[1:, 3:], b[3:], x[1:, 3:], device.array(b.T.copy()).T[3:])
    for left, right, *arrays in ((a, b, x, y), others):
        greatest = device.array(np.full(len(left), -(2**31), ck.int32))
        best_matches.over(-(-len(left) // block.rows) * block.items, block.items)(*arrays, greatest, block)
        expected = (left.astype(np.float64) @ right * 1024 + np.arange(136)).max(1)
        np.testing.assert_array_equal(greatest.numpy(), expected)


def test_a_block_refuses_what_it_was_not_made_for(any_device):
    x, greatest = any_device.zeros((8, 8)), any_device.zeros(8, ck.int32)
    block = ck.product_block(x, x)
    for items, left, message in (
        (block.items // 2, x, "whole groups of"),
        (block.items, any_device.zeros((8, 8), ck.int32), "made for float32 @ float32"),
        (block.items, x[:, :5], "as many columns"),
    ):
        with pytest.raises(ck.CompileError, match=message):
            best_matches.over(items, items)(left, x, greatest, block)


def compile_best_plan(target, kind, size=4096, profile=None):
    """The main kernel of the plan for a large square product."""
    dtype = np.dtype("float32" if kind == "tf32" else kind)
    accumulator = np.dtype({"float64": "float64", "int8": "int32"}.get(kind, "float32"))
    target, square = ck.target(target), Operand(dtype, Layout.packed((size, size)))
    target = target.restricted_to(ck.target(profile), profile) if profile else target
    problem = Problem(square, square, square, accumulator, "tf32" if kind == "tf32" else None)
    plan = min(candidate_plans(problem, target), key=lambda each: each.clocks(problem, target))
    plan, arrays = getattr(plan, "inner", plan), [np.zeros((16, 16), dtype) for _ in range(3)]
    if isinstance(plan, PersistentPlan):
        counts = np.int32(1), np.int32(1)
        return persistent_product.compile(
            target, *arrays, (), *counts, plan, Plain(), group=plan.multiplier.items + 128
        )
    kernel, items = (
        (staged_product, plan.multiplier.items) if hasattr(plan, "stages") else (direct_product, plan.items)
    )
    return kernel.compile(target, *arrays, (), plan, Plain(), group=(1, items))


@pytest.mark.parametrize(
    ("target", "kind", "instructions"),
    [
        ("sm_75", "float16", ["mma.sync.aligned.m16n8k8", "ldmatrix"]),
        ("sm_80", "bfloat16", ["mma.sync.aligned.m16n8k16", "cp.async.cg"]),
        ("sm_80", "float64", ["mma.sync.aligned.m8n8k4", "cp.async.cg"]),
        ("sm_89", "tf32", ["tf32.tf32", "cp.async.cg"]),
        ("sm_89", "int8", ["m16n8k32", "cp.async.cg"]),
        ("sm_90a", "float16", ["wgmma.mma_async.sync.aligned.m64n256k16", "cp.async.bulk.tensor"]),
        ("sm_90a", "tf32", ["wgmma.mma_async.sync.aligned.m64n256k8", "cp.async.bulk.tensor"]),
        ("sm_90a", "float64", ["mma.sync.aligned.m16n8k8", "cp.async.bulk.tensor"]),
    ],
)
def test_nvidias_architectures_get_their_own_instructions(target, kind, instructions):
    compiled = compile_best_plan(target, kind)
    assert all(each in compiled.code for each in instructions)
    support.compile_for_nvidia(compiled)


def test_an_emulated_float64_product_compiles_for_nvidia():
    support.compile_for_nvidia(compile_best_plan("sm_90a", "float64", profile="minimal"))


def test_the_pis_product_does_not_spill(tmp_path):
    (path := tmp_path / "product.spv").write_bytes(compile_best_plan("pi5", "float32").code)
    support.validate_spirv(path, "vulkan1.2")
    assert "Spill Size=0; TMU Spills=0; TMU Fills=0" in support.vendor_compile("pi5", path)


def test_cooperative_matrices_compile_for_a_radeon(tmp_path):
    compiled = compile_best_plan("rx7900", "float16")
    assert "CooperativeMatrixMulAddKHR" in compiled.ir
    (path := tmp_path / "product.spv").write_bytes(compiled.code)
    support.validate_spirv(path)
    support.vendor_compile("rx7900", path)
