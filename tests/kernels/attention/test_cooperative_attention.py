"""Attention on cooperative matrices, which lavapipe has too."""

from functools import partial

import numpy as np
import pytest
import support
from attention_checks import check_attention

import caulk as ck
from caulk._kernels.attention import cooperative, planner
from caulk._kernels.attention.walking import Inputs, Masking

check = partial(check_attention, dtype=np.float16, tolerance=0.005)


@pytest.mark.parametrize(("causal", "lengths"), [(True, (40, 40)), (False, (19, 21))])
def test_in_small_tiles(monkeypatch, causal, lengths):
    device = ck.device(support.require_device(support.SOFTWARE["lavapipe"]))
    shapes = [each for each in device.target.matrices if each[3:] == ("float16", "float32")]
    if not shapes:
        pytest.skip("this lavapipe has no cooperative matrices")
    plan = cooperative.CooperativePlan(np.dtype(np.float16), 16, Masking(causal), shapes[0], 8, 2, 8)
    monkeypatch.setattr(planner, "_cooperative", lambda *_: plan)
    check(device, causal, lengths, 16)


@pytest.mark.parametrize("gpu", support.gpu_specs())
@pytest.mark.parametrize(
    ("causal", "lengths", "depth"), [(True, (150, 150), 64), (False, (37, 90), 48), (False, (70, 5), 128)]
)
def test_on_a_gpu(gpu, causal, lengths, depth):
    check(ck.device(gpu), causal, lengths, depth)


def test_it_compiles_for_amd(tmp_path):
    target, x = ck.target("rx7900"), np.zeros((1, 1, 64, 64), np.float16)
    plan = cooperative.CooperativePlan(x.dtype, 64, Masking(True), target.matrices[1], 64, 4, 64)
    inputs = Inputs(x, x, x, None, *np.zeros((2, 1, 1, 64), np.float32))
    compiled = cooperative._attend_cooperatively.compile(target, inputs, x, 1.0, plan, group=plan.items)
    (tmp_path / "module.spv").write_bytes(compiled.code)
    support.validate_spirv(tmp_path / "module.spv")
    support.vendor_compile("rx7900", tmp_path / "module.spv")
