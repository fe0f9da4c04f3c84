"""Dot products, and matrices of packed codes."""

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose

import caulk as ck
from caulk._graph.nodes import ops as graph
from caulk._graph.nodes.tensor import from_array
from caulk._graph.planning.execution import evaluate
from caulk._kernels.matmul.candidates import candidate_plans, staged_plans
from caulk._kernels.matmul.dot_plans import dot_plan
from caulk._kernels.matmul.dots import dot_products
from caulk._kernels.matmul.mainloop import staged_product
from caulk._kernels.matmul.packed import PackedMatrix, Packing
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.reshaping import Splitting
from caulk._kernels.matmul.sink import Plain
from caulk._runtime.layout import Layout

FLOAT32 = np.dtype(np.float32)


def packed(packing, columns, depth, dtype, has_zeros):
    """The arrays of a packed matrix, and the matrix that they stand for."""
    random, shape = np.random.default_rng(depth), (columns, depth // packing.block)
    codes = random.integers(0, 1 << packing.bits, (columns, depth), np.uint32)
    scales = (random.standard_normal(shape) / 2**packing.bits).astype(dtype)
    zeros = random.integers(0, 1 << packing.bits, shape).astype(np.uint8) if has_zeros else None
    shifted = codes.reshape(columns, -1, 32 // packing.bits) << np.arange(
        0, 32, packing.bits, dtype=np.uint32
    )
    centred = codes.reshape(*shape, -1) - (zeros[..., None] if has_zeros else 2 ** (packing.bits - 1)) * 1.0
    matrix = (centred * scales.astype(float)[..., None]).reshape(columns, depth).T
    return PackedMatrix(shifted.sum(-1, dtype=np.uint32), scales, zeros), matrix


def problem_for(rows, columns, depth, dtype, packing):
    a, b, out = (Layout.packed(shape) for shape in ((rows, depth), (columns, depth), (rows, columns)))
    dtype = np.dtype(dtype)
    return Problem(
        Operand(dtype, a), Operand(dtype, b.swapped()), Operand(FLOAT32, out), FLOAT32, None, packing
    )


@pytest.mark.parametrize(
    ("rows", "columns", "depth", "dtype"),
    [(1, 7, 72, np.float32), (1, 5, 2080, np.float16), (3, 9, 136, ck.bfloat16), (2, 4, 64, np.float32)],
)
def test_few_rows_by_columns_that_lie_together(device, rows, columns, depth, dtype):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((2, each, depth + 8)).astype(dtype) for each in (rows, columns))
    for start in (0, 1):  # the second leaves the rows unaligned
        left, right = device.array(a)[..., start : start + depth], device.array(b)[..., :depth].mT
        out = ck.matmul(left, right, device.empty((2, rows, columns)))
        assert_allclose(out.numpy(), left.numpy().astype(float) @ right.numpy().astype(float), atol=2e-4)


@pytest.mark.parametrize(
    ("rows", "bits", "block", "depth", "dtype", "has_zeros"),
    [
        (1, 4, 32, 2112, np.float16, False),
        (1, 8, 16, 48, np.float32, True),
        (3, 2, 128, 256, np.float32, True),
        (37, 4, 16, 80, np.float32, False),
    ],
)
def test_a_packed_product_with_an_epilogue(device, rows, bits, block, depth, dtype, has_zeros):
    packing, a = Packing(bits, block), np.random.default_rng(1).standard_normal((rows, depth)).astype(dtype)
    parts, matrix = packed(packing, 11, depth, dtype, has_zeros)
    left, *right = (from_array(device.array(each)) for each in (a, *parts) if each is not None)
    (result,) = evaluate(device, [graph.packed_matmul(left, packing, right, FLOAT32) + graph.arange(11)])
    assert_allclose(result.numpy(), a.astype(float) @ matrix + np.arange(11), atol=3e-4)


@pytest.mark.parametrize(("bits", "block", "has_zeros"), [(4, 32, False), (8, 16, True), (2, 64, True)])
def test_packed_codes_through_shared_memory(native, bits, block, has_zeros):
    packing, a = Packing(bits, block), np.random.default_rng(1).standard_normal((70, 256)).astype(np.float16)
    parts, matrix = packed(packing, 40, 256, np.float16, has_zeros)
    right = PackedMatrix(*(None if each is None else native.array(each) for each in parts))
    plans = staged_plans(problem_for(70, 40, 256, np.float16, packing), native.target)
    for plan in (*plans, Splitting(plans[-1], 2, FLOAT32)):
        out = native.zeros((70, 40))
        plan.launch(native.array(a), right, out, Plain(), ())
        assert_allclose(out.numpy(), a.astype(float) @ matrix, atol=0.03)


@pytest.mark.parametrize("name", ["sm_90a", "sm_75", "rx7900", "pi5"])
@pytest.mark.parametrize("rows", [1, 512])
def test_packed_products_compile_for_real_gpus(tmp_path, name, rows):
    target, packing = ck.target(name), Packing(4, 32)
    problem = problem_for(rows, 2048, 2048, np.float16, packing)
    plan = dot_plan(problem, target) or next(candidate_plans(problem, target))
    kernel, items = (
        (dot_products, plan.items) if hasattr(plan, "team") else (staged_product, plan.multiplier.items)
    )
    arrays = (
        np.zeros((1, 64), np.float16),
        packed(packing, 1, 64, np.float16, False)[0],
        np.zeros((1, 1), np.float16),
    )
    compiled = kernel.compile(target, *arrays, (), plan, Plain(), group=(1, items))
    if target.language == "cuda":
        support.compile_for_nvidia(compiled)
    else:
        (tmp_path / "module.spv").write_bytes(compiled.code)
        support.validate_spirv(tmp_path / "module.spv")
        support.vendor_compile(name, tmp_path / "module.spv")
