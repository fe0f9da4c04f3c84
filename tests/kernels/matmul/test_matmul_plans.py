"""Every plan that the planner may pick gives NumPy's product."""

from dataclasses import replace

import numpy as np
import pytest
import support

import caulk as ck
from caulk._kernels.matmul.blocked import blocked_plan
from caulk._kernels.matmul.candidates import candidate_plans
from caulk._kernels.matmul.mainloop import StagedPlan, staged_product
from caulk._kernels.matmul.planner import ranked_plans
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.sink import Plain
from caulk._runtime.layout import Layout
from caulk._target import Feature, MatrixShape

# The operands' dtype, the accumulators', the precision, and the relative error allowed.
KINDS = {
    "float16": (ck.float16, ck.float32, None, 1e-3),
    "bfloat16": (ck.bfloat16, ck.float32, None, 8e-3),
    "tf32": (ck.float32, ck.float32, "tf32", 1e-3),
    "float32": (ck.float32, ck.float32, None, 1e-6),
    "float64": (ck.float64, ck.float64, None, 1e-14),
    "int8": (ck.int8, ck.int32, None, 0),
}
# (batch, m, n, k), and whether A and B lie transposed.
CASES = {
    "aligned": ((), 272, 528, 320, False, False),
    "transposed": ((2,), 144, 80, 256, True, True),
    "odd": ((), 131, 67, 99, False, True),
    "vector": ((), 1, 208, 256, False, False),
}


def operand(device, random, dtype, shape, transposed):
    data = random.integers(-128, 128, shape) if dtype == ck.int8 else random.standard_normal(shape)
    data = data.astype(dtype)
    return data.astype(np.float64), device.array(data.mT).mT if transposed else device.array(data)


def check_plans(device, kind, case, select=list):
    dtype, accumulator, precision, tolerance = KINDS[kind]
    batch, m, n, k, *transposed = CASES[case]
    random = np.random.default_rng(0)
    x, a = operand(device, random, dtype, (*batch, m, k), transposed[0])
    y, b = operand(device, random, dtype, (*batch, k, n), transposed[1])
    poison = np.full((*batch, m + 1, n), 77, accumulator if kind == "int8" else dtype)
    whole, expected = device.array(poison), x @ y
    out = whole[..., :m, :]
    arrays = (Operand(each.dtype, each._layout) for each in (a, b, out))
    plans = select(candidate_plans(Problem(*arrays, np.dtype(accumulator), precision), device.target))
    assert plans
    for plan in plans:
        whole[...] = poison
        plan.launch(a, b, out, Plain(), ())
        result = whole.numpy().astype(np.float64)
        assert np.linalg.norm(result[..., :m, :] - expected) <= tolerance * np.linalg.norm(expected), plan
        assert (result[..., m, :] == 77).all(), plan


def one_of_each_kind(plans):
    def kind(plan):
        inner = getattr(plan, "inner", None)
        multiplier = getattr(plan, "multiplier", None)
        details = getattr(plan, "cluster", 1), getattr(plan, "pads_result", False)
        return type(plan), inner and kind(inner), type(multiplier), details

    return list({kind(plan): plan for plan in plans}.values())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_plan(native, kind, case):
    if native.target.schedule == "cpu" and kind not in ("float16", "float32") and case != "odd":
        pytest.skip("on a CPU the other cases run the same code")
    check_plans(native, kind, case, one_of_each_kind)


@pytest.mark.parametrize(
    ("kind", "case"), [("float32", "transposed"), ("float32", "odd"), ("int8", "vector")]
)
def test_a_large_gpus_plans_on_any_device(any_device, kind, case):
    check_plans(ck.device(any_device, "rx6600"), kind, case, one_of_each_kind)


@pytest.mark.units("sm_90a")
@pytest.mark.parametrize("kind", ["bfloat16", "float32"])
def test_unaligned_operands_and_results_are_repacked(unit, kind):
    if not unit.target.matrices:
        pytest.skip("only matrix units take this path")

    def repacking(plans):
        staged = [each for each in plans if isinstance(getattr(each, "inner", None), StagedPlan)]
        return [[each for each in staged if getattr(each, "pads_result", None) == (kind == "bfloat16")][-1]]

    check_plans(unit, kind, "odd", repacking)


def test_integer_dot_products():
    """lavapipe has them, though it does not call them fast."""
    device = ck.device(support.require_device(support.SOFTWARE["lavapipe"]))
    target = replace(device.target, features=device.features | {Feature.BYTE_DOT_PRODUCT}, matrices=())

    def dots(plans):
        return [each for each in one_of_each_kind(plans) if "ByteDot" in repr(each)]

    check_plans(support.with_target(device, target), "int8", "odd", dots)


@pytest.mark.parametrize(("gpu", "instruction"), [("rx6600", "SDot"), ("rx7900", "CooperativeMatrixMulAdd")])
def test_int8_takes_a_radeons_own_instructions(gpu, instruction, tmp_path):
    rows, out = Operand(np.dtype(ck.int8), Layout.packed((4096, 4096))), np.zeros((128, 128), ck.int32)
    problem = Problem(rows, rows.transposed, rows._replace(dtype=out.dtype), out.dtype)
    units = (MatrixShape(16, 16, 16, "int8", "int32"),) * (gpu == "rx7900")  # which its profile does not list
    target = replace(ck.target(gpu), matrices=units)
    plan, a = ranked_plans(problem, target)[0], out.astype(ck.int8)
    compiled = staged_product.compile(target, a, a, out, (), plan, Plain(), group=(1, plan.multiplier.items))
    assert instruction in compiled.ir
    (tmp_path / "product.spv").write_bytes(compiled.code)
    support.validate_spirv(tmp_path / "product.spv")
    support.vendor_compile(gpu, tmp_path / "product.spv")


@pytest.mark.parametrize(("lanes", "shared_bytes"), [(8, 1 << 15), (16, 1 << 20)])
def test_a_cpus_blocks_for_any_vectors_and_caches(lanes, shared_bytes):
    device, random = ck.device(support.require_device(support.SOFTWARE["pocl"])), np.random.default_rng(0)
    limits = replace(device.target.limits, shared_bytes=min(shared_bytes, device.target.limits.shared_bytes))
    target = replace(device.target, limits=limits, _vector_lanes=lanes)
    for m, n, k in ((391, 304, 257), (13, 48, 5)):
        (x, a), (y, b) = (operand(device, random, ck.float32, shape, False) for shape in ((m, k), (k, n)))
        out = device.empty((m, n))
        plan = blocked_plan(Problem(*map(Operand.of, (a, b, out)), out.dtype), target)
        plan.launch(a, b, out, Plain(), ())
        np.testing.assert_allclose(out.numpy(), x @ y, atol=1e-4)
